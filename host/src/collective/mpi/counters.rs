//! The job's counters. One node keeps them, and the others send it their additions.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::base::lock::lock;

/// The node that keeps them.
pub(super) const KEEPER: u32 = 0;

/// Each node's own limit on objects bounds how many names it can add.
#[derive(Default)]
pub(super) struct Counters(Mutex<HashMap<Vec<u8>, i64>>);

impl Counters {
    /// Returns the value before the addition, which wraps.
    pub fn add(&self, name: &[u8], delta: i64) -> i64 {
        let mut counters = lock(&self.0);
        let value = counters.entry(name.into()).or_default();
        std::mem::replace(value, value.wrapping_add(delta))
    }

    /// Carries out another node's [`question`].
    pub fn answer(&self, question: &[u8]) -> i64 {
        let Some((delta, name)) = question.split_first_chunk() else { return 0 };
        self.add(name, i64::from_le_bytes(*delta))
    }
}

pub(super) fn question(name: &str, delta: i64) -> Vec<u8> {
    [&delta.to_le_bytes(), name.as_bytes()].concat()
}
