//! The calls that take a path. Each asks the gate, and then acts on the folder and the name that the
//! gate checked, following no link.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Timestamps};
use rustix::io::{Errno, Result};

use super::{Descriptor, File, Files, Listing, Metadata};
use crate::base::fd;
use crate::gate::Passed;
use crate::policy::{Access, Found, Operation, PathRequest, Place, Start, file_type};

/// Linux's own limit.
pub(super) const MAX_PATH: usize = 4096;

/// A path, and the descriptor that it starts from.
#[derive(Clone, Copy)]
pub(crate) struct At<'a> {
    pub base: &'a Descriptor,
    pub path: &'a [u8],
}

impl<'a> At<'a> {
    fn start(self) -> Result<(Start<'a>, Cow<'a, Path>)> {
        let path = Path::new(OsStr::from_bytes(self.path));
        let (start, base) = match self.base {
            Descriptor::Name { name, is_exact: true } => (Start::Exact, &**name),
            Descriptor::Name { name, is_exact: false } => (Start::Unknown, &**name),
            Descriptor::Folder(folder) => (Start::Folder(folder), &*folder.name),
            Descriptor::File(_) => return Err(Errno::NOTDIR),
        };
        match self.path {
            [] => return Err(Errno::NOENT),
            [b'/', ..] => return Err(Errno::PERM),
            _ if base.as_os_str().len() + self.path.len() >= MAX_PATH => {
                return Err(Errno::NAMETOOLONG);
            }
            _ if self.path.contains(&0) => return Err(Errno::INVAL),
            _ => {}
        }
        let path = match start {
            Start::Folder(_) => path.into(),
            _ if base.as_os_str().is_empty() => path.into(),
            _ if self.path == b"." => base.into(),
            _ => base.join(path).into(),
        };
        Ok((start, path))
    }

    fn last_name(self) -> &'a [u8] {
        self.path.rsplit(|&byte| byte == b'/').find(|name| !name.is_empty()).unwrap_or_default()
    }

    /// As in Linux, a trailing slash has a link followed whatever the flags say.
    fn follows(self, follow: bool) -> bool {
        follow || self.path.ends_with(b"/")
    }
}

impl Files {
    async fn pass(
        &self,
        at: At<'_>,
        access: Access,
        operation: Operation,
        follow: bool,
    ) -> Result<(Passed, PathBuf)> {
        let (start, path) = at.start()?;
        self.gate.path(&PathRequest { access, operation, start, path: &path, follow }).await
    }

    async fn writable(&self, at: At<'_>, operation: Operation, follow: bool) -> Result<Place> {
        match self.pass(at, Access::Write, operation, follow).await?.0 {
            Passed::Place(place) => Ok(place),
            Passed::OnTheWay => Err(Errno::PERM),
        }
    }

    /// What a guest that may list there would find, with nothing recorded.
    fn glance(&self, at: At<'_>, follow: bool) -> Option<Metadata> {
        let (start, path) = at.start().ok()?;
        let (access, operation) = (Access::List, Operation::Stat);
        let request = PathRequest { access, operation, start, path: &path, follow };
        match self.gate.policy().decide_path(&request).outcome {
            Ok(place) => place.stat().ok().map(Into::into),
            Err(refusal) => refusal.is_on_the_way.then(|| Metadata::of_folder_on_the_way(&path)),
        }
    }

