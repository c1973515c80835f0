//! Notices when an excluded name is no longer covered.
//!
//! A process outside can rename or replace a mount point or a folder above it, as an editor does to save
//! a file. The kernel then leaves the name uncovered, so the view must end. The host prepares the guard,
//! and the view's init runs it.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{AtFlags, StatxFlags, statx};
use rustix::io::Errno;

use crate::base::error::{Doing, Error, ErrorKind, Result};
use crate::base::{fd, text};
use crate::confine::sys::identity::FileId;

const NAME_CHANGES: WatchFlags = WatchFlags::MOVE.union(WatchFlags::DELETE);

pub(super) struct Guard {
    /// The host keeps it open too. The last close takes milliseconds, and must not hold up init's exit.
    pub changes: OwnedFd,
    /// Each cover's path from the root, and the id of the mount that must be there.
    covers: Vec<(CString, AtomicU64)>,
    /// Each link's path from the host's root. It is held, so that no other file can get its number.
    links: Vec<(CString, FileId, OwnedFd)>,
    host_root: OwnedFd,
}

impl Guard {
    /// It starts to watch at once, so it misses no change that comes while the view is built.
    pub fn new(covers: &[&Path], links: &[&Path]) -> Result<Self> {
        let changes =
            inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(|errno| {
                shortage("an inotify instance", "max_user_instances, or ulimit -n", errno)
            })?;
        watch_ways(&changes, covers.iter().chain(links).copied())?;
        let hold = |&link: &&Path| {
            let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
            let held = open(link, flags, Mode::empty()).doing(text::path(link))?;
            Ok((from_root(link), FileId::of(&held).doing(text::path(link))?, held))
        };
        Ok(Self {
            changes,
            covers: covers.iter().map(|path| (from_root(path), AtomicU64::new(0))).collect(),
            links: links.iter().map(hold).collect::<Result<_>>()?,
            host_root: fd::pin("/".as_ref()).doing("cannot open /")?,
        })
    }

    /// The descriptors that init needs.
    pub fn descriptors(&self) -> [RawFd; 2] {
        [self.changes.as_raw_fd(), self.host_root.as_raw_fd()]
    }

    // Init calls the rest, so they may not allocate.

    /// Notes that `mount` is the cover with this index.
    pub fn expect(&self, index: usize, mount: BorrowedFd<'_>) -> rustix::io::Result<()> {
        let id = statx(mount, c"", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id;
        self.covers[index].1.store(id, SeqCst);
        Ok(())
    }

    pub fn is_intact(&self, view_root: impl AsFd) -> bool {
        let is_covered = |(path, mount): &(CString, AtomicU64)| {
            let found = statx(&view_root, &**path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::MNT_ID);
            found.is_ok_and(|it| it.stx_mnt_id == mount.load(SeqCst))
        };
        self.covers.iter().all(is_covered)
            && self
                .links
                .iter()
                .all(|(path, id, _)| FileId::within(&self.host_root, &**path) == Ok(*id))
    }
}

/// Watches the folder of each path for changes of names, and every folder above for being moved.
fn watch_ways<'a>(changes: &OwnedFd, paths: impl Iterator<Item = &'a Path>) -> Result<()> {
    let mut wanted = BTreeMap::<&Path, WatchFlags>::new();
    for folder in paths.filter_map(Path::parent) {
        *wanted.entry(folder).or_insert(WatchFlags::MOVE_SELF) |= NAME_CHANGES;
        folder.ancestors().for_each(|step| _ = wanted.entry(step).or_insert(WatchFlags::MOVE_SELF));
    }
    while let Some((folder, events)) = wanted.pop_last() {
        match inotify::add_watch(changes, folder, events) {
            Ok(_) => {}
            // Its own folder reports the move instead.
            Err(Errno::ACCESS) if events == WatchFlags::MOVE_SELF => {
                let above = folder.parent().and_then(|above| wanted.get_mut(above));
                above.into_iter().for_each(|events| *events |= WatchFlags::MOVED_FROM);
            }
            // Where two folders in a row are unreadable, init's regular look must do.
            Err(Errno::ACCESS) if !events.contains(NAME_CHANGES) => {}
            Err(Errno::NOSPC) => {
                return Err(shortage("an inotify watch", "max_user_watches", Errno::NOSPC));
            }
            Err(errno) => {
                return Err(errno)
                    .doing(format_args!("cannot watch {} for changes", text::path(folder)));
            }
        }
    }
    Ok(())
}

fn shortage(what: &str, setting: &str, errno: Errno) -> Error {
    let number = errno.raw_os_error();
    let message = format!(
        "cannot get {what} to watch the exclusions with (os error {number}): raise the sysctl fs.inotify.{setting}"
    );
    Error::new(ErrorKind::LimitExceeded, message)
}

/// A path from the kernel has no NUL. An empty one would fail every check.
fn from_root(path: &Path) -> CString {
    let relative = path.strip_prefix("/").map_or(OsStr::new(""), Path::as_os_str);
    CString::new(relative.as_encoded_bytes()).unwrap_or_default()
}
