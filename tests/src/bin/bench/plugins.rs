//! What the plugin API adds to a call.

use std::cell::RefCell;

use lockgate::wasmtime::component::{Component, Linker, bindgen};
use lockgate::wasmtime::{self, Config, Engine, Store};
use lockgate::{Plugin, Policy};
use lockgate_tests::{guest_path, runtime};

use crate::inputs::Inputs;
use crate::measure::{Finding, Sample, compare, with_deadline};

bindgen!({ path: "guests/wit/unruly.wit" });

const CALLS: u64 = 200_000;

/// The baseline's store has no limits, no deadline, no WASI and no tasks, and its calls use no fiber.
pub fn plugin_call_vs_wasmtime(_: &Inputs) -> Finding {
    let plugin = Plugin::builder(runtime(), &with_deadline(Policy::builder()))
        .link(|linker| linker.root().func_wrap("note", |_, (_,): (String,)| Ok((0u32,))))
        .bindings(|store, instance| Unruly::new(store, instance));
    let plugin = RefCell::new(plugin.load(guest_path("unruly")).unwrap());

    let engine = Engine::new(Config::new().concurrency_support(false)).unwrap();
    let component = Component::from_file(&engine, guest_path("unruly")).unwrap();
    let mut linker = Linker::new(&engine);
    linker.define_unknown_imports_as_traps(&component).unwrap();
    let mut store = Store::new(&engine, ());
    let bare = Unruly::instantiate(&mut store, &component, &linker).unwrap();
    let store = RefCell::new(store);

    let ours = || {
        let mut plugin = plugin.borrow_mut();
        let succeeds = |_: &u64| plugin.call(|unruly, store| unruly.call_nothing(store)).is_ok();
        Sample::of(|| (0..CALLS).filter(succeeds).count() as u64)
    };
    let baseline = || {
        let store = &mut *store.borrow_mut();
        Sample::of(|| (0..CALLS).filter(|_| bare.call_nothing(&mut *store).is_ok()).count() as u64)
    };
    assert_eq!(ours().checksum, CALLS);
    compare(51, ours, baseline).finding("ns", |seconds| seconds * 1e9 / CALLS as f64)
}
