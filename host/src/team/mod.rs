//! What the members of one job share on one machine.

use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::base::write_budget::WriteBudget;
use crate::children::Children;
use crate::machine::Machine;
use crate::net::TeamNetwork;
use crate::policy::Policy;
use crate::sync::{Member, Registry};

/// Guests, and native code, that can meet at named objects. Clones share one team.
///
/// A [`Run`](crate::Run) makes its own. Make one yourself to join stores of your own, with
/// [`CtxBuilder::team`](crate::CtxBuilder::team).
#[derive(Clone)]
pub struct Team {
    pub(crate) objects: Arc<Registry>,
    pub(crate) resources: Arc<Resources>,
}

/// What the host keeps for a whole team. None of it starts a thread or opens a file before its first
/// use.
#[derive(Default)]
pub(crate) struct Resources {
    pub children: Children,
    pub network: Arc<TeamNetwork>,
    pub write_budget: Arc<WriteBudget>,
    /// Detected when a guest first asks, so that all workers get the same answer.
    pub machine: OnceLock<Arc<Machine>>,
}

impl Team {
    /// A team of this many guests. One that has not joined yet counts as running, so the others wait
    /// for it.
    pub fn new(workers: u32) -> Self {
        let objects = Registry::new();
        objects.reserve_workers(workers);
        Self { objects, resources: Arc::default() }
    }

    /// Lowers the limits that the whole team shares to those of `policy`.
    pub(crate) fn apply_limits(&self, policy: &Policy) {
        self.objects.limit_shared_bytes(policy);
        self.resources.children.lower_totals_to(policy);
        self.resources.write_budget.lower_to(policy.limits().write, policy.wording());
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
