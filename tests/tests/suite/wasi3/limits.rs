//! How many tasks, streams and futures a guest may have, and what ends them.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use lockgate::{CancelToken, Input, Outcome, Output, Policy, Run};
use lockgate_tests::{Dir, PATIENCE, eventually, guest};
use tokio::sync::Semaphore;

#[test]
fn tasks_streams_and_futures_count_as_handles() {
    let dir = Dir::new();
    dir.file("a", "a");
    let hold = |kind: &str, count: u32| {
        dir.lockgate(&format!("run --allow-read a --max-handles 100 @tasks hold {kind} {count}"))
    };
    for (kind, enough) in [("timers", 250), ("streams", 90), ("futures", 90), ("files", 90)] {
        hold(kind, enough).ok();
        hold(kind, 301).ends(134, "--max-handles");
    }
    assert_eq!(hold("churn", 1000).ok(), "a".repeat(1000));
}

#[test]
fn streams_that_the_host_relays_share_one_budget() {
    let dir = Dir::new();
    dir.file("a", vec![b'a'; 1 << 20]);
    let relay = |count: u32| format!("run --allow-read a @tasks hold relays {count}");
    dir.bash(&format!("lockgate {} > /dev/null", relay(256))).ok();
    dir.bash(&format!("lockgate {} > /dev/null", relay(300))).ends(134, "more than 16.0 MiB");
}

#[test]
fn a_request_for_too_many_random_bytes_gets_fewer() {
    let random = |count: u64| Dir::new().lockgate(&format!("run @tasks random {count}")).ok();
    assert_eq!(random(100), "100 100\n");
    assert_eq!(random(u64::MAX), format!("{0} {0}\n", 64 << 20));
}

const WAYS_TO_BE_BUSY: [&str; 6] =
    ["sleeping", "computing", "yielding", "relaying", "talking", "blocked"];

#[test]
fn the_commands_deadline_ends_a_guest_with_tasks_in_flight() {
    for way in WAYS_TO_BE_BUSY {
        let line =
            format!("lockgate run --timeout 500ms @tasks busy {way} < /dev/zero > /dev/null");
        Dir::new().bash(&line).ends(124, "");
    }
}

#[test]
fn a_cancellation_ends_a_guest_with_tasks_in_flight() {
    let (guest, policy) = (guest("tasks"), Policy::builder().build().unwrap());
    for way in WAYS_TO_BE_BUSY {
        let (stderr, cancel) = (Output::capture(100), CancelToken::new());
        let zeroes = Input::fd(File::open("/dev/zero").unwrap()).unwrap();
        let run = Run::new(&guest, &policy).args(["busy", way]).stdin(zeroes).stderr(&stderr);
        let run = run.cancel_token(&cancel);
        let running = std::thread::spawn(|| run.run().unwrap().outcome);
        eventually("the guest is busy", || !stderr.take().is_empty());
        std::thread::sleep(Duration::from_millis(20));
        cancel.cancel();
        assert_eq!(running.join().unwrap(), Outcome::Cancelled, "{way}");
    }
}

/// The guest makes `count` calls at once. With no `answers`, the hook never gives one.
fn with_open_questions(count: u32, answers: usize) -> (Outcome, String) {
    let (dir, stdout) = (Dir::new(), Output::capture(100));
    dir.file("a", "").file("0", "").file("1", "");
    let answers = Arc::new(Semaphore::new(answers));
    let policy = Policy::builder().limits(|limits| limits.timeout = Some(PATIENCE));
    let run = Run::new(&guest("tasks"), &policy.build().unwrap());
    let run = run.args(["stat_all", dir.path("").to_str().unwrap(), &count.to_string()]);
    let run = run.stdout(&stdout).approve(move |_| {
        let answers = answers.clone();
        async move {
            tokio::time::sleep(Duration::from_millis(1)).await;
            answers.acquire().await.is_ok()
        }
    });
    (run.run().unwrap().outcome, String::from_utf8(stdout.take()).unwrap())
}

#[test]
fn calls_that_wait_for_approval_block_no_other_and_are_counted() {
    assert_eq!(with_open_questions(2, 1), (Outcome::Exited(0), "2 true\n".into()));
    let (outcome, _) = with_open_questions(2000, 0);
    assert!(outcome.to_string().contains("more than 16.0 MiB"), "{outcome}");
}
