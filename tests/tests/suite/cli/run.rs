//! `lockgate run` with ordinary programs and bad input, and the small commands.

use std::fs;

use lockgate_tests::{Dir, Running, guest_path};

#[test]
fn a_plain_wasi_program_gets_its_arguments_streams_and_variables() {
    let dir = Dir::new();
    let mut command = dir.command("run --env A=1=2 --env B --env UNSET @plain echo -w '' --help é");
    let ran = Running::start(command.env("B", "passed").env("SECRET", "kept")).finish();
    assert_eq!(ran.ok(), "[\"-w\", \"\", \"--help\", \"é\"]\n");
    assert_eq!(ran.stderr, "[(\"A\", \"1=2\"), (\"B\", \"passed\")]\n");
    let bytes = lockgate_tests::pattern(0, 3 << 20);
    assert!(dir.start("run @plain cat").input(&bytes).finish().stdout == bytes);
}

#[test]
fn wasi_files_follow_the_path_grants() {
    let dir = Dir::new();
    dir.file("data/a", "text").file("b", "beside");
    assert_eq!(dir.lockgate("run --allow-read data/ @plain read data/a").ok(), "text");
    assert_eq!(dir.lockgate("run --dir data::/in @plain read /in/a").ok(), "text");
    assert_eq!(dir.lockgate("run --dir data::/in @probe load /in/a").ok(), "text");
    assert_eq!(dir.bash("lockgate run --allow-read data @plain read $PWD/data/a").ok(), "text");
    assert_eq!(dir.lockgate("run --dir . @plain read b").ok(), "beside");
    dir.lockgate("run @plain read data/a").ends(1, "Error");
    dir.lockgate("run --allow-read data @plain read data/../b").ends(1, "Error");
    assert_eq!(dir.lockgate("run --allow-read data/a @plain read data/a").ok(), "text");
    dir.lockgate("run --allow-read data @plain write data/a new").ends(1, "Error");
    dir.lockgate("run --allow-write data @plain write data/a new").ok();
    assert_eq!(dir.read("data/a"), "new");
}

#[test]
fn the_exit_status_is_the_guests_and_a_trap_has_a_backtrace() {
    let dir = Dir::new();
    dir.lockgate("run @plain exit 42").ends(42, "");
    dir.lockgate("run @plain trap").ends(134, "guest backtrace:").ends(134, "plain::trap");
}

