//! What the library does to the process that embeds it. Each test runs in a process of its own.

use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use lockgate::{Outcome, Output, Policy, Run};
use lockgate_tests::processes::Holdings;
use lockgate_tests::{Dir, Running, eventually, guest, pattern};
use nix::sys::signal::{SigHandler, Signal, signal};

use super::plugins::{perform, unruly};

/// True in the process of its own, once that has been started and has passed.
pub fn is_alone() -> bool {
    if env::var_os("LOCKGATE_TEST_ALONE").is_some() {
        return true;
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap()]).env("LOCKGATE_TEST_ALONE", "1");
    let ran = Running::start(&mut command).finish();
    assert!(ran.ok().contains("1 passed"));
    assert_eq!(ran.stderr, "", "the library never prints");
    false
}

fn shell(args: &[&str]) -> (Outcome, String) {
    let (policy, stderr) = (Policy::builder().shell().build().unwrap(), Output::capture(10_000));
    let report = Run::new(&guest("probe"), &policy).args(args.to_vec()).stderr(&stderr).run();
    (report.unwrap().outcome, String::from_utf8(stderr.take()).unwrap())
}

#[expect(unsafe_code)]
fn set_action(which: Signal, action: SigHandler) {
    // SAFETY: no handler is installed.
    unsafe { signal(which, action) }.unwrap();
}

#[test]
fn signal_handling_and_other_children_are_left_alone() {
    if !is_alone() {
        return;
    }
    set_action(Signal::SIGPIPE, SigHandler::SigDfl);
    set_action(Signal::SIGUSR1, SigHandler::SigIgn);
    let (pipes, policy) = (
        guest("pipes"),
        Policy::builder().shell().run(lockgate::RunRule::new("cat")).build().unwrap(),
    );
    assert!(shell(&["cpu-info"]).1.contains("denied"));
    let handling = || {
        let status = fs::read_to_string("/proc/thread-self/status").unwrap();
        let sets = ["SigBlk", "SigIgn", "SigCgt"];
        Vec::from_iter(
            status
                .lines()
                .filter(|line| sets.iter().any(|set| line.starts_with(set)))
                .map(String::from),
        )
    };
    let before = handling();
    let mut own = Command::new("sh").args(["-c", "exit 5"]).spawn().unwrap();
    eventually("it has exited", || {
        fs::read_to_string(format!("/proc/{}/stat", own.id())).unwrap().contains(") Z")
    });

    // This writes to a child that has gone, which would raise SIGPIPE.
    assert!(Run::new(&pipes, &policy).args(["capture"]).run().unwrap().success());
    assert!(shell(&["shell", "kill -USR1 $$"]).1.contains("signal 10"), "children start afresh");
    assert_eq!(handling(), before);
    assert_eq!(own.wait().unwrap().code(), Some(5));
}

#[test]
fn a_lost_status_is_never_success() {
    if !is_alone() {
        return;
    }
    assert_eq!(shell(&["shell", "true"]).0, Outcome::Exited(0));
    set_action(Signal::SIGCHLD, SigHandler::SigIgn);
    let (outcome, stderr) = shell(&["shell", "true"]);
    assert!(outcome == Outcome::Exited(1) && stderr.contains("status was lost"), "{stderr}");
}

#[test]
fn a_dropped_plugin_leaves_no_thread_behind_after_its_file_calls() {
    if !is_alone() {
        return;
    }
    let dir = Dir::new();
    let data = dir.file("data", "text").path("data");
    drop(unruly(Policy::builder()));
    // A joined thread is listed for a moment longer.
    thread::sleep(Duration::from_millis(100));
    let before = Holdings::now();
    let mut plugin = unruly(Policy::builder().read(&data));
    assert_eq!(perform(&mut plugin, &format!("read {}", data.display())), Ok(Ok("text".into())));
    drop(plugin);
    before.assert_restored();
}

