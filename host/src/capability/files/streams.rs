//! Streams on files. They hold no buffer and never wait: each call is one `pread` or `pwrite`.
//!
//! `wasi:io/streams` would copy their bytes through the host, so its reads and writes are defined
//! anew here, to go straight between the kernel and guest memory. Other streams pass through.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use rustix::io::Errno;
use wasmtime::component::{Linker, Resource, ResourceTable, WasmList};
use wasmtime_wasi::async_trait;
use wasmtime_wasi::p2::bindings::io::streams::{self as wit, Host as _};
use wasmtime_wasi::p2::{
    DynInputStream, DynOutputStream, InputStream, OutputStream, Pollable, StreamError, StreamResult,
};

use super::binding::{Host, Reply, This};
use super::{File, State};
use crate::bind::{Binder, FillList, FilledList, Has, View, Waiting};

/// A libc copies each read once more, which is fastest if the read fits in the CPU's cache.
const MAX_DIRECT_READ: u64 = 256 << 10;
/// Below this a copy costs next to nothing, and files in `/sys` are shorter than their stated size.
const MIN_DIRECT_READ: u64 = 8 << 10;
const MAX_COPIED_READ: usize = 64 << 10;
/// What `check-write` permits, and the most that the host copies for any other stream.
const MAX_WRITE: usize = 1 << 20;

pub(super) struct Cursor {
    file: Arc<File>,
    /// Where the next read or write is, unless the stream appends.
    position: AtomicU64,
    appends: bool,
    /// The file's size when it was last looked at.
    known_size: AtomicU64,
    has_failed: AtomicBool,
}

struct FileStream(Arc<Cursor>);

pub(super) fn read_via_stream(
    host: Host<'_>,
    (this, offset): (This, u64),
) -> Reply<Resource<DynInputStream>> {
    let file = host.table.get(&this)?.file_to_read()?;
    if !file.is_readable {
        return Err(Errno::BADF.into());
    }
    let cursor = Cursor::new(file, Some(offset));
    let stream = host.table.push::<DynInputStream>(Box::new(FileStream(cursor.clone())))?;
    host.state.remember(stream.rep(), &cursor);
    Ok(stream)
}

pub(super) fn write_via_stream(
    host: Host<'_>,
    this: This,
    offset: Option<u64>,
) -> Reply<Resource<DynOutputStream>> {
    let file = host.table.get(&this)?.file()?;
    if !file.is_writable {
        return Err(Errno::BADF.into());
    }
    let cursor = Cursor::new(file, offset);
    let stream = host.table.push::<DynOutputStream>(Box::new(FileStream(cursor.clone())))?;
    host.state.remember(stream.rep(), &cursor);
    Ok(stream)
}

impl State {
    fn remember(&mut self, rep: u32, cursor: &Arc<Cursor>) {
        let index = rep as usize;
        self.cursors.resize(self.cursors.len().max(index + 1), Weak::new());
        self.cursors[index] = Arc::downgrade(cursor);
    }

    /// Only the stream keeps its cursor alive, so a number that has been reused finds nothing.
    fn cursor(&self, rep: u32) -> Option<Arc<Cursor>> {
        self.cursors.get(rep as usize)?.upgrade()
    }
}

impl Cursor {
    fn new(file: &Arc<File>, offset: Option<u64>) -> Arc<Self> {
        Arc::new(Self {
            file: file.clone(),
            position: offset.unwrap_or(0).into(),
            appends: offset.is_none(),
            known_size: file.opened_as.size.into(),
            has_failed: false.into(),
        })
    }

    /// A stream reports a failure once, and is closed from then on.
    fn attempt<T>(&self, work: impl FnOnce(u64) -> rustix::io::Result<T>) -> StreamResult<T> {
        if self.has_failed.load(Relaxed) {
            return Err(StreamError::Closed);
        }
        work(self.position.load(Relaxed)).map_err(|errno| {
            self.has_failed.store(true, Relaxed);
            StreamError::LastOperationFailed(std::io::Error::from(errno).into())
        })
    }

    /// Takes note of a read of at least one byte that brought `count`.
    fn advance(&self, count: usize) -> StreamResult<usize> {
        self.position.fetch_add(count as u64, Relaxed);
        if count == 0 { Err(StreamError::Closed) } else { Ok(count) }
    }

    fn read_copy(&self, wanted: usize) -> StreamResult<Bytes> {
        if wanted == 0 {
            return Ok(Bytes::new());
        }
        let bytes = self.attempt(|at| self.file.read_vec(wanted.min(MAX_COPIED_READ), at))?;
        let end = self.position.load(Relaxed) + self.advance(bytes.len())? as u64;
        if bytes.len() as u64 >= MIN_DIRECT_READ && end > self.known_size.load(Relaxed) {
            self.known_size.store(self.file.size().unwrap_or(0), Relaxed);
        }
        Ok(bytes.into())
    }

