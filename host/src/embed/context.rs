//! One guest's state, and how an embedder's store offers it.

use std::path::PathBuf;
use std::sync::Arc;

use wasmtime::component::ResourceTable;
use wasmtime_wasi::WasiCtxBuilder;

use super::capabilities::States;
use super::options::{GuestOptions, guest_option_methods};
use crate::base::error::Result;
use crate::base::quota::Quota;
use crate::bind::{Common, Setup};
use crate::capability::files;
use crate::gate::{Approvals, Auditor, Gate};
use crate::policy::Policy;
use crate::stdio::{Stdio, WorkerOutput};
use crate::sync::Member;
use crate::team::Team;

/// Implement this for your store's data, as you do [`WasiView`](wasmtime_wasi::WasiView).
pub trait LockgateView: Send + 'static {
    /// The guest's Lockgate state.
    fn lockgate(&mut self) -> LockgateCtxView<'_>;
}

/// What [`LockgateView`] returns.
pub struct LockgateCtxView<'a> {
    /// The guest's state.
    pub ctx: &'a mut LockgateCtx,
    /// The table that WASI uses in this store, which is where pollables go.
    pub table: &'a mut ResourceTable,
}

/// One guest's grants, handles and children. Dropping it kills the children and leaves the team.
pub struct LockgateCtx {
    // Fields drop in this order: handles before the state that they use, and the membership last.
    pub(crate) common: Common,
    pub(crate) states: States,
    pub(crate) stdio: Stdio,
    pub(crate) member: Member,
    pub(crate) worker: u32,
}

impl LockgateCtx {
    /// A builder for a guest under `policy`: alone in its team, with empty stdin and discarded output.
    pub fn builder(policy: &Policy) -> CtxBuilder {
        CtxBuilder {
            policy: policy.clone(),
            place: None,
            child_quota: Quota::new(policy.limits().children.into()),
            protected: policy.mapped_roots().map(|(root, _)| root.to_owned()).collect(),
            options: GuestOptions::default(),
        }
    }

    /// Gives WASI the policy's folders and variables, and the streams that children inherit.
    ///
    /// The folders are for wasmtime-wasi's own files, which know nothing of exclusions, so one that
    /// holds an exclusion is withheld or made read-only. Prefer
    /// [`add_files_to_linker_async`](super::add_files_to_linker_async).
    pub fn configure_wasi(&self, wasi: &mut WasiCtxBuilder) -> Result<()> {
        self.connect_streams_and_env(wasi);
        files::preopen_folders(&self.common.gate.policy(), wasi)
    }

    pub(crate) fn connect_streams_and_env(&self, wasi: &mut WasiCtxBuilder) {
        self.stdio.connect(wasi);
        for (name, value) in self.common.gate.policy().guest_env() {
            wasi.env(name, value);
        }
    }

    /// Tells the team how the guest ended. Call it before you drop the store.
    ///
    /// After a failure, teammates' waits return `broken`. Without a success, a lock that the guest
    /// still holds for writing stays `broken`.
    pub fn finish(&mut self, succeeded: bool) {
        self.member.finish(succeeded);
    }
}

/// Sets up a [`LockgateCtx`].
#[must_use]
pub struct CtxBuilder {
    pub(crate) policy: Policy,
    /// The team, and the index in it.
    pub(crate) place: Option<(Team, u32)>,
    /// Shared by the workers of one component.
    pub(crate) child_quota: Arc<Quota>,
    pub(crate) protected: Arc<[PathBuf]>,
    pub(crate) options: GuestOptions,
}

impl CtxBuilder {
    /// Makes the guest worker `index` of `team`.
    pub fn team(mut self, team: &Team, index: u32) -> Self {
        self.place = Some((team.clone(), index));
        self
    }

    guest_option_methods!();

    /// Fails if the team has no such worker, or that worker has already joined.
    pub fn build(self) -> Result<LockgateCtx> {
        let GuestOptions {
            stdin,
            stdout,
            stderr,
            node,
            cancel,
            observers,
            approver,
            watch_children,
        } = self.options;
        let (team, worker) = self.place.unwrap_or_else(|| (Team::new(1), 0));
        let member = team.objects.join_as_worker(worker)?;
        team.apply_limits(&self.policy);
        let whole_lines = team.objects.workers() > 1;
        let stdio = Stdio {
            stdin,
            stdout: WorkerOutput::new(stdout, whole_lines),
            stderr: WorkerOutput::new(stderr, whole_lines),
        };
        let auditor = Auditor { observers, node: node.index(), worker };
        let approvals = approver.map(|approver| Approvals::new(approver, self.protected));
        let gate = Gate::new(self.policy, auditor, approvals);
        let child_quota = self.child_quota;
        let usage = Arc::default();
        let setup = Setup {
            gate,
            cancel,
            usage,
            stdio,
            team,
            child_quota,
            member,
            worker,
            node,
            watch_children,
        };
        Ok(LockgateCtx {
            common: Common::new(&setup),
            states: States::new(&setup),
            stdio: setup.stdio,
            member: setup.member,
            worker,
        })
    }
}
