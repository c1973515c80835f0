//! Adds chosen parts of Lockgate to a linker that has a WASI of its own.

use wasmtime::component::Linker;

use super::LockgateView;
use super::capabilities::{Interface, link};
use crate::bind::Waiting;
use crate::capability::{files, net};

/// Adds `interfaces`, for guests that are called with `call_async` on a tokio runtime with its I/O
/// and time drivers. A wait yields to the runtime; file reads do not.
///
/// Call it once for a linker, with [`Interface::ALL`] or those that you choose.
pub fn add_to_linker_async<T: LockgateView>(
    linker: &mut Linker<T>,
    interfaces: &[Interface],
) -> wasmtime::Result<()> {
    link(linker, interfaces, Waiting::Yield)
}

/// Adds `interfaces`, for guests that have a thread to themselves. A wait parks that thread, and
/// needs no runtime.
///
/// Call it once for a linker, with [`Interface::ALL`] or those that you choose.
pub fn add_to_linker_sync<T: LockgateView>(
    linker: &mut Linker<T>,
    interfaces: &[Interface],
) -> wasmtime::Result<()> {
    link(linker, interfaces, Waiting::ParkThread)
}

/// Replaces wasmtime-wasi's files with Lockgate's, so that a guest's ordinary file calls are decided,
/// audited and offered for approval like its other requests. For guests that are called with
/// `call_async`.
///
/// Call it after `wasmtime_wasi::p2::add_to_linker_async`. It leaves shadowing off.
pub fn add_files_to_linker_async<T: LockgateView>(linker: &mut Linker<T>) -> wasmtime::Result<()> {
    add_files(linker, Waiting::Yield)
}

/// [`add_files_to_linker_async`], for guests that have a thread to themselves.
pub fn add_files_to_linker_sync<T: LockgateView>(linker: &mut Linker<T>) -> wasmtime::Result<()> {
    add_files(linker, Waiting::ParkThread)
}

fn add_files<T: LockgateView>(linker: &mut Linker<T>, waiting: Waiting) -> wasmtime::Result<()> {
    let linked = files::link(linker.allow_shadowing(true), waiting);
    linker.allow_shadowing(false);
    linked
}

/// Puts `wasi:sockets` under the policy's `net` grants and, with the `http` feature, adds `wasi:http`
/// under them too. It serves both async and sync linkers.
///
/// Call it after you have added WASI, whose sockets it replaces: the store's `WasiCtx` then has no say
/// in them. It leaves the linker with shadowing turned off.
pub fn add_network_to_linker<T: LockgateView>(linker: &mut Linker<T>) -> wasmtime::Result<()> {
    let linked = net::link(linker.allow_shadowing(true));
    linker.allow_shadowing(false);
    linked
}
