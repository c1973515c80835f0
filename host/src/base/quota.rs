//! A budget whose charges are refunded when they are dropped.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

#[derive(Debug)]
pub(crate) struct Quota {
    limit: AtomicU64,
    used: AtomicU64,
    /// A larger budget that every charge counts against too.
    outer: OnceLock<Arc<Quota>>,
}

#[derive(Debug)]
pub(crate) struct Charge {
    quota: Arc<Quota>,
    amount: u64,
}

impl Quota {
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { limit: limit.into(), used: 0.into(), outer: OnceLock::new() })
    }

    /// Makes it a part of `outer`. Call this once, before the first charge.
    pub fn nest_in(&self, outer: &Arc<Self>) {
        self.outer.get_or_init(|| outer.clone());
    }

    pub fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    pub fn set_limit(&self, limit: u64) {
        self.limit.store(limit, Relaxed);
    }

    pub fn charge(self: &Arc<Self>, amount: usize) -> Option<Charge> {
        let amount = amount as u64;
        self.take(amount).then(|| Charge { quota: self.clone(), amount })
    }

    /// A charge to [`resize`](Charge::resize) later.
    pub fn empty_charge(self: &Arc<Self>) -> Charge {
        Charge { quota: self.clone(), amount: 0 }
    }

    fn take(&self, amount: u64) -> bool {
        let within = |used: u64| used.checked_add(amount).filter(|&sum| sum <= self.limit());
        if self.used.fetch_update(Relaxed, Relaxed, within).is_err() {
            return false;
        }
        let fits_outer = self.outer.get().is_none_or(|outer| outer.take(amount));
        if !fits_outer {
            self.used.fetch_sub(amount, Relaxed);
        }
        fits_outer
    }

    fn refund(&self, amount: u64) {
        self.used.fetch_sub(amount, Relaxed);
        self.outer.get().inspect(|outer| outer.refund(amount));
    }
}

impl Charge {
    /// Returns false, and changes nothing, if the quota has no room for that.
    pub fn resize(&mut self, amount: u64) -> bool {
        if amount <= self.amount {
            self.quota.refund(self.amount - amount);
        } else if !self.quota.take(amount - self.amount) {
            return false;
        }
        self.amount = amount;
        true
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.quota.refund(self.amount);
    }
}