#[test]
#[expect(unsafe_code)]
fn a_forked_process_cannot_call_a_plugin_and_drops_it_without_harm() {
    use lockgate_tests::processes::{sleepers, unique_seconds};
    use nix::sys::wait::{WaitStatus, waitpid};
    use nix::unistd::{ForkResult, fork};

    if !is_alone() {
        return;
    }
    let (mut plugin, seconds) =
        (unruly(Policy::builder().run(lockgate::RunRule::new("sleep"))), unique_seconds());
    assert_eq!(perform(&mut plugin, &format!("start sleep {seconds}")), Ok(Ok(String::new())));
    eventually("the child runs", || sleepers(&seconds) == 1);
    // SAFETY: the other threads of this process are idle, and so hold no lock.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        let is_refused =
            matches!(perform(&mut plugin, "spin"), Err(lockgate::CallError::Invalid(_)));
        drop(plugin);
        // SAFETY: it only ends this copy of the process.
        unsafe { nix::libc::_exit(if is_refused { 7 } else { 1 }) }
    };
    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 7)));
    assert_eq!(perform(&mut plugin, "run sleep 0"), Ok(Ok(String::new())));
    assert_eq!(sleepers(&seconds), 1);
}

#[test]
fn ten_thousand_restarts_of_a_plugin_leave_nothing_behind() {
    if !is_alone() {
        return;
    }
    let dir = Dir::new();
    let data = dir.file("data", pattern(0, 1 << 18)).path("data").display().to_string();
    let grants = Policy::builder().map(dir.path("")).run(lockgate::RunRule::new("sleep"));
    let mut plugin = unruly(grants.limits(|it| (it.memory, it.handles) = (16 << 20, 20)));
    let mut restart = |turn: usize| {
        let (holding, failure) = match turn % 200 {
            0 => ("start sleep 300".into(), format!("leak {data}")),
            n if n % 10 == 1 => (format!("map {data}"), "allocate 100".into()),
            _ => ("sleep 0".into(), "exit".into()),
        };
        assert_eq!(perform(&mut plugin, &holding), Ok(Ok(String::new())));
        assert!(perform(&mut plugin, &failure).is_err() && plugin.is_fresh());
    };
    (0..201).for_each(&mut restart);
    // A joined thread is listed for a moment longer.
    thread::sleep(Duration::from_millis(100));
    let before = Holdings::now();
    (0..10_000).for_each(&mut restart);
    before.assert_restored();
}

#[test]
fn a_thousand_runs_leave_nothing_behind() {
    if !is_alone() {
        return;
    }
    let dir = Dir::new();
    let data = dir.file("data", pattern(0, 1 << 18)).path("data").display().to_string();
    let grants = || Policy::builder().map(&data).shell().cpu_info();
    let brief = || grants().limits(|limits| limits.timeout = Some(Duration::from_millis(3)));
    let [probe, loads, teams, plain] = ["probe", "loads", "teams", "plain"].map(guest);
    let run = |turn: usize| {
        let (guest, policy, args, expected) = match turn % 8 {
            0 => (
                &probe,
                grants(),
                vec!["shell", "sleep 300 &", "then", "cpu-info"],
                "exited with code 0",
            ),
            1 => (&loads, grants(), vec!["private_writes", &data], "exited with code 0"),
            2 => (&teams, grants(), vec!["deserter", "trap"], "failed"),
            3 => (&teams, grants(), vec!["deserter", "return"], "exited with code 0"),
            4 => (&probe, grants(), vec!["load", "ungranted"], "exited with code 1"),
            5 => (&probe, brief(), vec!["shell", "sleep 300"], "timed out"),
            6 => (&plain, brief(), vec!["sleep"], "timed out"),
            _ => (&plain, brief(), vec!["spin"], "timed out"),
        };
        let report = Run::new(guest, &policy.build().unwrap()).workers(2).args(args).run().unwrap();
        assert!(report.outcome.to_string().starts_with(expected), "{turn}: {}", report.outcome);
    };
    (0..64).for_each(run);
    // A joined thread is listed for a moment longer.
    thread::sleep(Duration::from_millis(100));
    let before = Holdings::now();
    (0..1000).for_each(run);
    before.assert_restored();
    assert_eq!(before.children, 0);
}
