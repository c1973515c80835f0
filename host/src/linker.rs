//! Adding the interfaces to a linker.

use wasmtime::component::Linker;

use crate::bind::{Waiting, link_types};
use crate::{LockgateView, cpu, loader, pipes, sync, team};

/// One of the interfaces of `lockgate:sys`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interface {
    /// `pipes`. The linker also needs `wasi:io/poll`, from `wasmtime-wasi`.
    Pipes,
    /// `sync`
    Sync,
    /// `team`
    Team,
    /// `cpu-info`
    CpuInfo,
    /// `data-loader`
    DataLoader,
}

impl Interface {
    /// Every interface.
    pub const ALL: &[Self] =
        &[Self::Pipes, Self::Sync, Self::Team, Self::CpuInfo, Self::DataLoader];
}

/// Adds `interfaces`, for guests that are called with `call_async` on a tokio runtime with its I/O
/// and time drivers. A wait yields to the runtime; file reads do not.
///
/// Call it once for a linker, with [`Interface::ALL`] or those that you choose.
pub fn add_to_linker_async<T: LockgateView>(
    linker: &mut Linker<T>,
    interfaces: &[Interface],
) -> wasmtime::Result<()> {
    add(linker, interfaces, Waiting::Yield)
}

/// Adds `interfaces`, for guests that have a thread to themselves. A wait parks that thread, and
/// needs no runtime.
///
/// Call it once for a linker, with [`Interface::ALL`] or those that you choose.
pub fn add_to_linker_sync<T: LockgateView>(
    linker: &mut Linker<T>,
    interfaces: &[Interface],
) -> wasmtime::Result<()> {
    add(linker, interfaces, Waiting::ParkThread)
}

fn add<T: LockgateView>(
    linker: &mut Linker<T>,
    interfaces: &[Interface],
    waiting: Waiting,
) -> wasmtime::Result<()> {
    link_types(linker, waiting)?;
    for interface in Interface::ALL.iter().filter(|known| interfaces.contains(known)) {
        match interface {
            Interface::Pipes => pipes::binding::link(linker, waiting)?,
            Interface::Sync => sync::binding::link(linker, waiting)?,
            Interface::Team => team::binding::link(linker, waiting)?,
            Interface::CpuInfo => cpu::binding::link(linker, waiting)?,
            Interface::DataLoader => loader::binding::link(linker, waiting)?,
        }
    }
    Ok(())
}
