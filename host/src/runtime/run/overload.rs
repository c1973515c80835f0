//! A team that far outnumbers the CPUs.
//!
//! Hundreds of busy workers would leave the supervisor no CPU with which to start the rest, or to stop
//! them. A lower priority is not enough, since the supervisor may need a lock that one of them holds.
//! So they start together, and while they compute they look out for the end of the run themselves.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};

use nix::sys::timer::Timer;
use nix::unistd::{Pid, gettid};

use super::freeze;
use crate::scope::Scope;

/// As many threads for each CPU as the supervisor can compete with.
const THREADS_PER_CPU: usize = 8;
/// The factor by which each step of niceness lowers a thread's share.
const SHARE_PER_STEP: f64 = 1.25;

pub(super) struct Overload {
    /// Setting it wakes every worker with one system call, and takes no lock that one could hold.
    pub all_started: OnceLock<()>,
    pub is_halted: OnceLock<()>,
    pub niceness: i32,
    /// The thread of each worker that is looking out, and otherwise 0.
    threads: Box<[AtomicI32]>,
    threads_signalled: AtomicUsize,
}

/// While this lives, its thread is signalled every so often as it computes.
pub(super) struct Lookout<'a> {
    thread: &'a AtomicI32,
    _timer: Option<Timer>,
}

impl Drop for Lookout<'_> {
    fn drop(&mut self) {
        self.thread.store(0, SeqCst);
    }
}

impl Overload {
    pub fn of(workers: usize) -> Option<Self> {
        if workers <= THREADS_PER_CPU {
            return None;
        }
        let room = THREADS_PER_CPU * std::thread::available_parallelism().map_or(1, usize::from);
        let niceness = (workers as f64 / room as f64).log(SHARE_PER_STEP).ceil() as i32;
        (niceness > 0).then(|| Self {
            all_started: OnceLock::new(),
            is_halted: OnceLock::new(),
            niceness,
            threads: (0..workers).map(|_| AtomicI32::new(0)).collect(),
            threads_signalled: AtomicUsize::new(0),
        })
    }

    pub fn look_out(&self, worker: usize) -> Lookout<'_> {
        let thread = &self.threads[worker];
        thread.store(gettid().as_raw(), SeqCst);
        Lookout { thread, _timer: freeze::try_to_freeze_while_computing().ok() }
    }

    /// If the run is to end, has every worker leave the CPU to the supervisor until it has stopped
    /// the team.
    pub fn pause_if_ending(&self, scope: &Scope) {
        if !scope.stop.is_cancelled() && scope.interruption().is_none() {
            return;
        }
        // Whoever gets a CPU goes on from where the last one lost it.
        while let Some(thread) = self.threads.get(self.threads_signalled.fetch_add(1, SeqCst)) {
            if let thread @ 1.. = thread.load(SeqCst) {
                freeze::try_to_freeze_by_id(Pid::from_raw(thread));
            }
        }
        self.is_halted.wait();
    }
}
