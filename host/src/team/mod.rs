//! What the members of one job share on one machine.

mod job;
#[cfg(feature = "mpi")]
mod mpi;
#[cfg(not(feature = "mpi"))]
mod no_mpi;
mod node;

use std::fmt;
use std::sync::Arc;

pub use job::MpiJob;
pub use node::Node;

use crate::base::shared::Shared;
use crate::sync::{Member, Registry};

/// Guests, and native code, that can meet at named objects. Clones share one team.
///
/// A [`Run`](crate::Run) makes its own. Make one yourself to join stores of your own, with
/// [`CtxBuilder::team`](crate::CtxBuilder::team).
#[derive(Clone)]
pub struct Team {
    pub(crate) objects: Arc<Registry>,
    /// What capabilities keep for the whole team.
    pub(crate) shared: Shared,
}

impl Team {
    /// A team of this many guests. One that has not joined yet counts as running, so the others wait
    /// for it.
    pub fn new(workers: u32) -> Self {
        let objects = Registry::new();
        objects.reserve_workers(workers);
        Self { objects, shared: Shared::default() }
    }

    /// Adds a native member. Add it before any guest starts.
    pub fn native(&self) -> Member {
        self.objects.join_as_native()
    }
}

impl fmt::Debug for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Team").field("workers", &self.objects.workers()).finish_non_exhaustive()
    }
}
