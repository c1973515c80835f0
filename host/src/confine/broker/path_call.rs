//! The system calls that take a path, decoded. Most have several forms, which differ only in the order
//! of their arguments.

use std::os::fd::RawFd;
use std::path::PathBuf;

use nix::libc::*;

use super::syscall::Syscall;
use crate::confine::seccomp::rules::newer::SYS_fchmodat2;

/// One path of a call. It is still in the caller's memory.
#[derive(Clone, Copy)]
pub(crate) struct PathArgument {
    /// The caller's descriptor at which a relative path starts, or `AT_FDCWD`.
    pub start: RawFd,
    /// Whether a link at the end of the path is followed.
    pub follows_link: bool,
    /// None if the call has no path, and is about `start` itself.
    address: Option<u64>,
    /// True under `AT_EMPTY_PATH`, with which an empty path means `start` itself.
    may_be_empty: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum PathCall {
    Open {
        at: PathArgument,
        flags: c_int,
        mode: u64,
    },
    /// `openat2`, whose flags are in a structure of `size` bytes at the address `how`.
    OpenHow {
        at: PathArgument,
        how: u64,
        size: u64,
    },
    Truncate {
        at: PathArgument,
        length: i64,
    },
    Execute(PathArgument),
    MakeFolder(PathArgument),
    MakeNode {
        at: PathArgument,
        mode: u64,
    },
    MakeSymlink(PathArgument),
    Remove(PathArgument),
    Rename {
        from: PathArgument,
        to: PathArgument,
    },
    Link {
        from: PathArgument,
        to: PathArgument,
    },
    Change(PathArgument, Change),
}

/// A change to a file's metadata.
#[derive(Clone, Copy)]
pub(crate) enum Change {
    Mode(u64),
    Owner {
        user: u64,
        group: u64,
    },
    /// Two times at `address`, each in seconds. With a `unit`, each also has a fraction, in units of
    /// that many nanoseconds.
    Times {
        address: u64,
        unit: Option<i64>,
    },
}

impl PathCall {
    /// The calls that decode to [`Self::Change`].
    #[rustfmt::skip]
    pub const CHANGES: &[c_long] = &[
        SYS_fchmod, SYS_fchmodat, SYS_fchmodat2, SYS_fchown, SYS_fchownat, SYS_utimensat,
        #[cfg(target_arch = "x86_64")] SYS_chmod,
        #[cfg(target_arch = "x86_64")] SYS_chown,
        #[cfg(target_arch = "x86_64")] SYS_lchown,
        #[cfg(target_arch = "x86_64")] SYS_utime,
        #[cfg(target_arch = "x86_64")] SYS_utimes,
        #[cfg(target_arch = "x86_64")] SYS_futimesat,
    ];

    /// The calls that decode to anything else.
    #[rustfmt::skip]
    pub const OTHERS: &[c_long] = &[
        SYS_openat, SYS_openat2, SYS_truncate, SYS_execve, SYS_execveat, SYS_mkdirat, SYS_mknodat,
        SYS_symlinkat, SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_linkat,
        #[cfg(target_arch = "x86_64")] SYS_open,
        #[cfg(target_arch = "x86_64")] SYS_creat,
        #[cfg(target_arch = "x86_64")] SYS_mkdir,
        #[cfg(target_arch = "x86_64")] SYS_mknod,
        #[cfg(target_arch = "x86_64")] SYS_symlink,
        #[cfg(target_arch = "x86_64")] SYS_unlink,
        #[cfg(target_arch = "x86_64")] SYS_rmdir,
        #[cfg(target_arch = "x86_64")] SYS_rename,
        #[cfg(target_arch = "x86_64")] SYS_link,
    ];

