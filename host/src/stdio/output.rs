use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::PollFlags;
use tokio::sync::Notify;

use super::endpoint::{Direction, Endpoint};
use super::turns::{BYSTANDER, Turns, WriterId};
use crate::base::lock::lock;
use crate::wait;

/// The backlog past which the embedder's own writes and a handler's requests are refused.
const MAX_BACKLOG: usize = 16 << 20;

/// Where guests' stdout or stderr goes. Clones share one stream, and the default discards.
///
/// The embedder can add text of its own through [`io::Write`], which queues and never blocks.
#[derive(Clone, Debug, Default)]
pub struct Output(Arc<Sink>);

#[derive(Debug, Default)]
struct Sink {
    target: Destination,
    queue: Mutex<Queue>,
    /// Wakes the writers that wait for another's line to end.
    released: Notify,
}

#[derive(Debug, Default)]
enum Destination {
    #[default]
    Discard,
    Capture {
        limit: usize,
    },
    Stream(Endpoint),
}

#[derive(Debug, Default)]
struct Queue {
    /// What the stream has not taken yet, or what has been captured.
    bytes: VecDeque<u8>,
    /// How many bytes the stream has taken in all.
    delivered: u64,
    failure: Option<Errno>,
    overflows_taken: u64,
    turns: Turns,
}

/// A position in the stream, to wait for.
type Mark = u64;

impl Output {
    /// This process's own stdout.
    pub fn stdout() -> io::Result<Self> {
        Self::fd(io::stdout().as_fd().try_clone_to_owned()?)
    }

    /// This process's own stderr.
    pub fn stderr() -> io::Result<Self> {
        Self::fd(io::stderr().as_fd().try_clone_to_owned()?)
    }

    /// A file, pipe, socket or terminal.
    pub fn fd(fd: impl Into<OwnedFd>) -> io::Result<Self> {
        Ok(Self::to(Destination::Stream(Endpoint::borrow(fd.into().as_fd(), Direction::Out)?)))
    }

    /// Keeps up to `limit` bytes for [`take`](Self::take). Writing more fails, until `take` makes room.
    pub fn capture(limit: usize) -> Self {
        Self::to(Destination::Capture { limit })
    }

    fn to(target: Destination) -> Self {
        Self(Arc::new(Sink { target, ..Sink::default() }))
    }

    /// Removes and returns what has been captured so far.
    pub fn take(&self) -> Vec<u8> {
        match self.0.target {
            Destination::Capture { .. } => {
                let mut queue = lock(&self.0.queue);
                queue.overflows_taken += u64::from(queue.failure.take().is_some());
                std::mem::take(&mut queue.bytes).into()
            }
            _ => Vec::new(),
        }
    }

    /// How often [`take`](Self::take) has found that the capture had overflowed.
    pub(crate) fn overflows_taken(&self) -> u64 {
        lock(&self.0.queue).overflows_taken
    }

