//! `chmod`, `chown` and `utime` on a child's behalf, beneath its write grants only.
//!
//! Landlock cannot limit these, and refusing them breaks `tar`, `cp -p` and `git`. Each argument is
//! copied from the child once, and the change is made to the descriptor that was checked, so swapping
//! a path or a link meanwhile gains nothing.

use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::libc::{self, c_long};
use nix::sys::stat::{FchmodatFlags, Mode, SFlag, UtimensatFlags, fchmodat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{Gid, Uid, fchownat};

use crate::base::fd;
use crate::confine::broker::handler::{Answer, Handler};
use crate::confine::broker::syscall::Syscall;
use crate::confine::seccomp::filter::Wanted;
use crate::confine::seccomp::rules;

const NOFOLLOW: u64 = libc::AT_SYMLINK_NOFOLLOW as u64;
const EMPTY_PATH: u64 = libc::AT_EMPTY_PATH as u64;
const SET_ID: u64 = (libc::S_ISUID | libc::S_ISGID) as u64;

#[rustfmt::skip]
const CALLS: &[c_long] = &[
    libc::SYS_fchmod, libc::SYS_fchmodat, rules::newer::SYS_fchmodat2,
    libc::SYS_fchown, libc::SYS_fchownat, libc::SYS_utimensat,
    #[cfg(target_arch = "x86_64")] libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")] libc::SYS_chown,
    #[cfg(target_arch = "x86_64")] libc::SYS_lchown,
    #[cfg(target_arch = "x86_64")] libc::SYS_utime,
    #[cfg(target_arch = "x86_64")] libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")] libc::SYS_futimesat,
];

enum Change {
    Mode(u64),
    Owner(u64, u64),
    Times([TimeSpec; 2]),
}

pub(super) struct Metadata;

impl Handler for Metadata {
    fn calls(&self) -> Vec<Wanted> {
        CALLS.iter().copied().map(Wanted::all).collect()
    }

    fn handle(&self, call: &Syscall) -> Option<Answer> {
        Some(Answer::or_error(|| change(call)))
    }
}

fn change(call: &Syscall) -> nix::Result<Answer> {
    let [a, b, c, d, e, _] = call.args;
    #[cfg(target_arch = "x86_64")]
    let cwd = libc::AT_FDCWD as u64;
    let unless_null = |path: u64| (path != 0).then_some(path);
    let (start, path, flags, change) = match call.number {
        libc::SYS_fchmod => (a, None, 0, Change::Mode(b)),
        libc::SYS_fchmodat => (a, Some(b), 0, Change::Mode(c)),
        rules::newer::SYS_fchmodat2 => (a, Some(b), d, Change::Mode(c)),
        libc::SYS_fchown => (a, None, 0, Change::Owner(b, c)),
        libc::SYS_fchownat => (a, Some(b), e, Change::Owner(c, d)),
        libc::SYS_utimensat => (a, unless_null(b), d, times(call, c, Some(1))?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => (cwd, Some(a), 0, Change::Mode(b)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chown => (cwd, Some(a), 0, Change::Owner(b, c)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lchown => (cwd, Some(a), NOFOLLOW, Change::Owner(b, c)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_utime => (cwd, Some(a), 0, times(call, b, None)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_utimes => (cwd, Some(a), 0, times(call, b, Some(1000))?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_futimesat => (a, unless_null(b), 0, times(call, c, Some(1000))?),
        _ => return Err(Errno::ENOSYS),
    };
    let path = path.map(|address| call.path(address)).transpose()?;
    let file = match path.filter(|path| !path.as_os_str().is_empty() || flags & EMPTY_PATH == 0) {
        Some(path) => call.resolve(start as i32, &path, flags & NOFOLLOW == 0)?,
        None => call.descriptor(start as i32)?,
    };
    let sets_id = matches!(change, Change::Mode(mode) if mode & SET_ID != 0);
    let standing = call.standing(&file);
    // Every child may write to `/dev/null`, but that is not its to change.
    let is_its_own = standing.write && !(standing.is_system && fd::is(&file, SFlag::S_IFCHR));
    if !is_its_own || sets_id && !fd::is(&file, SFlag::S_IFDIR) {
        return Ok(Answer::Refuse(Errno::EPERM));
    }
    Ok(Answer::Return(apply(&file, change)))
}

/// A path under `/proc/self/fd` ends at the file itself, even if that is a link.
fn apply(file: &OwnedFd, change: Change) -> nix::Result<()> {
    let itself = fd::proc_path(file);
    match change {
        Change::Mode(mode) => {
            let mode = Mode::from_bits_truncate(mode as u32);
            fchmodat(AT_FDCWD, &itself, mode, FchmodatFlags::FollowSymlink)
        }
        Change::Owner(user, group) => fchownat(
            AT_FDCWD,
            &itself,
            Some(Uid::from_raw(user as u32)),
            Some(Gid::from_raw(group as u32)),
            AtFlags::empty(),
        ),
        Change::Times([accessed, modified]) => {
            utimensat(AT_FDCWD, &itself, &accessed, &modified, UtimensatFlags::FollowSymlink)
        }
    }
}

/// Two times, each in seconds and, if `unit` is given, a fraction in units of that many nanoseconds.
fn times(call: &Syscall, address: u64, unit: Option<i64>) -> nix::Result<Change> {
    if address == 0 {
        return Ok(Change::Times([TimeSpec::UTIME_NOW; 2]));
    }
    let bytes = call.bytes(address, if unit.is_some() { 32 } else { 16 })?;
    let word = |index: usize| i64::from_ne_bytes(bytes.as_chunks().0[index]);
    Ok(Change::Times([0, 1].map(|index| match unit {
        Some(unit) => TimeSpec::new(word(2 * index), word(2 * index + 1).saturating_mul(unit)),
        None => TimeSpec::new(word(index), 0),
    })))
}
