//! Seeing inside a run: `--stats`, `--report`, what each worker was doing, and stacks.

use std::fs;

use lockgate_tests::{Dir, Running, eventually, pattern};
use nix::libc;
use nix::sys::signal::Signal::SIGINT;
use serde_json::Value;

fn report(dir: &Dir) -> Value {
    serde_json::from_str(&dir.read("report")).unwrap()
}

/// Waits until it is busy and `sleepers` of its workers are asleep. Returns their threads.
fn settled(host: &Running, sleepers: usize) -> Vec<i32> {
    let if_asleep = |task: fs::DirEntry| -> Option<(i32, String)> {
        let status = fs::read_to_string(task.path().join("status")).ok()?;
        let switches = status.split_once("voluntary_ctxt_switches")?.1.into();
        let id = task.file_name().to_str()?.parse().ok()?;
        (status.contains("\tworker-") && status.contains("State:\tS")).then_some((id, switches))
    };
    let (tasks, mut asleep) = (format!("/proc/{}/task", host.id()), Vec::new());
    // Threads are read one by one, so only two equal readings show that all slept at the same time.
    eventually("it has settled", || {
        let is_busy = host.stderr().contains("busy");
        let now = fs::read_dir(&tasks).unwrap().flatten().filter_map(if_asleep).collect();
        std::mem::replace(&mut asleep, now) == asleep && is_busy && asleep.len() == sleepers
    });
    asleep.into_iter().map(|(id, _)| id).collect()
}

/// Interrupts it once it has [`settled`]. Returns its stderr.
fn interrupted(mut host: Running, sleepers: usize) -> String {
    settled(&host, sleepers);
    host.signal(SIGINT);
    host.wait();
    host.finish().ends(130, "the run was interrupted").stderr.clone()
}

#[test]
fn the_report_counts_each_workers_bytes_and_memory() {
    let dir = Dir::new();
    dir.file("data", pattern(0, 1 << 16)).folder("out");
    let worker = |line: &str| {
        dir.lockgate(&format!("run --report report {line}")).ok();
        report(&dir)["workers"][0].clone()
    };
    assert_eq!(worker("--allow-read data @probe load data")["bytes_read"], 1 << 16);
    assert_eq!(worker("--allow-map data @loads many_mappings data 3")["bytes_mapped"], 3 << 16);
    assert_eq!(worker("--allow-write out @plain write out/a four")["bytes_written"], 4);
    assert_eq!(worker("--allow-read out @plain read out/a")["bytes_read"], 4);
    let peak = worker("@plain hoard 40")["peak_memory_bytes"].as_u64().unwrap();
    assert!((40 << 20..44 << 20).contains(&peak), "{peak}");
}

#[test]
fn the_report_tells_computing_from_waiting() {
    let dir = Dir::new();
    let seconds = |scenario: &str| {
        dir.lockgate(&format!("run --report report @plain {scenario} 300")).ok();
        ["cpu_seconds", "waiting_seconds"]
            .map(|key| report(&dir)["workers"][0][key].as_f64().unwrap())
    };
    let ([computing_cpu, computing_wait], [napping_cpu, napping_wait]) =
        (seconds("compute"), seconds("nap"));
    assert!(
        computing_cpu > napping_cpu && computing_wait == 0.0,
        "{computing_cpu} {computing_wait}"
    );
    assert!(napping_wait > 0.1 && napping_cpu < 0.1, "{napping_cpu} {napping_wait}");
}

#[test]
fn the_report_has_the_childrens_time_and_names_the_child_that_is_waited_for() {
    let dir = Dir::new();
    let busy = "shell 'for ((i = 0; i < 50000; i++)); do :; done'";
    let stuck = "shell 'echo busy >&2; sleep 300'";
    let said = interrupted(
        dir.start(&format!("run --report report --allow-shell @probe {busy} then {stuck}")),
        1,
    );
    assert!(said.contains("worker 0 was waiting on child shell 'echo busy"), "{said}");
    assert!(report(&dir)["workers"][0]["children_cpu_seconds"].as_f64().unwrap() > 0.01);
}

