//! Work that a guest starts and looks at later.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use wasmtime_wasi::runtime::{AbortOnDropJoinHandle, spawn, with_ambient_tokio_runtime};

/// Dropping it ends the work.
pub(crate) enum Task<T> {
    Running(AbortOnDropJoinHandle<T>),
    Done(T),
}

impl<T: Send + 'static> Task<T> {
    /// Runs `work` up to its first wait, so that a decision is on record before the guest goes on.
    ///
    /// The rest runs in the background. If only the guest drove it, an open question to the approval
    /// hook could block the guest's next request for ever.
    pub fn start(work: impl Future<Output = T> + Send + 'static) -> Self {
        let mut work = Box::pin(work);
        match with_ambient_tokio_runtime(|| poll_once(work.as_mut())) {
            Poll::Ready(value) => Self::Done(value),
            Poll::Pending => Self::Running(spawn(work)),
        }
    }

    pub async fn finished(&mut self) {
        if let Self::Running(running) = self {
            *self = Self::Done(running.await);
        }
    }

    /// The result, if it is there yet.
    pub fn peek(&mut self) -> Option<&mut T> {
        let _ = poll_once(std::pin::pin!(self.finished()));
        match self {
            Self::Done(value) => Some(value),
            Self::Running(_) => None,
        }
    }

    pub async fn result(self) -> T {
        match self {
            Self::Done(value) => value,
            Self::Running(running) => running.await,
        }
    }
}

/// The result of `work`, if it needs no wait.
pub(crate) fn result_now<T>(work: impl Future<Output = T>) -> Option<T> {
    match with_ambient_tokio_runtime(|| poll_once(std::pin::pin!(work))) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}

fn poll_once<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}
