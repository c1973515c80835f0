//! The files that a jail's processes may reach: as a Landlock ruleset, and as the broker judges it.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope,
};
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::{FileStat, Mode, fstatat, lstat};
use smallvec::SmallVec;

use super::area::{Area, Basis, Rights, Standing};
use crate::base::error::{Doing, Error, ErrorKind, Result, fail};
use crate::base::{fd, text};
use crate::confine::sys::identity::{FileId, mount_id};
use crate::confine::sys::kernel::{ABI_WITH_SCOPES, ABI_WITH_TRUNCATE};
use crate::policy::Access;

const ABI_WITH_TCP: u32 = ABI_WITH_TRUNCATE + 1;

pub(crate) struct Reach {
    abi: u32,
    allows_tcp: bool,
    /// A ruleset keeps its inodes alive, so their numbers stay unique.
    by_file: HashMap<FileId, Vec<(Access, Basis)>>,
    areas: Vec<Area>,
}

impl Reach {
    pub fn new(areas: Vec<Area>, abi: u32, allows_tcp: bool) -> Result<(Self, OwnedFd)> {
        let abi = abi.min(ABI_WITH_SCOPES);
        let mut reach = Self { abi, allows_tcp, by_file: HashMap::new(), areas: Vec::new() };
        let mut ruleset = reach.empty_ruleset().map_err(landlock_error)?;
        for area in &areas {
            let file = area.file().doing(text::path(&area.path))?;
            let id = FileId::of(&file).doing(text::path(&area.path))?;
            reach.by_file.entry(id).or_default().push((area.access, area.basis));
            ruleset = reach.add(ruleset, &file, area.is_dir, area.rights())?;
        }
        reach.areas = areas;
        Ok((reach, finish(ruleset)?))
    }

    /// The same ruleset, for a child that may also open `streams` again, as `/dev/stdin` does, and
    /// the `terminal` that was made for it.
    pub fn ruleset_with(
        &self,
        streams: &[&OwnedFd],
        terminal: Option<&OwnedFd>,
    ) -> Result<OwnedFd> {
        let mut ruleset = self.empty_ruleset().map_err(landlock_error)?;
        for area in &self.areas {
            if let Some(file) = area.file().ok().filter(|file| !self.areas_at(file).is_empty()) {
                ruleset = self.add(ruleset, &file, area.is_dir, area.rights())?;
            }
        }
        if let Some(terminal) = terminal {
            let rights = AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::IoctlDev;
            ruleset = self.add(ruleset, terminal, false, rights)?;
            // A system without this name for the controlling terminal needs no rule for it.
            if let Ok(controlling) = fd::pin("/dev/tty".as_ref()) {
                ruleset = self.add(ruleset, controlling, false, rights)?;
            }
        }
        for stream in streams {
            let writing = AccessFs::WriteFile | AccessFs::Truncate;
            let rights = match fd::status_flags(stream).doing("a stream")? & OFlag::O_ACCMODE {
                OFlag::O_WRONLY => writing,
                OFlag::O_RDWR => writing | AccessFs::ReadFile,
                _ => AccessFs::ReadFile.into(),
            };
            ruleset = self.add(ruleset, stream, false, rights)?;
        }
        finish(ruleset)
    }

    /// A ruleset that allows sockets to be made in the jail's own folders, and nowhere else.
    pub fn ruleset_for_binding(&self) -> Result<OwnedFd> {
        let handled = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let ruleset = handled.handle_access(AccessFs::MakeSock).and_then(Ruleset::create);
        let mut ruleset = ruleset.map_err(landlock_error)?;
        let private = self.areas.iter().filter(|area| area.basis == Basis::Private);
        for folder in private.filter_map(|area| area.held.as_ref()) {
            ruleset = self.add(ruleset, folder, true, AccessFs::MakeSock.into())?;
        }
        finish(ruleset)
    }

