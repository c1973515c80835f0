//! An engine that keeps its instances' memories and stacks for the next ones. Mapping and unmapping them
//! would take most of a short call.

use wasmtime::component::Component;
use wasmtime::{Enabled, Engine, PoolingAllocationConfig};

use super::code::{Code, Format};
use super::{Inner, Runtime};

/// How far a table can grow beyond its first size.
const TABLE_GROWTH: u64 = 1 << 20;
/// An instance with tasks has a stack for each one that is blocked in a call.
const STACKS_PER_CONCURRENT_INSTANCE: u32 = 8;
/// The most of a used memory or table that is cleared by writing to it, which saves page faults.
const KEPT_RESIDENT: usize = 256 << 10;
/// The pool only checks this size, and reserves nothing for it.
const MAX_METADATA: usize = 1 << 30;
/// With more, a file could make the host spend much memory on the pool's bookkeeping.
const MAX_MEMORIES_AND_TABLES: u32 = 32;

impl Runtime {
    /// A runtime with room for `size` instances of `component` at once, and the component for that
    /// runtime. None where they do not fit, as under `ulimit -v`.
    pub(crate) fn pooled(&self, component: &Component, size: u32) -> Option<(Self, Component)> {
        let pooled = self.try_pooled(component, size);
        match &pooled {
            Ok(_) => tracing::debug!("instances come from a pool"),
            Err(error) => {
                tracing::debug!("instances are not pooled, so they start slowly: {error:#}")
            }
        }
        pooled.ok()
    }

    fn try_pooled(&self, component: &Component, size: u32) -> wasmtime::Result<(Self, Component)> {
        let needs = component.resources_required();
        let Some(needs) = needs
            .filter(|it| it.num_memories.saturating_add(it.num_tables) <= MAX_MEMORIES_AND_TABLES)
        else {
            wasmtime::bail!("it has too many memories and tables, or an unknown number");
        };
        let settings = self.settings().clone();
        let stacks = if settings.is_concurrent { STACKS_PER_CONCURRENT_INSTANCE } else { 1 };
        let table_elements = needs.max_initial_table_size.unwrap_or(0).saturating_add(TABLE_GROWTH);

        let mut pool = PoolingAllocationConfig::new();
        // A heap for garbage collection takes the place of one more memory.
        pool.total_memories(size * (needs.num_memories + 1)).total_gc_heaps(size);
        pool.total_tables(size * needs.num_tables).total_stacks(size * stacks);
        pool.total_component_instances(u32::MAX).total_core_instances(u32::MAX);
        pool.max_memories_per_module(needs.num_memories).max_tables_per_module(needs.num_tables);
        pool.max_memory_size(self.engine().get_memory_reservation() as usize);
        pool.table_elements(table_elements as usize).table_keep_resident(KEPT_RESIDENT);
        pool.max_component_instance_size(MAX_METADATA).max_core_instance_size(MAX_METADATA);
        if PoolingAllocationConfig::is_pagemap_scan_available() {
            pool.pagemap_scan(Enabled::Auto).linear_memory_keep_resident(KEPT_RESIDENT);
        }

        let engine = Engine::new(settings.engine_settings().config().allocation_strategy(pool))?;
        let inner = Inner { engine, cache: None, settings, concurrent: Default::default() };
        let runtime = Self(inner.into());
        let code = runtime.load_image(Format::Component, &component.serialize()?)?;
        let Code::Component(component) = code else { unreachable!("it was loaded as a component") };
        // This copies all of its data, which the first instance should not have to wait for.
        component.initialize_copy_on_write_image()?;
        Ok((runtime, component))
    }

    /// Whether a memory goes on to another instance, so that no file may be mapped into it.
    pub(crate) fn reuses_memories(&self) -> bool {
        self.engine().get_pooling_config().is_some()
    }
}
