//! Who is in the team and who is asleep, which is all it takes to see a deadlock.
//!
//! Only a running member can answer a wait, and a sleeper must take the roster's lock to run again.
//! So while that lock is held, "everybody sleeps, unanswered" cannot stop being true.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::prims::{Mutex, lock};
use crate::base::error::{Error, ErrorKind, Result, fail};

/// How many waiters a deadlock report names.
const MAX_REPORTED: usize = 16;

/// Workers sort before native members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum MemberId {
    Worker(u32),
    Native(u32),
}

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Worker(index) => write!(f, "worker {index}"),
            Self::Native(index) => write!(f, "native member {index}"),
        }
    }
}

/// A wait with no timeout.
pub(crate) trait Sleeper: Send + Sync {
    fn is_answered(&self) -> bool;
    fn waits_on(&self) -> String;
    fn abort(&self, error: Error);
}

enum Status {
    /// Its worker has not started, and counts as running.
    Reserved,
    Running,
    Asleep(Arc<dyn Sleeper>),
    Left,
}

#[derive(Default)]
struct Members {
    workers: Vec<Status>,
    natives_ever: u32,
    /// Members that have not left, and how many of those are not asleep.
    live: usize,
    awake: usize,
    cpus: usize,
}

#[derive(Default)]
pub(crate) struct Roster {
    members: Mutex<Members>,
    may_spin: AtomicBool,
}

/// Counts a worker as asleep until it is dropped.
pub(crate) struct Asleep<'a>(&'a Roster, MemberId);

impl Roster {
    pub fn reserve_workers(&self, count: u32) {
        let mut members = lock(&self.members);
        members.workers.extend((0..count).map(|_| Status::Reserved));
        self.admit(&mut members, count as usize);
    }

    pub fn workers(&self) -> u32 {
        lock(&self.members).workers.len() as u32
    }

    pub fn claim_worker(&self, index: u32) -> Result<MemberId> {
        match lock(&self.members).workers.get_mut(index as usize) {
            Some(status @ Status::Reserved) => *status = Status::Running,
            Some(_) => fail!(AlreadyExists, "worker {index} has already joined the team"),
            None => fail!(OutOfRange, "the team has no worker {index}"),
        }
        Ok(MemberId::Worker(index))
    }

    pub fn add_native(&self) -> MemberId {
        let mut members = lock(&self.members);
        self.admit(&mut members, 1);
        members.natives_ever += 1;
        MemberId::Native(members.natives_ever - 1)
    }

    fn admit(&self, members: &mut Members, count: usize) {
        members.live += count;
        members.awake += count;
        if members.live > 1 && members.cpus == 0 {
            members.cpus = std::thread::available_parallelism().map_or(1, usize::from);
        }
        self.may_spin.store(members.live <= members.cpus, Relaxed);
    }

    /// Whether every member can have a CPU of its own.
    pub fn may_spin(&self) -> bool {
        self.may_spin.load(Relaxed)
    }

    /// Native members always count as awake: they may have other threads.
    pub fn sleep(&self, member: MemberId, wait: Arc<dyn Sleeper>) -> Asleep<'_> {
        if let MemberId::Worker(index) = member {
            let mut members = lock(&self.members);
            members.workers[index as usize] = Status::Asleep(wait);
            members.awake -= 1;
            members.break_deadlock();
        }
        Asleep(self, member)
    }

    pub fn leave(&self, member: MemberId) {
        let mut members = lock(&self.members);
        if let MemberId::Worker(index) = member {
            members.workers[index as usize] = Status::Left;
        }
        members.live -= 1;
        members.awake -= 1;
        self.may_spin.store(members.live <= members.cpus, Relaxed);
        members.break_deadlock();
    }
}

impl Drop for Asleep<'_> {
    fn drop(&mut self) {
        if let MemberId::Worker(index) = self.1 {
            let mut members = lock(&self.0.members);
            members.workers[index as usize] = Status::Running;
            members.awake += 1;
        }
    }
}

impl Members {
    fn sleepers(&self) -> impl Iterator<Item = (usize, &Arc<dyn Sleeper>)> {
        self.workers.iter().enumerate().filter_map(|(index, status)| match status {
            Status::Asleep(wait) => Some((index, wait)),
            _ => None,
        })
    }

    fn break_deadlock(&self) {
        if self.awake > 0 || self.live == 0 || self.sleepers().any(|(_, wait)| wait.is_answered()) {
            return;
        }
        let named = self.sleepers().take(MAX_REPORTED);
        let mut report: Vec<_> = named
            .map(|(index, wait)| format!("worker {index} waits on {}", wait.waits_on()))
            .collect();
        if self.live > MAX_REPORTED {
            report.push(format!("{} more wait too", self.live - MAX_REPORTED));
        }
        if self.workers.len() > self.live {
            report.push(format!(
                "{} of {} workers had already ended",
                self.workers.len() - self.live,
                self.workers.len()
            ));
        }
        let error = Error::new(ErrorKind::Deadlock, report.join("; "));
        tracing::info!("deadlock: {error}");
        for (_, wait) in self.sleepers() {
            wait.abort(error.clone());
        }
    }
}