    /// Waits at most `timeout` for the stream to take what is queued.
    pub fn drain(&self, timeout: Duration) -> io::Result<()> {
        let expiry = wait::until(wait::deadline(Some(timeout)));
        wait::block_on(wait::unless(expiry, self.drained()))
            .unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into()))
    }

    /// Whether the stream's reader is so far behind that nothing more should be queued.
    pub(crate) fn is_overfull(&self) -> bool {
        // A stream that has failed queues nothing more.
        matches!(self.0.target, Destination::Stream(_))
            && self.backlog(Mark::MAX).is_ok()
            && lock(&self.0.queue).bytes.len() > MAX_BACKLOG
    }

    pub(crate) async fn drained(&self) -> io::Result<()> {
        let ((), end) = self.take_turn(|turns, emit| turns.flush(emit));
        self.reached(end).await
    }

    pub(super) fn has_target_of(&self, other: &Self) -> bool {
        match (&self.0.target, &other.0.target) {
            _ if Arc::ptr_eq(&self.0, &other.0) => true,
            (Destination::Stream(own), Destination::Stream(theirs)) => own.is_same_stream(theirs),
            _ => false,
        }
    }

    pub(super) fn has_hung_up(&self) -> bool {
        matches!(&self.0.target, Destination::Stream(stream) if stream.has_hung_up())
    }

    pub(super) fn is_terminal(&self) -> bool {
        matches!(&self.0.target, Destination::Stream(stream) if stream.as_fd().is_terminal())
    }

    /// Queues or holds `bytes`, and sends what the stream will take now.
    pub(super) fn push(&self, writer: WriterId, bytes: &[u8]) -> io::Result<Mark> {
        let ((), end) = self.take_turn(|turns, emit| turns.write(writer, bytes, emit));
        lock(&self.0.queue).check().map(|()| end)
    }

    pub(super) fn end(&self, writer: WriterId) {
        self.take_turn(|turns, emit| turns.end(writer, emit));
    }

    /// Until when `writer` must wait for another's line to end.
    pub(super) fn full_until(&self, writer: WriterId) -> Option<Instant> {
        let is_behind = {
            let queue = lock(&self.0.queue);
            if !queue.turns.holds_any() {
                return None;
            }
            !queue.bytes.is_empty() && matches!(self.0.target, Destination::Stream(_))
        };
        self.take_turn(|turns, emit| turns.full_until(writer, is_behind, emit)).0
    }

    pub(super) async fn has_room_for(&self, writer: WriterId) {
        loop {
            let released = self.0.released.notified();
            let Some(end) = self.full_until(writer) else { return };
            wait::unless(wait::until(Some(end)), released).await;
            // The owner may have left bytes in the queue, and gone on to other work.
            let _ = self.backlog(Mark::MAX);
        }
    }

    /// Queues whatever `change` emits. Also returns where the stream then ends.
    fn take_turn<R>(
        &self,
        change: impl FnOnce(&mut Turns, &mut dyn FnMut(&[u8])) -> R,
    ) -> (R, Mark) {
        let mut queue = lock(&self.0.queue);
        let mut turns = std::mem::take(&mut queue.turns);
        let may_have_waiters = turns.holds_any();
        let mut has_emitted = false;
        let result = change(&mut turns, &mut |bytes| {
            has_emitted = true;
            if queue.failure.is_none() {
                self.0.accept(&mut queue, bytes);
            }
        });
        queue.turns = turns;
        if may_have_waiters && has_emitted {
            self.0.released.notify_waiters();
        }
        (result, queue.delivered + queue.bytes.len() as u64)
    }

    /// How many bytes before `mark` the stream still will not take.
    pub(super) fn backlog(&self, mark: Mark) -> io::Result<u64> {
        let mut queue = lock(&self.0.queue);
        let Destination::Stream(stream) = &self.0.target else { return queue.check().map(|()| 0) };
        while queue.delivered < mark && !queue.bytes.is_empty() && queue.failure.is_none() {
            let Some(count) = stream.try_write(queue.bytes.as_slices().0).transpose() else {
                break;
            };
            let count = queue.record(count);
            queue.bytes.drain(..count);
        }
        queue.check()?;
        Ok(mark.saturating_sub(queue.delivered))
    }

    pub(super) async fn reached(&self, mark: Mark) -> io::Result<()> {
        while self.backlog(mark)? > 0
            && let Destination::Stream(stream) = &self.0.target
        {
            wait::for_event(stream.as_fd(), PollFlags::POLLOUT).await?;
        }
        Ok(())
    }
}

impl Sink {
    fn accept(&self, queue: &mut Queue, mut bytes: &[u8]) {
        match &self.target {
            Destination::Discard => return,
            Destination::Capture { limit } => {
                let room = limit - queue.bytes.len();
                if bytes.len() > room {
                    bytes = &bytes[..room];
                    queue.failure = Some(Errno::ENOSPC);
                }
            }
            Destination::Stream(stream) if queue.bytes.is_empty() => {
                if let Some(count) = stream.try_write(bytes).transpose() {
                    bytes = &bytes[queue.record(count)..];
                }
            }
            Destination::Stream(_) => {}
        }
        queue.bytes.extend(bytes);
    }
}

impl Queue {
    /// Notes a write's result, and returns how many bytes it took.
    fn record(&mut self, written: io::Result<usize>) -> usize {
        let count = written.unwrap_or_else(|error| {
            self.failure = Some(error.raw_os_error().map_or(Errno::EIO, Errno::from_raw));
            0
        });
        self.delivered += count as u64;
        count
    }

    fn check(&self) -> io::Result<()> {
        self.failure.map_or(Ok(()), |errno| Err(errno.into()))
    }
}

impl io::Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.is_overfull() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        self.backlog(self.push(BYSTANDER, bytes)?)?;
        Ok(bytes.len())
    }

    /// Fails with [`io::ErrorKind::TimedOut`] if the stream is full: see [`Output::drain`].
    fn flush(&mut self) -> io::Result<()> {
        self.drain(Duration::ZERO)
    }
}
