//! `wasi:random`, with requests for bytes that are bounded and can be cancelled.

use bytesize::ByteSize;
use rustix::rand::{GetRandomFlags, getrandom};
use wasmtime::component::Linker;
use wasmtime::{Result, StoreContextMut, ensure};
use wasmtime_wasi::WasiView;
use wasmtime_wasi::p2::bindings::random::{insecure, insecure_seed, random};
use wasmtime_wasi::random::WasiRandom;

use crate::bind::{WASI_VERSION, Waiting, cancelled};
use crate::embed::context::LockgateView;

/// The host holds the bytes until the guest has them. The `memory` limit applies too.
const MAX_REQUEST: u64 = 64 << 20;
/// How much is made between two looks at the cancel token.
const PIECE: usize = 64 << 10;

pub(super) const FUNCTIONS_FOR_BYTES: [(&str, &str); 2] = [
    ("wasi:random/random", "get-random-bytes"),
    ("wasi:random/insecure", "get-insecure-random-bytes"),
];

pub(super) fn link<T: LockgateView + WasiView>(linker: &mut Linker<T>, _: Waiting) -> Result<()> {
    random::add_to_linker::<T, WasiRandom>(linker, |data| data.ctx().ctx.random())?;
    insecure::add_to_linker::<T, WasiRandom>(linker, |data| data.ctx().ctx.random())?;
    insecure_seed::add_to_linker::<T, WasiRandom>(linker, |data| data.ctx().ctx.random())?;
    for (interface, function) in FUNCTIONS_FOR_BYTES {
        linker.instance(&format!("{interface}@{WASI_VERSION}"))?.func_wrap(function, bytes)?;
    }
    Ok(())
}

/// The most bytes that one call may bring.
pub(super) fn limit(data: &mut impl LockgateView) -> u64 {
    MAX_REQUEST.min(data.lockgate().ctx.common.gate.policy().limits().memory)
}

pub(super) fn bytes<T: LockgateView>(
    mut store: StoreContextMut<'_, T>,
    (count,): (u64,),
) -> Result<(Vec<u8>,)> {
    let limit = limit(store.data_mut());
    let common = &store.data_mut().lockgate().ctx.common;
    ensure!(
        count <= limit,
        "it asked for {count} random bytes, and may have {} at once",
        ByteSize(limit)
    );
    let mut bytes = vec![0; count as usize];
    let mut rest = &mut bytes[..];
    while !rest.is_empty() {
        if common.cancel.is_cancelled() {
            return Err(cancelled());
        }
        let size = rest.len().min(PIECE);
        let filled =
            rustix::io::retry_on_intr(|| getrandom(&mut rest[..size], GetRandomFlags::empty()))?;
        rest = &mut rest[filled..];
    }
    Ok((bytes,))
}
