//! Streams, and the confined children at the other end of them.

pub(crate) mod binding;
mod capture;
mod command;
mod confine;
mod launch;
mod pipeline;
mod relay;
mod shell;
mod start;
mod stream;

use std::sync::Arc;

pub use confine::Confinement;
pub(crate) use launch::Nursery;

use crate::policy::Rule;
use crate::quota::Quota;
use confine::Jail;
use relay::Relay;

/// The text of all the commands that one worker holds.
const MAX_COMMAND_BYTES: u64 = 16 << 20;

/// One worker's side of the capability.
pub(crate) struct Context {
    /// One for each rule that has been used, since building them costs more than a spawn.
    jails: Vec<(Arc<Rule>, Arc<Jail>)>,
    /// For stdout and stderr, from when a child first inherits them.
    relays: [Option<Arc<Relay>>; 2],
    nursery: Arc<Nursery>,
    children: Arc<Quota>,
    command_bytes: Arc<Quota>,
}

impl Context {
    pub fn new(nursery: Arc<Nursery>, children: Arc<Quota>) -> Self {
        let command_bytes = Quota::new(MAX_COMMAND_BYTES);
        Self { jails: Vec::new(), relays: [None, None], nursery, children, command_bytes }
    }
}
