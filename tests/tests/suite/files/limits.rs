//! What file calls may cost the host and the disk.

use std::fs;

use lockgate_tests::Dir;

use super::{GUESTS, results};

#[test]
fn open_listings_and_streams_hold_little_of_the_hosts_memory() {
    let dir = Dir::new();
    dir.folder("many").file("big", vec![0; 1 << 20]);
    for number in 0..20_000 {
        fs::hard_link(dir.path("big"), dir.path(&format!("many/{number:040}"))).unwrap();
    }
    for guest in GUESTS {
        let holding = "pause then hold-listings many 400 then hold-readers big 2000";
        let mut host =
            dir.start(&format!("run --max-memory 16MiB --allow-read . {guest} {holding}"));
        let mut peak_at_next_pause = || {
            host.paused();
            let peak = host.take_peak_memory();
            let resident = host.take_peak_memory();
            host.resume();
            (peak, resident)
        };
        let (_, idle) = peak_at_next_pause();
        for what in ["listings", "readers"] {
            let growth = peak_at_next_pause().0.saturating_sub(idle);
            assert!(growth < 16 << 20, "{guest}: {what} took {growth} bytes");
        }
        assert_eq!(host.finish().ok(), "ok\n");
    }
}

#[test]
fn max_write_covers_every_way_to_write() {
    let operations = "fill a 600 then fill b 401 then resize a 1001 then fill b 399 \
        then append b xy then append b x";
    for guest in GUESTS {
        let dir = Dir::new();
        let got = results(&dir, guest, "--allow-write . --max-write 1000", operations);
        let succeeded = Vec::from_iter(got.iter().map(|result| result == "ok"));
        assert_eq!(succeeded, [true, false, false, true, false, true], "{guest}");
        assert_eq!((dir.read("a").len(), dir.read("b").len()), (600, 400));
    }

    let dir = Dir::new();
    let ran = dir.lockgate("run -w 3 --allow-write . --max-write 1000 @files fill a 400");
    assert_eq!(
        ran.ends(0, "raise --max-write").text().matches("ok").count(),
        2,
        "the team shares it"
    );
    dir.lockgate("run --allow-write . --max-write 5 @probe write a 123456").ends(1, "--max-write");
    dir.lockgate("run --allow-write . --max-write 6 @probe write a 123456").ok();
}

#[test]
fn opening_a_fifo_fails_at_once() {
    let dir = Dir::new();
    nix::unistd::mkfifo(&dir.path("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    for guest in GUESTS {
        let got = results(
            &dir,
            guest,
            "--allow-write . --allow-read /dev/null",
            "read fifo then write fifo x then read /dev/null",
        );
        assert_eq!(got, ["Unsupported", "Unsupported", ""]);
    }
}

#[test]
fn a_module_gets_an_error_at_its_limit_of_handles() {
    let dir = Dir::new();
    let hold = |count| {
        results(
            dir.file("a", ""),
            "@files_p1",
            "--max-handles 50 --allow-read .",
            &format!("hold-readers a {count}"),
        )
    };
    // It starts with three streams and four preopens: two for the working directory, `/` and `.`.
    let room = 50 - 3 - 4;
    assert_eq!(hold(room), ["paused", "ok"]);
    assert_ne!(hold(room + 1)[0], "paused");
}

#[test]
fn a_path_costs_a_bounded_number_of_lookups() {
    let dir = Dir::new();
    let deep = "d/".repeat(600);
    dir.file(&format!("{deep}f"), "found").link("loop", "loop");
    let wander = |times: usize| format!("read {deep}{}f", "../d/".repeat(times));
    let operations =
        [wander(5), wander(500), "read loop".into(), format!("read {}", "x/".repeat(3000))];
    let got = results(&dir, "@files", "--allow-read .", &operations.join(" then "));
    assert_eq!(got, ["found", "FilesystemLoop", "FilesystemLoop", "InvalidFilename"]);
}

#[test]
fn links_cannot_make_a_denied_path_long() {
    let dir = Dir::new();
    dir.folder("in").link("in/39", "../outside");
    for number in 0..39 {
        dir.link(&format!("in/{number}"), format!("{}{}", number + 1, "/a".repeat(2000)));
    }
    assert_eq!(
        results(&dir, "@files", "--allow-read in --audit log", "read in/0"),
        ["PermissionDenied"]
    );
    assert!(dir.read("log").len() < 1000);
}
