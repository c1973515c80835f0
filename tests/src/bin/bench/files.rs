//! A plain `std::fs` guest under `lockgate run`, against the same guest under `stock_host`.

use lockgate_tests::{Running, pattern};

use crate::inputs::{DATA_BYTES, Inputs};
use crate::measure::{Finding, Medians, Sample, compare, stock_host};

const ROUNDS: usize = 15;
const SMALL_FILES: usize = 5000;
const WRITTEN_BYTES: usize = 128 << 20;

fn on_both_hosts(inputs: &Inputs, args: &str) -> Medians {
    let ours = format!("run --timeout 10m --allow-write . @timed_files {args}");
    let theirs = || {
        let mut host = stock_host("mapped", "timed_files");
        Running::start(host.args(args.split(' ')).current_dir(inputs.dir.path(""))).finish()
    };
    compare(
        ROUNDS,
        || Sample::parse(&inputs.dir.lockgate(&ours).ok()),
        || Sample::parse(&theirs().ok()),
    )
}

fn reads(inputs: &Inputs, kibibytes: usize) -> Finding {
    inputs.data();
    let medians = on_both_hosts(inputs, &format!("read data {}", kibibytes << 10));
    medians.finding(&format!("GB/s in reads of {kibibytes} KiB"), |seconds| {
        DATA_BYTES as f64 / seconds / 1e9
    })
}

fn worst_of<const N: usize>(findings: [Finding; N]) -> Finding {
    let ratio = findings.iter().map(|finding| finding.ratio).fold(f64::INFINITY, f64::min);
    let details = findings.map(|Finding { ratio, detail }| format!("{detail} ({ratio:.2})"));
    Finding { ratio, detail: details.join("; ") }
}

pub fn files_vs_wasmtime(inputs: &Inputs) -> Finding {
    for number in 0..SMALL_FILES {
        inputs.dir.file(&format!("small/{number}"), pattern(number as u64, 200 + number % 4000));
    }
    nix::unistd::sync();
    let small = on_both_hosts(inputs, &format!("small_files small {SMALL_FILES}"));
    let small = small
        .finding("µs to stat and read a small file", |seconds| seconds * 1e6 / SMALL_FILES as f64);
    let writes = on_both_hosts(inputs, &format!("write written 65536 {}", WRITTEN_BYTES >> 16));
    let writes =
        writes.finding("GB/s in writes of 64 KiB", |seconds| WRITTEN_BYTES as f64 / seconds / 1e9);
    worst_of([reads(inputs, 8), writes, small])
}

pub fn big_reads_vs_wasmtime(inputs: &Inputs) -> Finding {
    worst_of([reads(inputs, 64), reads(inputs, 1024)])
}
