use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use crate::base::error::Result;
use crate::sync::Member;
use crate::sync::core::registry::TeamObject;

/// A native member's handle to a team's counter.
pub struct Counter(Arc<AtomicI64>);

impl TeamObject for AtomicI64 {}

impl Counter {
    pub(crate) fn open(member: &Member, name: &str) -> Result<Self> {
        member.open(name, "a counter".into(), 0, AtomicI64::default).map(Self)
    }

    /// Returns the value before the addition, which wraps.
    pub fn add(&self, delta: i64) -> i64 {
        self.0.fetch_add(delta, SeqCst)
    }
}
