//! Resolves a path as the kernel would, but looks only inside the grants.
//!
//! The walk keeps the real path of where it is. Outside the grants it moves by text alone, along the
//! folders that lead to one, so nothing that exists there can change its result. Inside, it opens one
//! name at a time without following links, and reads each link itself.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat, fstat, openat, readlinkat, statat};
use rustix::io::{Errno, Result};

use super::excluded::Excluded;
use super::grant::{bytes, is_within};
use super::index::Alias;
use super::place::{Folder, Found, LOOK, Place, file_type, pin_beneath};
use super::real::MAX_LINKS;
use super::request::{Operation, PathRequest};
use super::tree::{after_names, names};
use crate::policy::{PathGrant, Resolved};

/// Linux's own limit.
const MAX_PATH: usize = 4096;
/// Each `..` has the folders above it looked up again. This bounds the work for one path.
const MAX_LOOKUPS: usize = 16_384;

pub(super) enum End {
    Inside(Place),
    /// An ungranted folder that leads to a grant.
    OnTheWay,
    /// `host_path` is where it would have led, with the rest of it unresolved.
    Outside {
        host_path: Option<PathBuf>,
        exit: Exit,
    },
    /// It is, or goes through, something that may not be read.
    Excluded(PathBuf),
}

/// How a path came to be outside the grants.
#[derive(Clone, PartialEq)]
pub(super) enum Exit {
    NeverInside,
    /// By `..` from this real path.
    DotDot(PathBuf),
    /// By the link at this real path.
    Link(PathBuf),
}

pub(super) struct Walk<'a> {
    policy: &'a Resolved,
    excluded: &'a Arc<Excluded>,
    /// Where the walk is.
    real: PathBuf,
    /// What is at `real`, if it is open.
    held: Option<Arc<OwnedFd>>,
    /// What is left to resolve is `path[done..]`.
    path: Vec<u8>,
    done: usize,
    /// How many bytes at the end of `path` are still the guest's own, and not from a link's target.
    own_bytes: usize,
    /// An open folder that the walk began at, with its real path.
    start: Option<(&'a Path, &'a Arc<OwnedFd>)>,
    /// The length of the real path that `..` may not climb out of.
    floor: Option<usize>,
    /// A grant with a new name is not known by its host path, except to links.
    sees_renamed: bool,
    exit: Exit,
    /// The paths on the way to `real` that are at most this long are known not to be hidden.
    cleared: usize,
    links: usize,
    lookups: usize,
}

impl<'a> Walk<'a> {
    /// `from` is a real path.
    pub fn new(
        policy: &'a Resolved,
        excluded: &'a Arc<Excluded>,
        from: &Path,
        path: &[u8],
    ) -> Self {
        let mut walk = Self::unstarted(policy, excluded, path);
        walk.restart(from, path);
        walk
    }

    pub fn from_folder(
        policy: &'a Resolved,
        excluded: &'a Arc<Excluded>,
        folder: &'a Folder,
        path: &[u8],
    ) -> Self {
        let walk = Self::unstarted(policy, excluded, path).beneath(&folder.real, &folder.fd, path);
        Self { sees_renamed: folder.sees_renamed, ..walk }
    }

    pub fn from_renamed(
        policy: &'a Resolved,
        excluded: &'a Arc<Excluded>,
        grant: &'a PathGrant,
        path: &[u8],
    ) -> Self {
        let walk = Self::unstarted(policy, excluded, path).beneath(&grant.real, &grant.held, path);
        Self { sees_renamed: true, ..walk }
    }

    fn unstarted(policy: &'a Resolved, excluded: &'a Arc<Excluded>, path: &[u8]) -> Self {
        Self {
            policy,
            excluded,
            real: PathBuf::new(),
            held: None,
            path: Vec::new(),
            done: 0,
            own_bytes: path.len(),
            start: None,
            floor: None,
            sees_renamed: false,
            exit: Exit::NeverInside,
            cleared: 0,
            links: 0,
            lookups: 0,
        }
    }

