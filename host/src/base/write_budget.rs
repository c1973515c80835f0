//! What a team's guests may still write to files.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::wording::Wording;

pub(crate) struct WriteBudget {
    limit: AtomicU64,
    spent: AtomicU64,
    has_refused: AtomicBool,
    wording: OnceLock<Wording>,
}

impl Default for WriteBudget {
    fn default() -> Self {
        let (spent, has_refused, wording) = Default::default();
        Self { limit: u64::MAX.into(), spent, has_refused, wording }
    }
}

impl WriteBudget {
    /// Applies one more policy's limit. A team has the lowest limit of its policies.
    pub fn lower_to(&self, limit: Option<u64>, wording: Wording) {
        self.wording.get_or_init(|| wording);
        self.limit.fetch_min(limit.unwrap_or(u64::MAX), Relaxed);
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
        let wording = self.wording.get().copied().unwrap_or_default();
        format!("the guests may write {limit} to files: raise {}", wording.limit("write"))
    }
}
