//! The waiting that all kinds of object share.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::prims::{AtomicBool, Mutex, expiry, lock};
use super::roster::Sleeper;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::text;
use crate::sync::Member;
use crate::wait;

/// About what it costs to sleep and be woken: spinning any longer could not pay for one waiter alone.
const SPIN: Duration = Duration::from_micros(50);
/// For members that all compute and then meet. They arrive a little apart, and the time that it takes
/// to wake one would hold up the next round for all.
pub(crate) const SPIN_IN_STEP: Duration = Duration::from_millis(1);
/// How long a member with a CPU of its own spins before it first yields. A yield hides the answer
/// for about a microsecond, which is as long as a whole round of a barrier should take.
const SPIN_WITHOUT_YIELDING: Duration = Duration::from_micros(6);
const SPINS_BETWEEN_CLOCK_READS: usize = 32;

/// The state of one kind of object.
pub(crate) trait Logic: Sized + Send + 'static {
    const KIND: &str;
    /// How long a waiter stays awake, if it has a CPU of its own.
    const SPIN: Duration = SPIN;
    /// What a waiter leaves in the queue.
    type Ask: Send;
    /// What it gets.
    type Answer: Send;

    /// Answers every waiter that the state now satisfies.
    fn settle(&mut self, queue: &mut Queue<Self>);

    /// Takes back an answer that its waiter will never collect.
    fn undo(&mut self, _answer: Self::Answer) {}

    /// Hears that from now on nobody may wait.
    fn halt(&mut self, _error: &Error) {}
}

pub(crate) type Queue<L> = VecDeque<Waiter<L>>;

pub(crate) enum Step<L: Logic> {
    Done(L::Answer),
    Wait(L::Ask),
}

pub(crate) struct Waiter<L: Logic> {
    pub ask: L::Ask,
    ticket: Arc<Ticket<L>>,
}

impl<L: Logic> Waiter<L> {
    /// Wakes the waiter, and returns what it had asked.
    pub fn answer(self, answer: Result<L::Answer>) -> L::Ask {
        if let Some(waker) = self.answer_quietly(answer) {
            waker.wake();
        }
        self.ask
    }

    /// Leaves the waking to the caller, if the waiter is asleep.
    #[must_use]
    pub fn answer_quietly(&self, answer: Result<L::Answer>) -> Option<Waker> {
        let mut slot = lock(&self.ticket.slot);
        slot.answer = Some(answer);
        let waker = slot.waker.take();
        drop(slot);
        self.ticket.answered.store(true, Release);
        waker
    }
}

pub(crate) fn fail_all<L: Logic>(queue: &mut Queue<L>, error: &Error) {
    for waiter in queue.drain(..) {
        waiter.answer(Err(error.clone()));
    }
}

/// One wait. It is in its object's queue exactly until it is answered or withdrawn.
struct Ticket<L: Logic> {
    object: Arc<Object<L>>,
    answered: AtomicBool,
    slot: Mutex<Slot<L>>,
}

struct Slot<L: Logic> {
    answer: Option<Result<L::Answer>>,
    waker: Option<Waker>,
}

pub(crate) struct Object<L: Logic> {
    /// The object's name, quoted for messages.
    pub name: String,
    inner: Mutex<Inner<L>>,
}

struct Inner<L: Logic> {
    logic: L,
    queue: Queue<L>,
    /// Once the team is halted, the error that a call gets in place of waiting.
    halted: Option<Error>,
}

impl<L: Logic> Object<L> {
    pub fn new(name: &str, logic: L) -> Self {
        Self::shown_as(text::word(name), logic)
    }

