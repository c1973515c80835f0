//! Finds the children of one launcher, and their descendants.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, OnceLock, RwLock, Weak};

use rustix::process::Signal;

use super::sweep::{ProcessList, is_process, signal_if};
use super::totals::Cgroup;
use crate::base::lock::lock;
use crate::confine::{BrokeredJail, Families, Spent};

/// Processes that are only looked for go on forking, so the search for their newest must end.
const MAX_CHASES: usize = 16;

/// It is opened beforehand, so that ending children needs nothing new.
pub(crate) struct Tracking {
    pub families: Arc<Families>,
    pub processes: Mutex<ProcessList>,
    /// Held for reading while a child is being started.
    pub starts: RwLock<()>,
    pub spent: Arc<Spent>,
    jails: Mutex<Vec<Weak<BrokeredJail>>>,
    pub cgroup: Option<Arc<Cgroup>>,
    /// The file through which a child enters the cgroup, once that has been made.
    pub cgroup_entry: OnceLock<OwnedFd>,
}

impl Tracking {
    pub fn new(cgroup: Option<Cgroup>, spent: Arc<Spent>) -> io::Result<Self> {
        let (processes, cgroup) = (ProcessList::open()?.into(), cgroup.map(Arc::new));
        let (starts, jails, cgroup_entry) = Default::default();
        Ok(Self {
            families: Families::new().into(),
            processes,
            starts,
            spent,
            jails,
            cgroup,
            cgroup_entry,
        })
    }

    pub fn add_jail(&self, jail: &Arc<BrokeredJail>) {
        let mut jails = lock(&self.jails);
        jails.retain(|known| known.strong_count() > 0);
        jails.push(Arc::downgrade(jail));
    }

    pub fn jails(&self) -> Vec<Arc<BrokeredJail>> {
        lock(&self.jails).iter().filter_map(Weak::upgrade).collect()
    }

    pub fn bytes_in_shm(&self) -> u64 {
        BTreeMap::from_iter(self.jails().iter().filter_map(|jail| jail.shm_usage())).values().sum()
    }

    pub fn kill_all(&self, is_chosen: impl Fn(i32) -> bool) {
        if let Err(errno) = lock(&self.processes).signal_all(Signal::KILL, is_chosen) {
            tracing::warn!("some descendants of children may still be running: {errno}");
        }
    }

    /// The processes that are chosen now.
    pub fn find(&self, is_chosen: impl Fn(i32) -> bool) -> io::Result<BTreeSet<i32>> {
        let mut found = BTreeSet::new();
        lock(&self.processes).visit_all(MAX_CHASES, |pid| {
            if is_chosen(pid) && is_process(pid) {
                found.insert(pid);
            }
        })?;
        Ok(found)
    }

    pub fn signal_member(&self, pid: i32, signal: Signal) {
        // One that cannot be signalled now is still killed with its family.
        let _ = signal_if(pid, signal, |pid| self.families.includes(pid));
    }
}
