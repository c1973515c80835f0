//! Interleaved rounds, checked results and medians.

use std::time::Instant;

use lockgate::{Guest, Output, Policy, PolicyBuilder, Run};
use lockgate_tests::{PATIENCE, cache_home, guest_path, target_dir};

pub struct Finding {
    /// Higher is better.
    pub ratio: f64,
    pub detail: String,
}

pub struct Sample {
    pub seconds: f64,
    pub checksum: u64,
}

impl Sample {
    pub fn of(work: impl FnOnce() -> u64) -> Self {
        let started = Instant::now();
        let checksum = work();
        Self { seconds: started.elapsed().as_secs_f64(), checksum }
    }

    /// What a guest that times itself printed.
    pub fn parse(line: &str) -> Self {
        let (nanoseconds, checksum) = line.trim().split_once(' ').expect(line);
        Self {
            seconds: nanoseconds.parse::<f64>().unwrap() / 1e9,
            checksum: checksum.parse().unwrap(),
        }
    }
}

pub struct Medians {
    /// Of each side.
    seconds: [f64; 2],
    /// Of each round's own ratio, which a slow spell of the machine leaves alone.
    ratio: f64,
}

impl Medians {
    /// Shows each side's seconds as a figure in `unit`.
    pub fn finding(self, unit: &str, figure: impl Fn(f64) -> f64) -> Finding {
        let [ours, theirs] = self.seconds.map(figure);
        Finding { ratio: self.ratio, detail: format!("{ours:.2} against {theirs:.2} {unit}") }
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The two sides take turns at going first, after a round to warm up. They must agree every time.
pub fn compare(rounds: usize, ours: impl Fn() -> Sample, baseline: impl Fn() -> Sample) -> Medians {
    let sides: [&dyn Fn() -> Sample; 2] = [&ours, &baseline];
    let mut seconds = [Vec::new(), Vec::new()];
    for round in 0..=rounds {
        let checksums = [round % 2, 1 - round % 2].map(|side| {
            let sample = sides[side]();
            seconds[side].extend((round > 0).then_some(sample.seconds));
            sample.checksum
        });
        assert_eq!(checksums[0], checksums[1], "the two sides disagree");
    }
    let ratios = seconds[0].iter().zip(&seconds[1]).map(|(ours, theirs)| theirs / ours).collect();
    Medians { ratio: median(ratios), seconds: seconds.map(median) }
}

pub fn with_deadline(grants: PolicyBuilder) -> Policy {
    grants.limits(|limits| limits.timeout = Some(PATIENCE)).build().unwrap()
}

pub fn stdout_of(guest: &Guest, policy: &Policy, workers: u32, args: &[&str]) -> String {
    let (stdout, stderr) = (Output::capture(1 << 20), Output::stderr().unwrap());
    let run = Run::new(guest, policy).workers(workers).args(args.to_vec());
    let report = run.stdout(&stdout).stderr(&stderr).run().unwrap();
    assert!(report.success(), "{args:?} {}", report.outcome);
    String::from_utf8(stdout.take()).unwrap()
}

/// A scenario of the guest that times itself.
pub fn timed(grants: PolicyBuilder, workers: u32, args: &[&str]) -> impl Fn() -> Sample + use<> {
    let (guest, policy) = (lockgate_tests::guest("timed"), with_deadline(grants));
    let args: Vec<String> = args.iter().map(ToString::to_string).collect();
    move || {
        Sample::parse(&stdout_of(
            &guest,
            &policy,
            workers,
            &Vec::from_iter(args.iter().map(|arg| &**arg)),
        ))
    }
}

pub fn stock_host(cache: &str, guest: &str) -> std::process::Command {
    let mut command = std::process::Command::new(target_dir().join("release/stock_host"));
    command.arg(cache).args([cache_home().join(cache), guest_path(guest)]);
    command
}

/// A checksum of a program's output.
pub fn digest(text: impl AsRef<[u8]>) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one(text.as_ref())
}

/// The lowest ratio, with the details of all.
pub fn worst<const N: usize>(findings: [(&str, Finding); N]) -> Finding {
    let ratio = findings.iter().map(|(_, it)| it.ratio).fold(f64::INFINITY, f64::min);
    let details = findings.map(|(name, it)| format!("{name} {:.2}, {}", it.ratio, it.detail));
    Finding { ratio, detail: details.join("; ") }
}
