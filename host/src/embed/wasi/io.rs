//! `wasi:io`, where a guest waits for its streams, timers and sockets.
//!
//! The functions are `wasmtime-wasi`'s. Its blocking versions cannot be cancelled, so for a parked
//! thread each function that waits is bound again here.

use wasmtime::component::{HasData, Linker, Resource, ResourceTable, ResourceType};
use wasmtime::{Result, StoreContextMut};
use wasmtime_wasi::p2::bindings::io::poll::{Host as _, HostPollable};
use wasmtime_wasi::p2::bindings::io::streams::{Host as _, HostInputStream, HostOutputStream};
use wasmtime_wasi::p2::bindings::io::{error, poll, streams};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, DynPollable, StreamResult};

use super::VERSION;
use crate::bind::{Waiting, cancelled};
use crate::embed::context::{LockgateCtxView, LockgateView};
use crate::wait;

type Reader = Resource<DynInputStream>;
type Writer = Resource<DynOutputStream>;

struct Table;

impl HasData for Table {
    type Data<'a> = &'a mut ResourceTable;
}

pub(super) fn link<T: LockgateView>(linker: &mut Linker<T>, waiting: Waiting) -> Result<()> {
    error::add_to_linker::<T, Table>(linker, |data| data.lockgate().table)?;
    poll::add_to_linker::<T, Table>(linker, |data| data.lockgate().table)?;
    streams::add_to_linker::<T, Table>(linker, |data| data.lockgate().table)?;
    match waiting {
        Waiting::Yield => Ok(()),
        Waiting::ParkThread => park_in_polls(linker).and_then(|()| park_in_streams(linker)),
    }
}

fn park_in_polls<T: LockgateView>(linker: &mut Linker<T>) -> Result<()> {
    type Pollable = Resource<DynPollable>;
    let mut api = linker.instance(&format!("wasi:io/poll@{VERSION}"))?;
    api.func_wrap("poll", |mut store, (list,): (Vec<Pollable>,)| {
        Ok((park(&mut store, async |table| table.poll(list).await)??,))
    })?;
    api.func_wrap("[method]pollable.block", |mut store, (this,): (Pollable,)| {
        park(&mut store, async |table| table.block(this).await)?
    })?;
    api.func_wrap("[method]pollable.ready", |mut store, (this,): (Pollable,)| {
        Ok((park(&mut store, async |table| HostPollable::ready(table, this).await)??,))
    })
}

fn park_in_streams<T: LockgateView>(linker: &mut Linker<T>) -> Result<()> {
    let mut api = linker.instance(&format!("wasi:io/streams@{VERSION}"))?;
    api.resource("input-stream", ResourceType::host::<DynInputStream>(), |mut store, rep| {
        park(&mut store, async |table| HostInputStream::drop(table, Resource::new_own(rep)).await)?
    })?;
    api.resource("output-stream", ResourceType::host::<DynOutputStream>(), |mut store, rep| {
        park(&mut store, async |table| HostOutputStream::drop(table, Resource::new_own(rep)).await)?
    })?;
    api.func_wrap("[method]input-stream.blocking-read", |store, (this, len): (Reader, u64)| {
        transfer(store, async |table| table.blocking_read(this, len).await)
    })?;
    api.func_wrap("[method]input-stream.blocking-skip", |store, (this, len): (Reader, u64)| {
        transfer(store, async |table| table.blocking_skip(this, len).await)
    })?;
    api.func_wrap("[method]output-stream.blocking-flush", |store, (this,): (Writer,)| {
        transfer(store, async |table| table.blocking_flush(this).await)
    })?;
    api.func_wrap(
        "[method]output-stream.blocking-write-and-flush",
        |store, (this, bytes): (Writer, Vec<u8>)| {
            transfer(store, async |table| table.blocking_write_and_flush(this, bytes).await)
        },
    )?;
    api.func_wrap(
        "[method]output-stream.blocking-write-zeroes-and-flush",
        |store, (this, len): (Writer, u64)| {
            transfer(store, async |table| table.blocking_write_zeroes_and_flush(this, len).await)
        },
    )?;
    api.func_wrap(
        "[method]output-stream.blocking-splice",
        |store, (this, source, len): (Writer, Reader, u64)| {
            transfer(store, async |table| table.blocking_splice(this, source, len).await)
        },
    )
}

/// Sleeps until `work` is done. Cancellation traps.
fn park<T: LockgateView, R>(
    store: &mut StoreContextMut<'_, T>,
    work: impl AsyncFnOnce(&mut ResourceTable) -> R,
) -> Result<R> {
    let LockgateCtxView { ctx, table } = store.data_mut().lockgate();
    wait::block_on(ctx.common.cancel.guard(work(table))).ok_or_else(cancelled)
}

fn transfer<T: LockgateView, R>(
    mut store: StoreContextMut<'_, T>,
    work: impl AsyncFnOnce(&mut ResourceTable) -> StreamResult<R>,
) -> Result<(Result<R, streams::StreamError>,)> {
    Ok((match park(&mut store, work)? {
        Ok(value) => Ok(value),
        Err(error) => Err(store.data_mut().lockgate().table.convert_stream_error(error)?),
    },))
}
