//! The library's API, and the examples that show it.

use std::thread;
use std::time::Duration;

use lockgate::wasmtime::component::{Component, Linker, ResourceTable};
use lockgate::wasmtime::{Engine, Store};
use lockgate::wasmtime_wasi::p2::bindings::sync::Command;
use lockgate::wasmtime_wasi::{self, WasiCtx};
use lockgate::{
    CancelToken, ErrorKind, Input, Interface, LockgateCtx, Outcome, Output, Policy, Run,
};
use lockgate_tests::{Dir, OwnData, Running, eventually, guest, guest_path, target_dir};

fn nothing() -> Policy {
    Policy::builder().build().unwrap()
}

fn example(dir: &Dir, name: &str, component: &str, args: &[&str]) -> String {
    let mut command = dir.program(target_dir().join("release/examples").join(name));
    Running::start(command.arg(target_dir().join("guests").join(component)).args(args))
        .finish()
        .ok()
}

#[test]
fn the_run_example_blocks_awaits_and_cancels() {
    let dir = Dir::new();
    let printed = example(dir.file("a", "x y x"), "run", "wordfreq.wasm", &["a"]);
    let result = "[Exited(0), Exited(0), Exited(0), Exited(0)]\n2 x\n1 y";
    assert_eq!(printed, format!("blocking: {result}\nasync: {result}\ncancelled: Cancelled\n"));
}

