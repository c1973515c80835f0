//! What the workers and their supervisor share.

use std::sync::OnceLock;

use nix::sys::eventfd::EventFd;

use super::overload::Overload;
use super::report::Outcome;
use crate::scope::{Interruption, Scope};

pub(super) struct Control {
    pub scope: Scope,
    /// Present if the run has a team that far outnumbers the CPUs.
    pub overload: Option<Overload>,
    pub keep_going: bool,
    pub tokio: tokio::runtime::Handle,
    /// Set if a timeout or a cancellation is what stopped the run.
    pub interruption: OnceLock<Interruption>,
    pub first_failure: OnceLock<Outcome>,
    /// Rung from a signal handler when a mapped page cannot be read, if the worker that touched it
    /// has no interrupt checks with which to stop itself.
    pub alarm_bell: Option<EventFd>,
}

impl Control {
    pub fn interrupt(&self, cause: Interruption) {
        if !self.scope.stop.is_cancelled() {
            let _ = self.interruption.set(cause);
            self.scope.stop.cancel();
        }
    }

    pub fn note_failure(&self, outcome: &Outcome) {
        let _ = self.first_failure.set(outcome.clone());
        if !self.keep_going {
            self.scope.stop.cancel();
        }
    }
}
