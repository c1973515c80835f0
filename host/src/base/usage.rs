//! Counts what one guest has moved and spent.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Debug, Default)]
pub(crate) struct Usage {
    /// The bytes read from files, through any interface.
    pub bytes_read: Tally,
    pub bytes_mapped: Tally,
    /// The bytes written to files, through any interface.
    pub bytes_written: Tally,
    /// User and system time of the children that have been reaped.
    pub child_cpu_micros: Tally,
}

#[derive(Debug, Default)]
pub(crate) struct Tally(AtomicU64);

impl Tally {
    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Relaxed);
    }

    pub fn subtract(&self, amount: usize) {
        self.0.fetch_sub(amount as u64, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
