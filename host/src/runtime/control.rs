use std::sync::OnceLock;

use super::report::Outcome;
use crate::wait::CancelToken;

/// What the workers and the supervisor share.
pub(super) struct Control {
    pub stop: CancelToken,
    pub keep_going: bool,
    pub team_can_write: bool,
    pub tokio: tokio::runtime::Handle,
    pub first_failure: OnceLock<Outcome>,
}

impl Control {
    pub fn note_failure(&self, outcome: &Outcome) {
        let _ = self.first_failure.set(outcome.clone());
        if !self.keep_going {
            self.stop.cancel();
        }
    }
}
