//! What the workers and their supervisor share.

use std::sync::OnceLock;
use std::time::Instant;

use nix::sys::eventfd::EventFd;

use super::report::Outcome;
use crate::wait::CancelToken;

pub(super) struct Control {
    pub stop: CancelToken,
    /// Present in a team that far outnumbers the CPUs.
    pub crowd: Option<Crowd>,
    pub keep_going: bool,
    pub team_can_write: bool,
    pub tokio: tokio::runtime::Handle,
    pub first_failure: OnceLock<Outcome>,
    /// Rung from a signal handler when a mapped page cannot be read, if the worker that touched it
    /// has no interrupt checks with which to stop itself.
    pub alarm_bell: Option<EventFd>,
}

/// Hundreds of busy workers would leave the supervisor no CPU with which to start the rest, or to
/// keep the deadline. So they start together, at a lower priority, and pause at the deadline.
pub(super) struct Crowd {
    /// Setting it wakes every worker with one system call, and takes no lock that one could hold.
    pub all_started: OnceLock<()>,
    pub is_halted: OnceLock<()>,
    pub niceness: i32,
    pub deadline: Option<Instant>,
}

impl Crowd {
    /// As many threads for each CPU as the supervisor can compete with.
    const THREADS_PER_CPU: usize = 8;
    /// The factor by which each step of niceness lowers a thread's share.
    const SHARE_PER_STEP: f64 = 1.25;

    pub fn of(workers: usize, deadline: Option<Instant>) -> Option<Self> {
        if workers <= Self::THREADS_PER_CPU {
            return None;
        }
        let room =
            Self::THREADS_PER_CPU * std::thread::available_parallelism().map_or(1, usize::from);
        let niceness = (workers as f64 / room as f64).log(Self::SHARE_PER_STEP).ceil() as i32;
        (niceness > 0).then(|| Self {
            all_started: OnceLock::new(),
            is_halted: OnceLock::new(),
            niceness,
            deadline,
        })
    }

    /// After the deadline, leaves the CPU to the supervisor until it has stopped the team.
    pub fn pause_if_late(&self) {
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            self.is_halted.wait();
        }
    }
}

impl Control {
    pub fn note_failure(&self, outcome: &Outcome) {
        let _ = self.first_failure.set(outcome.clone());
        if !self.keep_going {
            self.stop.cancel();
        }
    }
}
