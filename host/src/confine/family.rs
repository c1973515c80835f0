//! A child and all of its descendants, and how to tell whether a process is one of them.
//!
//! Each confined child gets a random number, its mark, as the value of an rlimit that Linux does not
//! use. Every descendant inherits it, the filter lets none change it, and the host can read it with
//! one call. Unlike a session's or a parent's pid, it is never left behind and never reused.
#![allow(unsafe_code)]

use std::hash::{BuildHasher, RandomState};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use nix::libc;
use nix::sys::resource::{Resource, getrlimit};

use super::sys::procfs::ProcessFolder;
use super::sys::raw::syscall;
use crate::base::error::{Result, fail};
use crate::base::lock::lock;
use crate::base::quota::Charge;

/// The watchdog reads the table without a lock, so its size is fixed.
const MAX_FAMILIES: usize = 4096;
/// Far above any pid, and any limit that somebody would choose.
const LEAST_MARK: u64 = 1 << 48;
/// Programs take a limit for a signed number.
const GREATEST_MARK: u64 = 1 << 62;

/// An rlimit that the kernel ignores and that can hold a mark, with its title in `/proc`.
static CARRIER: LazyLock<Option<(Resource, &str)>> = LazyLock::new(|| {
    [(Resource::RLIMIT_LOCKS, "Max file locks"), (Resource::RLIMIT_RSS, "Max resident set")]
        .into_iter()
        .find(|(resource, _)| getrlimit(*resource).is_ok_and(|(_, hard)| hard >= GREATEST_MARK))
});

pub(super) fn mark_resource() -> Result<Resource> {
    match *CARRIER {
        Some((resource, _)) => Ok(resource),
        None => fail!(
            Unsupported,
            "cannot confine children: the hard limit on file locks must be unlimited (ulimit -Hx)"
        ),
    }
}

pub(crate) struct Family {
    /// None if it is not confined. It is then known by its session, which a descendant can leave.
    mark: Option<u64>,
    has_started: AtomicBool,
    awaits_first_start: AtomicBool,
    /// The terminal that was made for it, held without being open.
    pub terminal: OnceLock<OwnedFd>,
    /// What it has used of budgets that are refunded when it ends.
    charges: Mutex<Vec<Charge>>,
}

impl Family {
    /// The limit that the child must set to bear the mark.
    pub fn marking(&self) -> Option<(Resource, u64)> {
        Some((CARRIER.as_ref()?.0, self.mark?))
    }

    pub(super) fn keep(&self, charge: Charge) {
        lock(&self.charges).push(charge);
    }

    /// Until then its first process shares the host's memory, and the host waits for it.
    pub fn note_started(&self) {
        self.has_started.store(true, SeqCst);
    }

    /// True at most once, and only if its first `execve` was announced.
    pub(super) fn take_first_start(&self) -> bool {
        self.awaits_first_start.swap(false, SeqCst)
    }

    /// Says that the next `execve` that a handler sees is that of the child itself.
    pub fn announce_first_start(&self) {
        self.awaits_first_start.store(true, SeqCst);
    }

    pub fn has_started(&self) -> bool {
        self.has_started.load(SeqCst)
    }

    pub(super) fn includes(&self, process: &ProcessFolder) -> nix::Result<bool> {
        Ok(self.bears(mark_of(process)?))
    }

    pub(super) fn bears(&self, mark: Option<u64>) -> bool {
        self.mark.is_some() && self.mark == mark
    }
}

pub(super) fn mark_of(process: &ProcessFolder) -> nix::Result<Option<u64>> {
    CARRIER.map_or(Ok(None), |(_, title)| process.limit(title))
}

/// A family, and the jail that it is in.
type Entry<J> = (Arc<Family>, Arc<J>);

/// The families of one team. `J` is the type of their jails.
pub(crate) struct Families<J> {
    /// Each one's mark, or its session's id if it has none. Zero for a free slot.
    identities: Box<[AtomicU64]>,
    slots: Mutex<Vec<Option<Entry<J>>>>,
    carrier: Option<Resource>,
}

