//! Waiting, written once as futures.
//!
//! Under [`block_on`] the thread itself sleeps on a futex or in `ppoll`. Under any other executor
//! the same futures use the ambient tokio runtime.

mod cancel;
mod park;
mod reactor;
mod reason;

use std::future::poll_fn;
use std::io;
use std::os::fd::BorrowedFd;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::io::Interest;

pub use cancel::CancelToken;
pub use park::block_on;
pub(crate) use park::{SleepMeter, owns_thread};
pub(crate) use reactor::Reactor;
pub(crate) use reason::{on, take_abandoned, was_cancelled};

use crate::base::error::{Result, fail};

/// When a timeout that starts now will end. One too long to represent never does.
pub(crate) fn deadline(timeout: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(timeout?)
}

/// The result of `work`, or none if `interruption` comes first. `work` always gets one try.
pub(crate) async fn unless<T>(
    interruption: impl Future<Output = ()>,
    work: impl Future<Output = T>,
) -> Option<T> {
    let (mut interruption, mut work) = (pin!(interruption), pin!(work));
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(value) => Poll::Ready(Some(value)),
        Poll::Pending => interruption.as_mut().poll(cx).map(|()| None),
    })
    .await
}

/// The result of `work`, or a `timed-out` error.
pub(crate) async fn within<T>(
    timeout: Option<Duration>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let Some(limit) = timeout else { return work.await };
    match unless(until(deadline(timeout)), work).await {
        Some(result) => result,
        None => fail!(TimedOut, "still waiting after {limit:?}"),
    }
}

/// Waits until `deadline`, or for ever. Under any executor but [`block_on`] it needs tokio's timers.
pub async fn until(deadline: Option<Instant>) {
    let Some(deadline) = deadline else { return std::future::pending().await };
    while Instant::now() < deadline {
        if owns_thread().await {
            park::wake_at(deadline).await;
        } else {
            Box::pin(tokio::time::sleep_until(deadline.into())).await;
        }
    }
}

/// Waits for `events` on `fd`. It may return early, so try the operation and come back.
pub(crate) async fn for_event(fd: BorrowedFd<'_>, events: PollFlags) -> io::Result<()> {
    if owns_thread().await {
        park::wake_on(fd, events).await;
        return Ok(());
    }
    let interest =
        if events.contains(PollFlags::POLLOUT) { Interest::WRITABLE } else { Interest::READABLE };
    // A copy, because epoll takes each descriptor once and several futures may wait on this one.
    let watched =
        fd.try_clone_to_owned().and_then(|copy| crate::base::sys::register(copy, interest));
    let Ok(watched) = watched else {
        // With no descriptor to spare, the caller has to look again every so often.
        until(deadline(Some(park::FALLBACK_TICK))).await;
        return Ok(());
    };
    watched.ready(interest | Interest::ERROR).await.map(drop)
}

/// Which of `events`, or of the error conditions, hold right now.
pub(crate) fn events_now(fd: BorrowedFd<'_>, events: PollFlags) -> PollFlags {
    let mut fds = [PollFd::new(fd, events)];
    let _ = poll(&mut fds, PollTimeout::ZERO);
    fds[0].revents().unwrap_or(PollFlags::POLLERR)
}

/// Waits until an operation on `fd` would not block, if only because it would fail.
pub(crate) async fn ready(fd: BorrowedFd<'_>, events: PollFlags) {
    while events_now(fd, events).is_empty() && for_event(fd, events).await.is_ok() {}
}