#[test]
fn what_cannot_run_says_why_and_what_to_do() {
    let dir = Dir::new();
    let wasm = |text: &str| wat::parse_str(text).unwrap();
    let importing =
        |name| wasm(&format!(r#"(component (import "{name}" (instance (export "f" (func)))))"#));
    dir.file("text", "hello")
        .file("empty", "")
        .file("core", wasm("(module)"))
        .file("needy-core", wasm(r#"(module (import "env" "abort" (func)))"#))
        .file("mistyped", wasm(r#"(component (import "wasi:random/random@0.2.0" (instance (export "get-random-u64" (func)))))"#))
        .file("p3", importing("wasi:cli/stdout@0.3.9"))
        .file("draft", importing("wasi:cli/stdout@0.3.0-rc-2026-01-06"))
        .file("needy", importing("acme:db/query@1.0.0"))
        .file("library", wasm("(component)"))
        .file("cut", &fs::read(guest_path("plain")).unwrap()[..5000]);
    for (file, says) in [
        ("missing", "missing: cannot read the component: No such file"),
        (".", "cannot read the component"),
        ("text", "not a WebAssembly component"),
        ("empty", "not a WebAssembly component"),
        ("core", "does not export wasi:cli/run or _start"),
        ("needy-core", "it imports env::abort, which this host does not provide"),
        ("mistyped", "it imports get-random-u64 from wasi:random/random@0.2.0 with another type"),
        ("p3", "it imports f from wasi:cli/stdout@0.3.9, which this host does not provide"),
        ("draft", "Lockgate has WASI 0.2, WASI 0.3.0 and"),
        ("needy", "it imports f from acme:db/query@1.0.0, which this host does not provide"),
        ("library", "does not export wasi:cli/run"),
        ("cut", "not valid"),
    ] {
        dir.lockgate(&format!("run {file}")).ends(125, says);
    }
    assert!(dir.lockgate("inspect needy").ok().contains("not provided by Lockgate"));
}

#[test]
fn bad_flags_are_explained() {
    let dir = Dir::new();
    for (flags, says) in [
        ("-w 0", "from 1 to 4096 workers"),
        ("-w many", "expected a number, or auto"),
        ("--timeout 5", "expected a time"),
        ("--max-memory lots", "expected a size"),
        ("--max-memory 1KiB", "--max-memory"),
        ("--node 3/3", "no node 3 of 3"),
        ("--allow-read nowhere", "nowhere: No such file"),
        ("--allow-run no-such-program", "there is no program no-such-program"),
        ("--allow-run ''", "names no program"),
        ("--allow-fd 99", "descriptor 99 is not open"),
        ("--alow-shell", "--allow-shell"),
    ] {
        dir.lockgate(&format!("run {flags} @plain hello")).ends(125, says);
    }
}

#[test]
fn an_oversized_file_is_refused_before_it_is_read() {
    let dir = Dir::new();
    dir.file("huge.wasm", "\0asm").bash("truncate -s 2G huge.wasm").ok();
    dir.bash("ulimit -d 200000; lockgate run huge.wasm").ends(125, "larger than 1 GiB");
}

#[test]
fn odd_names_and_values_are_kept_or_refused() {
    let dir = Dir::new();
    dir.bash("X=$'\\xff' lockgate run --env X @plain echo")
        .ends(125, "the value of X is not UTF-8");
    dir.file("a::b/f", "text");
    assert_eq!(dir.lockgate("run --dir a::b::/in @plain read /in/f").ok(), "text");
    let ran = dir.lockgate("check --json read 'x\u{202e}y'");
    assert!(!ran.text().contains('\u{202e}') && ran.json().to_string().contains("x\u{202e}y"));
}

#[test]
fn inspect_describes_modules_and_prints_json() {
    let dir = Dir::new();
    let module = r#"(module (import "env" "f" (func))
        (import "wasi_snapshot_preview1" "environ_get" (func (param i32 i32) (result i32)))
        (func (export "go")))"#;
    dir.file("m.wasm", wat::parse_str(module).unwrap());
    assert!(dir.lockgate("inspect m.wasm").ok().contains("wasi_snapshot_preview1  --env"));
    let json = dir.lockgate("inspect --json m.wasm").json();
    assert_eq!((&json["kind"], &json["exports"][0]), (&"module".into(), &"go".into()));
    let unknown =
        serde_json::json!({"name": "env", "functions": ["f"], "provided": false, "flags": []});
    assert_eq!(json["imports"][0], unknown);
    assert!(json["problem"].as_str().unwrap().contains("env::f"));
    assert!(dir.lockgate("inspect @plain").ok().contains("--allow-net"));
}

#[test]
fn inspect_names_the_flags_and_runs_nothing() {
    let dir = Dir::new();
    let needs = dir.lockgate("inspect @wordfreq").ok();
    assert!(needs.contains("--allow-run") && needs.contains("--allow-read"), "{needs}");
    assert!(!needs.contains("--allow-shell") && !needs.contains("--allow-cpu-info"), "{needs}");
    assert!(dir.lockgate("inspect @pipe").ok().contains("--allow-shell"));
    assert!(dir.lockgate("inspect @cpus").ok().contains("--allow-cpu-info"));

    let traps_at_start = "(component (core module $m (func $f unreachable) (start $f)) (core instance (instantiate $m)))";
    dir.file("trap.wasm", wat::parse_str(traps_at_start).unwrap());
    assert!(dir.lockgate("inspect trap.wasm").ok().contains("imports nothing"));
    dir.lockgate("inspect missing.wasm").ends(2, "missing.wasm");
}

#[test]
fn there_is_help_a_version_and_completion() {
    let dir = Dir::new();
    for command in ["", "run", "check"] {
        assert!(dir.lockgate(&format!("{command} --help")).ok().contains("Examples:"));
    }
    assert_eq!(dir.lockgate("--version").ok(), format!("lockgate {}\n", env!("CARGO_PKG_VERSION")));
    assert!(
        dir.bash("source <( lockgate completions bash ); complete -p").ok().contains("lockgate")
    );
}