/// A family's place in the table, which it leaves when this is dropped.
pub(crate) struct Enrolled<J> {
    pub family: Arc<Family>,
    pub jail: Arc<J>,
    all: Arc<Families<J>>,
    slot: usize,
}

impl<J> Families<J> {
    pub fn new() -> Self {
        Self {
            identities: (0..MAX_FAMILIES).map(|_| AtomicU64::new(0)).collect(),
            slots: Mutex::default(),
            carrier: CARRIER.map(|(resource, _)| resource),
        }
    }

    pub fn enroll(self: &Arc<Self>, jail: Arc<J>, is_confined: bool) -> Result<Enrolled<J>> {
        let mut slots = lock(&self.slots);
        let slot = slots.iter().position(Option::is_none).unwrap_or(slots.len());
        if slot == MAX_FAMILIES {
            fail!(LimitExceeded, "a team may have at most {MAX_FAMILIES} children");
        }
        if slot == slots.len() {
            slots.push(None);
        }
        let random = RandomState::new().hash_one(slot);
        let mark = is_confined.then(|| LEAST_MARK + random % (GREATEST_MARK - LEAST_MARK));
        let (has_started, awaits_first_start, terminal, charges) = Default::default();
        let family = Arc::new(Family { mark, has_started, awaits_first_start, terminal, charges });
        self.identities[slot].store(mark.unwrap_or(0), SeqCst);
        slots[slot] = Some((family.clone(), jail.clone()));
        Ok(Enrolled { family, jail, all: self.clone(), slot })
    }

    /// The confined family that a thread belongs to.
    pub fn of(&self, thread: i32) -> Option<Entry<J>> {
        let mark = self.mark_of(thread)?;
        lock(&self.slots).iter().flatten().find(|(family, _)| family.mark == Some(mark)).cloned()
    }

    // The watchdog calls the rest, so they may not lock or allocate.

    pub fn is_empty(&self) -> bool {
        self.identities.iter().all(|identity| identity.load(SeqCst) == 0)
    }

    pub fn includes(&self, pid: i32) -> bool {
        let identity = self.mark_of(pid).or_else(|| session_of(pid));
        identity.is_some_and(|it| self.identities.iter().any(|known| known.load(SeqCst) == it))
    }

    fn mark_of(&self, pid: i32) -> Option<u64> {
        let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
        let arguments = [pid as usize, self.carrier? as usize, 0, &raw mut limit as usize];
        // SAFETY: the call only writes that struct.
        unsafe { syscall(libc::SYS_prlimit64, arguments) }.ok()?;
        Some(limit.rlim_max).filter(|mark| (LEAST_MARK..GREATEST_MARK).contains(mark))
    }
}

/// None for the kernel's own threads, whose session is 0.
fn session_of(pid: i32) -> Option<u64> {
    // SAFETY: the call takes only a number.
    let session = unsafe { syscall(libc::SYS_getsid, [pid as usize]) };
    session.ok().filter(|&id| id != 0).map(|id| id as u64)
}

impl<J> Enrolled<J> {
    /// The new child calls this before it becomes the program, so the watchdog misses none.
    pub fn note_session(&self, id: usize) {
        if self.family.mark.is_none() {
            self.all.identities[self.slot].store(id as u64, SeqCst);
        }
    }

    pub fn includes(&self, pid: i32) -> bool {
        let identity = match self.family.mark {
            Some(_) => self.all.mark_of(pid),
            None => session_of(pid),
        };
        identity == Some(self.all.identities[self.slot].load(SeqCst))
    }
}

impl<J> Drop for Enrolled<J> {
    fn drop(&mut self) {
        let mut slots = lock(&self.all.slots);
        self.all.identities[self.slot].store(0, SeqCst);
        slots[self.slot] = None;
    }
}
