//! Tells files and mounts apart. None of this allocates.

use std::os::fd::AsFd;

use rustix::fs::{AtFlags, StatxFlags, fstat, statx};

/// A file's device and inode. It stays unique for as long as the file is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileId(u64, u64);

impl FileId {
    /// Of what `path` names, without following a link at its end.
    pub fn at(path: impl rustix::path::Arg) -> nix::Result<Self> {
        Self::within(rustix::fs::CWD, path)
    }

    /// The same for a path that starts at `folder`.
    pub fn within(folder: impl AsFd, path: impl rustix::path::Arg) -> nix::Result<Self> {
        let stat = rustix::fs::statat(folder, path, AtFlags::SYMLINK_NOFOLLOW);
        stat.map(|stat| Self(stat.st_dev, stat.st_ino)).map_err(super::raw::errno)
    }

    pub fn in_stat(stat: &nix::sys::stat::FileStat) -> Self {
        Self(stat.st_dev, stat.st_ino)
    }

    pub fn of(file: impl AsFd) -> nix::Result<Self> {
        fstat(file).map(|stat| Self(stat.st_dev, stat.st_ino)).map_err(super::raw::errno)
    }
}

/// The mount through which `file` was reached.
pub(crate) fn mount_id(file: impl AsFd) -> Option<u64> {
    statx(file, c"", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID).ok().map(|stat| stat.stx_mnt_id)
}
