//! WASI's files, behind the gate.
//!
//! [`Files`] and [`Descriptor`] do the work, in Linux's terms. `binding` and `streams` present them
//! as `wasi:filesystem` 0.2, `wasi3` as 0.3, and preview 1 has its own way in.

mod binding;
mod convert;
mod descriptor;
mod file;
mod listing;
mod paths;
mod stock;
mod streams;
#[cfg(feature = "wasi3")]
mod wasi3;

use std::sync::{Arc, Weak};

use wasmtime::component::Linker;

pub(crate) use descriptor::{Descriptor, Metadata};
pub(crate) use file::File;
pub(crate) use listing::Listing;
pub(crate) use paths::At;
pub(crate) use stock::preopen_folders;

use crate::base::usage::Usage;
use crate::base::write_budget::WriteBudget;
use crate::bind::{Has, Setup, Waiting};
use crate::gate::Gate;

/// What one guest's file calls need. Clones share it.
#[derive(Clone)]
pub(crate) struct Files {
    gate: Gate,
    usage: Arc<Usage>,
    budget: Arc<WriteBudget>,
}

pub(crate) struct State {
    pub files: Files,
    /// The streams that are on files, each at its number in WASI's table.
    cursors: Vec<Weak<streams::Cursor>>,
    has_skipped_a_name: bool,
    /// By their place in WASI's table, the folders that 0.3 opened without `mutate-directory`.
    #[cfg(feature = "wasi3")]
    plain_folders: std::collections::BTreeSet<u32>,
}

impl Files {
    /// Whether an embedder could allow what the policy does not.
    pub fn may_be_approved(&self) -> bool {
        self.gate.has_approver()
    }
}

impl State {
    pub fn new(setup: &Setup) -> Self {
        let budget = setup.team.resources.write_budget.clone();
        let files = Files { gate: setup.gate.clone(), usage: setup.usage.clone(), budget };
        Self {
            files,
            cursors: Vec::new(),
            has_skipped_a_name: false,
            #[cfg(feature = "wasi3")]
            plain_folders: Default::default(),
        }
    }
}

/// Defines `wasi:filesystem`, and the reads and writes of `wasi:io/streams` anew. The linker must
/// have `wasi:io` already, and allow shadowing.
pub(crate) fn link<T: Has<State>>(
    linker: &mut Linker<T>,
    waiting: Waiting,
) -> wasmtime::Result<()> {
    #[cfg(feature = "wasi3")]
    if linker.engine().get_concurrency_support() {
        wasi3::link(linker)?;
    }
    binding::link(linker, waiting)?;
    streams::link(linker, waiting)
}
