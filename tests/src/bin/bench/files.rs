//! A guest that uses only WASI's files under `lockgate run`, against the same guest under `stock_host`.

use lockgate_tests::{Running, pattern};

use crate::inputs::{DATA_BYTES, Inputs};
use crate::measure::{Finding, Medians, Sample, compare, stock_host, worst};

const ROUNDS: usize = 31;
const SMALL_FILES: usize = 5000;
const WRITTEN_BYTES: usize = 128 << 20;

fn on_both_hosts(inputs: &Inputs, args: &str) -> Medians {
    guest_on_both_hosts(inputs, "timed_files", "mapped", args)
}

fn guest_on_both_hosts(inputs: &Inputs, guest: &str, stock_mode: &str, args: &str) -> Medians {
    let ours = format!("run --timeout 10m --allow-write . @{guest} {args}");
    let theirs = || {
        let mut host = stock_host(stock_mode, guest);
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
    medians.finding("GB/s", |seconds| DATA_BYTES as f64 / seconds / 1e9)
}

pub fn files_vs_wasmtime(inputs: &Inputs) -> Finding {
    for number in 0..SMALL_FILES {
        inputs.dir.file(&format!("small/{number}"), pattern(number as u64, 200 + number % 4000));
    }
    nix::unistd::sync();
    let small = on_both_hosts(inputs, &format!("small_files small {SMALL_FILES}"));
    let small = small.finding("µs", |seconds| seconds * 1e6 / SMALL_FILES as f64);
    let writes = on_both_hosts(inputs, &format!("write written 65536 {}", WRITTEN_BYTES >> 16));
    let writes = writes.finding("GB/s", |seconds| WRITTEN_BYTES as f64 / seconds / 1e9);
    worst([("8 KiB reads", reads(inputs, 8)), ("64 KiB writes", writes), ("small files", small)])
}

pub fn big_reads_vs_wasmtime(inputs: &Inputs) -> Finding {
    worst([("64 KiB", reads(inputs, 64)), ("1 MiB", reads(inputs, 1024))])
}

pub fn streams_vs_wasmtime(inputs: &Inputs) -> Finding {
    inputs.data();
    let stream = |kibibytes: usize| {
        let args = format!("read data {}", kibibytes << 10);
        let medians = guest_on_both_hosts(inputs, "timed_streams", "wasi3", &args);
        medians.finding("GB/s", |seconds| DATA_BYTES as f64 / seconds / 1e9)
    };
    worst([("64 KiB", stream(64)), ("1 MiB", stream(1024))])
}