    pub async fn open(&self, at: At<'_>, flags: OFlags) -> Result<Descriptor> {
        let mode = flags & OFlags::RWMODE;
        let creates = flags.contains(OFlags::CREATE);
        let changes = creates || flags.contains(OFlags::TRUNC);
        if changes && flags.contains(OFlags::DIRECTORY) {
            return Err(Errno::INVAL);
        }
        let is_exclusive = creates && flags.contains(OFlags::EXCL);
        let follow = at.follows(!flags.contains(OFlags::NOFOLLOW)) && !is_exclusive;
        // Opening a folder takes only the right to list it. The gate asks for more if it is a file.
        let access = if changes || mode != OFlags::RDONLY { Access::Write } else { Access::List };
        let operation = if creates { Operation::Create } else { Operation::Open };
        let (passed, name) = self.pass(at, access, operation, follow).await?;
        let Passed::Place(place) = passed else {
            return Ok(Descriptor::Name { name: name.into(), is_exact: true });
        };

        if creates && place.must_be_folder {
            reachable(&place)?;
            return Err(Errno::ISDIR);
        }
        let expected = place.stat().ok().map(file_type);
        if is_exclusive && expected.is_some() {
            return Err(Errno::EXIST);
        }
        // Opening one would wake whoever waits at its other end, and WASI cannot use it anyway.
        if matches!(expected, Some(FileType::Fifo | FileType::Socket)) {
            return Err(Errno::OPNOTSUPP);
        }
        let mut os_flags = flags - OFlags::TRUNC - OFlags::NOFOLLOW;
        if mode == OFlags::RDONLY && flags.contains(OFlags::TRUNC) {
            os_flags |= OFlags::RDWR;
        }
        // It was allowed as a folder, so a file that has taken its place must not be opened.
        if expected == Some(FileType::Directory) && !creates {
            os_flags |= OFlags::DIRECTORY;
        }
        let (opened, stat) = place.open(os_flags)?;
        let mut opened_as = Metadata::from(&stat);
        match opened_as.file_type {
            FileType::Directory => {
                return Ok(Descriptor::Folder(place.into_folder(opened, name).into()));
            }
            // Truncating a file that is empty already still sets its times, as a stamp file needs.
            FileType::RegularFile
                if flags.contains(OFlags::TRUNC) && (expected.is_some() || opened_as.size > 0) =>
            {
                fs::ftruncate(&opened, 0)?;
                opened_as.size = 0;
            }
            _ => {}
        }
        let file = File {
            fd: opened,
            real: place.real,
            opened_as,
            is_readable: mode != OFlags::WRONLY,
            is_writable: mode != OFlags::RDONLY,
            usage: self.usage.clone(),
            budget: self.budget.clone(),
        };
        Ok(Descriptor::File(file.into()))
    }

    pub async fn list(&self, folder: &Descriptor) -> Result<Listing> {
        let (passed, _) = self.pass(folder.itself(), Access::List, Operation::List, true).await?;
        let Passed::Place(place) = passed else { return Err(Errno::PERM) };
        let (opened, _) = place.open(OFlags::RDONLY | OFlags::DIRECTORY)?;
        Ok(Listing::new(opened, place.real, place.excluded))
    }

    pub async fn stat_at(&self, at: At<'_>, follow: bool) -> Result<Metadata> {
        match self.pass(at, Access::List, Operation::Stat, at.follows(follow)).await? {
            (Passed::Place(place), _) => place.stat().map(Into::into),
            (Passed::OnTheWay, name) => Ok(Metadata::of_folder_on_the_way(&name)),
        }
    }

    /// For telling files apart. A libc asks this of each name in a listing, so it is recorded only
    /// where it fails.
    pub async fn identify_at(&self, at: At<'_>, follow: bool) -> Result<Metadata> {
        match self.glance(at, at.follows(follow)) {
            Some(metadata) => Ok(metadata),
            None => Box::pin(self.stat_at(at, follow)).await,
        }
    }

    pub async fn read_link(&self, at: At<'_>) -> Result<Vec<u8>> {
        let (passed, _) =
            self.pass(at, Access::List, Operation::ReadLink, at.follows(false)).await?;
        let Passed::Place(place) = passed else { return Err(Errno::INVAL) };
        place.stat()?;
        let Found::Entry { folder, name, .. } = &place.found else { return Err(Errno::INVAL) };
        Ok(fs::readlinkat(folder, name, Vec::new())?.into_bytes())
    }

    pub async fn set_times_at(&self, at: At<'_>, follow: bool, times: &Timestamps) -> Result<()> {
        let (pinned, _) = self.writable(at, Operation::Change, at.follows(follow)).await?.pin()?;
        // A path under /proc/self/fd ends at the file itself, even if that is a link.
        fs::utimensat(fs::CWD, fd::proc_path(&pinned), times, AtFlags::empty())
    }

