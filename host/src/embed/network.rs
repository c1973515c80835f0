//! Adding the network to a linker.

use wasmtime::component::Linker;

use super::LockgateView;
use crate::capability::net;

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
