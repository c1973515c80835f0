//! Loading and mapping.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;

use lockgate::{Output, Policy, Request, Run, Verdict};
use lockgate_tests::{Dir, Ran, guest, pattern};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

const SIZE: usize = (1 << 20) + 123;

fn with_data() -> Dir {
    let dir = Dir::new();
    dir.file("data", pattern(0, SIZE));
    dir
}

/// As `-v` reports it.
fn bytes_mapped(ran: &Ran) -> usize {
    let ends = ran.ends(0, "").stderr.split(" bytes mapped");
    ends.filter_map(|text| text.rsplit(' ').next()?.parse::<usize>().ok()).sum()
}

#[test]
fn alignment_holds_on_the_guests_pointer() {
    with_data().lockgate("run --allow-map data @loads alignment data").ok();
}

#[test]
fn ranges_are_checked_before_anything_is_allocated() {
    let dir = with_data();
    dir.lockgate("run --allow-map data @loads ranges data").ok();
    dir.lockgate("run --allow-map data @hostile ranges").ok();
}

#[test]
fn map_load_and_load_into_agree_with_the_file() {
    let dir = with_data();
    assert!(
        bytes_mapped(&dir.lockgate("run -v -w 2 --allow-map data @loads agreement data 500")) > 0
    );
    assert_eq!(
        bytes_mapped(&dir.lockgate("run -v --allow-read data @loads agreement data 200")),
        0
    );
}

#[test]
fn a_cursor_reads_and_seeks() {
    with_data().lockgate("run --allow-read data @loads cursor data").ok();
}

#[test]
fn alignment_wins_over_mapping() {
    let dir = with_data();
    let mapped = |range| {
        bytes_mapped(&dir.lockgate(&format!("run -v --allow-map data @slice data {range} --map")))
    };
    assert!(mapped("14291 500000 --align 1") > 300_000);
    assert_eq!(mapped("14291 500000 --align 4"), 0);
    assert!(mapped("14292 500000 --align 4") > 300_000);
}

#[test]
fn a_source_is_a_path_a_file_uri_or_a_granted_descriptor() {
    let dir = Dir::new();
    dir.file("a b", "text");
    let uri = format!("file://{}", dir.path("a%20b").display());
    assert_eq!(dir.lockgate(&format!("run --allow-read . @probe load {uri}")).ok(), "text");
    let open = |uri: &str| {
        dir.bash(&format!("lockgate run --allow-fd 3 @probe load {uri} 3<'a b' 4<'a b'"))
    };
    assert_eq!(open("fd:///3").ok(), "text");
    for malformed in ["fd:///", "fd:///-1", "fd:///3x", "http://localhost/a"] {
        open(malformed).ends(1, "invalid-argument");
    }
    for open_in_the_host in ["0", "4", "5"] {
        open(&format!("fd:///{open_in_the_host}"))
            .denied(&format!("--allow-fd {open_in_the_host}"));
    }
}

#[test]
fn eight_workers_share_a_descriptor_and_leave_it_as_it_was() {
    let mut file = File::open(with_data().path("data")).unwrap();
    file.seek(SeekFrom::Start(77)).unwrap();
    let policy = Policy::builder().fd(3, file.try_clone().unwrap()).build().unwrap();
    let run = Run::new(&guest("loads"), &policy).workers(8).args(["agreement", "fd:///3", "50"]);
    assert!(run.stderr(&Output::stderr().unwrap()).run().unwrap().success());
    assert_eq!(file.stream_position().unwrap(), 77);
}

#[test]
fn only_a_sealed_memfd_is_mapped() {
    for (seals, verdict) in [
        (SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_SHRINK, Verdict::Allow),
        (SealFlag::F_SEAL_WRITE, Verdict::Deny),
        (SealFlag::F_SEAL_SHRINK, Verdict::Deny),
        (SealFlag::empty(), Verdict::Deny),
    ] {
        let flags = MFdFlags::MFD_ALLOW_SEALING | MFdFlags::MFD_CLOEXEC;
        let mut file = File::from(memfd_create("only-if-sealed", flags).unwrap());
        file.write_all(&pattern(0, SIZE)).unwrap();
        fcntl(&file, FcntlArg::F_ADD_SEALS(seals)).unwrap();
        let policy = Policy::builder().fd(3, file).build().unwrap();
        assert_eq!(policy.check(&Request::Map("fd:///3".into())).verdict, verdict);
        let run = Run::new(&guest("loads"), &policy).workers(2).args(["private_writes", "fd:///3"]);
        assert!(run.stderr(&Output::stderr().unwrap()).run().unwrap().success());

        let is_mapped = (verdict == Verdict::Allow).to_string();
        let run = Run::new(&guest("loads"), &policy).args(["hold_mapped", "fd:///3", &is_mapped]);
        let step = run.native().barrier("host", 2).unwrap();
        let running = std::thread::spawn(|| run.run().unwrap());
        step.wait(None).unwrap();
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        step.wait(None).unwrap();
        assert!(running.join().unwrap().success());
        assert_eq!(maps.contains("/memfd:only-if-sealed"), verdict == Verdict::Allow, "{seals:?}");
    }
}