    pub async fn create_folder(&self, at: At<'_>) -> Result<()> {
        // `create_dir_all` tries each folder above its own, and expects to hear that they exist.
        let is_granted = || {
            let (start, path) = at.start().ok()?;
            let (access, operation) = (Access::Write, Operation::MakeFolder);
            let request = PathRequest { access, operation, start, path: &path, follow: false };
            self.gate.policy().decide_path(&request).outcome.ok()
        };
        if self.glance(at, false).is_some() && is_granted().is_none() {
            return Err(Errno::EXIST);
        }
        let place = self.writable(at, Operation::MakeFolder, false).await?;
        let (folder, name) = entry(&place, Errno::EXIST)?;
        fs::mkdirat(folder, name, Mode::from_raw_mode(0o777))
    }

    pub async fn remove_folder(&self, at: At<'_>) -> Result<()> {
        let place = self.writable(at, Operation::Remove, false).await?;
        let if_held = match at.last_name() {
            b"." => Errno::INVAL,
            b".." => Errno::NOTEMPTY,
            _ => Errno::BUSY,
        };
        let (folder, name) = entry(&place, if_held)?;
        fs::unlinkat(folder, name, AtFlags::REMOVEDIR)
    }

    pub async fn remove_file(&self, at: At<'_>) -> Result<()> {
        let place = self.writable(at, Operation::Remove, false).await?;
        let (folder, name) =
            entry(&place, if place.is_folder() { Errno::ISDIR } else { Errno::BUSY })?;
        fs::unlinkat(folder, name, AtFlags::empty())
    }

    pub async fn rename(&self, from: At<'_>, to: At<'_>) -> Result<()> {
        let from = self.writable(from, Operation::RenameFrom, false).await?;
        let to = self.writable(to, Operation::RenameTo, false).await?;
        reachable(&from).and(reachable(&to))?;
        self.gate.move_folder(&from, &to)?;
        let (from, to) = (entry(&from, Errno::BUSY)?, entry(&to, Errno::BUSY)?);
        fs::renameat(from.0, from.1, to.0, to.1)
    }

    /// The file must be writable already, or its new name would make it so.
    pub async fn hard_link(&self, from: At<'_>, follow: bool, to: At<'_>) -> Result<()> {
        let from = self.writable(from, Operation::LinkFrom, from.follows(follow)).await?;
        let (pinned, _) = from.pin()?;
        let to = self.writable(to, Operation::LinkTo, false).await?;
        let (folder, name) = entry(&to, Errno::EXIST)?;
        fs::linkat(fs::CWD, fd::proc_path(&pinned), folder, name, AtFlags::SYMLINK_FOLLOW)
    }

    /// WASI allows no absolute target.
    pub async fn symlink(&self, target: &[u8], at: At<'_>) -> Result<()> {
        if target.starts_with(b"/") {
            return Err(Errno::PERM);
        }
        if target.len() >= MAX_PATH {
            return Err(Errno::NAMETOOLONG);
        }
        let place = self.writable(at, Operation::LinkTo, false).await?;
        let (folder, name) = entry(&place, Errno::EXIST)?;
        fs::symlinkat(target, folder, name)
    }
}

/// Fails if the folder that would hold `place` could not be reached.
fn reachable(place: &Place) -> Result<()> {
    if let Found::Unreachable(errno) = place.found { Err(errno) } else { Ok(()) }
}

/// For the calls that make or remove a name. They never follow it, even with its trailing slash.
/// `if_held` is the error for a grant itself, which is like a mount point.
fn entry(place: &Place, if_held: Errno) -> Result<(&OwnedFd, OsString)> {
    match &place.found {
        Found::Entry { folder, name, .. } => {
            let mut name = name.clone();
            name.push(if place.must_be_folder { "/" } else { "" });
            Ok((folder, name))
        }
        Found::Held(..) => Err(if_held),
        Found::Unreachable(errno) => Err(*errno),
    }
}
