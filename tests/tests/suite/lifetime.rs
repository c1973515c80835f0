//! Nothing outlives a run, and nothing keeps one from ending.

use std::fs;

use lockgate_tests::processes::{sleepers, unique_seconds};
use lockgate_tests::{Dir, Running, eventually, installed};
use nix::sys::signal::Signal::{SIGINT, SIGKILL, SIGTERM};

/// A guest that is paused with four descendants asleep, and will then do `next`.
fn with_descendants(dir: &Dir, flags: &str, next: &str) -> (Running, String) {
    let seconds = unique_seconds();
    let mut host =
        dir.start(&format!("run --allow-shell {flags} @pipes descendants {seconds} {next}"));
    host.paused();
    eventually("all four are asleep", || sleepers(&seconds) == 4);
    host.resume();
    (host, seconds)
}

fn assert_all_gone(seconds: &str) {
    eventually("no descendant is left", || sleepers(seconds) == 0);
}

#[test]
fn a_drop_ends_every_descendant() {
    for dir in Dir::for_each_user() {
        let (mut host, seconds) = with_descendants(&dir, "", "drop");
        host.paused();
        assert_all_gone(&seconds);
        host.finish().ok();
    }
}

#[test]
fn a_trap_or_a_timeout_ends_every_descendant() {
    for (flags, next, code) in [("", "trap", 134), ("--timeout 5s", "spin", 124)] {
        let (host, seconds) = with_descendants(&Dir::new(), flags, next);
        host.finish().ends(code, "");
        assert_all_gone(&seconds);
    }
}

#[test]
fn any_signal_to_the_host_ends_every_descendant() {
    for dir in Dir::for_each_user() {
        for (signal, code) in [(SIGINT, 130), (SIGTERM, 143), (SIGKILL, -9)] {
            let (host, seconds) = with_descendants(&dir, "", "spin");
            host.signal(signal);
            host.finish().ends(code, "");
            assert_all_gone(&seconds);
        }
    }
}

#[test]
fn a_descendant_that_changes_group_as_it_is_ended_sees_no_error() {
    const REGROUP: &str = "
import os
ready, announce = os.pipe()
if os.fork():
    os.write(1, os.read(ready, 1))
    os._exit(0)
os.setpgid(0, 0)
os.write(announce, b'.')
try:
    while True:
        os.setpgid(0, 0)
except OSError:
    os.write(2, b'refused')
";
    if !installed(&["/usr/bin/python3"]) {
        return;
    }
    let ran = Dir::new().file("regroup.py", REGROUP).lockgate(
        "run --allow-read regroup.py --allow-shell @probe repeat 20 shell 'python3 regroup.py'",
    );
    assert_eq!((ran.ok(), &*ran.stderr), (".".repeat(20), ""));
}

#[test]
fn a_pipeline_that_half_starts_leaves_nothing_running() {
    let cases = [
        ("true", "started"),
        ("rm second", "not-found: "),
        ("chmod -x second", "Permission denied"),
        ("echo '#!/no/such/interpreter' > second", "not-found: "),
    ];
    for (change, result) in cases {
        let (dir, seconds) = (Dir::new(), unique_seconds());
        dir.script("second", "#!/bin/sh\nexec cat\n");
        let mut host = dir.start(&format!(
            "run --allow-run sleep --allow-run ./second @pipes half_start {seconds}"
        ));
        host.paused();
        dir.bash(change).ok();
        host.resume();
        let printed = host.paused();
        assert!(printed.contains(result), "{printed}");
        match result {
            "started" => eventually("the first stage runs", || sleepers(&seconds) == 1),
            _ => assert_eq!(sleepers(&seconds), 0),
        }
        host.finish().ok();
    }
}

/// Stdin stays open and stdout is never read.
const STUCK: [&str; 6] = [
    "@plain spin",
    "@plain sleep",
    "@plain flood",
    "-w 7 @teams wait_for_ever",
    "--allow-shell @probe shell 'echo busy >&2; yes'",
    "--allow-shell @probe shell 'echo busy >&2' then pause",
];

#[test]
fn the_deadline_ends_a_guest_whatever_it_is_doing() {
    let dir = Dir::new();
    for mut host in STUCK.map(|stuck| dir.start(&format!("run --timeout 1s {stuck}"))) {
        assert_eq!(host.wait(), 124, "{}", host.stderr());
        host.finish().ends(124, "timed out");
    }
}

#[test]
fn ctrl_c_ends_a_guest_whatever_it_is_doing() {
    let dir = Dir::new();
    for stuck in STUCK {
        let mut host = dir.start(&format!("run {stuck}"));
        eventually("it is busy", || host.stderr().contains("busy"));
        host.signal(SIGINT);
        assert_eq!(host.wait(), 130, "{stuck}: {}", host.stderr());
    }
}

#[test]
fn a_killed_host_leaves_no_temporary_folder() {
    let dir = Dir::new();
    let mut host =
        dir.start("run --allow-shell @probe shell 'touch $TMPDIR/a; echo $TMPDIR' then pause");
    let temp = host.paused();
    assert!(fs::exists(temp.trim()).unwrap());
    host.signal(SIGKILL);
    eventually("it is removed", || !fs::exists(temp.trim()).unwrap());
}
