//! Streams, and the confined children at the other end of them.

mod binding;
mod capture;
mod command;
mod extras;
mod pipeline;
mod relay;
mod shell;
mod start;
mod stream;

use std::sync::Arc;

pub(crate) use binding::link;

use crate::base::quota::Quota;
use crate::base::usage::Usage;
use crate::base::write_budget::WriteBudget;
use crate::bind::Setup;
use crate::process::{Launcher, Station};
use crate::stdio::Stdio;
use relay::Relay;

/// The text of all the commands that one worker holds.
const MAX_COMMAND_BYTES: u64 = 16 << 20;

/// One worker's side of the capability.
pub(crate) struct State {
    /// One for each rule that has been used, since building them costs more than a spawn.
    stations: Vec<Station>,
    extras: extras::Source,
    /// For stdout and stderr, from when a child first inherits them.
    relays: [Option<Arc<Relay>>; 2],
    launcher: Arc<Launcher>,
    children: Arc<Quota>,
    command_bytes: Arc<Quota>,
    stdio: Stdio,
    usage: Arc<Usage>,
    write_budget: Arc<WriteBudget>,
}

impl State {
    pub fn new(setup: &Setup) -> Self {
        Self {
            stations: Vec::new(),
            extras: extras::Source::new(setup),
            relays: [None, None],
            launcher: setup.team.resources.launcher.clone(),
            children: setup.child_quota.clone(),
            command_bytes: Quota::new(MAX_COMMAND_BYTES),
            stdio: setup.stdio.clone(),
            usage: setup.usage.clone(),
            write_budget: setup.team.resources.write_budget.clone(),
        }
    }
}
