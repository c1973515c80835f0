//! The compiler's process and its limits, and what is known of a file before it is compiled.

use std::fs;
use std::time::Duration;

use lockgate::{LoadError, Plugin, Policy, Run, RunError, Runtime};
use lockgate_tests::{Dir, Running, eventually, guest_path, target_dir};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// A small program whose `depth` variables are all live across as many nested loops. The compiler's
/// memory and time grow with the square of that.
fn costly(depth: usize, imports: &str) -> Vec<u8> {
    let step = |n| format!("(local.set {n} (i32.mul (local.get {n}) (i32.const 3)))");
    let (locals, loops) = (" i32".repeat(depth), "loop ".repeat(depth));
    let body = String::from_iter((0..depth).map(step)) + &"local.get 0 br_if 0 end ".repeat(depth);
    let module =
        format!(r#"(module {imports} (func (export "_start") (local{locals}) {loops} {body}))"#);
    wat::parse_str(module).unwrap()
}

/// Under this limit, a costly file cannot get compiled unnoticed.
const TIGHT: &str = "--max-compile-memory 512MiB";
const COSTLY: usize = 12_000;

fn compiler_of(host: &Running) -> Pid {
    let mut children = String::new();
    eventually("the compiler runs", || {
        let list = format!("/proc/{0}/task/{0}/children", host.id());
        children = fs::read_to_string(list).unwrap();
        !children.is_empty()
    });
    Pid::from_raw(children.trim().parse().unwrap())
}

fn has_ended(process: Pid) -> bool {
    fs::read_to_string(format!("/proc/{process}/stat")).map_or(true, |stat| stat.contains(") Z"))
}

#[test]
fn a_file_that_needs_too_much_memory_is_refused_and_a_cheap_one_runs() {
    let dir = Dir::new();
    dir.file("costly.wasm", costly(COSTLY, "")).file("cheap.wasm", costly(10, ""));
    let cold = |line: &str| dir.bash(&format!("export XDG_CACHE_HOME=$PWD/cache; {line}"));
    cold(&format!("lockgate run {TIGHT} cheap.wasm")).ok();
    cold(&format!("lockgate run {TIGHT} costly.wasm"))
        .ends(125, "needs more than 512.0 MiB of memory: see --max-compile-memory");
    cold("ulimit -d 409600; lockgate run costly.wasm").ends(125, "needs more than 400.0 MiB");
    cold("lockgate run --max-compile-memory 0 @hello").ends(125, "needs more than 0 B");
}

#[test]
fn the_compiler_ends_with_its_host_and_its_own_death_is_an_error() {
    let dir = Dir::new();
    // It takes many seconds, and little memory.
    let body = "(local.set 0 (i32.div_u (i32.load (local.get 0)) (local.get 0)))".repeat(200);
    let slow = format!("(module (memory 1) {})", format!("(func (param i32) {body})").repeat(1500));
    dir.file("slow.wasm", wat::parse_str(slow).unwrap());
    let stopped_compiler = |flags: &str| {
        let host = dir.start(&format!("run {flags} slow.wasm"));
        let compiler = compiler_of(&host);
        let limits = || fs::read_to_string(format!("/proc/{compiler}/limits")).unwrap();
        eventually("it has set itself up", || limits().contains(&(8u64 << 30).to_string()));
        // So it cannot end by finishing its work.
        kill(compiler, Signal::SIGSTOP).unwrap();
        (host, compiler)
    };

    let (host, compiler) = stopped_compiler("");
    kill(compiler, Signal::SIGKILL).unwrap();
    host.finish().ends(125, "the compiler was killed");

    let (host, compiler) = stopped_compiler("--compile-timeout 3s");
    host.finish().ends(125, "took longer than 3s");
    assert!(has_ended(compiler));

    let host = dir.start("run slow.wasm");
    let compiler = compiler_of(&host);
    eventually("it is compiling", || {
        lockgate_tests::processes::cpu_seconds(compiler.as_raw() as u32) > 0.1
    });
    host.signal(Signal::SIGKILL);
    let before = std::time::Instant::now();
    eventually("the compiler has gone", || has_ended(compiler));
    assert!(before.elapsed() < Duration::from_secs(5));
}

#[test]
fn an_application_can_compile_in_the_commands_process() {
    let command = target_dir().join("release/lockgate");
    let builder = || Runtime::builder().cache_dir(None).max_compile_memory(512 << 20);
    let runtime = builder().compiler_process(&command).build().unwrap();
    let refused = runtime.load_bytes("costly", &costly(COSTLY, ""));
    assert!(matches!(refused, Err(LoadError::CompileMemory(0x2000_0000))), "{refused:?}");

    let guest = runtime.load_bytes("cheap", &costly(10, "")).unwrap();
    assert!(Run::new(&guest, &Policy::builder().build().unwrap()).run().unwrap().success());
    let writes_it = Policy::builder().write(command.parent().unwrap()).build().unwrap();
    assert!(matches!(Run::new(&guest, &writes_it).run(), Err(RunError::WritableCompiler(_))));
    let plugin = Plugin::builder(&runtime, &writes_it).load(guest_path("linter"));
    assert!(plugin.unwrap_err().to_string().contains("covers the compiler's program"));

    assert!(matches!(builder().build(), Err(LoadError::Refused(_))));
    for (program, says) in [("true", "No such file"), ("/bin/true", "gave no answer")] {
        let runtime = builder().compiler_process(program).build().unwrap();
        let error = runtime.load_bytes("cheap", &costly(10, "")).unwrap_err();
        assert!(error.to_string().contains(says), "{error}");
    }
}

#[test]
fn a_compiler_of_another_version_is_refused() {
    let dir = Dir::new();
    let command = target_dir().join("release/lockgate");
    let load = |name: &str, version: &str| {
        let edit = format!("s/{}/{version}/", env!("CARGO_PKG_VERSION"));
        let line = format!("exec '{}' $1 \"$(echo \"$2\" | sed {edit})\"", command.display());
        dir.script(name, &format!("#!/bin/sh\n{line}\n"));
        let runtime = Runtime::builder().cache_dir(None).compiler_process(dir.path(name));
        runtime.build().unwrap().load_bytes("cheap", &costly(10, ""))
    };
    load("same", env!("CARGO_PKG_VERSION")).unwrap();
    assert!(load("other", "0.0.0").unwrap_err().to_string().contains("another version"));
}

#[test]
fn imports_are_judged_and_listed_without_compiling() {
    let dir = Dir::new();
    let import = r#"(import "env" "f" (func))"#;
    let module = costly(COSTLY, import);
    let mut component =
        wat::parse_str(r#"(component (import "a:b/c" (instance (export "f" (func)))))"#).unwrap();
    // The id of a module's section, and its size in five bytes.
    component.push(1);
    component.extend((0..5).map(|n| (module.len() >> (7 * n)) as u8 & 127 | u8::from(n < 4) << 7));
    component.extend(&module);
    dir.file("module.wasm", module).file("component.wasm", component);
    for (file, says) in
        [("module.wasm", "imports env::f"), ("component.wasm", "imports f from a:b/c")]
    {
        dir.lockgate(&format!("run {TIGHT} {file}")).ends(125, says);
        assert!(dir.lockgate(&format!("inspect {TIGHT} {file}")).ok().contains(says));
        dir.lockgate(&format!("compile {TIGHT} {file}")).ends(2, says).ends(2, "needs more than");
    }
    dir.file("cheap.wasm", costly(10, import));
    dir.lockgate("compile cheap.wasm")
        .ends(0, "warning: cheap.wasm cannot run by itself: it imports");
    assert_eq!(dir.lockgate("compile @hello").ends(0, "").stderr, "");
    let exports = dir.lockgate("inspect --json @unruly").json()["exports"].to_string();
    assert!(exports.contains("\"test:plugins/tools.double\"") && exports.contains("\"count\""));
    assert!(!dir.lockgate("inspect @linter").ok().contains("not provided"));
    dir.file(
        "r.wasm",
        wat::parse_str(r#"(component (import "r" (type (sub resource))))"#).unwrap(),
    );
    assert!(dir.lockgate("inspect r.wasm").ok().contains("r  not provided"));
    assert!(dir.lockgate("inspect --json @hello").json()["problem"].is_null());
}

#[test]
fn a_file_for_another_host_is_told_what_to_do() {
    let dir = Dir::new();
    let module = |text: &str| wat::parse_str(format!("(module {text})")).unwrap();
    let shared = r#"(import "env" "memory" (memory 1 1 shared))"#;
    let spawn = r#"(import "wasi" "thread-spawn" (func (param i32) (result i32)))"#;
    for (bytes, says) in [
        (
            fs::read("/bin/ls").unwrap(),
            "a native program: run it under a policy with `lockgate exec`",
        ),
        (b"#!/bin/sh\n".into(), "a script"),
        (b"\xef\xbb\xbf\r\n(module)".into(), "wasm-tools parse"),
        (b"<!DOCTYPE html>".into(), "a web page"),
        (b"version https://git-lfs.github.com/spec/v1".into(), "git lfs pull"),
        (module(&format!("{shared} {spawn}")), "built for wasi-threads"),
        (module(shared), "threads that share memory"),
        (module(r#"(import "gojs" "debug" (func))"#), "GOOS=wasip1"),
        (module(r#"(import "./a_bg.js" "__wbg_log" (func))"#), "wasm-bindgen"),
        (module(r#"(import "env" "emscripten_resize_heap" (func))"#), "wasi-sdk"),
        (module("(memory 1 (pagesize 1))"), "this file is valid, but it uses"),
    ] {
        let ran = dir.file("file", bytes).lockgate("run file");
        assert!(!ran.ends(125, says).stderr.contains("cargo"));
    }
}