    /// None for a call that takes no path.
    #[allow(non_upper_case_globals, reason = "the C library names them so")]
    pub fn decode(call: &Syscall) -> Option<Self> {
        let [a, b, c, d, e, _] = call.args;
        let (at, plain, name) = (PathArgument::at, PathArgument::plain, PathArgument::name);
        Some(match call.number {
            SYS_openat => Self::open(at(a, b, 0), c, d),
            SYS_openat2 => Self::OpenHow { at: at(a, b, 0), how: c, size: d },
            SYS_truncate => Self::Truncate { at: plain(a), length: b as i64 },
            SYS_execve => Self::Execute(plain(a)),
            SYS_execveat => Self::Execute(at(a, b, e)),
            SYS_mkdirat => Self::MakeFolder(name(a, b)),
            SYS_mknodat => Self::MakeNode { at: name(a, b), mode: c },
            SYS_symlinkat => Self::MakeSymlink(name(b, c)),
            SYS_unlinkat => Self::Remove(name(a, b)),
            SYS_renameat | SYS_renameat2 => Self::Rename { from: name(a, b), to: name(c, d) },
            SYS_linkat => {
                let follows_link = e as c_int & AT_SYMLINK_FOLLOW != 0;
                Self::Link { from: PathArgument { follows_link, ..at(a, b, e) }, to: name(c, d) }
            }
            SYS_fchmod => Self::Change(PathArgument::descriptor(a), Change::Mode(b)),
            SYS_fchmodat => Self::Change(at(a, b, 0), Change::Mode(c)),
            SYS_fchmodat2 => Self::Change(at(a, b, d), Change::Mode(c)),
            SYS_fchown => {
                Self::Change(PathArgument::descriptor(a), Change::Owner { user: b, group: c })
            }
            SYS_fchownat => Self::Change(at(a, b, e), Change::Owner { user: c, group: d }),
            SYS_utimensat => Self::times(at(a, b, d).or_descriptor(), c, Some(1)),
            _ => return Self::decode_older(call),
        })
    }

    /// The forms that only older architectures have.
    #[cfg(target_arch = "x86_64")]
    #[allow(non_upper_case_globals, reason = "the C library names them so")]
    fn decode_older(call: &Syscall) -> Option<Self> {
        let [a, b, c, ..] = call.args;
        let (plain, name) = (PathArgument::plain, |address| PathArgument::name(CWD, address));
        Some(match call.number {
            SYS_open => Self::open(plain(a), b, c),
            SYS_creat => Self::open(plain(a), (O_WRONLY | O_CREAT | O_TRUNC) as u64, b),
            SYS_mkdir => Self::MakeFolder(name(a)),
            SYS_mknod => Self::MakeNode { at: name(a), mode: b },
            SYS_symlink => Self::MakeSymlink(name(b)),
            SYS_unlink | SYS_rmdir => Self::Remove(name(a)),
            SYS_rename => Self::Rename { from: name(a), to: name(b) },
            SYS_link => Self::Link { from: name(a), to: name(b) },
            SYS_chmod => Self::Change(plain(a), Change::Mode(b)),
            SYS_chown => Self::Change(plain(a), Change::Owner { user: b, group: c }),
            SYS_lchown => Self::Change(name(a), Change::Owner { user: b, group: c }),
            SYS_utime => Self::times(plain(a), b, None),
            SYS_utimes => Self::times(plain(a), b, Some(1000)),
            SYS_futimesat => Self::times(PathArgument::at(a, b, 0).or_descriptor(), c, Some(1000)),
            _ => return None,
        })
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn decode_older(_: &Syscall) -> Option<Self> {
        None
    }

    fn open(at: PathArgument, flags: u64, mode: u64) -> Self {
        let flags = flags as c_int;
        Self::Open { at: at.opened_with(flags), flags, mode }
    }

    fn times(at: PathArgument, address: u64, unit: Option<i64>) -> Self {
        Self::Change(at, Change::Times { address, unit })
    }
}

const CWD: u64 = AT_FDCWD as u64;

impl PathArgument {
    /// `flags` are the call's `AT_` flags.
    fn at(start: u64, address: u64, flags: u64) -> Self {
        Self {
            start: start as RawFd,
            follows_link: flags as c_int & AT_SYMLINK_NOFOLLOW == 0,
            address: Some(address),
            may_be_empty: flags as c_int & AT_EMPTY_PATH != 0,
        }
    }

    fn plain(address: u64) -> Self {
        Self::at(CWD, address, 0)
    }

    /// For a call that is about a name in a folder, and not about what that leads to.
    fn name(start: u64, address: u64) -> Self {
        Self::at(start, address, AT_SYMLINK_NOFOLLOW as u64)
    }

    fn descriptor(number: u64) -> Self {
        Self::at(number, 0, 0).or_descriptor()
    }

    /// For a call in which a null path means the descriptor itself.
    fn or_descriptor(self) -> Self {
        Self { address: self.address.filter(|&address| address != 0), ..self }
    }

    /// The path of an open with these `O_` flags.
    pub fn opened_with(self, flags: c_int) -> Self {
        let must_be_new = flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL;
        Self { follows_link: flags & O_NOFOLLOW == 0 && !must_be_new, ..self }
    }

    /// Copies the path from the caller's memory. None if the call is about `start` itself.
    pub fn read(&self, call: &Syscall) -> nix::Result<Option<PathBuf>> {
        let path = self.address.map(|address| call.path(address)).transpose()?;
        Ok(path.filter(|path| !(self.may_be_empty && path.as_os_str().is_empty())))
    }
}
