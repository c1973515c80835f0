//! Ends all children once they pass a total limit.

use std::time::Instant;

use super::Children;
use super::started::CutShort;
use crate::base::lock::lock;
use crate::policy::Policy;
use crate::process::{ChildrenStats, TotalLimit};

impl Children {
    pub fn lower_totals_to(&self, policy: &Policy) {
        self.0.launcher.lower_totals_to(policy);
    }

    /// Has children sampled for [`stats`](Self::stats), whether or not they have a limit.
    pub fn collect_stats(&self) {
        self.0.launcher.collect_stats();
    }

    pub fn stats(&self) -> ChildrenStats {
        self.0.launcher.stats()
    }

    /// The total that ended the children for good, if one has. It takes no lock.
    pub fn passed_limit(&self) -> Option<TotalLimit> {
        self.0.passed_limit.get().copied()
    }

    /// Waits for a [`passed_limit`](Self::passed_limit).
    pub async fn limit_passed(&self) -> TotalLimit {
        self.0.over_limit.cancelled().await;
        *self.0.passed_limit.wait()
    }

    /// A child can pass a limit and exit between two samples, so its end is judged before it is reported.
    pub fn check_totals_after_exit(&self) {
        if self.0.launcher.has_total_limit() {
            self.check_totals();
        }
    }

    /// Takes a sample if one is due. Returns when the next is, unless there is nothing to sample.
    pub(super) fn sample_if_due(&self) -> Option<Instant> {
        if self.0.launcher.next_sample().filter(|_| !self.all().is_empty())? <= Instant::now() {
            self.check_totals();
        }
        self.0.launcher.next_sample()
    }

    pub(super) fn check_totals(&self) {
        let _judging = lock(&self.0.judging);
        if self.0.launcher.next_sample().is_none() || self.passed_limit().is_some() {
            return;
        }
        self.all().iter().for_each(|child| child.process.note_any_exit());
        let Some(limit) = self.0.launcher.sample() else { return };
        let starts_afresh = self.0.oversight.get().is_some_and(|it| it.starts_afresh);
        if !starts_afresh {
            self.0.passed_limit.get_or_init(|| limit);
            self.0.over_limit.cancel();
        }
        self.0.launcher.kill_all();
        self.cut_short(&self.all(), CutShort::OverLimit(limit));
        if starts_afresh {
            self.0.launcher.forgive();
        }
    }
}