#[test]
fn two_plugins_on_one_thread_meet_while_a_timer_ticks() {
    let dir = Dir::new();
    dir.file("a", "line\n".repeat(5000)).file("b", "line\n");
    let printed = example(&dir, "own_store", "plugin.wasm", &["a", "b"]);
    assert!(
        printed.ends_with("plugin 0: Ok([\"5000\", \"1\"])\nplugin 1: Ok([\"5000\", \"1\"])\n"),
        "{printed}"
    );
    assert_eq!(printed.matches(r#""rule":"approved""#).count(), 4);
    assert!(printed.contains("tick 3"));
}

#[test]
fn a_mixed_team_feeds_native_code() {
    let dir = Dir::new();
    dir.file("settings", "a = 1\nnoise\n b=2");
    assert_eq!(example(&dir, "mixed_team", "", &["settings"]), "\"a\"\n\"b\"\n");
}

#[test]
fn each_worker_has_a_typed_outcome() {
    let (plain, policy) = (guest("plain"), nothing());
    let (stdin, stdout) = (Input::bytes("in").unwrap(), Output::capture(100));
    let run = Run::new(&plain, &policy).args(["cat"]).stdin(stdin).stdout(&stdout).keep_going(true);
    let report = run
        .and(&plain, &policy)
        .args(["exit", "7"])
        .and(&plain, &policy)
        .args(["trap"])
        .run()
        .unwrap();
    assert!(matches!(
        report.workers[..],
        [Outcome::Exited(0), Outcome::Exited(7), Outcome::Trapped(_)]
    ));
    assert_eq!((report.success(), stdout.take()), (false, b"in".into()));

    let brief = Policy::builder()
        .limits(|it| it.timeout = Some(Duration::from_millis(20)))
        .build()
        .unwrap();
    let report = Run::new(&plain, &brief).workers(2).args(["spin"]).run().unwrap();
    assert_eq!(report.workers, [Outcome::TimedOut, Outcome::TimedOut]);
}

#[test]
fn cancelling_one_run_leaves_another_on_the_same_engine_alone() {
    let (plain, policy) = (guest("plain"), nothing());
    let [(first, doomed), (second, survivor)] = [(); 2].map(|()| {
        let (token, stderr) = (CancelToken::new(), Output::capture(100));
        let run = Run::new(&plain, &policy).args(["spin"]).cancel_token(&token).stderr(&stderr);
        let thread = thread::spawn(|| run.run().unwrap().outcome);
        eventually("it spins", || !stderr.take().is_empty());
        (token, thread)
    });
    first.cancel();
    assert_eq!(doomed.join().unwrap(), Outcome::Cancelled);
    thread::sleep(Duration::from_millis(50));
    assert!(!survivor.is_finished());
    second.cancel();
    assert_eq!(survivor.join().unwrap(), Outcome::Cancelled);
}

#[test]
fn captured_output_has_a_limit() {
    let stdout = Output::capture(1000);
    let report =
        Run::new(&guest("plain"), &nothing()).args(["flood"]).stdout(&stdout).run().unwrap();
    assert_eq!((report.outcome, stdout.take().len()), (Outcome::Exited(1), 1000));
}

#[test]
fn a_native_member_is_released_when_the_run_ends() {
    let run = Run::new(&guest("plain"), &nothing()).args(["hello"]);
    let channel = run.native().channel("never", 1, 1).unwrap();
    let waiter = thread::spawn(move || channel.receive(None));
    assert!(run.run().unwrap().success());
    assert_eq!(waiter.join().unwrap().unwrap_err().kind(), ErrorKind::Closed);
}

#[test]
fn a_sync_linker_has_just_the_interfaces_that_were_added() {
    let engine = Engine::default();
    let component = Component::from_file(&engine, guest_path("pipes")).unwrap();
    let run = |interfaces: &[Interface], scenario: &str| {
        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
        lockgate::add_to_linker_sync(&mut linker, interfaces)?;
        let policy = Policy::builder().shell().run(lockgate::RunRule::new("cat")).build()?;
        let (ctx, mut wasi) =
            (LockgateCtx::builder(&policy).stderr(&Output::stderr()?).build()?, WasiCtx::builder());
        ctx.configure_wasi(wasi.args(&["pipes", scenario]))?;
        let mut store = Store::new(&engine, OwnData(ctx, wasi.build(), ResourceTable::new()));
        Command::instantiate(&mut store, &component, &linker)?.wasi_cli_run().call_run(&mut store)
    };
    for scenario in ["capture", "timeouts", "readiness"] {
        assert_eq!(run(&[Interface::Pipes], scenario).unwrap(), Ok(()));
    }
    let error = run(&[Interface::Sync, Interface::DataLoader], "capture").unwrap_err();
    assert!(error.to_string().contains("lockgate:sys/pipes"), "{error}");
}

#[test]
fn a_run_reports_its_own_overflow_even_if_the_capture_was_taken_meanwhile() {
    let (policy, captured) = (Policy::builder().cpu_info().build().unwrap(), Output::capture(1000));
    let run = |length: usize| {
        let own = captured.clone();
        let run = Run::new(&guest("probe"), &policy).args(["cpu-info"]).stdout(&captured);
        let run = run.audit(move |_| {
            let _ = std::io::Write::write_all(&mut own.clone(), &vec![0; length]);
            own.take();
            Ok(())
        });
        run.run()
    };
    assert!(run(1001).unwrap_err().to_string().contains("No space left"));
    assert!(run(1).unwrap().success());
}

#[test]
fn one_call_fills_a_linker_whose_files_are_under_the_policy() {
    let dir = Dir::new();
    dir.file("open", "text").file("secret", "text");
    let policy =
        Policy::builder().read(dir.path("")).deny_read(dir.path("secret")).build().unwrap();
    let engine = Engine::default();
    let component = Component::from_file(&engine, guest_path("plain")).unwrap();
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let reads = |name: &str, is_async: bool| {
        let (stdout, mut linker) = (Output::capture(100), Linker::new(&engine));
        let lockgate = LockgateCtx::builder(&policy).stdout(&stdout).build().unwrap();
        let mut wasi = WasiCtx::builder();
        lockgate
            .configure_wasi(wasi.args(&["plain", "read", dir.path(name).to_str().unwrap()]))
            .unwrap();
        let mut store = Store::new(&engine, OwnData(lockgate, wasi.build(), ResourceTable::new()));
        let _ = if is_async {
            lockgate::linker::add_all_async(&mut linker).unwrap();
            executor.block_on(async {
                let command = wasmtime_wasi::p2::bindings::Command::instantiate_async(
                    &mut store, &component, &linker,
                )
                .await;
                command.unwrap().wasi_cli_run().call_run(&mut store).await
            })
        } else {
            lockgate::linker::add_all_sync(&mut linker).unwrap();
            let command = Command::instantiate(&mut store, &component, &linker).unwrap();
            command.wasi_cli_run().call_run(&mut store)
        };
        stdout.take() == b"text"
    };
    // wasmtime-wasi's own files would have withheld the whole folder.
    assert_eq!(
        [false, true].map(|it| [reads("open", it), reads("secret", it)]),
        [[true, false]; 2]
    );
}
