//! Programs from other toolchains, built and run by the commands in `docs/guests.md`.

use std::{env, fs};

use lockgate_tests::{Dir, Running, installed, repository, target_dir};

/// Runs the commands under `heading` in a folder that holds `source`. Returns it, and their output.
fn follow(heading: &str, source: &str) -> (Dir, String) {
    let page = fs::read_to_string(repository().join("docs/guests.md")).unwrap();
    let section = page.split_once(&format!("### {heading}\n")).unwrap().1;
    let commands = section.split("```").nth(1).unwrap().strip_prefix("sh\n").unwrap();

    let (dir, source) = (Dir::new(), repository().join("guest").join(source));
    dir.file("names.txt", "b\na\nc\n");
    fs::copy(&source, dir.path("").join(source.file_name().unwrap())).unwrap();
    let path = format!("{}/release:{}", target_dir().display(), env::var("PATH").unwrap());
    let mut bash = dir.program("bash");
    let printed = Running::start(bash.args(["-ec", commands]).env("PATH", path)).finish().ok();
    (dir, printed)
}

fn counts_lines_through_the_gate((dir, printed): (Dir, String)) {
    assert_eq!(printed, "3 names.txt\n");
    dir.file("sub/a", "\n").file("subway", "\n\n");
    let by_each_spelling =
        "lockgate run --allow-read . lines.wasm sub/a ./sub/../subway $PWD/sub/a";
    assert_eq!(
        Vec::from_iter(dir.bash(by_each_spelling).ok().lines().map(|line| &line[..1])),
        ["1", "2", "1"]
    );
    assert_eq!(dir.lockgate("run --allow-read sub/a lines.wasm sub/a").ok(), "1 sub/a\n");
    assert_eq!(dir.lockgate("run --dir-ro sub::/in lines.wasm /in/a").ok(), "1 /in/a\n");
    assert_eq!(
        dir.bash("cd sub; lockgate run --allow-read .. ../lines.wasm ../subway").ok(),
        "2 ../subway\n"
    );
    dir.lockgate("run --allow-read sub lines.wasm subway")
        .ends(3, "grant it with --allow-read subway");
}

#[test]
fn go() {
    if installed(&["go"]) {
        counts_lines_through_the_gate(follow("Go", "go/main.go"));
    }
}

#[test]
fn c() {
    if installed(&["clang", "wasm-ld"]) {
        counts_lines_through_the_gate(follow("C", "c/main.c"));
    }
}

#[test]
fn javascript() {
    if !installed(&["jco"]) {
        return;
    }
    let (dir, printed) = follow("JavaScript", "javascript/app.js");
    assert!(printed.ends_with("\na\nb\nc\n"), "{printed}");
    dir.lockgate("run --allow-read names.txt app.wasm").ends(1, "grant it with --allow-run sort");
    assert!(dir.lockgate("inspect app.wasm").ok().contains("wasi:http/"));
}

/// Its runtime takes all of the module's memory for itself.
#[test]
fn assemblyscript() {
    if !installed(&["asc"]) {
        return;
    }
    let dir = Dir::new();
    dir.file(
        "main.ts",
        r#"@external("wasi_snapshot_preview1", "fd_write")
        declare function fd_write(fd: u32, buffers: usize, count: u32, written: usize): u32;
        export function _start(): void {
          const text = String.UTF8.encode(new Array<string>(3).fill("ab").join("-"));
          const buffer = memory.data(12);
          store<usize>(buffer, changetype<usize>(text));
          store<u32>(buffer, text.byteLength, 4);
          fd_write(1, buffer, 1, buffer + 8);
        }"#,
    );
    assert_eq!(
        dir.bash("asc main.ts --use abort= -o main.wasm && lockgate run main.wasm").ok(),
        "ab-ab-ab"
    );
}
