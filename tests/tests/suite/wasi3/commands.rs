//! Commands for WASI 0.3, and their streams.

use std::fs;

use lockgate_tests::{Dir, Running, available, installed, pattern, shared_data};
use serde_json::Value;

use crate::network::built_once;

#[test]
fn every_case_of_the_wasi_testsuite_passes() {
    let cases = shared_data("wasi-testsuite/rust-wasip3");
    if !available("the WASI testsuite", cases.is_dir()) {
        return;
    }
    let files = fs::read_dir(&cases).unwrap().map(|entry| entry.unwrap().path());
    let guests = Vec::from_iter(files.filter(|path| path.extension() == Some("wasm".as_ref())));
    assert_eq!(guests.len(), 14);
    let failures = guests.iter().filter_map(|guest| {
        let settings = fs::read(guest.with_extension("json")).unwrap_or(b"{}".into());
        let settings: Value = serde_json::from_slice(&settings).unwrap();
        let operation = |kind: &str, stream: Option<&str>| {
            let mut all = settings["operations"].as_array().into_iter().flatten();
            all.find(|it| it["type"] == kind && it["id"].as_str() == stream).unwrap_or(&Value::Null)
        };
        let payload = |kind, stream| operation(kind, Some(stream))["payload"].as_str();

        let dir = Dir::new();
        let mut command = dir.command("run");
        if let Some(root) = settings["root"].as_str() {
            let mut copy = dir.program("cp");
            copy.args(["-r", "--no-preserve=mode"]).arg(cases.join(root)).arg("root");
            Running::start(&mut copy).finish().ok();
            command.args(["--dir", "root::/"]);
        }
        for (name, value) in operation("run", None)["env"].as_object().into_iter().flatten() {
            command.arg(format!("--env={name}={}", value.as_str().unwrap()));
        }
        let args = operation("run", None)["args"].as_array().into_iter().flatten();
        command.arg(guest).args(args.filter_map(Value::as_str));
        let ran = Running::start(&mut command).input(payload("write", "stdin").unwrap_or(""));
        let ran = ran.finish();

        let is_right = i64::from(ran.code)
            == operation("wait", None)["exit_code"].as_i64().unwrap_or(0)
            && payload("read", "stdout").is_none_or(|text| text == ran.text())
            && payload("read", "stderr").is_none_or(|text| text == ran.stderr);
        (!is_right).then(|| format!("{}: {}: {}", guest.display(), ran.code, ran.stderr))
    });
    assert_eq!(Vec::from_iter(failures).join("\n"), "");
}

#[test]
fn an_async_export_can_be_invoked_inspected_and_compiled() {
    let dir = Dir::new();
    assert_eq!(dir.lockgate("run --invoke 'nap(3, 1)' @tasks").ok(), "1\n");
    let inspection = dir.lockgate("inspect --json @network_p3").json();
    assert_eq!(inspection["problem"], Value::Null);
    let imports = inspection["imports"].as_array().unwrap();
    assert!(imports.iter().all(|import| import["provided"] == true), "{inspection}");
    let client = imports.iter().find(|import| import["name"] == "wasi:http/client@0.3.0");
    assert_eq!(client.unwrap()["flags"][0], "--allow-net HOST[:PORT]");

    // Its one import is nothing async, so only its name says which engine it needs.
    let library = r#"(component
        (import "wasi:random/random@0.3.0" (instance (export "get-random-u64" (func (result u64)))))
        (core module $m (func (export "seven") (result i32) (i32.const 7)))
        (core instance $i (instantiate $m))
        (func (export "seven") (result u32) (canon lift (core func $i "seven"))))"#;
    dir.file("library.wasm", wat::parse_str(library).unwrap());
    let entries = "ls -i cache/lockgate/*.cwasm";
    let in_own_cache =
        |line: &str| dir.bash(&format!("XDG_CACHE_HOME=$PWD/cache {line}; {entries}"));
    let compiled = in_own_cache("lockgate compile library.wasm").ok();
    assert_eq!(compiled.lines().count(), 1);
    let ran = in_own_cache("lockgate run --invoke 'seven()' library.wasm").ok();
    assert_eq!(ran, format!("7\n{compiled}"));
}

