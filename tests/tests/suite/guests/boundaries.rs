//! Hostile guests at the edges of their grants. Each attempt has a granted control.

use std::fs;
use std::os::fd::AsRawFd;

use lockgate::{ErrorKind, Output, Policy, Run, RunRule};
use lockgate_tests::{Dir, Running, guest, pattern};
use nix::fcntl::{AT_FDCWD, FcntlArg, RenameFlags, SealFlag, fcntl, renameat2};
use nix::sys::memfd::{MFdFlags, memfd_create};

#[test]
fn every_capability_is_denied_until_the_named_flag_grants_it() {
    let dir = Dir::new();
    dir.file("in/a", "text").folder("out");
    for (attempt, flag) in [
        ("load in/a", "--allow-read in/a"),
        ("read in/a", "--allow-read in/a"),
        ("write in/a new", "--allow-write in/a"),
        ("append out/new text", "--allow-write out"),
        ("run echo 'a b' '*'", r"--allow-run 'echo '\''a b'\'' '\''\*'\'''"),
        ("shell true", "--allow-shell"),
        ("cpu-info", "--allow-cpu-info"),
    ] {
        dir.lockgate(&format!("run @probe {attempt}")).denied(flag);
        dir.lockgate(&format!("run {flag} @probe {attempt}")).ok();
    }
    dir.lockgate("run --allow-read . @probe write in/a x").denied("--allow-write in/a");
    dir.lockgate("run --allow-shell @probe run true").denied("--allow-run true");
}

#[test]
fn paths_cannot_leave_a_grant() {
    let dir = Dir::new();
    dir.file("in/a", "inside").file("secret", "canary").file("in-too/a", "canary");
    dir.link("in/relative", "../secret")
        .link("in/absolute", dir.path("secret"))
        .link("in/up", "..");
    dir.link("in/within", "a").link("in/dangling", "../created");
    assert_eq!(dir.lockgate("run --allow-read in @probe load in/within").ok(), "inside");
    for path in ["in/../secret", "in/relative", "in/absolute", "in/up/secret", "in-too/a"] {
        for attempt in [format!("load {path}"), format!("read {path}"), format!("append {path} ''")]
        {
            let ran = dir.lockgate(&format!("run --allow-write in @probe {attempt}"));
            assert_eq!(ran.denied("--allow-").text(), "");
            dir.lockgate(&format!("run --allow-write {path} @probe {attempt}")).ok();
        }
        dir.lockgate(&format!("run --allow-write in @plain read {path}")).ends(1, "Error");
    }
    dir.lockgate("run --allow-write in @probe write in/dangling x").ends(1, "Error");
    assert!(!dir.path("created").exists());
}

#[test]
fn a_denial_does_not_tell_the_guest_what_exists() {
    let dir = Dir::new();
    let attempts = "run --allow-write in @probe try load x then try write x '' then try load in/../x then try load in/link then try run --dir x true";
    dir.folder("in").link("in/link", "../x");
    let while_absent = dir.lockgate(attempts).ok();
    assert_eq!(while_absent.matches("denied: ").count(), 5);
    assert_eq!(dir.file("x", "").lockgate(attempts).ok(), while_absent);
}

#[test]
fn a_link_swapped_in_during_the_open_is_never_followed_out() {
    let dir = Dir::new();
    dir.file("in/d/a", "inside").file("out/a", "canary").link("in/link", "../out");
    let (folder, link) = (dir.path("in/d"), dir.path("in/link"));
    let host = dir.start("run --allow-read in @loads swapped_link in/d/a");
    let opening = std::thread::spawn(|| host.finish());
    while !opening.is_finished() {
        renameat2(AT_FDCWD, &folder, AT_FDCWD, &link, RenameFlags::RENAME_EXCHANGE).unwrap();
    }
    opening.join().unwrap().ok();
}

