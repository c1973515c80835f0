//! The `lockgate` command against a minimal Wasmtime host, both as whole processes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use lockgate_tests::{guest_path, target_dir};

use crate::inputs::{Inputs, TEXT_BYTES};
use crate::measure::{Finding, Sample, compare, digest, stock_host, worst};

/// The command has a deadline, and may read the working folder.
fn ours(inputs: &Inputs, lockgate: &Path, guest: &str, args: &[&str]) -> Command {
    let mut command = inputs.dir.program(lockgate);
    command.args(["run", "--timeout=10m", "--allow-read=."]).arg(guest_path(guest)).args(args);
    command
}

fn stock(inputs: &Inputs, host: &Path, cache: &str, guest: &str, args: &[&str]) -> Command {
    let mut command = inputs.dir.program(host);
    command.args(stock_host(cache, guest).get_args()).args(args);
    command
}

pub fn stdout_of(mut command: Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn built(name: &str) -> PathBuf {
    target_dir().join("release").join(name)
}

/// The baseline has no deadline, and so no way to interrupt its guest.
pub fn compute_vs_wasmtime(inputs: &Inputs) -> Finding {
    let text = inputs.text(TEXT_BYTES / 10);
    let text = text.rsplit('/').next().unwrap();
    let kernel = |args: &[&str]| {
        let timed = |command| Sample::parse(&stdout_of(command));
        let ours = || timed(ours(inputs, &built("lockgate"), "kernels", args));
        let baseline = || timed(stock(inputs, &built("stock_host"), "mapped", "kernels", args));
        compare(61, ours, baseline).finding("ms", |s| s * 1e3)
    };
    worst([
        ("matrix product", kernel(&["matrix_product", "768"])),
        ("word count", kernel(&["count_words", text])),
    ])
}

/// A guest prints a small file. The baseline can only do that through WASI, and Lockgate is timed
/// both through WASI and through its own loader.
pub fn start_vs_wasmtime(inputs: &Inputs, command: &str, cache: &str) -> Finding {
    // How a program's pages came into the page cache moves its start by a tenth, so both are new copies.
    let fresh = |name: &str| {
        let copy = inputs.dir.path(&format!("{name}-{cache}"));
        fs::copy(built(name), &copy).unwrap();
        File::open(&copy).unwrap().sync_all().unwrap();
        copy
    };
    let (lockgate, host) = (fresh(command), fresh("stock_host"));
    inputs.dir.file("greeting", "Hello, world!\n");
    let process = |command| Sample::of(|| digest(stdout_of(command)));
    let baseline = || process(stock(inputs, &host, cache, "plain", &["read", "greeting"]));
    let start = |guest: &str, operation: &str| {
        let ours = || process(ours(inputs, &lockgate, guest, &[operation, "greeting"]));
        compare(301, ours, baseline).finding("ms", |s| s * 1e3)
    };
    worst([("WASI", start("plain", "read")), ("loader", start("probe", "load"))])
}
