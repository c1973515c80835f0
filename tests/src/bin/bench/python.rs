//! The Python package, as `make python` installed it.

use std::process::Command;

use lockgate_tests::{cache_home, guest_path, repository, target_dir};

use crate::inputs::Inputs;
use crate::measure::{Finding, Sample, compare};

/// Two sides of `host/python/benchmark.py`, each of which times `count` operations.
fn compare_sides(sides: [&str; 2], count: u64, component: Option<&str>) -> Finding {
    let [ours, baseline] = sides.map(|side| {
        move || {
            let mut python = Command::new(target_dir().join("venv/bin/python"));
            // Or the package's source, which is beside the script, would be found first.
            python.arg("-I").arg(repository().join("host/python/benchmark.py"));
            python.args([side, &count.to_string()]).args(component.map(guest_path));
            let output = python.env("XDG_CACHE_HOME", cache_home()).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            let sample = Sample::parse(str::from_utf8(&output.stdout).unwrap());
            assert_eq!(sample.checksum, count);
            sample
        }
    });
    compare(7, ours, baseline).finding("µs", |seconds| seconds * 1e6 / count as f64)
}

/// Only Lockgate's call has a deadline.
pub fn call_vs_wasmtime(_: &Inputs) -> Finding {
    compare_sides(["plugin", "wasmtime_package"], 20_000, Some("unruly"))
}

/// Both sides capture stdout and stderr.
pub fn run_vs_subprocess(_: &Inputs) -> Finding {
    compare_sides(["sandbox", "subprocess_module"], 500, None)
}