#[test]
fn standard_streams_carry_every_byte_and_report_a_closed_pipe() {
    let (dir, bytes) = (Dir::new(), pattern(0, 3_000_001));
    dir.file("data", &bytes);
    for scenario in ["cat", "relay 300000"] {
        let ran = dir.start(&format!("run @tasks {scenario}")).input(&bytes).finish();
        assert!(ran.ends(0, "Ok(())").stdout == bytes, "{scenario}");
        let cut_short = format!("( lockgate run @tasks {scenario} < data || true ) | head -c 1");
        dir.bash(&cut_short).ends(0, "Err(ErrorCode::Pipe)");
    }
}

#[test]
fn a_withdrawn_read_loses_nothing() {
    let dir = Dir::new();
    let mut running = dir.start("run @tasks withdraw");
    running.paused();
    assert_eq!(running.input("late").finish().ok(), "late\n");
}

#[test]
fn an_endless_relay_does_not_starve_a_timer() {
    Dir::new()
        .bash("lockgate run @tasks relay 20 < /dev/zero > /dev/null")
        .ends(0, "the timer rang");
}

#[test]
fn a_file_that_the_host_relays_counts_against_the_write_limit() {
    let (dir, bytes) = (Dir::new(), pattern(0, 1_000_000));
    dir.file("a", &bytes);
    let copy =
        |limit: u32| dir.lockgate(&format!("run --dir . --max-write {limit} @tasks copy a b"));
    assert_eq!(copy(500_000).ok(), "Err(ErrorCode::Quota)\n");
    assert!(fs::metadata(dir.path("b")).unwrap().len() <= 500_000);
    assert_eq!(copy(1_000_000).ok(), "Ok(())\n");
    assert!(fs::read(dir.path("b")).unwrap() == bytes);
}

#[test]
fn a_file_can_be_older_than_1970() {
    let printed = Dir::new().file("a", "").lockgate("run --dir . @tasks old_times").ok();
    assert_eq!(printed, "Ok(())\nErr(ErrorCode::Invalid)\nSome((-86400, 5))\n");
}

#[test]
fn a_link_does_not_show_where_a_renamed_folder_is() {
    let dir = Dir::new();
    dir.file("root/a", "a").link("root/up", "..").link("root/back", "../root");
    for guest in ["@files", "@files_p3"] {
        let attempts = "stat /up then read /up/root/a then read /back/a";
        let ran = dir.lockgate(&format!("run --dir root::/ {guest} {attempts}"));
        assert_eq!(ran.ok(), "PermissionDenied\nPermissionDenied\na\n");
    }
}

#[test]
fn only_a_real_deadlock_is_reported() {
    let dir = Dir::new();
    assert_eq!(dir.lockgate("run -w 3 @tasks meet").ok(), "met\n".repeat(3));
    assert_eq!(dir.lockgate("run -w 2 @tasks starve").ok(), "Deadlock\n".repeat(2));
    dir.lockgate("run @tasks stuck").ends(134, "deadlock");
}

#[test]
fn a_component_from_componentize_py_runs_its_tasks_side_by_side() {
    if !installed(&["componentize-py"]) {
        return;
    }
    let world = "package wasi:cli@0.3.0; interface run { run: async func() -> result; } \
        world app { import wasi:clocks/monotonic-clock@0.3.0; export run; } \
        package wasi:clocks@0.3.0 { interface monotonic-clock { wait-for: async func(how-long: u64); } }";
    let build = format!(
        "echo '{world}' > app.wit; componentize-py -d app.wit -w app componentize app -o built.wasm"
    );
    let guest = built_once("app.py", include_str!("app.py"), &build);
    let dir = Dir::new();
    dir.file("a", "text");
    assert_eq!(dir.lockgate(&format!("run --allow-read a {guest}")).ok(), "quick\nslow\ntext\n");
    dir.lockgate(&format!("run {guest}")).ends(1, "grant it with --allow-read a");
}
