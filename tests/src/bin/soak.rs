//! `make soak [ARGS='SECONDS SEED']`: runs and plugins that mix every capability, with seeded traps,
//! kills and timeouts. It fails on a stall, a wrong byte, or anything leaked.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;
use lockgate::wasmtime::component::Val;
use lockgate::{CallError, CancelToken, Guest, Outcome, Output, Plugin, Policy, Run, RunRule};
use lockgate_tests::processes::{Holdings, sleepers, unique_seconds};
use lockgate_tests::{Dir, PATIENCE, eventually, guest, guest_path, pattern, runtime};
use nix::sys::signal::Signal;

const RUNS_AT_ONCE: usize = 3;
/// A run takes a second or two. One that takes this long has stalled, even if it then ends well.
const STALL: Duration = Duration::from_secs(20);

struct Soak {
    dir: Dir,
    guest: Guest,
    /// Of the echo server.
    address: String,
    next_seed: AtomicU64,
}

fn main() -> anyhow::Result<()> {
    let argument = |index: usize, default: u64| {
        env::args().nth(index).map_or(Ok(default), |text| text.parse())
    };
    let (seconds, first_seed) = (argument(1, 600)?, argument(2, 1)?);
    let soak = Soak {
        dir: Dir::new(),
        guest: guest("mixed"),
        address: serve_echo()?,
        next_seed: first_seed.into(),
    };
    soak.dir.file("data", pattern(0, 1 << 20)).file("files/excluded", "");
    // Compiling must not count as a stall.
    soak.dir.lockgate("compile @mixed").ok();
    soak.call_plugin(&mut Rng::with_seed(0));

    soak.run_for(Duration::from_secs(5));
    thread::sleep(Duration::from_millis(100));
    let before = Holdings::now();
    soak.run_for(Duration::from_secs(seconds));
    before.assert_restored();
    let runs = soak.next_seed.into_inner() - first_seed;
    println!("{runs} runs passed\nbefore: {before:?}\nafter:  {:?}", Holdings::now());
    Ok(())
}

/// Sends each connection its first eight bytes back. A guest that is killed may send none.
fn serve_echo() -> std::io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?.to_string();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut word = [0; 8];
            let _ = stream.read_exact(&mut word).and_then(|()| stream.write_all(&word));
        }
    });
    Ok(address)
}

impl Soak {
    /// Calls that succeed, between calls that are cut short at a random moment.
    fn call_plugin(&self, random: &mut Rng) {
        let policy = Policy::builder().dir_ro(self.dir.path(""), "/").build().unwrap();
        let mut plugin = Plugin::builder(runtime(), &policy).load(guest_path("linter")).unwrap();
        for _ in 0..20 {
            let brief = plugin.next_call().timeout(Duration::from_micros(random.u64(0..300)));
            let cut_short = brief.invoke("lint", &[Val::String("data".into())]);
            assert!(matches!(cut_short, Ok(_) | Err(CallError::TimedOut)), "{cut_short:?}");
            let findings = plugin.invoke("lint", &[Val::String("files/excluded".into())]).unwrap();
            assert_eq!(findings, Some(Val::Result(Ok(Some(Val::List(Vec::new()).into())))));
        }
    }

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
                    if let Err(cause) = verdict.recv_timeout(STALL) {
                        eprintln!("seed {seed} failed or stalled: {cause}");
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
        let [data, files] = ["data", "files"].map(|name| self.dir.path(name).display().to_string());
        let address = &self.address;
        let fate =
            ["finish", "trap", "exit", "timeout", "cancel", "kill", "plugin"][random.usize(0..7)];
        if fate == "plugin" {
            self.call_plugin(&mut random);
        } else if fate == "kill" {
            let grants = format!(
                "--allow-map data --allow-shell --allow-run cat --allow-net {address} --allow-write files --deny-read files/excluded"
            );
            let host = self.dir.start(&format!(
                "run -w {workers} {grants} @mixed {seed} data {marker} spin {files} {address}"
            ));
            thread::sleep(moment);
            host.signal(Signal::SIGKILL);
            // The guest tries the excluded file on purpose.
            let stderr = host.finish().ends(-9, "").stderr.clone();
            assert!(stderr.lines().all(|line| line.contains("it is excluded")), "{stderr}");
        } else {
            let timeout = if fate == "timeout" { moment } else { PATIENCE / 2 };
            let policy = Policy::builder().map(&data).shell().run(RunRule::new("cat")).net(address);
            let policy = policy.write(&files).deny_read(format!("{files}/excluded"));
            let policy =
                policy.limits(move |limits| limits.timeout = Some(timeout)).build().unwrap();
            let (token, stderr) = (CancelToken::new(), Output::capture(1 << 20));
            let in_guest = if matches!(fate, "timeout" | "cancel") { "spin" } else { fate };
            let run = Run::new(&self.guest, &policy)
                .args([&seed.to_string(), &data, &marker, in_guest, &files, address])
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
