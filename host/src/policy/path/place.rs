//! What a path turned out to name, held so that nobody resolves the path again.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, Stat, fstat, open, openat, openat2};
use rustix::io::{Errno, Result};

use super::excluded::Excluded;
use crate::base::fd;

/// Holds a name without opening it for any access, or following it.
pub(super) const LOOK: OFlags = OFlags::PATH.union(OFlags::CLOEXEC).union(OFlags::NOFOLLOW);

/// A file's device and inode.
pub(crate) type Identity = (u64, u64);

pub(crate) fn identity(stat: &Stat) -> Identity {
    (stat.st_dev, stat.st_ino)
}

pub(crate) fn file_type(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

#[derive(Debug)]
pub(crate) enum Found {
    /// A name in a folder. It is vacant if there is no `stat`.
    Entry { folder: Arc<OwnedFd>, name: OsString, stat: Option<Stat> },
    /// A grant itself, or a folder that was named by `.` or `..`. It cannot be removed or renamed.
    Held(Arc<OwnedFd>, Stat),
    /// It lies within a grant, but leads nowhere.
    Unreachable(Errno),
}

#[derive(Debug)]
pub(crate) struct Place {
    pub found: Found,
    /// Its absolute path, with no links.
    pub real: PathBuf,
    /// True if the path ended in a slash.
    pub must_be_folder: bool,
    /// What was excluded when the place was found.
    pub excluded: Arc<Excluded>,
    /// Whether paths that go on from here may enter grants that have a new name.
    pub(super) sees_renamed: bool,
}

/// An open folder that paths can start from. Their `..` may not climb out of it.
#[derive(Clone, Debug)]
pub(crate) struct Folder {
    pub fd: Arc<OwnedFd>,
    /// Where it was when it was opened. That stays true of every folder that holds an exclusion,
    /// because those cannot be renamed, and any other can only move between write grants.
    pub real: PathBuf,
    /// The path by which the guest opened it.
    pub name: PathBuf,
    pub(super) sees_renamed: bool,
}

impl Place {
    /// What is there.
    pub fn stat(&self) -> Result<&Stat> {
        match &self.found {
            Found::Entry { stat: Some(stat), .. } | Found::Held(_, stat) => {
                let is_folder = file_type(stat) == FileType::Directory;
                if self.must_be_folder && !is_folder { Err(Errno::NOTDIR) } else { Ok(stat) }
            }
            Found::Entry { stat: None, .. } => Err(Errno::NOENT),
            Found::Unreachable(errno) => Err(*errno),
        }
    }

    pub fn is_folder(&self) -> bool {
        self.stat().is_ok_and(|stat| file_type(stat) == FileType::Directory)
    }

    pub fn is_vacant(&self) -> bool {
        matches!(self.found, Found::Entry { stat: None, .. })
    }

    /// Opens it, following no link and never blocking. `flags` must not truncate: until this has
    /// returned, the file may be an excluded one that was just moved here.
    pub fn open(&self, flags: OFlags) -> Result<(OwnedFd, Stat)> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
        let mode = Mode::from_raw_mode(0o666);
        let (opened, expected) = match &self.found {
            Found::Entry { stat: None, .. } if self.must_be_folder => {
                return Err(if flags.contains(OFlags::CREATE) {
                    Errno::ISDIR
                } else {
                    Errno::NOENT
                });
            }
            Found::Entry { folder, name, stat } => {
                stat.map(|_| self.stat()).transpose()?;
                (openat(folder, name, flags | OFlags::NOFOLLOW, mode)?, stat.as_ref())
            }
            Found::Held(held, _) => {
                let stat = self.stat()?;
                (open(fd::proc_path(held), flags, mode)?, Some(stat))
            }
            Found::Unreachable(errno) => return Err(*errno),
        };
        // With no exclusions, what a plain read could find in its place needs no second look.
        let only_reads = !flags.intersects(OFlags::RWMODE | OFlags::PATH | OFlags::CREATE);
        if let Some(stat) = expected.filter(|it| file_type(it) == FileType::RegularFile)
            && only_reads
            && self.excluded.is_empty()
        {
            return Ok((opened, *stat));
        }
        let stat = fstat(&opened)?;
        let was_swapped = expected.map(identity) != Some(identity(&stat));
        if was_swapped && self.excluded.has_file(&stat) {
            return Err(Errno::PERM);
        }
        Ok((opened, stat))
    }

    /// Holds it, without opening it for any access.
    pub fn pin(&self) -> Result<(OwnedFd, Stat)> {
        self.open(OFlags::PATH)
    }

    /// `opened` is this place's folder, which the guest knows as `name`.
    pub fn into_folder(self, opened: OwnedFd, name: PathBuf) -> Folder {
        Folder { fd: opened.into(), real: self.real, name, sees_renamed: self.sees_renamed }
    }
}

/// Holds what is at `rest` beneath `root`, following no link. `rest` has no `..`.
pub(super) fn pin_beneath(root: impl AsFd, rest: &Path, flags: OFlags) -> Result<OwnedFd> {
    let mut names = rest.iter();
    let last = names.next_back().unwrap_or(".".as_ref());
    if !names.as_path().as_os_str().is_empty() {
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        match openat2(&root, rest, LOOK | flags, Mode::empty(), resolve) {
            // systemd's RestrictSUIDSGID= and older container runtimes refuse the call.
            Err(Errno::NOSYS | Errno::PERM) => {}
            result => return result,
        }
    }
    let mut folder: Option<OwnedFd> = None;
    for name in names {
        let parent = folder.as_ref().map_or(root.as_fd(), AsFd::as_fd);
        folder = Some(openat(parent, name, LOOK | OFlags::DIRECTORY, Mode::empty())?);
    }
    openat(folder.as_ref().map_or(root.as_fd(), AsFd::as_fd), last, LOOK | flags, Mode::empty())
}