#[test]
fn a_program_planted_later_never_runs() {
    let dir = Dir::new();
    dir.folder("early").script("late/tool", "#!/bin/sh\necho real\n");
    let plant = || dir.script("early/tool", "#!/bin/sh\necho planted\n");
    let start = || {
        let mut command = dir
            .command("run --allow-read . --allow-run tool @probe pause then run --dir early tool");
        let path = std::env::join_paths([dir.path("early"), dir.path("late")]).unwrap();
        let mut host = Running::start(command.env("PATH", path));
        host.paused();
        host
    };
    let host = start();
    plant();
    assert_eq!(host.finish().ok(), "real\n");
    assert_eq!(start().finish().ok(), "planted\n", "it is found if it was there first");

    let host = start();
    fs::rename(dir.path("late/tool"), dir.path("early/tool")).unwrap();
    assert_eq!(host.finish().ends(1, "removed or replaced").text(), "");
}

#[test]
fn a_wildcard_admits_no_option() {
    let dir = Dir::new();
    dir.file("a", "text\n");
    let sort = |pattern: &str, args: &str| {
        dir.lockgate(&format!(
            "run --allow-write . --allow-run 'sort {pattern}' @probe run sort {args}"
        ))
    };
    assert_eq!(sort("*", "a").ok(), "text\n");
    sort("*", "--output=a").denied("--allow-run");
    sort("*", "a a").denied("--allow-run");
    assert_eq!(dir.read("a"), "text\n");
    sort("?", "--output=a").ok();
    assert_eq!(dir.read("a"), "");
}

#[test]
fn only_the_variables_that_a_rule_names_can_be_set() {
    let dir = Dir::new();
    dir.file(
        "p.toml",
        "version = 1\n[[run]]\nprogram = 'printenv'\nenv = { FIXED = '1' }\nguest-env = ['SEED']",
    );
    let set = |name: &str| {
        dir.lockgate(&format!(
            "run --policy p.toml @probe run --env {name} x printenv {name} FIXED"
        ))
    };
    assert_eq!(set("SEED").ok(), "x\n1\n");
    for name in ["LD_PRELOAD", "LD_LIBRARY_PATH", "BASH_ENV", "PATH", "FIXED"] {
        set(name).denied(name).ends(1, &format!("may not set the variable {name}"));
    }
}

#[test]
fn a_working_directory_needs_a_grant_and_widens_nothing() {
    let dir = Dir::new();
    dir.file("in/a", "inside").file("secret", "canary");
    let cat = |args: &str| {
        dir.lockgate(&format!("run --allow-read in --allow-run cat @probe run {args}"))
    };
    assert_eq!(cat("--dir in cat a").ok(), "inside");
    cat("--dir . cat secret").denied("--allow-read .");
    assert_eq!(cat("--dir in cat ../secret").ends(1, "cat: ../secret: ").text(), "");

    dir.file("job.sh", "echo real").file("in/job.sh", "echo planted");
    let script = |dir_flag: &str| {
        dir.lockgate(&format!(
            "run --allow-read . --allow-run 'sh job.sh' @probe run {dir_flag} sh job.sh"
        ))
    };
    script("--dir in").ends(1, "may not choose the working directory");
    assert_eq!(script("").ok(), "real\n");
}

#[test]
fn a_child_is_not_given_a_memfd_that_it_could_write_without_a_grant() {
    let memfd = memfd_create("data", MFdFlags::MFD_ALLOW_SEALING | MFdFlags::MFD_CLOEXEC).unwrap();
    let dir = Dir::new();
    let hand_over = || {
        let read_only = fs::File::open(format!("/proc/self/fd/{}", memfd.as_raw_fd())).unwrap();
        let grants =
            Policy::builder().fd(3, read_only).dir(dir.path(""), "out").run(RunRule::new("cat"));
        let run = Run::new(&guest("probe"), &grants.build().unwrap());
        run.args(["filter", "fd:///3", "out/copy", "cat"]).run().unwrap().success()
    };
    assert!(!hand_over());
    fcntl(&memfd, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_SHRINK)).unwrap();
    assert!(hand_over());
}

