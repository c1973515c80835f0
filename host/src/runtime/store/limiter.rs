//! Holds all of a guest's memories and tables to one budget.

use std::sync::Arc;

use wasmtime::ResourceLimiter;

use crate::base::quota::{Charge, Quota};
use crate::base::usage::Tally;
use crate::runtime::engine::MEMORY_CEILING;

/// Each memory reserves 4 GiB of address space, whatever its size.
const MAX_MEMORIES: usize = 16;
const MAX_TABLES: usize = 256;
const MAX_INSTANCES: usize = 1024;

pub(crate) struct Limiter {
    limit: u64,
    /// The bytes of all memories and tables. They never shrink, so this is also the peak.
    used: Arc<Tally>,
    /// The same bytes, as a part of a budget that other guests share.
    share: Option<Charge>,
    /// The address space of one memory, past which it cannot grow.
    reservation: usize,
    /// What the last growth of a memory was charged, in case the kernel then refuses it.
    last_charge: usize,
    /// Why a growth was last refused. It explains the trap that usually follows.
    pub refusal: Option<Refusal>,
}

#[derive(Clone, Copy)]
pub(crate) enum Refusal {
    OverLimit,
    /// Its own limit allowed the growth, but the budget that it shares did not.
    OverBudget,
    /// The size is more than any WebAssembly memory can have.
    OverCeiling,
    /// The limit allowed the growth, but the kernel did not.
    ByKernel,
}

impl Limiter {
    pub fn new(limit: u64, reservation: u64, used: Arc<Tally>) -> Self {
        let reservation = reservation as usize;
        Self { limit, used, share: None, reservation, last_charge: 0, refusal: None }
    }

    /// Counts the guest against `budget` too. Call it before the guest is instantiated.
    pub fn share_budget(&mut self, budget: &Arc<Quota>) {
        self.share = Some(budget.empty_charge());
    }

    pub fn was_over_budget(&self) -> bool {
        matches!(self.refusal, Some(Refusal::OverBudget))
    }

    fn resize_share(&mut self, bytes: u64) -> bool {
        self.share.as_mut().is_none_or(|share| share.resize(bytes))
    }

    fn grow(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
        unit: usize,
    ) -> bool {
        let bytes = desired.saturating_sub(current).saturating_mul(unit);
        if bytes as u64 > self.limit - self.used.get() {
            self.refusal = Some(Refusal::OverLimit);
            return false;
        }
        if maximum.is_some_and(|maximum| desired > maximum) {
            return false;
        }
        if !self.resize_share(self.used.get() + bytes as u64) {
            self.refusal = Some(Refusal::OverBudget);
            return false;
        }
        self.used.add(bytes);
        true
    }
}

impl ResourceLimiter for Limiter {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        if desired as u64 > MEMORY_CEILING {
            self.refusal = Some(Refusal::OverCeiling);
            return Ok(false);
        }
        let maximum = maximum.unwrap_or(usize::MAX).min(self.reservation);
        let is_allowed = self.grow(current, desired, Some(maximum), 1);
        self.last_charge = if is_allowed { desired.saturating_sub(current) } else { 0 };
        Ok(is_allowed)
    }

    fn memory_grow_failed(&mut self, error: wasmtime::Error) -> wasmtime::Result<()> {
        // Wasmtime also reports growths that it refuses before it asks, which were never charged.
        if error.is::<rustix::io::Errno>() || error.is::<std::io::Error>() {
            self.used.subtract(std::mem::take(&mut self.last_charge));
            self.resize_share(self.used.get());
            self.refusal = Some(Refusal::ByKernel);
        }
        Ok(())
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        Ok(self.grow(current, desired, maximum, size_of::<usize>()))
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }

    fn tables(&self) -> usize {
        MAX_TABLES
    }

    fn instances(&self) -> usize {
        MAX_INSTANCES
    }
}
