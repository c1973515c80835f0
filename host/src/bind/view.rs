//! What a capability is started with, and what its functions may use.

use std::sync::Arc;

use tokio::runtime::Handle;
use wasmtime::component::ResourceTable;

use super::handles::Handles;
use crate::base::quota::Quota;
use crate::base::usage::Usage;
use crate::collective::Node;
use crate::gate::Gate;
use crate::memory::Mappings;
use crate::stdio::Stdio;
use crate::sync::Member;
use crate::team::Team;
use crate::wait::CancelToken;

/// Enough for 256 streams that the host relays by itself.
const MAX_BUFFERED_BYTES: u64 = 16 << 20;

/// One guest's circumstances. Each capability copies what it needs into its own state.
pub(crate) struct Setup {
    pub gate: Gate,
    pub cancel: CancelToken,
    pub usage: Arc<Usage>,
    pub stdio: Stdio,
    pub team: Team,
    /// Counts the children of all the workers that run one component under one policy.
    pub child_quota: Arc<Quota>,
    pub member: Member,
    pub worker: u32,
    pub node: Node,
    pub watch_children: bool,
}

/// The part of one guest's state that belongs to no single capability.
pub(crate) struct Common {
    pub handles: Handles,
    pub gate: Gate,
    pub cancel: CancelToken,
    /// The files mapped into the guest. It is none in an embedder's own store and in a pooled one, whose
    /// memory could be moved or reused and so must hold no mapping.
    pub mappings: Option<Mappings>,
    pub usage: Arc<Usage>,
    /// The bytes that the host holds for WASI 0.3's streams and unfinished calls.
    pub buffers: Arc<Quota>,
    /// The runtime in which a parked thread waits for WASI's streams. With none, it uses the thread's
    /// own, or else wasmtime-wasi's.
    pub tokio: Option<Handle>,
}

/// What a host function works on: its own capability's state `S`, and the common part.
pub(crate) struct View<'a, S> {
    pub state: &'a mut S,
    pub handles: &'a mut Handles,
    pub gate: &'a Gate,
    pub cancel: &'a CancelToken,
    pub mappings: &'a mut Option<Mappings>,
    pub usage: &'a Arc<Usage>,
    pub buffers: &'a Arc<Quota>,
    pub tokio: &'a Option<Handle>,
    /// WASI's table, for pollables and streams.
    pub table: &'a mut ResourceTable,
}

/// A store's data that holds the state `S`.
pub(crate) trait Has<S>: Send + 'static {
    fn view(&mut self) -> View<'_, S>;
}

impl Common {
    pub fn new(setup: &Setup) -> Self {
        let policy = setup.gate.policy();
        Self {
            handles: Handles::new(policy.limits().handles, policy.wording()),
            gate: setup.gate.clone(),
            cancel: setup.cancel.clone(),
            mappings: None,
            usage: setup.usage.clone(),
            buffers: Quota::new(MAX_BUFFERED_BYTES),
            tokio: None,
        }
    }

    #[inline]
    pub fn view<'a, S>(
        &'a mut self,
        state: &'a mut S,
        table: &'a mut ResourceTable,
    ) -> View<'a, S> {
        let Self { handles, gate, cancel, mappings, usage, buffers, tokio } = self;
        View { state, handles, gate, cancel, mappings, usage, buffers, tokio, table }
    }
}

impl<'a, S> View<'a, S> {
    /// A view to pass on, after which this one can be used again.
    #[inline]
    pub fn reborrow(&mut self) -> View<'_, S> {
        let Self { state, handles, gate, cancel, mappings, usage, buffers, tokio, table } = self;
        View { state, handles, gate, cancel, mappings, usage, buffers, tokio, table }
    }

    #[inline]
    pub fn without_state(self) -> View<'a, ()> {
        let Self { state: _, handles, gate, cancel, mappings, usage, buffers, tokio, table } = self;
        // A box of nothing allocates nothing.
        View {
            state: Box::leak(Box::new(())),
            handles,
            gate,
            cancel,
            mappings,
            usage,
            buffers,
            tokio,
            table,
        }
    }
}
