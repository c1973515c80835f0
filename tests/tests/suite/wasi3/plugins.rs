//! Async exports, called by an application.

use std::time::Duration;

use lockgate::wasmtime::component::{Component, Linker, ResourceTable, Val};
use lockgate::wasmtime::{Engine, Store};
use lockgate::wasmtime_wasi::WasiCtx;
use lockgate::{CallError, LockgateCtx, Plugin, PluginBuilder, Policy};
use lockgate_tests::{Dir, OwnData, guest_path, runtime};

mod typed {
    use lockgate::wasmtime;
    wasmtime::component::bindgen!({ path: "guests/wit/tasks.wit" });
}

const BRIEF: Duration = Duration::from_millis(30);
const QUICK_NAP: [Val; 2] = [Val::U32(3), Val::U64(1)];
const ENDLESS_NAP: [Val; 2] = [Val::U32(1000), Val::U64(1 << 40)];

fn builder() -> PluginBuilder {
    Plugin::builder(runtime(), &Policy::builder().build().unwrap())
}

fn executor() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

#[test]
fn a_blocking_call_waits_for_an_async_export_until_its_deadline() {
    let mut plugin = builder().load(guest_path("tasks")).unwrap();
    assert_eq!(plugin.invoke("nap", &QUICK_NAP), Ok(Some(Val::U32(1))));
    assert_eq!(plugin.invoke("double", &[Val::U32(4)]), Ok(Some(Val::U32(8))));
    assert!(matches!(plugin.call(|_, _| Ok(())), Err(CallError::Invalid(_))));
    assert_eq!(plugin.invoke("nap", &QUICK_NAP), Ok(Some(Val::U32(2))));
    let endless = plugin.next_call().timeout(BRIEF).invoke("nap", &ENDLESS_NAP);
    assert_eq!(endless, Err(CallError::TimedOut));
    assert_eq!(plugin.invoke("nap", &QUICK_NAP), Ok(Some(Val::U32(1))));
}

#[test]
fn one_async_call_can_run_several_exports_at_once() {
    let plugin = builder().async_calls().bindings(|store, it| typed::Tasks::new(store, it));
    let mut plugin = plugin.load(guest_path("tasks")).unwrap();
    executor().block_on(async {
        let both = plugin.call_async(async |tasks, store| {
            let race = async |store: &_| {
                tokio::select! {
                    biased;
                    slow = tasks.call_nap(store, 1, 1 << 40) => slow.map(|_| "slow"),
                    quick = tasks.call_nap(store, 1, 1) => quick.map(|_| "quick"),
                }
            };
            store.run_concurrent(race).await?
        });
        assert_eq!(both.await, Ok("quick"));
        let endless = plugin.next_call().timeout(BRIEF).invoke_async("nap", &ENDLESS_NAP).await;
        assert_eq!(endless, Err(CallError::TimedOut));
        assert_eq!(plugin.invoke_async("nap", &QUICK_NAP).await, Ok(Some(Val::U32(1))));
    });
}

#[test]
fn a_linker_of_your_own_has_these_files_under_the_policy_too() {
    let dir = Dir::new();
    dir.file("open", "text").file("secret", "text");
    let policy = Policy::builder().read(dir.path("")).deny_read(dir.path("secret"));
    let lockgate = LockgateCtx::builder(&policy.build().unwrap()).build().unwrap();
    let engine = Engine::default();
    let component = Component::from_file(&engine, guest_path("tasks")).unwrap();
    let mut linker = Linker::new(&engine);
    lockgate::linker::add_all_async(&mut linker).unwrap();
    let data = OwnData(lockgate, WasiCtx::builder().build(), ResourceTable::new());
    let mut store = Store::new(&engine, data);
    executor().block_on(async {
        let tasks = typed::Tasks::instantiate_async(&mut store, &component, &linker).await.unwrap();
        for (name, is_readable) in [("open", true), ("secret", false)] {
            let path = dir.path(name).display().to_string();
            let read = store.run_concurrent(async |store| tasks.call_read(store, path).await);
            assert_eq!(read.await.unwrap().unwrap().ok(), is_readable.then(|| "text".into()));
        }
    });
}
