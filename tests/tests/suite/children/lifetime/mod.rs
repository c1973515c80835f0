//! Nothing outlives a run, and nothing keeps one from ending.

mod async_linker;

use std::fs;

use lockgate_tests::processes::{sleepers, unique_seconds};
use lockgate_tests::{Dir, Running, eventually, installed};
use nix::sys::signal::Signal::{SIGINT, SIGKILL, SIGTERM};

use crate::children::site::{Site, can_build_attempts};

const VIEWS: [&str; 2] = ["--private-view off", "--private-view auto"];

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
        for view in VIEWS {
            let (mut host, seconds) = with_descendants(&dir, view, "drop");
            host.paused();
            assert_all_gone(&seconds);
            host.finish().ok();
        }
    }
}

#[test]
fn ending_descendants_needs_no_descriptor() {
    for view in VIEWS {
        let (dir, seconds) = (Dir::new(), unique_seconds());
        let mut host = dir.file("a", "").start(&format!(
            "run --allow-shell --allow-read a {view} @pipes descendants {seconds} exhaust"
        ));
        host.paused();
        eventually("all four are asleep", || sleepers(&seconds) == 4);
        dir.bash(&format!("prlimit --pid {} --nofile=200", host.id())).ok();
        host.resume();
        host.paused();
        assert_all_gone(&seconds);
        host.finish().ok();
    }
}

#[test]
fn a_descendant_cannot_outrun_its_end_by_forking() {
    if !can_build_attempts() {
        return;
    }
    for site in Site::all() {
        let hop =
            format!("{} hop | head -n1", site.prepare("touch lock").attempts_path().display());
        let mut host =
            site.command(&format!("--allow-write . {} @probe shell", site.attempts_grant()));
        let mut host = Running::start(host.args([&hop, "then", "pause"]));
        assert_eq!(host.paused(), "hopping\n");
        site.bash("touch ended; flock lock true");
        assert!(!site.path("survived").exists(), "{site}");
    }
}

#[test]
fn a_private_folder_is_removed_whatever_is_in_it() {
    let fill = "cd $TMPDIR; pwd; mkdir 1 2; touch 3 1/{1..200}; ln -s $OLDPWD/kept link
        mkdir -p $(printf 'deep/%.0s' {1..300}); chmod 0 deep/deep/deep deep/deep deep 1 .";
    for site in Site::all() {
        let temp = site.prepare("mkdir kept; touch kept/a").shell("", fill).ok();
        let root = std::path::Path::new(temp.trim()).parent().unwrap();
        eventually("it is removed", || !root.exists());
        assert!(site.path("kept/a").exists());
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
        let cases = [(SIGINT, 130), (SIGTERM, 143), (SIGKILL, -9)];
        for (view, (signal, code)) in VIEWS.iter().flat_map(|view| cases.map(|case| (view, case))) {
            let (host, seconds) = with_descendants(&dir, view, "spin");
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
