//! Streams, and the confined children at the other end of them.

mod binding;
mod command;

use std::sync::Arc;

pub(crate) use binding::link;

use crate::base::quota::Quota;
use crate::base::write_budget::WriteBudget;
use crate::bind::Setup;
use crate::children::{Parent, ParentSettings};
use crate::stdio::Stdio;

/// The text of all the commands that one worker holds.
const MAX_COMMAND_BYTES: u64 = 16 << 20;

/// One worker's side of the capability.
pub(crate) struct State {
    parent: Parent,
    command_bytes: Arc<Quota>,
    stdio: Stdio,
    write_budget: Arc<WriteBudget>,
}

impl State {
    pub fn new(setup: &Setup) -> Self {
        let team = &setup.team.resources;
        Self {
            parent: Parent::new(ParentSettings {
                children: team.children.clone(),
                gate: setup.gate.clone(),
                quota: setup.child_quota.clone(),
                network: team.network.clone(),
                usage: setup.usage.clone(),
                shares_signals: false,
                watches_children: setup.watch_children,
                asks_about_connections: false,
            }),
            command_bytes: Quota::new(MAX_COMMAND_BYTES),
            stdio: setup.stdio.clone(),
            write_budget: team.write_budget.clone(),
        }
    }
}
