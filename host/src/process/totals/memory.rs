//! How much memory a set of processes holds. Pages of files on disks do not count, since the kernel can
//! take those back.
//!
//! The exact figure takes a walk through every page table, so two bounds come first.
#![allow(unsafe_code)]

use nix::libc;

use crate::confine::raw::syscall;
use crate::confine::{ProcessFolder, Stat};

/// The kernel's `KCMP_VM`.
const COMPARE_MEMORY: usize = 1;

pub(super) struct Holders<'a> {
    pub processes: &'a [(i32, Stat)],
    /// The bytes in the views' `/dev/shm`.
    pub in_shm: u64,
}

impl Holders<'_> {
    /// It counts a shared page once for each process.
    pub fn upper_bound(&self) -> u64 {
        let pages: u64 = self.processes.iter().map(|(_, stat)| stat.resident_pages).sum();
        pages * rustix::param::page_size() as u64 + self.in_shm
    }

    /// It counts only the largest process.
    pub fn lower_bound(&self) -> u64 {
        let largest = self.processes.iter().max_by_key(|(_, stat)| stat.resident_pages);
        let (private, shared) = largest.map(|&(pid, _)| resident(pid)).unwrap_or_default();
        private + shared.max(self.in_shm)
    }

    /// It counts each page once.
    pub fn exact(&self) -> u64 {
        let own_memory =
            self.processes.iter().filter(|(pid, stat)| !shares_parents_memory(*pid, stat));
        // A process that does not let its shares be read is charged with its pages whole.
        let of = |&(pid, _): &(i32, Stat)| {
            self.share_of(pid).unwrap_or_else(|_| <[u64; 2]>::from(resident(pid)).iter().sum())
        };
        own_memory.map(of).sum::<u64>() + self.in_shm
    }

    fn share_of(&self, pid: i32) -> nix::Result<u64> {
        let process = ProcessFolder::on_host(pid)?;
        let shares = process.fields("smaps_rollup")?;
        let (private, shared) = (shares.amount("Pss_Anon")?, shares.amount("Pss_Shmem")?);
        let counted_already =
            if shared > 0 && self.in_shm > 0 { mapped_from_shm(&process)? } else { 0 };
        Ok(private + shared.saturating_sub(counted_already))
    }
}

/// A process's anonymous pages, and its shared ones. Both are zero once it has gone.
fn resident(pid: i32) -> (u64, u64) {
    let status = ProcessFolder::on_host(pid).and_then(|it| it.status());
    let amount = |name| status.as_ref().ok().and_then(|it| it.amount(name).ok()).unwrap_or(0);
    (amount("RssAnon"), amount("RssShmem"))
}

/// A child of `vfork` does, until it starts its program.
fn shares_parents_memory(pid: i32, stat: &Stat) -> bool {
    let arguments = [pid as usize, stat.parent as usize, COMPARE_MEMORY];
    // SAFETY: the call takes only numbers.
    !stat.has_started_program && unsafe { syscall(libc::SYS_kcmp, arguments) } == Ok(0)
}

/// The process's share of the files in `/dev/shm` that it has mapped.
fn mapped_from_shm(process: &ProcessFolder) -> nix::Result<u64> {
    let (mut is_in_shm, mut kilobytes) = (false, 0);
    for line in process.text("smaps")?.lines() {
        let mut words = line.split_whitespace();
        match words.next() {
            Some("Pss:") if is_in_shm => {
                kilobytes += words.next().and_then(|it| it.parse().ok()).unwrap_or(0)
            }
            Some(first) if !first.ends_with(':') => {
                is_in_shm = words.nth(4).is_some_and(|path| path.starts_with("/dev/shm/"))
            }
            _ => {}
        }
    }
    Ok(kilobytes << 10)
}
