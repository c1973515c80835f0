//! Holds all of a worker's memories and tables to one budget.

use wasmtime::ResourceLimiter;

/// Each memory reserves 4 GiB of address space, whatever its size.
const MAX_MEMORIES: usize = 16;
const MAX_TABLES: usize = 256;
const MAX_INSTANCES: usize = 1024;

pub(super) struct Limiter {
    left: usize,
    /// Explains the trap that usually follows.
    pub has_refused: bool,
}

impl Limiter {
    pub fn new(bytes: u64) -> Self {
        Self { left: bytes as usize, has_refused: false }
    }

    fn grow(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
        unit: usize,
    ) -> bool {
        let bytes = desired.saturating_sub(current).saturating_mul(unit);
        self.has_refused |= bytes > self.left;
        let allowed = bytes <= self.left && maximum.is_none_or(|maximum| desired <= maximum);
        if allowed {
            self.left -= bytes;
        }
        allowed
    }
}

impl ResourceLimiter for Limiter {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        Ok(self.grow(current, desired, maximum, 1))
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
