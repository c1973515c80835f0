//! A store in which every limit of a policy holds. Workers and plugins both live in one.

pub(super) mod backtrace;
pub(super) mod ending;
mod limiter;

use std::sync::Arc;

use wasmtime::component::ResourceTable;
use wasmtime::{Store, UpdateDeadline};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use crate::base::usage::Tally;
use crate::bind::{Waiting, cancelled};
use crate::embed::{LockgateCtx, LockgateCtxView, LockgateView};
use crate::memory::{Alarm, Mappings};
use crate::runtime::engine::Runtime;
use limiter::Limiter;

/// What a stream or a future takes in Wasmtime's table of tasks, streams and futures.
#[cfg(feature = "wasi3")]
const ENTRIES_PER_STREAM: usize = 3;

/// The data of a [`Plugin`](crate::Plugin)'s store: Lockgate's and WASI's state, and a `T` of yours.
///
/// For resources of your own, use the table that [`WasiView`] gives. The `handles` limit covers it.
pub struct StoreData<T = ()> {
    pub(crate) lockgate: LockgateCtx,
    wasi: WasiCtx,
    table: ResourceTable,
    pub(crate) limiter: Limiter,
    /// Whether an interruption found the guest in its own code, and not in a call to the host.
    pub(crate) was_computing: bool,
    state: T,
}

impl<T> StoreData<T> {
    /// The application's own state.
    pub fn state(&self) -> &T {
        &self.state
    }

    /// The application's own state, to change.
    pub fn state_mut(&mut self) -> &mut T {
        &mut self.state
    }

    /// Fails if a file changed while the guest had it mapped.
    #[inline]
    pub(crate) fn verify_mappings(&self) -> Result<(), String> {
        self.lockgate.common.mappings.as_ref().map_or(Ok(()), Mappings::verify)
    }

    /// A refusal that the guest has survived explains no later failure.
    #[inline]
    pub(crate) fn forget_refusals(&mut self) {
        self.limiter.refusal = None;
    }
}

impl<T: Send> WasiView for StoreData<T> {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl<T: Send + 'static> LockgateView for StoreData<T> {
    #[inline]
    fn lockgate(&mut self) -> LockgateCtxView<'_> {
        LockgateCtxView { ctx: &mut self.lockgate, table: &mut self.table }
    }
}

pub(crate) struct StoreSetup<'a> {
    pub runtime: &'a Runtime,
    pub args: &'a [String],
    /// Raised when a mapped page cannot be read.
    pub alarm: Arc<Alarm>,
    pub team_can_write: bool,
    pub memory_used: Arc<Tally>,
    /// With `Yield`, a guest that computes lets other tasks run at each tick of the epoch.
    pub waiting: Waiting,
}

pub(crate) struct GuestStore<T: 'static>(pub Store<StoreData<T>>);

impl<T: Send> GuestStore<T> {
    pub fn new(setup: StoreSetup<'_>, mut lockgate: LockgateCtx, state: T) -> Self {
        let StoreSetup { runtime, args, alarm, team_can_write, memory_used, waiting } = setup;
        let mut wasi = WasiCtx::builder();
        wasi.args(args).allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
        lockgate.connect_streams_and_env(&mut wasi);

        if !runtime.reuses_memories() {
            #[expect(unsafe_code)]
            // SAFETY: `Runtime` configured this engine so that memories neither move nor are reused, and
            // `GuestStore` drops the mappings first.
            let mappings = unsafe { Mappings::new(alarm.clone(), team_can_write) };
            lockgate.common.mappings = Some(mappings);
        }

        let limits = lockgate.common.gate.policy().limits().clone();
        let mut table = ResourceTable::new();
        table.set_max_capacity(limits.handles as usize);
        let reservation = runtime.engine().get_memory_reservation();
        let limiter = Limiter::new(limits.memory, reservation, memory_used);
        let wasi = wasi.build();
        let data = StoreData { lockgate, wasi, table, limiter, was_computing: false, state };

        let mut store = Store::new(runtime.engine(), data);
        store.limiter(|data| &mut data.limiter);
        store
            .set_max_component_handles(store.max_component_handles() + 2 * limits.handles as usize);
        #[cfg(feature = "wasi3")]
        if let Some(tasks) = store.concurrent_resource_table() {
            tasks.set_max_capacity(ENTRIES_PER_STREAM * limits.handles as usize);
        }
        // Wasmtime copies a call's arguments, and a list can name the same bytes many times over.
        store.set_hostcall_fuel(store.hostcall_fuel().min(limits.memory as usize));
        store.set_epoch_deadline(1);
        // Other guests share the engine, and so its epoch.
        store.epoch_deadline_callback(move |mut store| {
            if store.data().lockgate.common.cancel.is_cancelled() || alarm.is_raised() {
                store.data_mut().was_computing = true;
                return Err(cancelled());
            }
            Ok(match waiting {
                Waiting::ParkThread => UpdateDeadline::Continue(1),
                // After a plain yield, tokio would poll this task dozens of times before its timers.
                Waiting::Yield => {
                    UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now()))
                }
            })
        });
        Self(store)
    }
}

/// Forgets the mappings before their memory is unmapped, even in a panic.
impl<T> Drop for GuestStore<T> {
    fn drop(&mut self) {
        self.0.data_mut().lockgate.common.mappings = None;
    }
}
