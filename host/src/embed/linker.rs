//! Adding the interfaces to a linker.

use wasmtime::component::Linker;

use super::LockgateView;
use super::capabilities::{Interface, link};
use crate::bind::Waiting;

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
