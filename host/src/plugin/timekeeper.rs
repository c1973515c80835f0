//! The thread that ends calls at their deadlines, and drives the sockets of blocking calls.
//!
//! Reading the clock would cost a call as much as an empty call takes. So a call only publishes its
//! number, and its time runs from the tick at which this thread first sees that. A deadline is
//! therefore never early, and at most two ticks late.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use wasmtime::Engine;

use super::error::CallError;
use crate::base::lock::lock;
use crate::children::Children;
use crate::wait::{CancelToken, Reactor};

const TICK: Duration = Duration::from_millis(5);

/// The values of [`CallState::call`] that are not the number of a running call.
const IDLE: u64 = 0;
const TIMED_OUT: u64 = u64::MAX;
const CANCELLED: u64 = u64::MAX - 1;

/// What may end a call.
#[derive(Clone, Default)]
pub(super) struct CallLimits {
    pub timeout: Option<Duration>,
    pub cancel: Option<CancelToken>,
}

/// What the timekeeper knows of one instance.
pub(super) struct CallState {
    /// The number of the running call, or else `IDLE`, `TIMED_OUT` or `CANCELLED`.
    call: AtomicU64,
    /// The running call's own limits. Those of the plugin apply to it too.
    pub own_limits: Mutex<CallLimits>,
    /// Cancelling this ends the instance's waits at once, and its code at the next tick of the epoch.
    pub stop: CancelToken,
    children: Children,
}

pub(super) struct Timekeeper {
    clock: Arc<Clock>,
    pub reactor: Reactor,
}

/// The part of a [`Timekeeper`] that its thread uses.
struct Clock {
    engine: Engine,
    limits: CallLimits,
    /// Whether calls share their thread with other tasks, and so must yield at each tick.
    calls_yield: bool,
    watched: Mutex<Vec<Watched>>,
    is_asleep: AtomicBool,
    wake: Notify,
}

struct Watched {
    call_state: Weak<CallState>,
    /// The number of the last call that was seen running, and when it first was.
    seen: Option<(u64, Instant)>,
}

impl Timekeeper {
    pub fn start(engine: Engine, limits: CallLimits, calls_yield: bool) -> io::Result<Self> {
        let (watched, is_asleep, wake) = Default::default();
        let clock = Arc::new(Clock { engine, limits, calls_yield, watched, is_asleep, wake });
        let reactor = Reactor::start("lockgate-plugin")?;
        reactor.tasks.spawn(clock.clone().keep_time());
        Ok(Self { clock, reactor })
    }

    /// Keeps the time of one more instance, whose waits `stop` ends.
    pub fn register(&self, stop: CancelToken, children: Children) -> Arc<CallState> {
        let own_limits = Mutex::default();
        let call_state = Arc::new(CallState { call: IDLE.into(), own_limits, stop, children });
        let mut watched = lock(&self.clock.watched);
        watched.retain(|it| it.call_state.strong_count() > 0);
        watched.push(Watched { call_state: Arc::downgrade(&call_state), seen: None });
        call_state
    }

    /// Each call of an instance has a higher `number` than the last, and the first has 1.
    #[inline]
    pub fn begin(&self, call_state: &CallState, number: u64) {
        call_state.call.store(number, SeqCst);
        if self.clock.is_asleep.load(SeqCst) && self.clock.is_asleep.swap(false, SeqCst) {
            self.clock.wake.notify_one();
        }
    }
}

impl CallState {
    /// Fails if the call was interrupted. From now on it cannot be.
    #[inline]
    pub fn end(&self) -> Result<(), CallError> {
        match self.call.swap(IDLE, Relaxed) {
            TIMED_OUT => Err(CallError::TimedOut),
            CANCELLED => Err(CallError::Cancelled),
            _ => Ok(()),
        }
    }
}

impl CallLimits {
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.cancel.as_ref().is_some_and(CancelToken::is_cancelled)
    }

    fn verdict(&self, elapsed: Duration) -> Option<u64> {
        let is_late = self.timeout.is_some_and(|timeout| elapsed >= timeout);
        self.is_cancelled().then_some(CANCELLED).or(is_late.then_some(TIMED_OUT))
    }
}

impl Clock {
    async fn keep_time(self: Arc<Self>) {
        loop {
            // Set first, so that a call which this look misses is sure to see it.
            self.is_asleep.store(true, SeqCst);
            if self.look() {
                self.is_asleep.store(false, SeqCst);
            } else {
                self.wake.notified().await;
                self.look();
            }
            tokio::time::sleep(TICK).await;
        }
    }

    /// Interrupts the calls that must end, and says whether any call is running.
    fn look(&self) -> bool {
        let mut is_any_running = false;
        for Watched { call_state, seen } in lock(&self.watched).iter_mut() {
            let Some(call_state) = call_state.upgrade() else { continue };
            let number = call_state.call.load(SeqCst);
            if number == IDLE {
                continue;
            }
            is_any_running = true;
            if number < CANCELLED {
                seen.take_if(|(earlier, _)| *earlier != number);
                let elapsed = seen.get_or_insert_with(|| (number, Instant::now())).1.elapsed();
                if let Some(verdict) = self
                    .limits
                    .verdict(elapsed)
                    .or_else(|| lock(&call_state.own_limits).verdict(elapsed))
                    .or(call_state.children.passed_limit().map(|_| CANCELLED))
                    && call_state.call.compare_exchange(number, verdict, SeqCst, SeqCst).is_ok()
                {
                    call_state.stop.cancel();
                }
            }
            if self.calls_yield || call_state.stop.is_cancelled() {
                self.engine.increment_epoch();
            }
        }
        is_any_running
    }
}
