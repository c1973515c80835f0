//! The standard streams of WASI 0.3, translated to those that the store has for 0.2.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use wasmtime::component::{Linker, Resource, StreamReader};
use wasmtime::{Result, StoreContextMut};
use wasmtime_wasi::WasiView;
use wasmtime_wasi::cli::WasiCliView;
use wasmtime_wasi::p2::bindings::cli::{stderr::Host as _, stdin::Host as _, stdout::Host as _};
use wasmtime_wasi::p2::{DynOutputStream, InputStream, OutputStream, Pollable, StreamError};
use wasmtime_wasi::p3::bindings::cli::types::ErrorCode;

use crate::bind::{Allowance, ByteSink, ByteSource, Has, Outcome, wasi3_interface};
use crate::embed::context::LockgateView;

pub(super) fn link<T: LockgateView + WasiView>(linker: &mut Linker<T>) -> Result<()> {
    wasi3_interface(linker, "wasi:cli/stdin")?.func_wrap("read-via-stream", |mut store, ()| {
        let stdin = store.data_mut().cli().get_stdin()?;
        let source = Polled::new(store.data_mut().ctx().table.delete(stdin)?);
        Ok((allowance(store.data_mut()).stream_from(store, Ok(source))?,))
    })?;
    wasi3_interface(linker, "wasi:cli/stdout")?.func_wrap(
        "write-via-stream",
        |mut store, data| {
            let stdout = store.data_mut().cli().get_stdout()?;
            write_via_stream(store, stdout, data)
        },
    )?;
    wasi3_interface(linker, "wasi:cli/stderr")?.func_wrap("write-via-stream", |mut store, data| {
        let stderr = store.data_mut().cli().get_stderr()?;
        write_via_stream(store, stderr, data)
    })
}

fn allowance<T: LockgateView>(data: &mut T) -> Allowance {
    Allowance::of(&Has::<()>::view(data))
}

fn write_via_stream<T: LockgateView + WasiView>(
    mut store: StoreContextMut<'_, T>,
    output: Resource<DynOutputStream>,
    (data,): (StreamReader<u8>,),
) -> Result<(Outcome<ErrorCode>,)> {
    let sink = Polled::new(store.data_mut().ctx().table.delete(output)?);
    Ok((allowance(store.data_mut()).stream_into(store, data, Ok(sink))?,))
}

fn error_code(error: StreamError) -> ErrorCode {
    match error {
        StreamError::Closed => ErrorCode::Pipe,
        _ => ErrorCode::Io,
    }
}

/// A stream whose wait for readiness lasts from one poll to the next.
struct Polled<S: ?Sized> {
    /// None while `waiting` has it.
    stream: Option<Box<S>>,
    waiting: Option<Pin<Box<dyn Future<Output = Box<S>> + Send>>>,
}

impl<S: Pollable + ?Sized> Polled<S> {
    fn new(stream: Box<S>) -> Self {
        Self { stream: Some(stream), waiting: None }
    }

    fn begin_to_wait(&mut self) {
        if let Some(mut stream) = self.stream.take() {
            self.waiting = Some(Box::pin(async {
                stream.ready().await;
                stream
            }));
        }
    }

    /// The stream, once any wait for it has ended.
    fn poll_stream(&mut self, cx: &mut Context<'_>) -> Poll<&mut S> {
        if let Some(waiting) = &mut self.waiting {
            self.stream = Some(ready!(waiting.as_mut().poll(cx)));
            self.waiting = None;
        }
        self.stream.as_deref_mut().map_or(Poll::Pending, Poll::Ready)
    }
}

impl ByteSource for Polled<dyn InputStream> {
    type Error = ErrorCode;

    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<Result<Option<usize>, ErrorCode>> {
        if buffer.is_empty() {
            self.begin_to_wait();
            return self.poll_stream(cx).map(|_| Ok(Some(0)));
        }
        loop {
            match ready!(self.poll_stream(cx)).read(buffer.len()) {
                Ok(bytes) if bytes.is_empty() => self.begin_to_wait(),
                Ok(bytes) => {
                    buffer[..bytes.len()].copy_from_slice(&bytes);
                    return Poll::Ready(Ok(Some(bytes.len())));
                }
                Err(StreamError::Closed) => return Poll::Ready(Ok(None)),
                Err(error) => return Poll::Ready(Err(error_code(error))),
            }
        }
    }
}

impl Polled<dyn OutputStream> {
    /// How much may be written, once that is more than nothing.
    fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<Result<usize, ErrorCode>> {
        loop {
            match ready!(self.poll_stream(cx)).check_write() {
                Ok(0) => self.begin_to_wait(),
                room => return Poll::Ready(room.map_err(error_code)),
            }
        }
    }
}

impl ByteSink for Polled<dyn OutputStream> {
    type Error = ErrorCode;

    fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize, ErrorCode>> {
        let count = ready!(self.poll_room(cx))?.min(bytes.len());
        let stream = ready!(self.poll_stream(cx));
        let written = stream.write(Bytes::copy_from_slice(&bytes[..count]));
        Poll::Ready(written.and_then(|()| stream.flush()).map(|()| count).map_err(error_code))
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), ErrorCode>> {
        self.poll_room(cx).map_ok(drop)
    }
}
