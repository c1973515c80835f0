//! Showing what a policy allows and a run did: `check`, the audit log, `--explain`, `--learn` and
//! `--fail-on-deny`.

mod approvals;
mod audit;
mod explain;
mod gaps;
mod learn;
mod library;
mod policy;
mod portable;
mod workflow;

use lockgate_tests::{Dir, Ran};

/// A project with a secret in it.
fn project() -> Dir {
    fill(Dir::new())
}

fn fill(dir: Dir) -> Dir {
    dir.file(".env", "TOKEN=canary").file("data/a.txt", "b\na\n").file("data/b.txt", "unused");
    dir.folder("elsewhere");
    dir
}

fn shell(dir: &Dir, flags: &str, script: &str) -> Ran {
    dir.lockgate(&format!("run {flags} @pipe -c {}", shell_words::quote(script)))
}

/// The policy in `p.toml`, on one line and without its comments or its empty `[team]`.
fn learned(dir: &Dir) -> String {
    let text = dir.read("p.toml");
    let lines = text.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'));
    let line = Vec::from_iter(lines).join(" ").replace("[ ", "[").replace(", ]", "]");
    line.replace("version = 1", "").replace("[team] names = []", "").trim().replace("  ", " ")
}

/// Asserts that `--fail-on-deny` failed the run, and listed this request.
#[track_caller]
fn assert_caught(ran: &Ran, request: &str) {
    let list = ran.ends(126, "not under `tolerate`:").stderr.split("`tolerate`:").nth(1).unwrap();
    assert!(list.contains(&format!("\n  {request}")), "{request} is not in {list}");
}
