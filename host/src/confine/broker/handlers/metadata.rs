//! `chmod`, `chown` and `utime` on a child's behalf, beneath its write grants only.
//!
//! Landlock cannot limit these, and refusing them breaks `tar`, `cp -p` and `git`. Each argument is
//! copied from the child once, and the change is made to the descriptor that was checked, so swapping
//! a path or a link meanwhile gains nothing.

use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::libc;
use nix::sys::stat::{FchmodatFlags, Mode, SFlag, UtimensatFlags, fchmodat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{Gid, Uid, fchownat};

use super::may_change;
use crate::base::fd;
use crate::confine::broker::handler::{Answer, Handler};
use crate::confine::broker::path_call::{Change, PathCall};
use crate::confine::broker::syscall::Syscall;
use crate::confine::seccomp::filter::Wanted;

const SET_ID: u64 = (libc::S_ISUID | libc::S_ISGID) as u64;

pub(super) struct Metadata;

impl Handler for Metadata {
    fn calls(&self) -> Vec<Wanted> {
        PathCall::CHANGES.iter().copied().map(Wanted::all).collect()
    }

    fn handle(&self, call: &Syscall) -> Option<Answer> {
        Some(Answer::or_error(|| change(call)))
    }
}

fn change(call: &Syscall) -> nix::Result<Answer> {
    let Some(PathCall::Change(at, change)) = PathCall::decode(call) else {
        return Err(Errno::ENOSYS);
    };
    let file = match at.read(call)? {
        Some(path) => call.resolve(at.start, &path, at.follows_link)?,
        None => call.descriptor(at.start)?,
    };
    let sets_id = matches!(change, Change::Mode(mode) if mode & SET_ID != 0);
    if !may_change(call, &file) || sets_id && !fd::is(&file, SFlag::S_IFDIR) {
        return Ok(Answer::Refuse(Errno::EPERM));
    }
    Ok(Answer::Return(apply(call, &file, change)))
}

/// A path under `/proc/self/fd` ends at the file itself, even if that is a link.
fn apply(call: &Syscall, file: &OwnedFd, change: Change) -> nix::Result<()> {
    let itself = fd::proc_path(file);
    match change {
        Change::Mode(mode) => {
            let mode = Mode::from_bits_truncate(mode as u32);
            fchmodat(AT_FDCWD, &itself, mode, FchmodatFlags::FollowSymlink)
        }
        Change::Owner { user, group } => fchownat(
            AT_FDCWD,
            &itself,
            Some(Uid::from_raw(user as u32)),
            Some(Gid::from_raw(group as u32)),
            AtFlags::empty(),
        ),
        Change::Times { address, unit } => {
            let [accessed, modified] = times(call, address, unit)?;
            utimensat(AT_FDCWD, &itself, &accessed, &modified, UtimensatFlags::FollowSymlink)
        }
    }
}

/// Reads the times of a [`Change::Times`].
fn times(call: &Syscall, address: u64, unit: Option<i64>) -> nix::Result<[TimeSpec; 2]> {
    if address == 0 {
        return Ok([TimeSpec::UTIME_NOW; 2]);
    }
    let bytes = call.bytes(address, if unit.is_some() { 32 } else { 16 })?;
    let word = |index: usize| i64::from_ne_bytes(bytes.as_chunks().0[index]);
    Ok([0, 1].map(|index| match unit {
        Some(unit) => TimeSpec::new(word(2 * index), word(2 * index + 1).saturating_mul(unit)),
        None => TimeSpec::new(word(index), 0),
    }))
}