#[test]
fn stats_has_a_row_for_each_worker_and_the_report_has_the_status() {
    let dir = Dir::new();
    let ran = dir.lockgate("run -w 2 --keep-going --stats --report report @plain exit 7");
    let rows = Vec::from_iter(ran.stderr.lines().map(|row| Vec::from_iter(row.split_whitespace())));
    assert_eq!(rows[0][..4], ["worker", "outcome", "cpu", "waiting"]);
    assert_eq!((rows.len(), &rows[2][..3]), (3, &["1", "exited", "7"][..]));
    assert_eq!(
        (&report(&dir)["status"], &report(&dir)["workers"][1]["code"]),
        (&7.into(), &7.into())
    );
    dir.lockgate("run --report missing/report @hello").ends(125, "cannot create the report");
}

#[test]
fn an_interruption_says_what_each_worker_was_doing() {
    let dir = Dir::new();
    for (line, sleepers, says) in [
        ("@plain spin", 0, "worker 0 was running"),
        ("@plain sleep", 1, "worker 0 was waiting on a timer"),
        ("@plain flood", 1, "worker 0 was waiting on its output to be read"),
        ("@plain ask", 1, "worker 0 was waiting on stdin"),
        ("-w 7 @teams wait_for_ever", 7, "worker 2 was waiting on semaphore s"),
    ] {
        let said = interrupted(dir.start(&format!("run {line}")), sleepers);
        assert!(said.contains(says), "{line}: {said}");
    }
}

/// The host's signal can find a worker in its own code, on its way from a cancelled wait to the trap.
/// Many more of that signal make it likely.
#[test]
fn a_worker_that_was_waiting_is_never_said_to_be_running() {
    let dir = Dir::new();
    for _ in 0..50 {
        let host = dir.start("run @plain sleep");
        let worker = settled(&host, 1)[0];
        host.signal(SIGINT);
        for _ in 0..2000 {
            #[expect(unsafe_code)]
            // SAFETY: the call takes only numbers, and the process is this test's unreaped child.
            unsafe {
                libc::syscall(libc::SYS_tgkill, host.id(), worker, libc::SIGURG)
            };
        }
        host.finish().ends(130, "worker 0 was waiting on a timer");
    }
}

#[test]
fn debug_adds_the_stack_of_a_worker_that_computes_or_waits() {
    let dir = Dir::new();
    for (scenario, sleepers) in [("spin", 0), ("sleep", 1)] {
        let said = interrupted(dir.start(&format!("run --debug @plain {scenario}")), sleepers);
        assert!(said.contains("   0: ") && said.contains("plain::"), "{said}");
        assert!(
            !interrupted(dir.start(&format!("run @plain {scenario}")), sleepers)
                .contains("plain::")
        );
    }
}

#[test]
fn a_backtrace_starts_at_the_guests_own_frame() {
    for scenario in ["trap", "panic"] {
        let ran = Dir::new().lockgate(&format!("run @plain {scenario}"));
        let first = ran.stderr.split("guest backtrace:\n").nth(1).unwrap().lines().next().unwrap();
        assert!(first.starts_with("   0: plain") && first.contains(scenario), "{}", ran.stderr);
    }
}

#[test]
fn debug_puts_files_and_lines_in_a_trap() {
    if !lockgate_tests::installed(&["rustc"]) {
        return;
    }
    let dir = Dir::new();
    dir.file("crash.rs", "fn main() {\n    panic!();\n}\n");
    dir.bash("rustc -g --target wasm32-wasip2 crash.rs").ok();
    let backtrace = |flag: &str| {
        let ran = dir.lockgate(&format!("run {flag} crash.wasm"));
        ran.ends(134, "").stderr.split("guest backtrace:").nth(1).unwrap().to_owned()
    };
    assert!(
        backtrace("--debug").lines().nth(1).unwrap().contains("crash.rs:2"),
        "{}",
        backtrace("--debug")
    );
    assert!(!backtrace("").contains("crash.rs:2"));
}

/// `perf` reads the names from the file that the code is mapped from.
#[test]
fn a_first_run_executes_from_a_file_that_names_the_guests_functions() {
    let dir = Dir::new();
    let mut command = dir.command("run @plain ask");
    let host = Running::start(command.env("XDG_CACHE_HOME", dir.path("cold")));
    eventually("it runs", || host.stderr().contains("busy"));
    let maps = fs::read_to_string(format!("/proc/{}/maps", host.id())).unwrap();
    let code = maps.lines().find(|line| line.contains("r-xp") && line.ends_with(".cwasm")).unwrap();
    let image = fs::read(&code[code.find('/').unwrap()..]).unwrap();
    assert!(String::from_utf8_lossy(&image).contains("]::_ZN5plain"));
}
