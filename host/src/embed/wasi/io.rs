//! `wasi:io`, where a guest waits for its streams, timers and sockets.
//!
//! The functions are `wasmtime-wasi`'s. Its blocking versions cannot be cancelled, so for a parked
//! thread each function that waits is bound again here.

use wasmtime::Result;
use wasmtime::component::{HasData, Linker, Resource, ResourceTable, ResourceType};
use wasmtime_wasi::p2::bindings::io::poll::HostPollable;
use wasmtime_wasi::p2::bindings::io::streams::{Host as _, HostInputStream, HostOutputStream};
use wasmtime_wasi::p2::bindings::io::{error, poll, streams};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, DynPollable, StreamResult};

use crate::bind::{Binder, Has, View, Waiting, cancelled};
use crate::embed::context::LockgateView;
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

/// Binds functions of wasmtime-wasi's table again, each under its WIT name.
macro_rules! rebind {
    ($api:ident, $deliver:expr; $($name:literal => $function:path[$($argument:ident: $type:ty),*] -> $output:ty;)*) => {$({
        async fn call(host: View<'_, ()>, ($($argument,)*): ($($type,)*)) -> $output {
            $function(host.table, $($argument),*).await
        }
        $api.define_async($name, |_, _| None, call, $deliver)?;
    })*};
}

fn park_in_polls<T: LockgateView>(linker: &mut Linker<T>) -> Result<()> {
    type Pollable = Resource<DynPollable>;
    let mut api = Binder::wasi(linker, "wasi:io/poll", Waiting::ParkThread)?;
    rebind!(api, |_, result| Ok((result?,));
        "poll" => poll::Host::poll[list: Vec<Pollable>] -> Result<Vec<u32>>;
        "[method]pollable.ready" => HostPollable::ready[this: Pollable] -> Result<bool>;
    );
    rebind!(api, |_, result| result;
        "[method]pollable.block" => HostPollable::block[this: Pollable] -> Result<()>;
    );
    Ok(())
}

fn park_in_streams<T: LockgateView>(linker: &mut Linker<T>) -> Result<()> {
    let mut api = Binder::wasi(linker, "wasi:io/streams", Waiting::ParkThread)?;
    let (input, output) =
        (ResourceType::host::<DynInputStream>(), ResourceType::host::<DynOutputStream>());
    api.instance.resource("input-stream", input, |mut store, rep| {
        let View::<()> { table, cancel, .. } = store.data_mut().view();
        let dropped = HostInputStream::drop(table, Resource::new_own(rep));
        wait::block_on(cancel.guard(dropped)).ok_or_else(cancelled)?
    })?;
    api.instance.resource("output-stream", output, |mut store, rep| {
        let View::<()> { table, cancel, .. } = store.data_mut().view();
        let dropped = HostOutputStream::drop(table, Resource::new_own(rep));
        wait::block_on(cancel.guard(dropped)).ok_or_else(cancelled)?
    })?;
    rebind!(api, deliver;
        "[method]input-stream.blocking-read" =>
            HostInputStream::blocking_read[this: Reader, length: u64] -> StreamResult<Vec<u8>>;
        "[method]input-stream.blocking-skip" =>
            HostInputStream::blocking_skip[this: Reader, length: u64] -> StreamResult<u64>;
        "[method]output-stream.blocking-flush" =>
            HostOutputStream::blocking_flush[this: Writer] -> StreamResult<()>;
        "[method]output-stream.blocking-write-and-flush" =>
            HostOutputStream::blocking_write_and_flush[this: Writer, bytes: Vec<u8>] -> StreamResult<()>;
        "[method]output-stream.blocking-write-zeroes-and-flush" =>
            HostOutputStream::blocking_write_zeroes_and_flush[this: Writer, length: u64] -> StreamResult<()>;
        "[method]output-stream.blocking-splice" =>
            HostOutputStream::blocking_splice[this: Writer, source: Reader, length: u64] -> StreamResult<u64>;
    );
    Ok(())
}

fn deliver<R>(
    host: View<'_, ()>,
    result: StreamResult<R>,
) -> Result<(Result<R, streams::StreamError>,)> {
    Ok((match result {
        Ok(value) => Ok(value),
        Err(error) => Err(host.table.convert_stream_error(error)?),
    },))
}
