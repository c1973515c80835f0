//! `chmod`, `chown` and `utime` on a child's behalf, beneath its write grants only.
//!
//! Landlock cannot limit these, and refusing them breaks `tar`, `cp -p` and `git`. Each argument is
//! copied from the child once, and the change is made to the descriptor that was checked, so swapping
//! a path or a link meanwhile gains nothing.

use std::ffi::{CStr, CString};
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, openat, openat2};
use nix::libc::{self, c_long, seccomp_data};
use nix::sys::stat::{FchmodatFlags, Mode, SFlag, UtimensatFlags, fchmodat, fstat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{Gid, Uid, fchownat};

use crate::base::fd;
use crate::policy::PathGrant;

const SYS_FCHMODAT2: c_long = 452;
const NOFOLLOW: u64 = libc::AT_SYMLINK_NOFOLLOW as u64;
const EMPTY_PATH: u64 = libc::AT_EMPTY_PATH as u64;

#[rustfmt::skip]
pub(super) const CALLS: &[c_long] = &[
    libc::SYS_fchmod, libc::SYS_fchmodat, SYS_FCHMODAT2, libc::SYS_fchown, libc::SYS_fchownat, libc::SYS_utimensat,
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

/// `caller` is its folder under `/proc`.
pub(super) fn change(
    caller: &OwnedFd,
    call: &seccomp_data,
    writable: &[PathGrant],
) -> nix::Result<()> {
    let memory = Memory(caller);
    let [a, b, c, d, e, _] = call.args;
    #[cfg(target_arch = "x86_64")]
    let cwd = libc::AT_FDCWD as u64;
    let unless_null = |path: u64| (path != 0).then_some(path);
    let (start, path, flags, change) = match c_long::from(call.nr) {
        libc::SYS_fchmod => (a, None, 0, Change::Mode(b)),
        libc::SYS_fchmodat => (a, Some(b), 0, Change::Mode(c)),
        SYS_FCHMODAT2 => (a, Some(b), d, Change::Mode(c)),
        libc::SYS_fchown => (a, None, 0, Change::Owner(b, c)),
        libc::SYS_fchownat => (a, Some(b), e, Change::Owner(c, d)),
        libc::SYS_utimensat => (a, unless_null(b), d, memory.times(c, Some(1))?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => (cwd, Some(a), 0, Change::Mode(b)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chown => (cwd, Some(a), 0, Change::Owner(b, c)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lchown => (cwd, Some(a), NOFOLLOW, Change::Owner(b, c)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_utime => (cwd, Some(a), 0, memory.times(b, None)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_utimes => (cwd, Some(a), 0, memory.times(b, Some(1000))?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_futimesat => (a, unless_null(b), 0, memory.times(c, Some(1000))?),
        _ => return Err(Errno::ENOSYS),
    };
    let path = path.map(|address| memory.path(address)).transpose()?;
    let file = resolve(caller, start as i32, path.as_deref(), flags)?;
    if !writable.iter().any(|grant| grant.contains(&file)) {
        return Err(Errno::EPERM);
    }
    apply(&file, change)
}

fn resolve(caller: &OwnedFd, start: i32, path: Option<&CStr>, flags: u64) -> nix::Result<OwnedFd> {
    let look = OFlag::O_PATH | OFlag::O_CLOEXEC;
    let callers = |number: i32| match number {
        libc::AT_FDCWD => openat(caller, "cwd", look, Mode::empty()),
        _ => {
            openat(caller, &*format!("fd/{number}"), look, Mode::empty()).map_err(|_| Errno::EBADF)
        }
    };
    let Some(path) = path.filter(|path| !path.is_empty() || flags & EMPTY_PATH == 0) else {
        return callers(start);
    };
    // This is how glibc changes a file through an `O_PATH` descriptor. Here, `self` would be the host.
    if let Some(number) =
        path.to_str().ok().and_then(|path| path.strip_prefix("/proc/self/fd/")?.parse().ok())
    {
        return callers(number);
    }
    let last_link = if flags & NOFOLLOW == 0 { OFlag::empty() } else { OFlag::O_NOFOLLOW };
    let how = OpenHow::new().flags(look | last_link).resolve(ResolveFlag::RESOLVE_NO_MAGICLINKS);
    if path.to_bytes().starts_with(b"/") {
        openat2(AT_FDCWD, path, how)
    } else {
        openat2(callers(start)?, path, how)
    }
}

/// A path under `/proc/self/fd` ends at the file itself, even if that is a link.
fn apply(file: &OwnedFd, change: Change) -> nix::Result<()> {
    let itself = fd::proc_path(file);
    match change {
        Change::Mode(mode) => {
            let mode = Mode::from_bits_truncate(mode as u32);
            let is_folder = fd::file_type(&fstat(file)?) == SFlag::S_IFDIR;
            if mode.intersects(Mode::S_ISUID | Mode::S_ISGID) && !is_folder {
                return Err(Errno::EPERM);
            }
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

/// Of the process with this folder under `/proc`.
struct Memory<'a>(&'a OwnedFd);

impl Memory<'_> {
    /// As much as is mapped there.
    fn read<'a>(&self, address: u64, buffer: &'a mut [u8]) -> nix::Result<&'a [u8]> {
        let memory = openat(self.0, "mem", OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())?;
        let count =
            nix::sys::uio::pread(memory, buffer, address as i64).map_err(|_| Errno::EFAULT)?;
        Ok(&buffer[..count])
    }

    fn path(&self, address: u64) -> nix::Result<CString> {
        let mut buffer = [0; libc::PATH_MAX as usize];
        CStr::from_bytes_until_nul(self.read(address, &mut buffer)?)
            .map(Into::into)
            .map_err(|_| Errno::ENAMETOOLONG)
    }

    /// Two times, each in seconds and, if `unit` is given, a fraction in units of that many nanoseconds.
    fn times(&self, address: u64, unit: Option<i64>) -> nix::Result<Change> {
        if address == 0 {
            return Ok(Change::Times([TimeSpec::UTIME_NOW; 2]));
        }
        let mut buffer = [0; 32];
        let (words, _) = self.read(address, &mut buffer)?.as_chunks();
        let word = |index: usize| {
            words.get(index).map(|&bytes| i64::from_ne_bytes(bytes)).ok_or(Errno::EFAULT)
        };
        let time = |index: usize| match unit {
            Some(unit) => {
                Ok(TimeSpec::new(word(2 * index)?, word(2 * index + 1)?.saturating_mul(unit)))
            }
            None => word(index).map(|seconds| TimeSpec::new(seconds, 0)),
        };
        Ok(Change::Times([time(0)?, time(1)?]))
    }
}
