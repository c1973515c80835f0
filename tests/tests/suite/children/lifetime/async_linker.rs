//! Children under an embedder's own executor.

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{env, thread};

use lockgate::wasmtime::component::{Component, Linker, ResourceTable};
use lockgate::wasmtime::{Engine, Store};
use lockgate::wasmtime_wasi::{self, WasiCtx};
use lockgate::{Interface, LockgateCtx, Policy};
use lockgate_tests::{OwnData, Running, guest_path};
use nix::sys::resource::{Resource, setrlimit};

#[test]
fn a_child_is_not_lost_when_descriptors_run_out() {
    // It uses up every descriptor, so it needs a process of its own.
    if env::var_os("LOCKGATE_TEST_ALONE").is_none() {
        let mut alone = Command::new(env::current_exe().unwrap());
        alone.args(["--exact", thread::current().name().unwrap()]).env("LOCKGATE_TEST_ALONE", "1");
        return assert!(Running::start(&mut alone).finish().ok().contains("1 passed"));
    }
    let engine = Engine::default();
    let component = Component::from_file(&engine, guest_path("pipes")).unwrap();
    let mut linker = Linker::new(&engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker).unwrap();
    lockgate::add_to_linker_async(&mut linker, Interface::ALL).unwrap();

    let log = Arc::new(Mutex::new(String::new()));
    let own_log = log.clone();
    let policy = Policy::builder().shell().read("/etc/passwd").build().unwrap();
    let ctx = LockgateCtx::builder(&policy).audit(move |event| {
        own_log.lock().unwrap().push_str(&event.to_json().to_string());
        Ok(())
    });
    let wasi = WasiCtx::builder().args(&["pipes", "exhausted_wait", "/etc/passwd"]).build();
    let mut store = Store::new(&engine, OwnData(ctx.build().unwrap(), wasi, ResourceTable::new()));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, 256, 256).unwrap();
    let result = runtime.block_on(async {
        let guest = wasmtime_wasi::p2::bindings::Command::instantiate_async(
            &mut store, &component, &linker,
        );
        guest.await.unwrap().wasi_cli_run().call_run(&mut store).await
    });
    let log = log.lock().unwrap();
    assert!(matches!(result, Ok(Ok(()))) && log.contains(r#""code 7""#), "{result:?}");
}
