//! Fills a linker of your own with all that a guest can import, in one call.
//!
//! That is WASI, with its files and network under the guest's policy, and every interface of
//! `lockgate:sys`. Do not add `wasmtime_wasi` afterwards: its files and sockets know of no policy.

use wasmtime::component::Linker;
use wasmtime_wasi::WasiView;

use super::LockgateView;
use super::wasi::link_packages;
use crate::bind::Waiting;

/// For guests that are called with `call_async`, on a tokio runtime with its I/O and time drivers.
///
/// It replaces any WASI that the linker has already, and leaves shadowing off.
pub fn add_all_async<T: LockgateView + WasiView>(linker: &mut Linker<T>) -> wasmtime::Result<()> {
    add_all(linker, Waiting::Yield)
}

/// [`add_all_async`], for guests that have a thread to themselves. A wait parks that thread.
pub fn add_all_sync<T: LockgateView + WasiView>(linker: &mut Linker<T>) -> wasmtime::Result<()> {
    add_all(linker, Waiting::ParkThread)
}

fn add_all<T: LockgateView + WasiView>(
    linker: &mut Linker<T>,
    waiting: Waiting,
) -> wasmtime::Result<()> {
    let linked = link_packages(linker, waiting, |_| true);
    linker.allow_shadowing(false);
    linked
}