#[test]
fn a_stale_or_forged_handle_traps() {
    let dir = Dir::new();
    for kind in ["stale", "other-type", "invented"] {
        dir.lockgate(&format!("run @hostile handle {kind}")).ends(134, "handle");
    }
    dir.lockgate("run @hostile handle real").ok();
}

#[test]
fn a_lying_allocator_traps_its_own_guest_only() {
    let dir = Dir::new();
    dir.file("data", pattern(0, 1 << 17));
    let (hostile, policy) =
        (guest("hostile"), Policy::builder().dir(dir.path(""), ".").build().unwrap());
    for behaviour in ["trap", "call-the-host", "straddle", "beyond", "wrap"] {
        for call in ["load", "map"] {
            dir.lockgate(&format!("run --allow-map data @hostile allocator {behaviour} {call}"))
                .ends(134, "failed");
            let run = |behaviour| {
                Run::new(&hostile, &policy).args(["allocator", behaviour, call]).run().unwrap()
            };
            assert!(matches!(run(behaviour).outcome, lockgate::Outcome::Trapped(_)));
            assert!(run("honest").success());
        }
    }
}

#[test]
fn another_teams_names_are_different_objects() {
    let (probe, policy) = (guest("probe"), Policy::builder().build().unwrap());
    let count = |same_team: bool| {
        let stdout = Output::capture(100);
        let [ours, theirs] =
            [(); 2].map(|()| Run::new(&probe, &policy).args(["count", "c"]).stdout(&stdout));
        let member = if same_team { ours.native() } else { theirs.native() };
        member.counter("c").unwrap().add(41);
        assert!(ours.run().unwrap().success());
        assert_eq!(member.barrier("c", 1).err().unwrap().kind(), ErrorKind::InvalidArgument);
        stdout.take()
    };
    assert_eq!((count(true), count(false)), (b"41\n".into(), b"0\n".into()));
}

#[test]
fn a_policy_limits_the_names_within_a_team() {
    let dir = Dir::new();
    dir.file("p.toml", "version = 1\n[team]\nnames = ['jobs', 'stage.*']");
    dir.lockgate("run --policy p.toml @probe count jobs then count stage.1").ok();
    dir.lockgate("run --policy p.toml @probe count jobs2").denied("jobs2 in `names` under [team]");
}

#[test]
fn control_characters_stay_text_in_every_message() {
    let (dir, evil) = (Dir::new(), "\x1b[2J\r\u{9b}\x07");
    let attempts =
        ["load", "run", "shell", "count"].map(|attempt| format!("try {attempt} '{evil}'"));
    for line in [
        format!("run -v --audit log --allow-shell @probe {}", attempts[..2].join(" then ")),
        format!(
            "run -v --audit log --allow-shell @probe try shell 'exit #{evil}' then {}",
            attempts[3]
        ),
        format!("run '{evil}'"),
        format!("run --allow-read '{evil}' @plain"),
        format!("run --workers '{evil}' @plain"),
        format!("run '--{evil}' @plain"),
        format!("check run '{evil}'"),
        format!("check '{evil}'"),
        format!("check --json read '{evil}'"),
        format!("inspect '{evil}'"),
        format!("cpu-info --sysroot '{evil}'"),
    ] {
        let ran = dir.lockgate(&line);
        let shown = ran.text() + &ran.stderr + &dir.read("log");
        assert!(!shown.contains(|c: char| c.is_control() && c != '\n'), "{line:?}: {shown:?}");
    }
    assert!(dir.read("log").contains(r"\u001b[2J\r\u009b"));
}

#[test]
fn each_distinct_denial_is_printed_once() {
    let ran = Dir::new().lockgate("run -w 3 @probe repeat 5 try load a then try load b");
    assert_eq!(ran.ends(0, "").stderr.lines().count(), 2, "{}", ran.stderr);
}
