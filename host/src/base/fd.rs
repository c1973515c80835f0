//! What a descriptor refers to.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;

use nix::fcntl::{FcntlArg, OFlag, fcntl, open};
use nix::sys::stat::{FileStat, Mode, SFlag, fstat};

/// A path that names the very file behind `fd`, wherever it has moved.
pub(crate) fn proc_path(fd: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// Opens the same file anew, with an offset and flags of its own.
pub(crate) fn reopen(fd: impl AsFd, flags: OFlag) -> nix::Result<OwnedFd> {
    let flags = flags | OFlag::O_CLOEXEC | OFlag::O_NOCTTY | OFlag::O_NONBLOCK;
    open(&proc_path(&fd), flags, Mode::empty())
}

/// Holds what `path` names now, without opening it for any access.
pub(crate) fn pin(path: &std::path::Path) -> nix::Result<OwnedFd> {
    open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())
}

/// Where the file is now.
pub(crate) fn location(fd: impl AsFd) -> io::Result<PathBuf> {
    std::fs::read_link(proc_path(&fd))
}

pub(crate) fn file_type(stat: &FileStat) -> SFlag {
    SFlag::from_bits_truncate(stat.st_mode) & SFlag::S_IFMT
}

pub(crate) fn is(fd: impl AsFd, wanted: SFlag) -> bool {
    fstat(fd).is_ok_and(|stat| file_type(&stat) == wanted)
}

pub(crate) fn same_file(a: impl AsFd, b: impl AsFd) -> bool {
    matches!((fstat(a), fstat(b)), (Ok(a), Ok(b)) if (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino))
}

pub(crate) fn status_flags(fd: impl AsFd) -> nix::Result<OFlag> {
    fcntl(fd, FcntlArg::F_GETFL).map(OFlag::from_bits_retain)
}
