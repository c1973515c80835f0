//! A team that far outnumbers the CPUs.
//!
//! Hundreds of busy workers would leave the supervisor no CPU with which to start the rest, or to stop
//! them. So they start together, at a lower priority. The supervisor may still need a lock that one of
//! them holds, so a thread that needs none watches for the end of the run too.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::control::Control;
use super::probe::Probe;

/// As many threads for each CPU as the supervisor can compete with.
const THREADS_PER_CPU: usize = 8;
/// The factor by which each step of niceness lowers a thread's share.
const SHARE_PER_STEP: f64 = 1.25;
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Overload {
    /// Setting it wakes every worker with one system call, and takes no lock that one could hold.
    pub all_started: OnceLock<()>,
    pub niceness: i32,
    is_over: AtomicBool,
}

impl Overload {
    pub fn of(workers: usize) -> Option<Self> {
        if workers <= THREADS_PER_CPU {
            return None;
        }
        let room = THREADS_PER_CPU * thread::available_parallelism().map_or(1, usize::from);
        let niceness = (workers as f64 / room as f64).log(SHARE_PER_STEP).ceil() as i32;
        (niceness > 0).then(|| Self {
            all_started: OnceLock::new(),
            niceness,
            is_over: false.into(),
        })
    }
}

/// The thread that interrupts an overloaded team once its run must end. Dropping it ends the thread.
pub(super) struct Interrupter {
    control: Arc<Control>,
    thread: Option<JoinHandle<()>>,
}

impl Interrupter {
    /// None if there is no overload. Without a thread to spare, no worker will start either.
    pub fn start(control: &Arc<Control>, probes: impl Iterator<Item = Arc<Probe>>) -> Option<Self> {
        control.overload.as_ref()?;
        let (own, probes) = (control.clone(), Vec::from_iter(probes));
        let thread = thread::Builder::new().name("lockgate-stop".into());
        let thread = thread.spawn(move || watch(&own, &probes)).ok()?;
        Some(Self { control: control.clone(), thread: Some(thread) })
    }
}

fn watch(control: &Control, probes: &[Arc<Probe>]) {
    while control.overload.as_ref().is_some_and(|it| !it.is_over.load(SeqCst)) {
        let (interruption, started) = (control.scope.interruption(), Instant::now());
        if interruption.is_some() || control.scope.stop.is_cancelled() {
            probes.iter().for_each(|probe| probe.interrupt());
        }
        let spent = started.elapsed();
        // This can wait for a lock, so it comes once the workers are leaving the CPUs.
        interruption.inspect(|&cause| control.interrupt(cause));
        thread::park_timeout(POLL_INTERVAL + spent);
    }
}

impl Drop for Interrupter {
    fn drop(&mut self) {
        if let (Some(overload), Some(thread)) = (&self.control.overload, self.thread.take()) {
            overload.is_over.store(true, SeqCst);
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}