#[test]
fn only_a_limit_that_can_be_raised_is_advised() {
    let dir = Dir::new();
    File::create(dir.path("sparse")).unwrap().set_len(5 << 30).unwrap();
    let refusal = |limit: &str, size: u32| {
        let line = format!("run --max-memory {limit} --allow-map . @loads no_room sparse {size}");
        dir.lockgate(&line).ends(1, "no room").stderr.clone()
    };
    assert!(refusal("64MiB", 1 << 30).contains("raise --max-memory"));
    let at_ceiling = refusal("16GiB", u32::MAX - 4096);
    assert!(at_ceiling.contains("only 4 GiB") && !at_ceiling.contains("--max-memory"));
}

#[test]
fn only_regular_files_open_and_none_blocks() {
    let dir = Dir::new();
    dir.file("in/a", "text").folder("in/folder").bash("mkfifo in/fifo").ok();
    let grants = "--allow-read in --allow-read /dev/zero --allow-read /proc";
    for operation in ["load", "read"] {
        assert_eq!(dir.lockgate(&format!("run {grants} @probe {operation} in/a")).ok(), "text");
        for path in ["in/folder", "in/fifo", "/dev/zero", "/proc/self/environ", "/proc/self/mem"] {
            dir.lockgate(&format!("run {grants} @probe {operation} {path}"))
                .ends(1, "not a regular file");
        }
    }
}

#[test]
fn a_file_that_shrinks_is_an_error_and_the_heap_stays_sound() {
    let dir = with_data();
    let mut host = dir.start("run --allow-map data @loads shrinking data");
    host.paused();
    dir.bash("truncate -s 5000 data").ok();
    host.finish().ok();
}

#[test]
fn changing_a_mapped_file_fails_that_worker_alone() {
    for (change, code, says) in [
        ("mv data renamed", 0, ""),
        ("truncate -s 0 data", 134, "worker 0 failed: data was truncated while it was mapped"),
        ("echo x 1<> data", 134, "worker 0 failed: data was changed while it was mapped"),
    ] {
        let dir = with_data();
        let mut host =
            dir.start("run -w 2 --keep-going --allow-map data @loads changed_while_mapped data");
        host.paused();
        dir.bash(change).ok();
        assert!(!host.finish().ends(code, says).stderr.contains("worker 1"));
    }
}

#[test]
fn writes_to_mapped_bytes_stay_private() {
    let dir = with_data();
    assert!(
        bytes_mapped(&dir.lockgate("run -v -w 2 --allow-map data @loads private_writes data"))
            > SIZE
    );
    assert!(std::fs::read(dir.path("data")).unwrap() == pattern(0, SIZE));
}

#[test]
fn a_map_grant_may_not_overlap_a_write_grant() {
    let dir = with_data();
    dir.lockgate("run --allow-map data --allow-write . @plain hello").ends(125, "may not overlap");
    dir.folder("out").lockgate("run --allow-map data --allow-write out @plain hello").ok();

    let maps = Policy::builder().map(dir.path("data")).build().unwrap();
    let writes = Policy::builder().write(dir.path("")).build().unwrap();
    let error = Run::new(&guest("plain"), &maps).and(&guest("plain"), &writes).run().unwrap_err();
    assert!(error.to_string().contains("may not overlap"));
}

/// A sparse file with the pattern in 8 KiB at each of these offsets.
fn sparse(dir: &Dir, size: u64, offsets: &[u64]) {
    let file = File::create(dir.path("data")).unwrap();
    file.set_len(size).unwrap();
    offsets.iter().for_each(|&at| file.write_all_at(&pattern(at, 8192), at).unwrap());
}

#[test]
fn a_small_guest_sums_a_large_file() {
    let (dir, offsets) = (Dir::new(), Vec::from_iter((0..=63).map(|n| n * (16 << 20) + n * 8)));
    sparse(&dir, 1 << 30, &offsets);
    let bytes: Vec<u8> = offsets.iter().flat_map(|&at| pattern(at, 8192)).collect();
    let sum = bytes
        .as_chunks()
        .0
        .iter()
        .fold(0u64, |sum, &word| sum.wrapping_add(u64::from_le_bytes(word)));
    for grant in ["--allow-read", "--allow-map"] {
        let printed =
            dir.lockgate(&format!("run --max-memory 64MiB {grant} data @loads sum data")).ok();
        assert_eq!(printed, format!("{sum}\n"));
    }
}

#[test]
fn one_load_can_pass_2_gib_in_a_file_past_4_gib() {
    let (dir, offset, size) = (Dir::new(), (4 << 30) + 5, (2 << 30) + 70_000);
    sparse(&dir, 7 << 30, &[offset, offset + size - 8192]);
    let ran = dir.lockgate(&format!("run -v --allow-map data @loads huge data {offset} {size}"));
    assert!(bytes_mapped(&ran) >= 2 << 30);
}
