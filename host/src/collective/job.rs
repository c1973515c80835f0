//! This process's membership of an MPI job.

use std::sync::OnceLock;
use std::time::Duration;

use super::Node;
use crate::base::error::Result;
use crate::policy::Policy;

cfg_select! {
    feature = "mpi" => { pub(super) use super::mpi::Link; }
    _ => { pub(super) use super::no_mpi::Link; }
}

/// This process's part in the MPI job that a launcher started. It lets collectives span the job's
/// nodes, and needs the crate's `mpi` feature.
///
/// ```no_run
/// # use lockgate::{MpiJob, Policy, Run, Runtime};
/// let policy = Policy::builder().read("books").build()?;
/// let job = MpiJob::join(4)?;
/// let guest = Runtime::new()?.load("wordfreq.wasm")?;
/// let run = Run::new(&guest, &policy).workers(4).args(["books/a.txt"]);
/// let report = run.node(job.node_for(&policy)?).run()?;
/// job.finish(if report.success() { 0 } else { 1 });
/// # anyhow::Ok(())
/// ```
///
/// MPI cannot take back a transfer. If one still holds a guest's memory two seconds after its run was
/// stopped, the whole job is aborted, which ends this process.
#[must_use = "the launcher takes a process that exits without `finish` for a failure"]
pub struct MpiJob {
    link: &'static Link,
    place: Node,
    timeout: OnceLock<Duration>,
}

impl MpiJob {
    /// Starts MPI on a thread of its own, and waits for every node to do the same. `workers` is the
    /// size of this node's team.
    ///
    /// A process can join only once. Do it before you make a [`Runtime`](crate::Runtime), since MPI
    /// may replace the signal handlers that catch a guest's traps.
    pub fn join(workers: u32) -> Result<Self> {
        let (link, place) = Link::start(workers)?;
        Ok(Self { link, place, timeout: OnceLock::new() })
    }

    /// This node's number and the count, for messages and file names. A run needs
    /// [`node_for`](Self::node_for) instead, or its collectives are unsupported.
    pub fn place(&self) -> Node {
        self.place
    }

    /// This node, for a run under `policy`. It fails if a grant reaches MPI's shared memory or scratch
    /// folder. If the team has several policies, call it for each.
    pub fn node_for(&self, policy: &Policy) -> Result<Node> {
        if let Some(timeout) = policy.limits().timeout {
            self.timeout.get_or_init(|| timeout);
        }
        self.link.check_out_of_reach(policy).map(|()| self.place.joined())
    }

    /// Leaves the job. With status 0 it waits for the other nodes to finish, for at most the policy's
    /// timeout, and then returns.
    ///
    /// With any other status, or if a collective was given up, it has MPI end every process of the
    /// job, this one included. So flush all output first.
    pub fn finish(self, status: u8) {
        self.link.finish(status, self.timeout.get().copied());
    }
}

impl std::fmt::Debug for MpiJob {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MpiJob").field("place", &self.place).finish_non_exhaustive()
    }
}
