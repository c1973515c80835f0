//! WASI 0.3's `cli`, `clocks` and `random`. Its files and its network are with their capabilities.

mod stdio;

use wasmtime::Result;
use wasmtime::component::Linker;
use wasmtime_wasi::{WasiView, p3};

use super::random;
use crate::bind::wasi3_interface;
use crate::embed::context::LockgateView;

/// Shadowing must be allowed.
pub(super) fn link<T: LockgateView + WasiView>(linker: &mut Linker<T>) -> Result<()> {
    p3::cli::add_to_linker(linker)?;
    stdio::link(linker)?;
    p3::clocks::add_to_linker(linker)?;
    p3::random::add_to_linker(linker)?;
    for (interface, function) in random::FUNCTIONS_FOR_BYTES {
        // Here the count is only the most that the guest will take.
        wasi3_interface(linker, interface)?.func_wrap(function, |mut store, (most,): (u64,)| {
            let count = most.min(random::limit(store.data_mut()));
            random::bytes(store, (count,))
        })?;
    }
    Ok(())
}
