//! Core modules that use WASI preview 1. The `files` tests run one too.

use std::fs;
use std::os::unix::fs::MetadataExt;

use lockgate_tests::{Dir, Running, available, shared_data};

#[test]
fn every_case_of_the_wasi_testsuite_passes() {
    let cases = shared_data("wasi-testsuite/rust-wasip1");
    if !available("the WASI testsuite", cases.is_dir()) {
        return;
    }
    let files = fs::read_dir(&cases).unwrap().map(|entry| entry.unwrap().path());
    let modules = Vec::from_iter(files.filter(|path| path.extension() == Some("wasm".as_ref())));
    assert_eq!(modules.len(), 46);
    let failures = modules.iter().filter_map(|module| {
        let settings = fs::read(module.with_extension("json")).unwrap_or(b"{}".into());
        let settings: serde_json::Value = serde_json::from_slice(&settings).unwrap();
        let dir = Dir::new();
        let mut command = dir.command("run");
        if let Some(root) = settings["root"].as_str() {
            let mut copy = dir.program("cp");
            Running::start(
                copy.args(["-r", "--no-preserve=mode"]).arg(cases.join(root)).arg("root"),
            )
            .finish()
            .ok();
            command.args(["--dir", "root::/"]);
        }
        let ran = Running::start(command.arg(module)).finish();
        (ran.code != 0).then(|| format!("{}: {}", module.display(), ran.stderr))
    });
    assert_eq!(Vec::from_iter(failures).join("\n"), "");
}

/// A module with no allocator, whose exit code is what `call` returns. Its memory is one page.
fn exiting_with(import: &str, arguments: &str) -> Dir {
    let params = arguments.split(' ').map(|it| if it.ends_with('L') { "i64 " } else { "i32 " });
    let pushes = arguments.split(' ').map(|it| match it.strip_suffix('L') {
        Some(long) => format!("(i64.const {long})"),
        None => format!("(i32.const {it})"),
    });
    let (params, pushes) = (String::from_iter(params), String::from_iter(pushes));
    let module = format!(
        r#"(module
            (import "wasi_snapshot_preview1" "{import}" (func $call (param {params}) (result i32)))
            (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
            (memory (export "memory") 1 1)
            (data (i32.const 0) "\08\00\00\00\03\00\00\00hi\n")
            (data (i32.const 128) "\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\00\01\00\00\00\00\00\00\00\ff\ff\ff\ff\ff\ff\ff\ff")
            (func (export "_start") (call $exit (call $call {pushes}))))"#
    );
    let dir = Dir::new();
    dir.file("m.wasm", wat::parse_str(module).unwrap());
    dir
}

#[test]
fn a_module_that_owns_all_of_its_memory_runs() {
    assert_eq!(exiting_with("fd_write", "1 0 1 64").lockgate("run m.wasm").ok(), "hi\n");
}

#[test]
fn a_module_has_its_own_exit_code_and_stdin() {
    let dir = Dir::new();
    for code in [0, 3, 200] {
        dir.lockgate(&format!("run @files_p1 exit {code}")).ends(code, "");
    }
    assert_eq!(dir.start("run @files_p1 pause").input("\n").finish().ok(), "paused\nok\n");
    assert_eq!(dir.file("a", "a").lockgate("run @files_p1 read a").ok(), "NotFound\n");
}

#[test]
fn bad_addresses_and_counts_are_errors() {
    const FAULT: i32 = 21;
    const INVALID: i32 = 28;
    for (import, arguments, errno) in [
        ("fd_write", "1 65535 1 64", FAULT),
        ("fd_write", "1 4 1 64", FAULT),
        ("fd_write", "1 0 -1 64", INVALID),
        ("fd_read", "9 0 1 64", 8),
        ("random_get", "1 -1", FAULT),
        ("args_get", "-2 0", FAULT),
        ("poll_oneoff", "0 0 -1 64", INVALID),
        ("poll_oneoff", "0 0 0 64", INVALID),
        ("path_open", "3 0 8 -1 0 0L 0L 0 64", FAULT),
        ("fd_readdir", "3 0 -1 0L 64", FAULT),
        ("fd_readdir", "3 0 100 -1L 64", 0),
        ("fd_renumber", "1 -1", 8),
    ] {
        exiting_with(import, arguments).lockgate("run --allow-read . m.wasm").ends(errno, "");
    }
}

