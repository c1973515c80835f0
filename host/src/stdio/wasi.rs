//! The streams as WASI 0.2 sees them. Wasmtime's own block a thread that nothing can wake.

use std::io;
use std::os::fd::AsFd;

use bytes::Bytes;
use nix::poll::PollFlags;
use tokio::io::{AsyncRead, AsyncWrite};
use wasmtime_wasi::cli::{IsTerminal, StdinStream, StdoutStream};
use wasmtime_wasi::p2::{InputStream, OutputStream, Pollable, StreamError, StreamResult};
use wasmtime_wasi::{WasiCtxBuilder, async_trait};

use super::{Input, Stdio, WorkerOutput};
use crate::wait;

/// The most that one read or write moves.
const MAX_TRANSFER: usize = 256 << 10;
/// A guest this far ahead of its stream is writing without permission.
const MAX_BACKLOG: u64 = 64 << 20;

type AndIsTerminal<S> = (Box<S>, bool);

impl Stdio {
    pub fn connect(&self, wasi: &mut WasiCtxBuilder) {
        wasi.stdin(Stdin(self.stdin.clone()))
            .stdout(self.stdout.clone())
            .stderr(self.stderr.clone());
    }

    /// Stdin, and stdout and stderr, each with whether it is a terminal.
    pub fn wasi_streams(
        &self,
    ) -> (AndIsTerminal<dyn InputStream>, [AndIsTerminal<dyn OutputStream>; 2]) {
        let stdin = Stdin(self.stdin.clone());
        let outputs = [&self.stdout, &self.stderr].map(|it| (it.p2_stream(), it.is_terminal()));
        ((stdin.p2_stream(), stdin.is_terminal()), outputs)
    }
}

/// Only wasmtime-wasi's own WASI 0.3 asks for a tokio stream, and it finds it closed.
fn closed_stream() -> Box<tokio::io::DuplexStream> {
    Box::new(tokio::io::duplex(1).0)
}

fn stream_error(error: io::Error) -> StreamError {
    match error.kind() {
        io::ErrorKind::BrokenPipe => StreamError::Closed,
        _ => StreamError::LastOperationFailed(error.into()),
    }
}

#[derive(Clone)]
struct Stdin(Input);

impl IsTerminal for Stdin {
    fn is_terminal(&self) -> bool {
        self.0.endpoint().is_some_and(|source| io::IsTerminal::is_terminal(&source.as_fd()))
    }
}

impl StdinStream for Stdin {
    fn async_stream(&self) -> Box<dyn AsyncRead + Send + Sync> {
        closed_stream()
    }

    fn p2_stream(&self) -> Box<dyn InputStream> {
        Box::new(self.clone())
    }
}

#[async_trait]
impl Pollable for Stdin {
    async fn ready(&mut self) {
        if let Some(source) = self.0.endpoint() {
            wait::on(|| "stdin".into(), wait::ready(source.as_fd(), PollFlags::POLLIN)).await;
        }
    }
}

#[async_trait]
impl InputStream for Stdin {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        let source = self.0.endpoint().ok_or(StreamError::Closed)?;
        if size == 0 {
            return Ok(Bytes::new());
        }
        match source.try_read(size.min(MAX_TRANSFER)).map_err(stream_error)? {
            Some(bytes) if bytes.is_empty() => Err(StreamError::Closed),
            bytes => Ok(bytes.unwrap_or_default().into()),
        }
    }

    // Another reader may empty the stream between `ready` and `read`. The default traps if that
    // happens often.
    async fn blocking_read(&mut self, size: usize) -> StreamResult<Bytes> {
        loop {
            self.ready().await;
            let bytes = self.read(size)?;
            if size == 0 || !bytes.is_empty() {
                return Ok(bytes);
            }
        }
    }
}

impl IsTerminal for WorkerOutput {
    fn is_terminal(&self) -> bool {
        WorkerOutput::is_terminal(self)
    }
}

impl StdoutStream for WorkerOutput {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        closed_stream()
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

#[async_trait]
impl Pollable for WorkerOutput {
    async fn ready(&mut self) {
        // `check_write` reports a failure.
        let _ = self.delivered().await;
    }
}

#[async_trait]
impl OutputStream for WorkerOutput {
    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(if self.backlog().map_err(stream_error)? == 0 { MAX_TRANSFER } else { 0 })
    }

    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        if bytes.len() > MAX_TRANSFER || self.backlog().map_err(stream_error)? > MAX_BACKLOG {
            return Err(StreamError::trap(
                "wrote more to a standard stream than check-write allowed",
            ));
        }
        WorkerOutput::write(self, &bytes).map_err(stream_error)
    }

    fn flush(&mut self) -> StreamResult<()> {
        self.backlog().map(drop).map_err(stream_error)
    }

    // A child's relay shares this stream and may refill it between `ready` and `check_write`, which
    // the default takes for a broken stream.
    async fn write_ready(&mut self) -> StreamResult<usize> {
        self.delivered().await.map_err(stream_error)?;
        Ok(MAX_TRANSFER)
    }
}