    /// The guest allocates before the read, so only bytes that are known to be there are read directly.
    fn plan_read(self: Arc<Self>, wanted: u64) -> StreamResult<Chunk> {
        let available = self.known_size.load(Relaxed).saturating_sub(self.position.load(Relaxed));
        match wanted.min(available).min(MAX_DIRECT_READ) {
            size @ MIN_DIRECT_READ.. => Ok(Chunk::Direct(self, size as u32)),
            _ => self.read_copy(wanted.try_into().unwrap_or(usize::MAX)).map(Chunk::Copied),
        }
    }

    fn write_all(&self, mut bytes: &[u8]) -> StreamResult<()> {
        while !bytes.is_empty() {
            let count = self.attempt(|at| {
                match self.file.write_at(bytes, (!self.appends).then_some(at)) {
                    Ok(0) => Err(Errno::NOSPC),
                    written => written,
                }
            })?;
            bytes = &bytes[self.advance(count)?..];
        }
        Ok(())
    }
}

#[async_trait]
impl Pollable for FileStream {
    async fn ready(&mut self) {}
}

impl InputStream for FileStream {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        self.0.read_copy(size)
    }
}

impl OutputStream for FileStream {
    fn check_write(&mut self) -> StreamResult<usize> {
        self.0.attempt(|_| Ok(MAX_WRITE))
    }

    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.0.write_all(&bytes)
    }

    fn flush(&mut self) -> StreamResult<()> {
        self.0.attempt(|_| Ok(()))
    }
}

enum Chunk {
    Direct(Arc<Cursor>, u32),
    Copied(Bytes),
}

impl FillList for Chunk {
    type Error = wit::StreamError;

    fn size(&self) -> u32 {
        match self {
            Self::Direct(_, size) => *size,
            Self::Copied(bytes) => bytes.len() as u32,
        }
    }

    fn fill(
        &self,
        host: View<'_, ()>,
        memory: &mut [u8],
        place: std::ops::Range<usize>,
    ) -> wasmtime::Result<Result<usize, Self::Error>> {
        let buffer = &mut memory[place];
        let filled = match self {
            Self::Direct(cursor, _) => {
                let read = cursor.attempt(|at| cursor.file.read_at(buffer, at));
                if !read.as_ref().is_ok_and(|&count| count == buffer.len()) {
                    cursor.known_size.store(0, Relaxed);
                }
                read.and_then(|count| cursor.advance(count))
            }
            Self::Copied(bytes) => {
                buffer.copy_from_slice(bytes);
                Ok(bytes.len())
            }
        };
        for_guest(host.table, filled)
    }
}

fn for_guest<R>(
    table: &mut ResourceTable,
    result: StreamResult<R>,
) -> wasmtime::Result<Result<R, wit::StreamError>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(error) => table.convert_stream_error(error).map(Err),
    }
}

type Read = (Resource<DynInputStream>, u64);
type Planned = wasmtime::Result<Result<Chunk, wit::StreamError>>;

fn read(host: Host<'_>, (stream, wanted): Read) -> Planned {
    let chunk = match host.state.cursor(stream.rep()) {
        Some(cursor) => cursor.plan_read(wanted),
        None => host.table.get_mut(&stream)?.read(wanted as usize).map(Chunk::Copied),
    };
    for_guest(host.table, chunk)
}

async fn blocking_read(host: Host<'_>, (stream, wanted): Read) -> Planned {
    if host.state.cursor(stream.rep()).is_some() {
        return read(host, (stream, wanted));
    }
    let bytes = host.table.get_mut(&stream)?.blocking_read(wanted as usize).await;
    for_guest(host.table, bytes.map(Chunk::Copied))
}

pub(super) fn link<T: Has<State>>(
    linker: &mut Linker<T>,
    waiting: Waiting,
) -> wasmtime::Result<()> {
    let mut api = Binder::wasi(linker, "wasi:io/streams", waiting)?;
    let lower = |planned: Planned| planned.map(FilledList::new::<T, State>);
    api.plain_with("[method]input-stream.read", read, lower)?;
    api.async_with("[method]input-stream.blocking-read", blocking_read, lower)?;

    type Write = (Resource<DynOutputStream>, WasmList<u8>);
    api.instance.func_wrap("[method]output-stream.write", |mut store, (stream, list): Write| {
        let written = match store.data_mut().view().state.cursor(stream.rep()) {
            _ if list.len() > MAX_WRITE => {
                Err(StreamError::trap("wrote more than check-write allowed"))
            }
            Some(cursor) => cursor.write_all(list.as_le_slice(&store)),
            None => {
                let bytes = Bytes::copy_from_slice(list.as_le_slice(&store));
                store.data_mut().view().table.get_mut(&stream)?.write(bytes)
            }
        };
        Ok((for_guest(store.data_mut().view().table, written)?,))
    })
}
