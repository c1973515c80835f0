//! What a team's guests may still write to files.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::shared::Shared;
use super::wording::Wording;

pub(crate) struct WriteBudget {
    limit: AtomicU64,
    spent: AtomicU64,
    has_refused: AtomicBool,
    wording: Wording,
}

impl WriteBudget {
    /// The team's budget, lowered to `limit`.
    pub fn of(team: &Shared, limit: Option<u64>, wording: Wording) -> Arc<Self> {
        let budget = team.get_or_init(|| Self {
            limit: u64::MAX.into(),
            spent: 0.into(),
            has_refused: false.into(),
            wording,
        });
        budget.limit.fetch_min(limit.unwrap_or(u64::MAX), Relaxed);
        budget
    }

    /// Takes all of `bytes` from the budget, or nothing.
    #[must_use]
    pub fn spend(&self, bytes: u64) -> bool {
        let limit = self.limit.load(Relaxed);
        if limit == u64::MAX {
            return true;
        }
        let within = |spent: u64| spent.checked_add(bytes).filter(|&sum| sum <= limit);
        let fits = self.spent.fetch_update(Relaxed, Relaxed, within).is_ok();
        if !fits && !self.has_refused.swap(true, Relaxed) {
            tracing::warn!("{}", self.refusal());
        }
        fits
    }

    /// Gives back what was spent on bytes that the kernel did not take.
    pub fn refund(&self, bytes: u64) {
        let _ = self.spent.fetch_update(Relaxed, Relaxed, |spent| spent.checked_sub(bytes));
    }

    pub fn refusal(&self) -> String {
        let limit = bytesize::ByteSize(self.limit.load(Relaxed));
        format!("the guests may write {limit} to files: raise {}", self.wording.limit("write"))
    }
}
