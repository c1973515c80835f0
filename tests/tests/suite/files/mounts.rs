//! Grants and exclusions where a filesystem is mounted twice, mounted late, or the kernel's own.

use lockgate_tests::{Dir, Ran, available, installed};

use super::GUESTS;

/// Runs a bash line in a mount namespace of its own. In it, `$L` is the command and `$G` the guest.
fn with_own_mounts(dir: &Dir, guest: &str, line: &str) -> Option<Ran> {
    let can_mount =
        installed(&["unshare", "mount"]) && available("root", nix::unistd::geteuid().is_root());
    can_mount.then(|| {
        dir.file("../line", format!("L=$1 G=$2; {line}"));
        dir.bash(&format!("unshare -m bash -e ../line lockgate {guest}"))
    })
}

fn disk() -> Dir {
    let dir = Dir::new();
    dir.file("disk/p/.env", "secret").file("disk/p/keys/sub/k", "key").file("disk/p/free", "free");
    dir.folder("disk/p/hooks").folder("a second").folder("part");
    dir
}

const EXCLUSIONS: &str =
    "--deny-read disk/p/.env --deny-read disk/p/keys --deny-write disk/p/hooks";

#[test]
fn an_exclusion_holds_under_every_mount_that_shows_it() {
    let operations = "read 'a second/p/free' then write 'a second/p/new' x then read 'a second/p/.env' \
        then write 'a second/p/hooks/h' x then read part/k then rename 'a second/p' 'a second/q'";
    let mounts = "mount --bind disk 'a second'; mount --bind disk/p/keys/sub part";
    let denied = format!("free\nok\n{}", "PermissionDenied\n".repeat(4));
    for guest in GUESTS {
        // In the second case the exclusions' own names lie in no grant.
        for grants in ["--allow-write .", "--allow-write 'a second' --allow-read part"] {
            for (exclusions, wanted) in
                [(EXCLUSIONS, &*denied), ("", "free\nok\nsecret\nok\nkey\nok\n")]
            {
                let line = format!("{mounts}; $L run {grants} {exclusions} $G {operations}");
                let Some(ran) = with_own_mounts(&disk(), guest, &line) else { return };
                assert_eq!(ran.ok(), wanted, "{line}");
            }
        }
    }
}

#[test]
fn a_filesystem_inside_an_excluded_folder_is_excluded_under_its_other_mounts() {
    let inner = "disk/p/keys/sub";
    let mounts =
        format!("mount -t tmpfs none {inner}; printf key > {inner}/k; mount --bind {inner} part");
    for (exclusions, wanted) in [(EXCLUSIONS, "PermissionDenied\nrefused\n"), ("", "key\nkey")] {
        let flags = format!("--allow-read . {exclusions}");
        let child = "sh -c 'cat part/k 2>/dev/null || echo refused'";
        let line = format!("{mounts}; $L run {flags} $G read part/k; $L exec {flags} {child}");
        let Some(ran) = with_own_mounts(&disk(), "@files", &line) else { return };
        assert_eq!(ran.ok(), wanted);
    }
}

#[test]
fn an_exclusion_holds_under_a_mount_that_arrives_during_the_run() {
    for (exclusions, wanted) in [(EXCLUSIONS, "PermissionDenied"), ("", "key")] {
        let line = format!(
            "mkfifo ../in; $L run --allow-read . {exclusions} $G list part then pause then read part/k < ../in | \
            {{ exec 3> ../in; read; read; mount --bind disk/p/keys/sub part; echo >&3; tail -1; }}"
        );
        let Some(ran) = with_own_mounts(&disk(), "@files", &line) else { return };
        assert_eq!(ran.ok().trim(), wanted);
    }
}

#[test]
fn a_pattern_holds_under_every_mount_that_shows_its_folder() {
    let mounts = "mount --bind disk 'a second'; mount --bind disk/p/keys/sub part; cd disk/p";
    let reads =
        "read '../../a second/p/free' then read '../../a second/p/.env' then read ../../part/k";
    let child = "cat ../../a?second/p/.env ../../part/k 2>/dev/null; true";
    for (patterns, wanted) in [
        ("--hide .env --hide /keys/", "free\nPermissionDenied\nPermissionDenied\n"),
        ("--hide other", "free\nsecret\nkey\nsecretkey"),
    ] {
        let run = format!("$L run --allow-read ../.. --allow-shell {patterns}");
        let pipe = lockgate_tests::guest_path("pipe");
        let line = format!("{mounts}; {run} $G {reads}; {run} {} -c '{child}'", pipe.display());
        let Some(ran) = with_own_mounts(&disk(), "@files", &line) else { return };
        assert_eq!(ran.ok(), wanted);
    }
}

#[test]
fn a_mount_that_lies_over_a_second_one_is_not_excluded() {
    let line = format!(
        "mount --bind disk/p part; mount -t tmpfs none part; printf own > part/.env; \
        $L run --allow-read . {EXCLUSIONS} $G read part/.env"
    );
    let Some(ran) = with_own_mounts(&disk(), "@files", &line) else { return };
    assert_eq!(ran.ok(), "own\n");
}

/// The folder `tracing` in debugfs is an automount point that needs no daemon.
#[test]
fn a_grant_on_an_automount_point_shows_what_is_mounted_there() {
    let line =
        "mount -t debugfs none part; $L run --allow-read part/tracing $G stat part/tracing/README";
    let Some(ran) = with_own_mounts(&disk(), "@files", line) else { return };
    assert_eq!(ran.ok(), "0\n");
}

#[test]
fn loaders_and_streams_refuse_the_kernels_filesystems_but_not_those_in_memory() {
    for operation in ["load", "read"] {
        let attempt = |mount: &str, file: &str| {
            let line =
                format!("mount -t {mount}; $L run --allow-read . $G {operation} part/{file}");
            with_own_mounts(&disk(), "@probe", &line)
        };
        for (kind, file) in [("tracefs", "README"), ("securityfs", "lsm")] {
            let Some(ran) = attempt(&format!("{kind} none part"), file) else { return };
            ran.ends(1, "not a regular file");
        }
        for kind in ["ramfs", "tmpfs -o size=0"] {
            let ran = attempt(&format!("{kind} none part; printf data > part/f"), "f").unwrap();
            assert_eq!(ran.ok(), "data");
        }
    }
}
