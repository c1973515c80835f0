//! One guest's state, and how an embedder's store offers it.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use wasmtime::component::ResourceTable;
use wasmtime_wasi::{FsPerms, WasiCtxBuilder};

use crate::bind::Handles;
use crate::error::{Doing, Result};
use crate::gate::{Approvals, Approver, Auditor, Gate, Observer, approver};
use crate::loader::Mappings;
use crate::policy::Access;
use crate::quota::Quota;
use crate::stdio::{Stdio, WorkerOutput};
use crate::sync::Party;
use crate::{AuditEvent, CancelToken, Input, Node, Output, Policy, Request, Team, fd, pipes, text};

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
    pub(crate) cancel: CancelToken,
    pub(crate) host: Host,
}

/// What host functions work on. Handles come first, so that they are dropped before the rest.
pub(crate) struct Host {
    pub handles: Handles,
    pub gate: Gate,
    pub pipes: pipes::Context,
    /// None where guest memory could be moved or reused, so that `map` reads.
    pub mappings: Option<Mappings>,
    pub stdio: Stdio,
    pub cancel: CancelToken,
    pub party: Party,
    pub team: Team,
    pub worker: u32,
    pub node: Node,
}

impl LockgateCtx {
    /// A builder for a guest under `policy`: alone in its team, with empty stdin and discarded output.
    pub fn builder(policy: &Policy) -> CtxBuilder {
        CtxBuilder {
            policy: policy.clone(),
            seat: None,
            children: Quota::new(policy.limits().children.into()),
            protected: policy.mapped_roots().map(|(root, _)| root.to_owned()).collect(),
            surroundings: Surroundings::default(),
        }
    }

    /// Gives WASI the policy's folders and variables, and the streams that children inherit.
    pub fn configure_wasi(&self, wasi: &mut WasiCtxBuilder) -> Result<()> {
        self.host.stdio.connect(wasi);
        let grants = &self.host.gate.policy.0;
        for (name, (value, _)) in &grants.env {
            wasi.env(name, value);
        }
        let writable = || grants.paths.iter().filter(|grant| grant.access == Access::Write);
        for grant in grants.paths.iter().filter(|grant| grant.is_dir) {
            // WASI picks one preopen for a path, but grants add up.
            let may_write = writable().any(|other| grant.real.starts_with(&other.real));
            let permissions = if may_write { FsPerms::ReadWrite } else { FsPerms::ReadOnly };
            for name in grant.wasi_names() {
                wasi.preopened_dir(fd::proc_path(&grant.held), name, permissions)
                    .map_err(io::Error::other)
                    .doing(format_args!("cannot open {}", text::path(&grant.name)))?;
            }
        }
        Ok(())
    }

    /// Tells the team how the guest ended. Call it before you drop the store.
    ///
    /// After a failure, teammates' waits return `broken`. Without a success, a lock that the guest
    /// still holds for writing stays `broken`.
    pub fn finish(&mut self, succeeded: bool) {
        self.host.party.finish(succeeded);
    }
}

/// The settings that [`CtxBuilder`] and [`Run`](crate::Run) have in common.
#[derive(Clone, Default)]
pub(crate) struct Surroundings {
    pub stdin: Input,
    pub stdout: Output,
    pub stderr: Output,
    pub node: Node,
    pub cancel: CancelToken,
    pub observers: Vec<Observer>,
    pub approver: Option<Approver>,
}

/// Defines the builder methods for a `surroundings` field.
macro_rules! surroundings_methods {
    () => {
        /// Sets stdin, which children can inherit. In a [`Run`](crate::Run), worker 0 gets it.
        pub fn stdin(mut self, input: Input) -> Self {
            self.surroundings.stdin = input;
            self
        }

        /// Sets stdout, which children can inherit. In a team, lines are kept whole.
        pub fn stdout(mut self, output: &Output) -> Self {
            self.surroundings.stdout = output.clone();
            self
        }

        /// Sets stderr, likewise.
        pub fn stderr(mut self, output: &Output) -> Self {
            self.surroundings.stderr = output.clone();
            self
        }

        /// Sets this process's place in a cluster job.
        pub fn node(mut self, node: Node) -> Self {
            self.surroundings.node = node;
            self
        }

        /// Lets `token` cancel: a [`Run`](crate::Run) ends, and a guest in a store of your own traps
        /// in any Lockgate call that can wait.
        pub fn cancel_token(mut self, token: &CancelToken) -> Self {
            self.surroundings.cancel = token.clone();
            self
        }

        /// Adds an observer, which is called on the guest's thread for each decision and each child's
        /// end. If it fails, the request is denied and later observers do not hear of it.
        pub fn audit(
            mut self,
            observer: impl Fn(&AuditEvent) -> io::Result<()> + Send + Sync + 'static,
        ) -> Self {
            self.surroundings.observers.push(Arc::new(observer));
            self
        }

        /// Has `hook` approve or refuse what the policy denies.
        ///
        /// Each guest asks once for each distinct request, and for at most 256. Paths arrive absolute,
        /// with links resolved. An approval covers that request alone, and an approved program is
        /// confined to the policy's path grants.
        pub fn approve<F>(mut self, hook: impl Fn(Request) -> F + Send + Sync + 'static) -> Self
        where
            F: Future<Output = bool> + Send + 'static,
        {
            self.surroundings.approver = Some(approver(hook));
            self
        }
    };
}
pub(crate) use surroundings_methods;

/// Sets up a [`LockgateCtx`].
#[must_use]
pub struct CtxBuilder {
    pub(crate) policy: Policy,
    pub(crate) seat: Option<(Team, u32)>,
    pub(crate) children: Arc<Quota>,
    pub(crate) protected: Arc<[PathBuf]>,
    pub(crate) surroundings: Surroundings,
}

impl CtxBuilder {
    /// Makes the guest worker `index` of `team`.
    pub fn team(mut self, team: &Team, index: u32) -> Self {
        self.seat = Some((team.clone(), index));
        self
    }

    surroundings_methods!();

    /// Fails if the team has no such worker, or that worker has already joined.
    pub fn build(self) -> Result<LockgateCtx> {
        let Surroundings { stdin, stdout, stderr, node, cancel, observers, approver } =
            self.surroundings;
        let (team, worker) = self.seat.unwrap_or_else(|| (Team::new(1), 0));
        let party = team.objects.join_as_worker(worker)?;
        team.objects.limit_shared_bytes(self.policy.limits().shared);
        let whole_lines = team.objects.workers() > 1;
        let host = Host {
            handles: Handles::new(self.policy.limits().handles),
            gate: Gate {
                policy: self.policy,
                auditor: Arc::new(Auditor { observers, node: node.index(), worker }),
                approvals: approver.map(|approver| Approvals::new(approver, self.protected)),
            },
            pipes: pipes::Context::new(team.nursery.clone(), self.children),
            mappings: None,
            stdio: Stdio {
                stdin,
                stdout: WorkerOutput::new(stdout, whole_lines),
                stderr: WorkerOutput::new(stderr, whole_lines),
            },
            cancel: cancel.clone(),
            party,
            team,
            worker,
            node,
        };
        Ok(LockgateCtx { cancel, host })
    }
}
