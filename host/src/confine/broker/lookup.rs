//! Resolves a path as the caller of a system call would: in its root, and with its `/proc/self`.
//!
//! This only finds a file. Whether the caller may have it is decided afterwards, on the descriptor.

use std::ffi::{OsStr, OsString};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat, openat2, readlinkat};
use nix::sys::stat::{Mode, SFlag, fstat};

use super::syscall::Syscall;
use crate::base::fd;
use crate::confine::sys::identity::mount_id;
use crate::confine::sys::procfs::is_in_proc;

/// As in the kernel.
const MAX_LINKS: usize = 40;
const PROC_ROOT_INODE: u64 = 1;
const LOOK: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);

pub(crate) enum Found {
    Existing(OwnedFd),
    /// Nothing yet, in a folder that exists.
    Vacant {
        folder: OwnedFd,
        name: OsString,
    },
}

impl Syscall {
    /// Holds what `path` names, from the caller's descriptor `start` if it is relative. `follow` is
    /// about a link at its end.
    pub fn resolve(&self, start: RawFd, path: &Path, follow: bool) -> nix::Result<OwnedFd> {
        // A path with no links means the same to anyone, and takes one call.
        let last_link = if follow { OFlag::empty() } else { OFlag::O_NOFOLLOW };
        let how = OpenHow::new().flags(LOOK | last_link).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        let direct = match path.as_os_str().as_bytes() {
            [b'/', rest @ ..] if !rest.is_empty() && !rest.starts_with(b"/") => {
                openat2(self.jail().root()?, rest, how)
            }
            [b'/', ..] => Err(Errno::ELOOP),
            _ => openat2(self.descriptor(start)?, path, how),
        };
        if matches!(direct, Ok(_) | Err(Errno::ENOENT)) {
            return direct;
        }
        match self.locate(start, path, follow)? {
            Found::Existing(file) => Ok(file),
            Found::Vacant { .. } => Err(Errno::ENOENT),
        }
    }

    /// The same for a path whose last part need not exist.
    pub fn locate(&self, start: RawFd, path: &Path, follow: bool) -> nix::Result<Found> {
        self.locate_within(start, path, follow, ResolveFlag::empty())
    }

    /// The same within the limits that `openat2` can ask for.
    pub(super) fn locate_within(
        &self,
        start: RawFd,
        path: &Path,
        follow: bool,
        limits: ResolveFlag,
    ) -> nix::Result<Found> {
        let is_rooted = limits.contains(ResolveFlag::RESOLVE_IN_ROOT);
        let root = || if is_rooted { self.descriptor(start) } else { self.jail().root() };
        let here = if path.is_absolute() { root() } else { self.descriptor(start) }?;
        let mount = limits.contains(ResolveFlag::RESOLVE_NO_XDEV).then(|| mount_id(&here));
        let mut walk = Walk {
            call: self,
            root: &root,
            limits,
            here,
            pending: Vec::new(),
            depth: 0,
            links: 0,
            is_in_own_proc: false,
        };
        walk.queue(path.as_os_str())?;
        while let Some(name) = walk.pending.pop() {
            let is_last = walk.pending.is_empty();
            match openat(&walk.here, &*name, LOOK | OFlag::O_NOFOLLOW, Mode::empty()) {
                Err(Errno::ENOENT) if is_last => {
                    return Ok(Found::Vacant { folder: walk.here, name });
                }
                Ok(link) if (follow || !is_last) && fd::is(&link, SFlag::S_IFLNK) => {
                    walk.follow(&link, &name)?;
                }
                next => walk.step(next?, &name)?,
            }
            if mount.is_some_and(|mount| mount != mount_id(&walk.here)) {
                return Err(Errno::EXDEV);
            }
        }
        Ok(Found::Existing(walk.here))
    }
}

struct Walk<'a> {
    call: &'a Syscall,
    root: &'a dyn Fn() -> nix::Result<OwnedFd>,
    limits: ResolveFlag,
    here: OwnedFd,
    /// The next name is last.
    pending: Vec<OsString>,
    /// How far beneath its start it is.
    depth: usize,
    links: usize,
    /// Within the caller's folder in the host's `/proc`, which stands in for its `/proc/self`.
    is_in_own_proc: bool,
}

impl Walk<'_> {
    fn is_scoped(&self) -> bool {
        self.limits.intersects(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_IN_ROOT)
    }

    fn queue(&mut self, path: &OsStr) -> nix::Result<()> {
        let path = path.as_bytes();
        if path.is_empty() {
            return Err(Errno::ENOENT);
        }
        if path.starts_with(b"/") && self.limits.contains(ResolveFlag::RESOLVE_BENEATH) {
            return Err(Errno::EXDEV);
        }
        // A final slash asks for a folder, as a final `.` does.
        self.pending.extend(path.ends_with(b"/").then(|| ".".into()));
        let names = path.rsplit(|&byte| byte == b'/').filter(|name| !name.is_empty());
        self.pending.extend(names.map(|name| OsStr::from_bytes(name).into()));
        Ok(())
    }

    fn step(&mut self, next: OwnedFd, name: &OsStr) -> nix::Result<()> {
        match name.as_bytes() {
            b"." => {}
            // It would lead into the host's tree, which has no masks.
            b".." if self.is_in_own_proc => return Err(Errno::EACCES),
            b".." if self.depth == 0 && self.is_scoped() => {
                let stays = self.limits.contains(ResolveFlag::RESOLVE_IN_ROOT);
                return if stays { Ok(()) } else { Err(Errno::EXDEV) };
            }
            b".." => self.depth = self.depth.saturating_sub(1),
            _ => self.depth += 1,
        }
        self.here = next;
        Ok(())
    }

    fn follow(&mut self, link: &OwnedFd, name: &OsStr) -> nix::Result<()> {
        self.links += 1;
        if self.links > MAX_LINKS || self.limits.contains(ResolveFlag::RESOLVE_NO_SYMLINKS) {
            return Err(Errno::ELOOP);
        }
        if is_in_proc(link) {
            if fstat(&self.here)?.st_ino != PROC_ROOT_INODE {
                return self.follow_to_held_file(name);
            }
            if name == "self" || name == "thread-self" {
                self.here = openat(self.call.caller()?, ".", LOOK, Mode::empty())?;
                self.is_in_own_proc = true;
                return Ok(());
            }
        }
        let target = readlinkat(link, "")?;
        self.queue(&target)?;
        if target.as_bytes().starts_with(b"/") {
            (self.here, self.depth) = ((self.root)()?, 0);
        }
        Ok(())
    }

    /// A link such as `fd/3` or `cwd` leads to what a process holds. Only the caller's are followed.
    fn follow_to_held_file(&mut self, name: &OsStr) -> nix::Result<()> {
        let is_allowed = !self.limits.contains(ResolveFlag::RESOLVE_NO_MAGICLINKS);
        if !self.is_in_own_proc || !is_allowed || self.is_scoped() {
            return Err(Errno::ELOOP);
        }
        self.here = openat(&self.here, name, LOOK, Mode::empty())?;
        self.is_in_own_proc = is_in_proc(&self.here);
        Ok(())
    }
}