    pub fn shown_as(name: String, logic: L) -> Self {
        Self { name, inner: Mutex::new(Inner { logic, queue: Queue::new(), halted: None }) }
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut L, &mut Queue<L>) -> T) -> T {
        let Inner { logic, queue, .. } = &mut *lock(&self.inner);
        let result = change(logic, queue);
        if !queue.is_empty() {
            logic.settle(queue);
        }
        result
    }

    pub fn halt(&self, error: &Error) {
        let mut inner = lock(&self.inner);
        inner.halted = Some(error.clone());
        inner.logic.halt(error);
        fail_all(&mut inner.queue, error);
    }

    /// Makes one attempt, and queues if it says so.
    #[inline]
    pub async fn wait(
        self: &Arc<Self>,
        member: &Member,
        timeout: Option<Duration>,
        attempt: impl FnOnce(&mut L, &mut Queue<L>) -> Result<Step<L>>,
    ) -> Result<L::Answer> {
        let pending = {
            let Inner { logic, queue, halted } = &mut *lock(&self.inner);
            let ask = match attempt(logic, queue)? {
                Step::Wait(ask) => ask,
                Step::Done(answer) => {
                    if !queue.is_empty() {
                        logic.settle(queue);
                    }
                    return Ok(answer);
                }
            };
            if let Some(error) = halted {
                return Err(error.clone());
            }
            if timeout == Some(Duration::ZERO) {
                return Err(self.timed_out());
            }
            let slot = Mutex::new(Slot { answer: None, waker: None });
            let ticket =
                Arc::new(Ticket { object: self.clone(), answered: AtomicBool::new(false), slot });
            queue.push_back(Waiter { ask, ticket: ticket.clone() });
            Pending { ticket, concluded: false }
        };
        pending.conclude(member, wait::deadline(timeout)).await
    }

    fn timed_out(&self) -> Error {
        Error::new(ErrorKind::TimedOut, format!("timed out waiting on {}", self.describe()))
    }

    pub fn describe(&self) -> String {
        format!("{} {}", L::KIND, self.name)
    }
}

/// Leaves the queue if the waiting future is dropped.
struct Pending<L: Logic> {
    ticket: Arc<Ticket<L>>,
    concluded: bool,
}

impl<L: Logic> Pending<L> {
    async fn conclude(mut self, member: &Member, deadline: Option<Instant>) -> Result<L::Answer> {
        if wait::owns_thread().await {
            self.ticket.linger(member.roster().may_spin(), deadline);
        }
        let mut answer = None;
        if !self.ticket.is_answered() {
            let _asleep =
                deadline.is_none().then(|| member.roster().sleep(member.id(), self.ticket.clone()));
            let answered = wait::unless(expiry(deadline), self.ticket.collect());
            answer = wait::on(|| self.ticket.object.describe(), answered).await;
        }
        self.concluded = true;
        match answer.or_else(|| lock(&self.ticket.slot).answer.take()) {
            Some(Ok(answer)) => Ok(answer),
            // A timeout is decided under the object's lock. Going through it after a deadlock also
            // serves those who were queued behind this waiter.
            failure => self.ticket.object.update(|_, queue| {
                self.ticket.leave(queue);
                let late = || lock(&self.ticket.slot).answer.take();
                failure.or_else(late).unwrap_or_else(|| Err(self.ticket.object.timed_out()))
            }),
        }
    }
}

impl<L: Logic> Drop for Pending<L> {
    fn drop(&mut self) {
        if self.concluded {
            return;
        }
        self.ticket.object.update(|logic, queue| {
            self.ticket.leave(queue);
            if let Some(Ok(answer)) = lock(&self.ticket.slot).answer.take() {
                logic.undo(answer);
            }
        });
    }
}

impl<L: Logic> Ticket<L> {
    /// Stays awake for a while. Where members share CPUs, yielding to the others costs less than
    /// sleeping and being woken does.
    fn linger(&self, has_own_cpu: bool, deadline: Option<Instant>) {
        let (spins, limit) =
            if has_own_cpu { (SPINS_BETWEEN_CLOCK_READS, L::SPIN) } else { (0, SPIN) };
        let mut started = None;
        while !self.is_answered() {
            for _ in 0..spins {
                if self.is_answered() {
                    return;
                }
                std::hint::spin_loop();
            }
            let now = Instant::now();
            let waited = now - *started.get_or_insert(now);
            if waited > limit || deadline.is_some_and(|deadline| now >= deadline) {
                return;
            }
            if !has_own_cpu || waited > SPIN_WITHOUT_YIELDING {
                // The member that this one waits for may be on the same CPU.
                std::thread::yield_now();
            }
        }
    }

    async fn collect(&self) -> Result<L::Answer> {
        poll_fn(|cx| {
            let mut slot = lock(&self.slot);
            slot.waker = Some(cx.waker().clone());
            slot.answer.take().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    fn leave(&self, queue: &mut Queue<L>) -> Option<Waiter<L>> {
        let place = queue.iter().position(|waiter| std::ptr::eq(&*waiter.ticket, self))?;
        queue.remove(place)
    }
}

impl<L: Logic> Sleeper for Ticket<L> {
    fn is_answered(&self) -> bool {
        self.answered.load(Acquire)
    }

    fn waits_on(&self) -> String {
        self.object.describe()
    }

    fn abort(&self, error: Error) {
        if let Some(waiter) = self.leave(&mut lock(&self.object.inner).queue) {
            waiter.answer(Err(error));
        }
    }
}
