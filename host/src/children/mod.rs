//! The one owner of the children of a run, a plugin's instance or a sandbox.
//!
//! Guests and callers hold only handles. So the owner can end every child from any thread, whatever
//! they are doing.

pub(crate) mod capture;
mod extras;
mod jails;
mod parent;
mod pipeline;
mod relay;
mod shell;
mod started;
mod stream;
mod wiring;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use nix::libc;

pub(crate) use parent::{Parent, ParentSettings};
pub(crate) use pipeline::{Pipeline, PipelineStatus};
pub(crate) use stream::{Reader, Stream, Writer};
pub(crate) use wiring::{Link, MAX_STAGES, Wiring};

use crate::base::error::{Result, fail};
use crate::base::lock::lock;
use crate::process::Launcher;
use parent::ParentState;
use started::Started;

/// Clones share one owner. It starts no thread and opens no file before the first child.
#[derive(Clone, Default)]
pub(crate) struct Children(Arc<Owner>);

#[derive(Default)]
struct Owner {
    /// The id of the process that started the first child. A fork of it has a copy of all this, but
    /// must leave the children alone.
    home: OnceLock<u32>,
    register: Mutex<Register>,
    launcher: Launcher,
}

#[derive(Default)]
struct Register {
    has_ended: bool,
    /// The children that have not been ended, in the order in which they started.
    started: BTreeMap<u64, Arc<Started>>,
    started_count: u64,
    parents: Vec<Weak<ParentState>>,
}

impl Children {
    /// Kills and reaps every child, records their ends, passes on their last output and removes their
    /// private folders. No child starts afterwards.
    pub fn end(&self) {
        if self.is_in_fork() {
            return;
        }
        let (started, parents) = {
            let mut register = lock(&self.0.register);
            register.has_ended = true;
            (
                Vec::from_iter(register.started.values().cloned()),
                std::mem::take(&mut register.parents),
            )
        };
        self.end_these(&started);
        parents.iter().filter_map(Weak::upgrade).for_each(|parent| parent.release());
        self.0.launcher.end();
    }

    /// All are signalled before any is waited for, and the last first: killing an earlier stage of a
    /// pipeline would pass for the end of its output.
    fn end_these(&self, children: &[Arc<Started>]) {
        children.iter().rev().for_each(|child| child.process.signal_group(libc::SIGKILL));
        for child in children {
            child.end();
            lock(&self.0.register).started.remove(&child.number);
        }
    }

    /// Whether this process is a fork of the one that owns the children.
    fn is_in_fork(&self) -> bool {
        self.0.home.get().is_some_and(|&home| home != std::process::id())
    }

    fn check_open(&self) -> Result<()> {
        if *self.0.home.get_or_init(std::process::id) != std::process::id() {
            fail!(
                Unsupported,
                "a forked process cannot use the children of the process that it was forked from"
            );
        }
        lock(&self.0.register).check_open()
    }

    fn add_parent(&self, parent: &Arc<ParentState>) {
        let parents = &mut lock(&self.0.register).parents;
        parents.retain(|known| known.strong_count() > 0);
        parents.push(Arc::downgrade(parent));
    }

    /// `make` gets the child's number. A child that arrives after the end is ended at once.
    fn add(&self, make: impl FnOnce(u64) -> Started) -> Result<Arc<Started>> {
        let mut register = lock(&self.0.register);
        register.started_count += 1;
        let child = Arc::new(make(register.started_count));
        if let Err(error) = register.check_open() {
            drop(register);
            child.end();
            return Err(error);
        }
        register.started.insert(child.number, child.clone());
        Ok(child)
    }
}

impl Register {
    fn check_open(&self) -> Result<()> {
        if self.has_ended {
            fail!(Cancelled, "the children have been ended");
        }
        Ok(())
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        if self.is_in_fork() {
            std::mem::forget(self.0.clone());
        }
    }
}