    /// Adds up the areas on the way from `root` to `file`, as Landlock does. It is none of them
    /// unless that way ends at this very file, so a rename meanwhile gains nothing.
    pub fn standing(&self, root: OwnedFd, file: &OwnedFd) -> Standing {
        let mut standing = Standing::default();
        let Some(path) = fd::location(file).ok().filter(|path| path.is_absolute()) else {
            return standing;
        };
        // It has lost the name that it was opened under, whether or not it has another.
        let is_unlinked = path.as_os_str().as_encoded_bytes().ends_with(b" (deleted)");
        let way = if is_unlinked { path.parent().unwrap_or(&path) } else { &path };
        let mut here = root;
        for part in way.components() {
            if let Component::Normal(name) = part {
                let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
                match openat(&here, name, flags, Mode::empty()) {
                    Ok(next) => here = next,
                    Err(_) => break,
                }
            }
            self.areas_at(&here).iter().for_each(|&(access, basis)| standing.enter(access, basis));
        }
        let has_arrived =
            if is_unlinked { mount_id(here) == mount_id(file) } else { fd::same_file(here, file) };
        if !has_arrived {
            standing = Standing::default();
        }
        if !has_arrived || is_unlinked {
            self.areas_at(file).iter().for_each(|&(access, basis)| standing.enter(access, basis));
        }
        standing
    }

    pub fn areas(&self) -> &[Area] {
        &self.areas
    }

    /// The same for the file at `place` beneath `root`, or else beneath the host's own root. It opens
    /// nothing, but a rename meanwhile can mislead it.
    pub fn standing_by_name(
        &self,
        root: Option<&OwnedFd>,
        place: &Path,
        stat: &FileStat,
    ) -> nix::Result<Standing> {
        let look = |folder: &Path| match (root, folder.strip_prefix("/")) {
            (Some(root), Ok(rest)) => {
                fstatat(root, rest, AtFlags::AT_SYMLINK_NOFOLLOW | AtFlags::AT_EMPTY_PATH)
            }
            _ => lstat(folder),
        };
        let mut way = SmallVec::<[FileId; 16]>::from_elem(FileId::in_stat(stat), 1);
        for folder in place.ancestors().skip(1) {
            match look(folder) {
                Ok(folder) => way.push(FileId::in_stat(&folder)),
                // A child can hold a folder whose name it cannot follow.
                Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES) => {}
                Err(errno) => return Err(errno),
            }
        }
        let mut standing = Standing::default();
        for &(access, basis) in way.iter().rev().filter_map(|id| self.by_file.get(id)).flatten() {
            standing.enter(access, basis);
        }
        Ok(standing)
    }

    fn areas_at(&self, file: &OwnedFd) -> &[(Access, Basis)] {
        FileId::of(file).ok().and_then(|id| self.by_file.get(&id)).map_or(&[], Vec::as_slice)
    }

    fn level(&self) -> ABI {
        ABI::from(self.abi as i32)
    }

    fn empty_ruleset(&self) -> Result<RulesetCreated, RulesetError> {
        let mut handled = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(self.level()))?;
        if self.abi >= ABI_WITH_TCP && !self.allows_tcp {
            handled = handled.handle_access(AccessNet::from_all(self.level()))?;
        }
        if self.abi >= ABI_WITH_SCOPES {
            handled = handled.scope(Scope::from_all(self.level()))?;
        }
        handled.create()
    }

    fn add(
        &self,
        ruleset: RulesetCreated,
        file: impl AsFd,
        is_dir: bool,
        rights: Rights,
    ) -> Result<RulesetCreated> {
        let known = if is_dir { AccessFs::from_all } else { AccessFs::from_file }(self.level());
        if (rights & known).is_empty() {
            return Ok(ruleset);
        }
        ruleset.add_rule(PathBeneath::new(file, rights & known)).map_err(landlock_error)
    }
}

fn finish(ruleset: RulesetCreated) -> Result<OwnedFd> {
    match ruleset.into() {
        Some(ruleset) => Ok(ruleset),
        None => fail!(Unsupported, "Landlock made no ruleset"),
    }
}

fn landlock_error(error: RulesetError) -> Error {
    Error::new(ErrorKind::Unsupported, format!("cannot confine a child: {error}"))
}
