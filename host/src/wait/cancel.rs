use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Poll;

use tokio::sync::Notify;

use super::reason;

/// Ends a run, or one guest's waits, from any thread. Clones share one state.
#[derive(Clone, Debug, Default)]
pub struct CancelToken(Arc<State>);

#[derive(Debug, Default)]
struct State {
    cancelled: AtomicBool,
    waiters: Notify,
}

impl CancelToken {
    /// A token that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cancels, for good. It returns at once.
    pub fn cancel(&self) {
        self.0.cancelled.store(true, SeqCst);
        self.0.waiters.notify_waiters();
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(SeqCst)
    }

    /// Waits until [`cancel`](Self::cancel) has been called, on any executor.
    pub async fn cancelled(&self) {
        let notified = self.0.waiters.notified();
        if !self.is_cancelled() {
            notified.await;
        }
    }

    /// The result of `work`, or none once cancelled. Cancellation wins a tie, so that a worker is
    /// not told of a deadlock that is only its peers being stopped.
    pub(crate) async fn guard<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut cancelled) = (pin!(work), pin!(self.cancelled()));
        let mut has_waited = false;
        poll_fn(|cx| {
            // Work that is left unfinished can say what it was waiting for.
            if !(has_waited && self.is_cancelled()) {
                match work.as_mut().poll(cx) {
                    Poll::Ready(value) if !self.is_cancelled() => return Poll::Ready(Some(value)),
                    Poll::Ready(_) => {}
                    Poll::Pending => {
                        has_waited = true;
                        std::task::ready!(cancelled.as_mut().poll(cx));
                    }
                }
            }
            reason::note_cancelled(has_waited);
            Poll::Ready(None)
        })
        .await
    }
}
