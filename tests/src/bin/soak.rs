//! `make soak [ARGS='SECONDS SEED']`: mixed spawns, loads and waits, with seeded traps, kills and
//! timeouts. It fails on a hang, a wrong byte, or anything leaked.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;
use lockgate::{CancelToken, Guest, Outcome, Output, Policy, Run, RunRule};
use lockgate_tests::processes::{Holdings, sleepers, unique_seconds};
use lockgate_tests::{Dir, PATIENCE, eventually, guest, pattern};
use nix::sys::signal::Signal;

const RUNS_AT_ONCE: usize = 3;

struct Soak {
    dir: Dir,
    guest: Guest,
    next_seed: AtomicU64,
}

fn main() -> anyhow::Result<()> {
    let argument = |index: usize, default: u64| {
        env::args().nth(index).map_or(Ok(default), |text| text.parse())
    };
    let (seconds, first_seed) = (argument(1, 600)?, argument(2, 1)?);
    let soak = Soak { dir: Dir::new(), guest: guest("mixed"), next_seed: first_seed.into() };
    soak.dir.file("data", pattern(0, 1 << 20));

    soak.run_for(Duration::from_secs(5));
    thread::sleep(Duration::from_millis(100));
    let before = Holdings::now();
    soak.run_for(Duration::from_secs(seconds));
    before.assert_restored();
    let runs = soak.next_seed.into_inner() - first_seed;
    println!("{runs} runs passed\nbefore: {before:?}\nafter:  {:?}", Holdings::now());
    Ok(())
}

impl Soak {
    fn run_for(&self, duration: Duration) {
        let end = Instant::now() + duration;
        let keep_running = || {
            while Instant::now() < end {
                let seed = self.next_seed.fetch_add(1, Relaxed);
                let (passed, verdict) = mpsc::channel();
                thread::scope(|scope| {
                    scope.spawn(move || {
                        self.run_once(seed);
                        passed.send(())
                    });
                    if let Err(cause) = verdict.recv_timeout(PATIENCE) {
                        eprintln!("seed {seed} failed or hung: {cause}");
                        std::process::exit(1);
                    }
                });
            }
        };
        thread::scope(|scope| (0..RUNS_AT_ONCE).for_each(|_| drop(scope.spawn(keep_running))));
    }

    fn run_once(&self, seed: u64) {
        let (mut random, marker) = (Rng::with_seed(seed), unique_seconds());
        let (workers, moment) = (random.u32(1..=4), Duration::from_millis(random.u64(0..200)));
        let data = self.dir.path("data").display().to_string();
        let fate = ["finish", "trap", "exit", "timeout", "cancel", "kill"][random.usize(0..6)];
        if fate == "kill" {
            let grants = "--allow-map data --allow-shell --allow-run cat";
            let host = self
                .dir
                .start(&format!("run -w {workers} {grants} @mixed {seed} data {marker} spin"));
            thread::sleep(moment);
            host.signal(Signal::SIGKILL);
            assert_eq!(host.finish().ends(-9, "").stderr, "");
        } else {
            let timeout = if fate == "timeout" { moment } else { PATIENCE / 2 };
            let policy = Policy::builder().map(&data).shell().run(RunRule::new("cat"));
            let policy =
                policy.limits(move |limits| limits.timeout = Some(timeout)).build().unwrap();
            let (token, stderr) = (CancelToken::new(), Output::capture(1 << 20));
            let in_guest = if matches!(fate, "timeout" | "cancel") { "spin" } else { fate };
            let run = Run::new(&self.guest, &policy)
                .args([&seed.to_string(), &data, &marker, in_guest])
                .workers(workers)
                .keep_going(random.bool())
                .stderr(&stderr)
                .cancel_token(&token);
            let running = thread::spawn(|| run.run().unwrap().outcome);
            if fate == "cancel" {
                thread::sleep(moment);
                token.cancel();
            }
            let (outcome, stderr) =
                (running.join().unwrap(), String::from_utf8(stderr.take()).unwrap());
            let as_fated = matches!(
                (fate, &outcome),
                ("finish", Outcome::Exited(0))
                    | ("trap", Outcome::Trapped(_))
                    | ("exit", Outcome::Exited(9))
                    | ("timeout", Outcome::TimedOut)
                    | ("cancel", Outcome::Cancelled)
            );
            assert!(as_fated && stderr.is_empty(), "meant to {fate}, it {outcome}: {stderr}");
        }
        eventually("no descendant is left", || sleepers(&marker) == 0);
    }
}
