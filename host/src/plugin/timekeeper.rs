//! The thread that ends calls at their deadlines, and drives the sockets of blocking calls.
//!
//! Reading the clock would cost a call as much as an empty call takes. So a call only publishes its
//! number, and its time runs from the tick at which this thread first sees that. A deadline is
//! therefore never early, and at most two ticks late.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::Notify;
use wasmtime::Engine;

use super::error::CallError;
use crate::base::lock::lock;
use crate::wait::{self, CancelToken};

const TICK: Duration = Duration::from_millis(5);

/// The values of [`Watch::call`] that are not the number of a running call.
const IDLE: u64 = 0;
const TIMED_OUT: u64 = u64::MAX;
const CANCELLED: u64 = u64::MAX - 1;

/// What may end a call.
#[derive(Clone, Default)]
pub(super) struct Terms {
    pub timeout: Option<Duration>,
    pub cancel: Option<CancelToken>,
}

/// One instance's calls.
pub(super) struct Watch {
    call: AtomicU64,
    /// They apply to the running call, as well as those that apply to every call.
    pub own_terms: Mutex<Terms>,
    /// Ends the instance's waits, and its code at the next tick of the epoch.
    pub stop: CancelToken,
}

pub(super) struct Timekeeper {
    shared: Arc<Shared>,
    pub tokio: Handle,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    engine: Engine,
    terms: Terms,
    /// Whether calls share their thread with other tasks, and so must yield at each tick.
    calls_yield: bool,
    watched: Mutex<Vec<Watched>>,
    is_asleep: AtomicBool,
    wake: Notify,
    closed: CancelToken,
}

struct Watched {
    watch: Weak<Watch>,
    /// The number of the last call that was seen running, and when it first was.
    seen: Option<(u64, Instant)>,
}

impl Timekeeper {
    pub fn start(engine: Engine, terms: Terms, calls_yield: bool) -> io::Result<Self> {
        let (watched, is_asleep, wake, closed) = Default::default();
        let shared =
            Arc::new(Shared { engine, terms, calls_yield, watched, is_asleep, wake, closed });
        let (report, readiness) = std::sync::mpsc::channel();
        let own = shared.clone();
        // The runtime lives on that thread alone, since tokio lets no async task drop one.
        let thread = thread::Builder::new().name("lockgate-plugin".into()).spawn(move || {
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(tokio) => {
                    let _ = report.send(Ok(tokio.handle().clone()));
                    tokio.block_on(wait::unless(own.closed.cancelled(), own.keep_time()));
                    tokio.shutdown_background();
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;
        let tokio = readiness.recv().map_err(io::Error::other)??;
        Ok(Self { shared, tokio, thread: Some(thread) })
    }

    pub fn watch(&self) -> Arc<Watch> {
        let (own_terms, stop) = Default::default();
        let watch = Arc::new(Watch { call: IDLE.into(), own_terms, stop });
        let mut watched = lock(&self.shared.watched);
        watched.retain(|it| it.watch.strong_count() > 0);
        watched.push(Watched { watch: Arc::downgrade(&watch), seen: None });
        watch
    }

    /// Each call of an instance has a higher `number` than the last, and the first has 1.
    #[inline]
    pub fn begin(&self, watch: &Watch, number: u64) {
        watch.call.store(number, SeqCst);
        if self.shared.is_asleep.load(SeqCst) && self.shared.is_asleep.swap(false, SeqCst) {
            self.shared.wake.notify_one();
        }
    }
}

impl Drop for Timekeeper {
    fn drop(&mut self) {
        self.shared.closed.cancel();
        self.thread.take().map(JoinHandle::join);
    }
}

impl Watch {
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

impl Terms {
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.cancel.as_ref().is_some_and(CancelToken::is_cancelled)
    }

    fn verdict(&self, elapsed: Duration) -> Option<u64> {
        let is_late = self.timeout.is_some_and(|timeout| elapsed >= timeout);
        self.is_cancelled().then_some(CANCELLED).or(is_late.then_some(TIMED_OUT))
    }
}

impl Shared {
    async fn keep_time(&self) {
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
        for Watched { watch, seen } in lock(&self.watched).iter_mut() {
            let Some(watch) = watch.upgrade() else { continue };
            let number = watch.call.load(SeqCst);
            if number == IDLE {
                continue;
            }
            is_any_running = true;
            if number < CANCELLED {
                seen.take_if(|(earlier, _)| *earlier != number);
                let elapsed = seen.get_or_insert_with(|| (number, Instant::now())).1.elapsed();
                if let Some(verdict) =
                    self.terms.verdict(elapsed).or_else(|| lock(&watch.own_terms).verdict(elapsed))
                    && watch.call.compare_exchange(number, verdict, SeqCst, SeqCst).is_ok()
                {
                    watch.stop.cancel();
                }
            }
            if self.calls_yield || watch.stop.is_cancelled() {
                self.engine.increment_epoch();
            }
        }
        is_any_running
    }
}
