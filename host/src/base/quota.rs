//! A budget whose charges are refunded when they are dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Debug)]
pub(crate) struct Quota {
    limit: AtomicU64,
    used: AtomicU64,
}

#[derive(Debug)]
pub(crate) struct Charge {
    quota: Arc<Quota>,
    amount: u64,
}

impl Quota {
    pub fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { limit: limit.into(), used: 0.into() })
    }

    pub fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    pub fn set_limit(&self, limit: u64) {
        self.limit.store(limit, Relaxed);
    }

    pub fn charge(self: &Arc<Self>, amount: usize) -> Option<Charge> {
        let amount = amount as u64;
        let within = |used: u64| used.checked_add(amount).filter(|&sum| sum <= self.limit());
        self.used.fetch_update(Relaxed, Relaxed, within).ok()?;
        Some(Charge { quota: self.clone(), amount })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.quota.used.fetch_sub(self.amount, Relaxed);
    }
}
