//! The sessions that a team's children lead. No descendant can leave its session, so killing one
//! kills them all.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use nix::libc;
use nix::unistd::Pid;

use super::raw::syscall;
use crate::base::error::{Result, fail};
use crate::base::lock::lock;
use crate::confine::{Jail, Profile};

/// The watchdog reads the table without a lock, so its size is fixed.
const MAX_SESSIONS: usize = 4096;
/// A pass can miss a process that forks and exits as it goes by. Any sighting kills its whole group,
/// and by then no new group can be made.
const SWEEP_PASSES: usize = 3;

pub(crate) struct Sessions {
    /// Each session's id, or 0.
    leaders: Box<[AtomicI32]>,
    entries: Mutex<Vec<Option<Entry>>>,
}

struct Entry {
    jail: Arc<Jail>,
    /// Until this is set, the leader's group is the whole session and there is no need to search.
    may_have_other_groups: bool,
    is_ending: bool,
}

pub(super) struct Session {
    all: Arc<Sessions>,
    slot: usize,
}

impl Sessions {
    pub(super) fn new() -> Self {
        Self {
            leaders: (0..MAX_SESSIONS).map(|_| AtomicI32::new(0)).collect(),
            entries: Mutex::default(),
        }
    }

    pub(super) fn open(self: &Arc<Self>, jail: Arc<Jail>) -> Result<Session> {
        let mut entries = lock(&self.entries);
        let slot = entries.iter().position(Option::is_none).unwrap_or(entries.len());
        if slot == MAX_SESSIONS {
            fail!(LimitExceeded, "a team may have at most {MAX_SESSIONS} children");
        }
        if slot == entries.len() {
            entries.push(None);
        }
        entries[slot] = Some(Entry {
            may_have_other_groups: jail.profile == Profile::Unconfined,
            jail,
            is_ending: false,
        });
        Ok(Session { all: self.clone(), slot })
    }

    fn slot_of(&self, session: i32) -> Option<usize> {
        self.leaders.iter().position(|leader| session > 0 && leader.load(SeqCst) == session)
    }

    fn with_entry<T>(&self, session: Pid, work: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        let mut entries = lock(&self.entries);
        entries.get_mut(self.slot_of(session.as_raw())?)?.as_mut().map(work)
    }

    pub fn jail_of(&self, session: Pid) -> Option<Arc<Jail>> {
        self.with_entry(session, |entry| entry.jail.clone())
    }

    pub fn allow_new_group(&self, session: Pid) -> bool {
        let note = |entry: &mut Entry| {
            entry.may_have_other_groups = true;
            !entry.is_ending
        };
        self.with_entry(session, note).unwrap_or(false)
    }

    /// The watchdog calls this, so it may not lock or allocate.
    pub(super) fn kill_all(&self) {
        if self.leaders.iter().any(|leader| leader.load(SeqCst) != 0) {
            sweep(|session| self.slot_of(session).is_some());
        }
    }
}

impl Session {
    /// Where the child stores its pid.
    pub fn leader(&self) -> &AtomicI32 {
        &self.all.leaders[self.slot]
    }

    pub fn kill_other_groups(&self) {
        let may_have_any = lock(&self.all.entries)[self.slot].as_mut().is_some_and(|entry| {
            entry.is_ending = true;
            entry.may_have_other_groups
        });
        let id = self.leader().load(SeqCst);
        if may_have_any && id > 0 {
            sweep(|session| session == id);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let mut entries = lock(&self.all.entries);
        self.leader().store(0, SeqCst);
        entries[self.slot] = None;
    }
}

/// Kills every process group in the chosen sessions.
fn sweep(is_chosen: impl Fn(i32) -> bool) {
    for _ in 0..SWEEP_PASSES {
        for_each_process(|pid| {
            // SAFETY: these calls take only numbers.
            unsafe {
                if let Ok(group @ 2..) = syscall(libc::SYS_getpgid, [pid])
                    && syscall(libc::SYS_getsid, [pid])
                        .is_ok_and(|session| is_chosen(session as i32))
                {
                    let _ = syscall(libc::SYS_kill, [group.wrapping_neg(), libc::SIGKILL as usize]);
                }
            }
        });
    }
}

fn for_each_process(visit: impl Fn(usize)) {
    // Where `linux_dirent64` keeps its length and its name.
    const LENGTH_AT: usize = 16;
    const NAME_AT: usize = 19;
    let flags = (libc::O_RDONLY | libc::O_DIRECTORY | libc::O_CLOEXEC) as usize;
    // Small, so that each pid is fresh when it is visited.
    let mut buffer = [0u8; 512];
    // SAFETY: the path is a C string, the buffer is as long as is claimed, and the descriptor is ours.
    unsafe {
        let Ok(folder) =
            syscall(libc::SYS_openat, [libc::AT_FDCWD as usize, c"/proc".as_ptr() as usize, flags])
        else {
            return;
        };
        while let Ok(filled @ 1..) =
            syscall(libc::SYS_getdents64, [folder, buffer.as_mut_ptr() as usize, buffer.len()])
        {
            let mut rest = &buffer[..filled];
            while let Some(&[low, high]) = rest.get(LENGTH_AT..LENGTH_AT + 2) {
                let (entry, later) = rest.split_at(u16::from_ne_bytes([low, high]).into());
                let digits = entry[NAME_AT..].iter().take_while(|byte| byte.is_ascii_digit());
                match digits.fold(0, |pid, digit| pid * 10 + usize::from(digit - b'0')) {
                    0 => {}
                    pid => visit(pid),
                }
                rest = later;
            }
        }
        let _ = syscall(libc::SYS_close, [folder]);
    }
}
