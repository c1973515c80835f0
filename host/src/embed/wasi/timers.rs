//! `wasi:clocks`, with timers that a parked thread keeps by itself.

use std::time::{Duration, Instant};

use wasmtime::Result;
use wasmtime::component::{Linker, Resource, ResourceTable};
use wasmtime_wasi::clocks::{WasiClocks, WasiClocksView};
use wasmtime_wasi::p2::bindings::clocks::{monotonic_clock, wall_clock};
use wasmtime_wasi::p2::{DynPollable, Pollable, subscribe};
use wasmtime_wasi::{WasiView, async_trait};

use crate::bind::{WASI_VERSION, Waiting};
use crate::wait;

/// When it rings. None is too far off to represent.
struct Timer(Option<Instant>);

#[async_trait]
impl Pollable for Timer {
    async fn ready(&mut self) {
        wait::on(|| "a timer".into(), wait::until(self.0)).await;
    }
}

pub(super) fn link<T: WasiView + 'static>(linker: &mut Linker<T>, _: Waiting) -> Result<()> {
    wall_clock::add_to_linker::<T, WasiClocks>(linker, T::clocks)?;
    monotonic_clock::add_to_linker::<T, WasiClocks>(linker, T::clocks)?;
    let mut api = linker.instance(&format!("wasi:clocks/monotonic-clock@{WASI_VERSION}"))?;
    api.func_wrap("subscribe-duration", |mut store, (nanoseconds,): (u64,)| {
        start_timer(store.data_mut().ctx().table, nanoseconds)
    })?;
    api.func_wrap("subscribe-instant", |mut store, (when,): (u64,)| {
        let now = monotonic_clock::Host::now(&mut store.data_mut().clocks())?;
        start_timer(store.data_mut().ctx().table, when.saturating_sub(now))
    })
}

fn start_timer(table: &mut ResourceTable, nanoseconds: u64) -> Result<(Resource<DynPollable>,)> {
    let timer = table.push(Timer(wait::deadline(Some(Duration::from_nanos(nanoseconds)))))?;
    Ok((subscribe(table, timer)?,))
}
