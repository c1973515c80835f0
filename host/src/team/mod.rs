//! What the members of one job share on one machine.

pub(crate) mod binding;
mod node;

use std::fmt;
use std::sync::{Arc, OnceLock};

pub use node::Node;

use crate::error::Result;
use crate::pipes::Nursery;
use crate::sync::{Party, Registry};
use crate::{Barrier, Channel, Counter, Machine};

/// Guests, and native code, that can meet at named objects. Clones share one team.
///
/// A [`Run`](crate::Run) makes its own. Make one yourself to join stores of your own, with
/// [`CtxBuilder::team`](crate::CtxBuilder::team).
#[derive(Clone)]
pub struct Team {
    pub(crate) objects: Arc<Registry>,
    pub(crate) nursery: Arc<Nursery>,
    pub(crate) machine: Arc<OnceLock<Arc<Machine>>>,
}

impl Team {
    /// A team of this many guests. One that has not joined yet counts as running, so the others wait
    /// for it.
    pub fn new(workers: u32) -> Self {
        let objects = Registry::new();
        objects.reserve_workers(workers);
        Self { objects, nursery: Arc::default(), machine: Arc::default() }
    }

    /// Adds a native member. Add it before any guest starts.
    pub fn native(&self) -> Member {
        Member(self.objects.join_as_native())
    }
}

impl fmt::Debug for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Team").field("workers", &self.objects.workers()).finish_non_exhaustive()
    }
}

/// Native code's place in a team. It may open any name.
///
/// It counts as running for as long as it or a channel or barrier from it exists, so guests wait for
/// it and are not told of a deadlock. Once a [`Run`](crate::Run) has ended, a call that would wait
/// fails instead.
#[derive(Clone)]
pub struct Member(Party);

impl Member {
    /// Opens or creates a channel. The settings must be the same wherever it is opened.
    pub fn channel(&self, name: &str, capacity: u32, senders: u32) -> Result<Channel> {
        Channel::open(&self.0, name, capacity, senders)
    }

    /// Opens or creates a barrier. `parties` must be the same wherever it is opened.
    pub fn barrier(&self, name: &str, parties: u32) -> Result<Barrier> {
        Barrier::open(&self.0, name, parties)
    }

    /// Opens or creates a counter.
    pub fn counter(&self, name: &str) -> Result<Counter> {
        Counter::open(&self.0, name)
    }
}