#[test]
fn the_deadline_ends_a_module_that_sleeps_or_reads() {
    for (import, arguments) in [("poll_oneoff", "128 256 1 64"), ("fd_read", "0 0 1 64")] {
        let dir = exiting_with(import, arguments);
        assert_eq!(dir.start("run --timeout 200ms m.wasm").wait(), 124);
    }
}

#[test]
fn allocating_reserves_space_within_the_write_limit_and_never_shortens_a_file() {
    let dir = Dir::new();
    dir.file("f", "text").bash("truncate -s 1M sparse").ok();
    let calls = "open rw f\nfile allocate 0 2\nfile allocate 2 999998\nfile allocate 0 0\n\
        file allocate 0 1100000\nopen rw sparse\nfile allocate 0 100000\nopen r f\nfile allocate 0 1";
    let ran = dir.start("run --allow-write . --max-write 1050000 @file_calls_p1").input(calls);
    let wanted =
        "file of 4\nok\nok\nEINVAL\nEDQUOT\nfile of 1048576\nEDQUOT\nfile of 1000000\nEBADF\n";
    assert_eq!(ran.finish().ok(), wanted);
    assert!(dir.read("f").starts_with("text\0"));
    assert!(dir.path("f").metadata().unwrap().blocks() * 512 >= 1_000_000);
}

#[test]
fn a_poll_reports_that_the_other_end_has_hung_up() {
    // It waits until the stream is ready, and exits with 10 plus the event's flags.
    let polling = |tag: u8, fd: u8| {
        let module = format!(
            r#"(module
                (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
                (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
                (memory (export "memory") 1)
                (data (i32.const 8) "\0{tag}\00\00\00\00\00\00\00\0{fd}")
                (func (export "_start")
                    (drop (call $poll (i32.const 0) (i32.const 64) (i32.const 1) (i32.const 128)))
                    (call $exit (i32.add (i32.const 10) (i32.load16_u (i32.const 88))))))"#
        );
        let dir = Dir::new();
        dir.file("m.wasm", wat::parse_str(module).unwrap());
        dir
    };
    let (reading, writing) = (polling(1, 0), polling(2, 1));
    let mut open = reading.start("run m.wasm");
    open.resume();
    assert_eq!(open.wait(), 10);
    reading.lockgate("run m.wasm").ends(11, "");

    writing.lockgate("run m.wasm").ends(10, "");
    writing.bash("mkfifo p; exec 3<>p 4>p 3<&-; lockgate run m.wasm >&4").ends(11, "");
}

/// Lists each folder that it is given, and writes a file in it.
const GO_LISTER: &str = r#"package main
import ("fmt"; "os")
func main() {
    for _, folder := range os.Args[1:] {
        entries, err := os.ReadDir(folder)
        if err != nil { fmt.Println(err.(*os.PathError).Err); continue }
        for _, entry := range entries { fmt.Print(entry.Name(), " ") }
        fmt.Println(os.WriteFile(folder+"/new", nil, 0o666) == nil)
    }
}"#;

#[test]
fn a_go_module_is_given_no_guesses() {
    if !lockgate_tests::installed(&["go"]) {
        return;
    }
    let built = Dir::new();
    built.file("main.go", GO_LISTER);
    built.bash("GOOS=wasip1 GOARCH=wasm go build -ldflags=-buildid= -o m.wasm main.go").ok();
    let dir = Dir::new();
    let inner = dir.path("").to_str().unwrap().trim_matches('/').to_owned();
    let top = inner.split('/').next().unwrap();
    dir.file(&format!("{inner}/i"), "").file("../data/d", "");
    let run = |flags: &str, folders: &str| {
        dir.lockgate(&format!("run {flags} {} {folders}", built.path("m.wasm").display())).ok()
    };
    let denied = "Operation not permitted\n";
    assert_eq!(
        run("--allow-write . --dir ../data::/in", &format!(". {inner} /in / /{top}")),
        format!("{top} true\ni true\nd true\n{denied}{denied}")
    );
    assert!(dir.path("new").exists() && dir.path(&format!("{inner}/new")).exists());
    // With no name of the host's, or with another working directory, Go needs the guess after all.
    assert_eq!(run("--dir-ro ../data::in", "in"), "d new false\n");
    dir.file("sub/s", "");
    assert_eq!(run("--allow-read . --env PWD=/", "sub"), "s false\n");
}
