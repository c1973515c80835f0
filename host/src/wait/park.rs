//! An executor for one future on a thread of its own, with no reactor thread in between.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::pin::pin;
use std::sync::atomic::{
    AtomicU8, AtomicU64,
    Ordering::{Relaxed, SeqCst},
};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use nix::libc;
use nix::poll::PollFlags;
use nix::sys::eventfd::{EfdFlags, EventFd};
use smallvec::SmallVec;

use crate::base::fork::ForkMark;
use crate::base::lock::lock;

const RUNNING: u8 = 0;
const WOKEN: u8 = 1;
const ON_FUTEX: u8 = 2;
const IN_PPOLL: u8 = 3;

/// How often a thread with no descriptor to spare looks for the event that it waits for.
pub(super) const FALLBACK_TICK: Duration = Duration::from_millis(5);

struct Sleeper {
    state: AtomicU8,
    thread: Thread,
    /// A fork shares it with its parent, so a forked thread makes another.
    doorbell: Mutex<Option<(Arc<EventFd>, ForkMark)>>,
    nanoseconds_asleep: AtomicU64,
}

/// How long one thread has slept in [`block_on`].
pub(crate) struct SleepMeter(Arc<Sleeper>);

impl SleepMeter {
    pub fn of_this_thread() -> Self {
        Self(PARKER.with(|parker| parker.sleeper.clone()))
    }

    pub fn total(&self) -> Duration {
        Duration::from_nanos(self.0.nanoseconds_asleep.load(Relaxed))
    }
}

/// What, besides the waker, should end the next sleep.
#[derive(Default)]
struct Interests {
    /// The descriptors to poll, each with the number of its [`FdInterest`].
    fds: SmallVec<[(u64, libc::pollfd); 4]>,
    deadline: Option<Instant>,
}

struct Parker {
    sleeper: Arc<Sleeper>,
    waker: Waker,
    interests: RefCell<Interests>,
    watches_ever: Cell<u64>,
}

/// Withdraws a descriptor when its wait is abandoned. A sleeping `ppoll` holds open whatever file has
/// that number by then, and if that is a pipe, its reader never sees the end.
struct FdInterest(u64);

impl Drop for FdInterest {
    fn drop(&mut self) {
        PARKER.with(|parker| parker.interests.borrow_mut().fds.retain(|(id, _)| *id != self.0));
    }
}

thread_local! {
    static PARKER: Parker = {
        let sleeper = Arc::new(Sleeper {
            state: RUNNING.into(),
            thread: thread::current(),
            doorbell: Mutex::default(),
            nanoseconds_asleep: 0.into(),
        });
        Parker { waker: sleeper.clone().into(), sleeper, interests: RefCell::default(), watches_ever: Cell::new(0) }
    };
}

/// Runs `future` to its end on this thread, which sleeps meanwhile. Lockgate's futures need no tokio
/// runtime here.
#[inline]
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    // On a thread of tokio's, a task that has spent its budget would wait for ever to get a new one.
    let mut future = pin!(tokio::task::unconstrained(future));
    PARKER.with(|parker| {
        loop {
            if let Poll::Ready(value) =
                future.as_mut().poll(&mut Context::from_waker(&parker.waker))
            {
                return value;
            }
            parker.sleeper.sleep(parker.interests.take());
        }
    })
}

/// Whether [`block_on`] is polling the caller, so that nothing else wants the thread.
pub(crate) async fn owns_thread() -> bool {
    poll_fn(|cx| Poll::Ready(PARKER.with(|parker| parker.waker.data() == cx.waker().data()))).await
}

pub(super) async fn wake_on(fd: BorrowedFd<'_>, events: PollFlags) {
    let entry = libc::pollfd { fd: fd.as_raw_fd(), events: events.bits(), revents: 0 };
    let watch = FdInterest(
        PARKER.with(|parker| parker.watches_ever.replace(parker.watches_ever.get() + 1)),
    );
    sleep_once(|interests| interests.fds.push((watch.0, entry))).await;
}

pub(super) async fn wake_at(deadline: Instant) {
    sleep_once(|interests| {
        interests.deadline = Some(interests.deadline.map_or(deadline, |other| other.min(deadline)));
    })
    .await;
}

async fn sleep_once(register: impl FnOnce(&mut Interests)) {
    let mut register = Some(register);
    poll_fn(|_| {
        let Some(register) = register.take() else { return Poll::Ready(()) };
        PARKER.with(|parker| register(&mut parker.interests.borrow_mut()));
        Poll::Pending
    })
    .await;
}

impl Sleeper {
    fn sleep(&self, Interests { fds, deadline }: Interests) {
        let mut fds: SmallVec<[libc::pollfd; 4]> = fds.iter().map(|(_, entry)| *entry).collect();
        let fell_asleep = Instant::now();
        let mut timeout = deadline.map(|at| at.saturating_duration_since(fell_asleep));
        let way = if fds.is_empty() { ON_FUTEX } else { IN_PPOLL };
        let doorbell = (way == IN_PPOLL).then(|| self.doorbell()).flatten();
        if self.state.compare_exchange(RUNNING, way, SeqCst, SeqCst).is_ok() {
            if way == ON_FUTEX {
                timeout.map_or_else(thread::park, thread::park_timeout);
            } else if let Some(doorbell) = doorbell {
                let fd = doorbell.as_fd().as_raw_fd();
                fds.push(libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
                crate::base::sys::ppoll(&mut fds, timeout);
                if fds.last().is_some_and(|bell| bell.revents != 0) {
                    let _ = doorbell.read();
                }
            } else {
                timeout = Some(timeout.map_or(FALLBACK_TICK, |left| left.min(FALLBACK_TICK)));
                crate::base::sys::ppoll(&mut fds, timeout);
            }
        }
        self.state.swap(RUNNING, SeqCst);
        self.nanoseconds_asleep.fetch_add(fell_asleep.elapsed().as_nanos() as u64, Relaxed);
    }

    fn doorbell(&self) -> Option<Arc<EventFd>> {
        let mut doorbell = lock(&self.doorbell);
        doorbell.take_if(|(_, home)| home.is_in_fork());
        if doorbell.is_none() {
            let made = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK).ok()?;
            *doorbell = Some((made.into(), ForkMark::of_this_process()));
        }
        doorbell.as_ref().map(|(bell, _)| bell.clone())
    }
}

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        match self.state.swap(WOKEN, SeqCst) {
            ON_FUTEX => self.thread.unpark(),
            IN_PPOLL => drop(lock(&self.doorbell).as_ref().map(|(bell, _)| bell.write(1))),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use nix::poll::{PollFd, poll};

    use super::*;
    use crate::wait::CancelToken;
    use crate::wait::unless;

    #[test]
    fn an_abandoned_wait_does_not_hold_its_file_open() {
        let ((reader, writer), done) = (std::io::pipe().unwrap(), CancelToken::new());
        let closer = block_on(async {
            assert!(unless(async {}, wake_on(writer.as_fd(), PollFlags::POLLIN)).await.is_none());
            let tell = done.clone();
            let closer = thread::spawn(move || {
                // Time for the other thread to fall asleep.
                thread::sleep(Duration::from_millis(50));
                drop(writer);
                let hang_ups =
                    poll(&mut [PollFd::new(reader.as_fd(), PollFlags::POLLIN)], 10_000u16);
                tell.cancel();
                hang_ups
            });
            done.cancelled().await;
            closer
        });
        assert_eq!(closer.join().unwrap(), Ok(1));
    }
}