    /// Starts at the open folder `fd`, out of which `..` may not climb.
    fn beneath(self, real: &'a Path, fd: &'a Arc<OwnedFd>, path: &[u8]) -> Self {
        Self {
            real: real.into(),
            held: Some(fd.clone()),
            path: path.into(),
            start: Some((real, fd)),
            floor: Some(bytes(real).len()),
            ..self
        }
    }

    /// Goes on with `path`, from the real path `from`.
    fn restart(&mut self, from: &Path, path: &[u8]) {
        let anchor = self.anchor(from);
        let root = anchor.map_or(from, |grant| &grant.real);
        let between = &bytes(from)[bytes(root).len()..];
        let separator: &[u8] = if between.is_empty() || path.is_empty() { b"" } else { b"/" };
        self.path = [between, separator, path].concat();
        (self.done, self.cleared) = (0, 0);
        self.real = root.into();
        self.held = anchor.map(|grant| grant.held.clone());
    }

    fn anchor(&self, real: &Path) -> Option<&'a PathGrant> {
        self.policy.anchor(real, self.sees_renamed)
    }

    fn leads_to_a_grant(&self) -> bool {
        self.policy.index.by_place(self.sees_renamed).has_within(&self.real)
    }

    /// Resolves the path. Also returns how many of its names came after the one at which the walk ended.
    pub fn run(mut self, request: &PathRequest<'_>) -> (End, usize) {
        let end = loop {
            match self.step(request) {
                Ok(Some(end)) => break end,
                Ok(None) => {}
                Err(errno) => break self.unreachable(errno),
            }
        };
        (end, names(&self.path[self.path.len() - self.own_bytes_left()..]).count())
    }

    fn own_bytes_left(&self) -> usize {
        self.own_bytes.min(self.path.len() - self.done)
    }

    fn step(&mut self, request: &PathRequest<'_>) -> Result<Option<End>> {
        if let Some(end) = self.excluded() {
            return Ok(Some(end));
        }
        let anchor = self.anchor(&self.real);
        if let Some(grant) = anchor {
            if !grant.is_dir && self.done < self.path.len() {
                return Err(Errno::NOTDIR);
            }
            self.skip_ahead(grant);
        }
        let rest = &self.path[self.done..];
        let from = self.done + rest.iter().take_while(|&&byte| byte == b'/').count();
        self.done =
            memchr::memchr(b'/', &self.path[from..]).map_or(self.path.len(), |at| from + at);
        // Where a link has led outside the grants, the guest's own names find no renamed one.
        if anchor.is_none() && self.path.len() - from <= self.own_bytes {
            self.sees_renamed = false;
        }
        match &self.path[from..self.done] {
            b"" => self.finish_here(anchor.is_some()).map(Some),
            b"." => Ok(None),
            b".." => Ok(self.climb(anchor.is_some())),
            name => {
                let name = OsStr::from_bytes(name).to_owned();
                // Linux refuses to create `name/` without a look at what has that name.
                let creates_folder =
                    request.operation == Operation::Create && self.path.ends_with(b"/");
                self.descend(name, request.follow && !creates_folder)
            }
        }
    }

    /// Has the kernel cross a run of plain folders in one call, where nothing in it needs a look.
    fn skip_ahead(&mut self, anchor: &PathGrant) {
        let rest = &self.path[self.done..];
        // It is tried once, so that a link deep in the run does not make the walk quadratic.
        if self.lookups > 0 || memchr::memchr_iter(b'/', rest).nth(1).is_none() {
            return;
        }
        let rest = Path::new(OsStr::from_bytes(rest));
        let Some(run) = rest.strip_prefix("/").unwrap_or(rest).parent() else { return };
        let is_plain = || run.components().all(|part| matches!(part, Component::Normal(_)));
        if run.iter().nth(1).is_none() || !is_plain() {
            return;
        }
        let real: PathBuf = self.real.iter().chain(run).collect();
        let stays_in_grant = self.anchor(&real).is_some_and(|grant| grant.real == anchor.real);
        if self.excluded.is_empty()
            && stays_in_grant
            && let Some(folder) = &self.held
            && let Ok(folder) = pin_beneath(folder, run, OFlags::DIRECTORY)
        {
            self.done = bytes(run).as_ptr_range().end as usize - self.path.as_ptr() as usize;
            (self.real, self.held) = (real, Some(folder.into()));
        }
        self.lookups += 1;
    }

    fn climb(&mut self, is_inside: bool) -> Option<End> {
        if is_inside && self.links == 0 {
            self.exit = Exit::DotDot(self.real.clone());
        }
        if self.floor.is_some_and(|floor| bytes(&self.real).len() <= floor) {
            return Some(End::Outside { host_path: None, exit: Exit::DotDot(self.real.clone()) });
        }
        // The kernel's own `..` would follow a folder that has been moved meanwhile.
        self.real.pop();
        self.held = None;
        None
    }

    /// Without `follow`, a link at the very end of the path is the result.
    fn descend(&mut self, name: std::ffi::OsString, follow: bool) -> Result<Option<End>> {
        let mut real = PathBuf::with_capacity(bytes(&self.real).len() + 1 + name.len());
        real.extend([self.real.as_os_str(), &name]);
        match self.anchor(&real) {
            Some(grant) if grant.real.as_os_str() == real.as_os_str() => {
                (self.real, self.held) = (real, Some(grant.held.clone()));
                return Ok(None);
            }
            Some(_) => {}
            None => {
                (self.real, self.held) = (real, None);
                return Ok((!self.leads_to_a_grant()).then(|| self.outside()));
            }
        }
        let folder = self.open_here();
        self.real = real;
        if let Some(end) = self.excluded() {
            return Ok(Some(end));
        }
        let folder = folder?;
        if bytes(&self.real).len() >= MAX_PATH {
            return Err(Errno::NAMETOOLONG);
        }
        self.spend(1)?;

        if self.path[self.done..].iter().any(|&byte| byte != b'/') {
            return match openat(&folder, &name, LOOK | OFlags::DIRECTORY, Mode::empty()) {
                Ok(next) => {
                    if !self.excluded.is_empty() {
                        self.recognise(&fstat(&next)?);
                    }
                    self.held = Some(next.into());
                    Ok(None)
                }
                Err(Errno::NOTDIR) => self.follow_link(folder, &name, Errno::NOTDIR).map(|()| None),
                Err(errno) => Err(errno),
            };
        }
        let stat = match statat(&folder, &name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => None,
            stat => Some(stat?),
        };
        if follow && stat.is_some_and(|stat| file_type(&stat) == FileType::Symlink) {
            return self.follow_link(folder, &name, Errno::NOENT).map(|()| None);
        }
        stat.inspect(|stat| self.recognise(stat));
        Ok(self.excluded().or_else(|| Some(self.inside(Found::Entry { folder, name, stat }))))
    }

    /// `real` is that of the link. `otherwise` is the error if it is no link.
    fn follow_link(&mut self, folder: Arc<OwnedFd>, name: &OsStr, otherwise: Errno) -> Result<()> {
        let target = readlinkat(&folder, name, Vec::new());
        let target =
            target.map_err(|errno| if errno == Errno::INVAL { otherwise } else { errno })?;
        self.links += 1;
        if self.links > MAX_LINKS {
            return Err(Errno::LOOP);
        }
        self.own_bytes = self.own_bytes_left();
        self.exit = Exit::Link(self.real.clone());
        (self.floor, self.sees_renamed) = (None, true);
        let path = [target.as_bytes(), &self.path[self.done..]].concat();
        if !path.starts_with(b"/") {
            self.real.pop();
            (self.path, self.done, self.held) = (path, 0, Some(folder));
            return Ok(());
        }
        // A grant may have been typed through links that lie outside every grant.
        let aliases = self.policy.index.absolute_aliases.along(Path::new(OsStr::from_bytes(&path)));
        let typed = aliases.filter_map(|(depth, alias)| match alias {
            Alias::Place(real) => Some((&**real, after_names(&path, depth))),
            Alias::Renamed(_) => None,
        });
        let (from, rest) = typed.last().unwrap_or((Path::new("/"), &path));
        self.start = None;
        self.restart(from, rest);
        Ok(())
    }

    /// What is at `real`, which is inside a grant.
    fn open_here(&mut self) -> Result<Arc<OwnedFd>> {
        if let Some(held) = &self.held {
            return Ok(held.clone());
        }
        let anchor = self.anchor(&self.real).ok_or(Errno::NOENT)?;
        let start =
            self.start.filter(|(it, _)| is_within(&self.real, it) && is_within(it, &anchor.real));
        let (root, fd) = start.unwrap_or((&anchor.real, &anchor.held));
        let rest = self.real.strip_prefix(root).or(Err(Errno::NOENT))?;
        let lookups = rest.iter().count();
        let held = if lookups == 0 {
            fd.clone()
        } else {
            pin_beneath(fd, rest, OFlags::DIRECTORY)?.into()
        };
        self.spend(lookups)?;
        Ok(self.held.insert(held).clone())
    }

    fn spend(&mut self, lookups: usize) -> Result<()> {
        self.lookups += lookups;
        if self.lookups > MAX_LOOKUPS { Err(Errno::LOOP) } else { Ok(()) }
    }

    /// Takes an excluded file's own name, whatever name it was reached by.
    fn recognise(&mut self, stat: &Stat) {
        if let Some(name) = self.excluded.own_name(&self.real, stat) {
            (self.real, self.cleared) = (name.into(), 0);
        }
    }

    fn excluded(&mut self) -> Option<End> {
        if self.excluded.is_empty() {
            return None;
        }
        if self.excluded.hides(&self.real, self.cleared) {
            return Some(End::Excluded(self.real.clone()));
        }
        // Its own name is tested once more as a folder above the next, when it is sure to be one.
        self.cleared = self.real.parent().map_or(0, |folder| bytes(folder).len());
        None
    }

    fn finish_here(&mut self, is_inside: bool) -> Result<End> {
        if is_inside {
            let held = self.open_here()?;
            let stat = fstat(&held)?;
            self.recognise(&stat);
            return Ok(self.excluded().unwrap_or_else(|| self.inside(Found::Held(held, stat))));
        }
        let is_known = self.leads_to_a_grant() || self.links == 0 && self.real == self.policy.cwd;
        Ok(if is_known { End::OnTheWay } else { self.outside() })
    }

    fn inside(&mut self, found: Found) -> End {
        End::Inside(Place {
            found,
            real: std::mem::take(&mut self.real),
            must_be_folder: self.path.ends_with(b"/") && self.done < self.path.len(),
            excluded: self.excluded.clone(),
            sees_renamed: self.sees_renamed,
        })
    }

    fn rest(&self) -> impl Iterator<Item = Component<'_>> {
        let rest = Path::new(OsStr::from_bytes(&self.path[self.done..]));
        rest.components().filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir))
    }

    fn fits(&self) -> bool {
        bytes(&self.real).len() + self.path.len() - self.done < MAX_PATH
    }

    fn outside(&self) -> End {
        // Links can make the rest far longer than any path, and explaining a denial walks all of it.
        let host_path = self.fits().then(|| self.real.components().chain(self.rest()).collect());
        End::Outside { host_path, exit: self.exit.clone() }
    }

    /// The rest cannot be looked up, so it is judged by its text.
    fn unreachable(&mut self, errno: Errno) -> End {
        let mut real = self.real.clone();
        for part in self.rest().filter(|_| self.fits()) {
            if part == Component::ParentDir { _ = real.pop() } else { real.push(part) }
        }
        let left_floor = self.floor.is_some_and(|floor| bytes(&real).len() < floor);
        if left_floor || self.anchor(&real).is_none() {
            return End::Outside { host_path: Some(real), exit: Exit::DotDot(self.real.clone()) };
        }
        (self.real, self.cleared) = (real, 0);
        self.excluded().unwrap_or_else(|| self.inside(Found::Unreachable(errno)))
    }
}
