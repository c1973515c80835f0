//! The host's ends of WASI 0.3's byte streams, which read and write guest memory in place.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::sync::oneshot;
use wasmtime::component::{
    Destination, FutureReader, Lift, Lower, Source, StreamConsumer, StreamProducer, StreamReader,
    StreamResult,
};
use wasmtime::{AsContextMut, Result, StoreContextMut};

use super::{View, cancelled};
use crate::base::quota::{Charge, Quota};
use crate::wait::CancelToken;

/// The buffer of a stream whose two ends the guest has both given to the host.
const RELAY_BYTES: usize = 64 << 10;

/// How a stream ended. WASI 0.3 hands one out beside each stream.
pub(crate) type Outcome<E> = FutureReader<Result<(), E>>;

/// What a stream is read from.
pub(crate) trait ByteSource: Send + Unpin + 'static {
    type Error: Lower + Lift + Send + Sync;

    /// Fills at least one byte of `buffer`, or returns none at the end. With an empty buffer, it
    /// only waits until a read would not.
    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<Result<Option<usize>, Self::Error>>;
}

/// What a stream is written to.
pub(crate) trait ByteSink: Send + Unpin + 'static {
    type Error: Lower + Lift + Send + Sync;

    /// Takes at least one of `bytes`, if there are any.
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<Result<usize, Self::Error>>;

    /// Waits until all that was taken has arrived.
    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }
}

/// Settles an [`Outcome`]. Dropping it reports a success.
pub(crate) struct Reporter<E>(Option<oneshot::Sender<E>>);

impl<E: Lower + Lift + Send + Sync + 'static> Reporter<E> {
    pub fn new(store: impl AsContextMut) -> Result<(Self, Outcome<E>)> {
        let (sender, failure) = oneshot::channel();
        let outcome = async { wasmtime::error::Ok(failure.await.map_or(Ok(()), Err)) };
        Ok((Self(Some(sender)), FutureReader::new(store, outcome)?))
    }

    /// Ends the stream with `error`, or else with a success.
    pub fn end(&mut self, error: Option<E>) -> StreamResult {
        if let (Some(sender), Some(error)) = (self.0.take(), error) {
            // The guest need not want to know.
            let _ = sender.send(error);
        }
        StreamResult::Dropped
    }
}

/// What one guest's streams and unfinished calls answer to.
#[derive(Clone)]
pub(crate) struct Allowance {
    cancel: CancelToken,
    buffers: Arc<Quota>,
}

impl Allowance {
    pub fn of<S>(host: &View<'_, S>) -> Self {
        Self { cancel: host.cancel.clone(), buffers: host.buffers.clone() }
    }

    /// Traps once the guest is cancelled. A stream can keep the host busy with no guest code running.
    pub fn check(&self) -> Result<()> {
        if self.cancel.is_cancelled() { Err(cancelled()) } else { Ok(()) }
    }

    /// Traps if the host may not hold that much more for the guest.
    pub fn charge(&self, bytes: usize) -> Result<Charge> {
        self.buffers.charge(bytes).ok_or_else(|| {
            wasmtime::format_err!(
                "the guest's streams and unfinished calls hold more than {} in the host",
                bytesize::ByteSize(self.buffers.limit())
            )
        })
    }

    /// A stream of what `source` holds. If there is none, the stream is empty and ends in the error.
    pub fn stream_from<S: ByteSource>(
        self,
        mut store: impl AsContextMut,
        source: Result<S, S::Error>,
    ) -> Result<(StreamReader<u8>, Outcome<S::Error>)> {
        let (mut reporter, outcome) = Reporter::new(&mut store)?;
        let stream = match source {
            Ok(source) => {
                let producer =
                    Producer { source, reporter, allowance: self, relay: None, must_yield: false };
                StreamReader::new(store, producer)?
            }
            Err(error) => {
                reporter.end(Some(error));
                StreamReader::new(store, std::iter::empty())?
            }
        };
        Ok((stream, outcome))
    }

    /// Writes all of `stream` to `sink`. If there is none, it closes the stream and reports the error.
    pub fn stream_into<S: ByteSink>(
        self,
        mut store: impl AsContextMut,
        mut stream: StreamReader<u8>,
        sink: Result<S, S::Error>,
    ) -> Result<Outcome<S::Error>> {
        let (mut reporter, outcome) = Reporter::new(&mut store)?;
        match sink {
            Ok(sink) => stream
                .pipe(store, Consumer { sink, reporter, allowance: self, is_flushing: false })?,
            Err(error) => {
                reporter.end(Some(error));
                stream.close(store)?;
            }
        }
        Ok(outcome)
    }
}

struct Producer<S: ByteSource> {
    source: S,
    reporter: Reporter<S::Error>,
    allowance: Allowance,
    /// Pays for the buffer, where the reader is the host too.
    relay: Option<Charge>,
    /// Wasmtime would otherwise relay a source that never waits to its end, and starve other tasks.
    must_yield: bool,
}

impl<T, S: ByteSource> StreamProducer<T> for Producer<S> {
    type Item = u8;
    type Buffer = Option<u8>;

    fn poll_produce<'a>(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        mut store: StoreContextMut<'a, T>,
        destination: Destination<'a, u8, Self::Buffer>,
        is_withdrawn: bool,
    ) -> Poll<Result<StreamResult>> {
        let this = self.get_mut();
        this.allowance.check()?;
        if std::mem::take(&mut this.must_yield) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        if destination.remaining(&mut store).is_none() && this.relay.is_none() {
            this.relay = Some(this.allowance.charge(RELAY_BYTES)?);
        }
        let mut destination = destination.as_direct(store, RELAY_BYTES);
        Poll::Ready(Ok(match this.source.poll_read(cx, destination.remaining()) {
            Poll::Ready(Ok(Some(count))) => {
                destination.mark_written(count);
                this.must_yield = this.relay.is_some();
                StreamResult::Completed
            }
            Poll::Ready(ended) => this.reporter.end(ended.err()),
            Poll::Pending if is_withdrawn => StreamResult::Cancelled,
            Poll::Pending => return Poll::Pending,
        }))
    }
}

struct Consumer<S: ByteSink> {
    sink: S,
    reporter: Reporter<S::Error>,
    allowance: Allowance,
    /// The guest's write has been taken, and is complete once it has arrived.
    is_flushing: bool,
}

impl<S: ByteSink> Consumer<S> {
    fn poll_deliver<T>(
        &mut self,
        cx: &mut Context<'_>,
        store: StoreContextMut<'_, T>,
        source: Source<'_, u8>,
    ) -> Poll<Result<(), S::Error>> {
        if !self.is_flushing {
            let mut source = source.as_direct(store);
            let count = ready!(self.sink.poll_write(cx, source.remaining()))?;
            source.mark_read(count);
            self.is_flushing = true;
        }
        self.sink.poll_flush(cx)
    }
}

impl<T, S: ByteSink> StreamConsumer<T> for Consumer<S> {
    type Item = u8;

    fn poll_consume(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        store: StoreContextMut<'_, T>,
        source: Source<'_, u8>,
        is_withdrawn: bool,
    ) -> Poll<Result<StreamResult>> {
        let this = self.get_mut();
        this.allowance.check()?;
        let result = match this.poll_deliver(cx, store, source) {
            Poll::Ready(Ok(())) => StreamResult::Completed,
            Poll::Ready(Err(error)) => this.reporter.end(Some(error)),
            Poll::Pending if is_withdrawn => StreamResult::Cancelled,
            Poll::Pending => return Poll::Pending,
        };
        this.is_flushing = false;
        Poll::Ready(Ok(result))
    }
}
