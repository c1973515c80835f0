//! The files that a jail's processes may reach: as a Landlock ruleset, and as the broker judges it.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope, make_bitflags,
};
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, fstat};

use super::identity::{FileId, mount_id};
use super::kernel::{ABI_WITH_SCOPES, ABI_WITH_TRUNCATE};
use crate::base::error::{Doing, Error, ErrorKind, Result, fail};
use crate::base::{fd, text};
use crate::policy::{Access, PathGrant};

const ABI_WITH_TCP: u32 = ABI_WITH_TRUNCATE + 1;

type Rights = BitFlags<AccessFs>;

const READ: Rights = make_bitflags!(AccessFs::{ReadFile | ReadDir});
/// No devices, sockets or FIFOs: opening one of those could block whoever reads the folder later.
const WRITE: Rights = make_bitflags!(AccessFs::{
    Execute | WriteFile | Truncate | RemoveFile | RemoveDir | MakeReg | MakeDir | MakeSym | Refer
});

/// Why a jail may reach something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Basis {
    Policy,
    System,
    /// It is the jail's own.
    Private,
    /// It is one of the view's own terminals.
    Terminal,
}

/// A file, or a folder with all that is beneath it.
#[derive(Clone)]
pub(super) struct Area {
    pub access: Access,
    pub basis: Basis,
    /// Where the jail finds it, with no links.
    pub path: PathBuf,
    /// None for the system's many files, which are found again by name, to spare descriptors.
    pub held: Option<Arc<OwnedFd>>,
    pub is_dir: bool,
}

impl Area {
    pub fn granted(grant: &PathGrant) -> Self {
        let path = fd::location(&grant.held).unwrap_or_else(|_| grant.real.clone());
        let held = Some(grant.held.clone());
        Self { access: grant.access, basis: Basis::Policy, path, held, is_dir: grant.is_dir }
    }

    pub fn system(PathGrant { access, real: path, held, is_dir, .. }: PathGrant) -> Self {
        // An inode in `/proc` lasts only while it is held.
        let held = path.starts_with("/proc").then_some(held);
        Self { access, basis: Basis::System, path, held, is_dir }
    }

    pub fn file(&self) -> nix::Result<Arc<OwnedFd>> {
        self.held.clone().map_or_else(|| fd::pin(&self.path).map(Arc::new), Ok)
    }

    fn rights(&self) -> Rights {
        match self.access {
            _ if self.basis == Basis::Terminal => READ | AccessFs::WriteFile | AccessFs::IoctlDev,
            Access::List => AccessFs::ReadDir.into(),
            Access::Read | Access::Map => READ,
            Access::Execute => READ | AccessFs::Execute,
            Access::Write => READ | WRITE,
        }
    }
}

/// What a jail may do with one file. Masks and read-only mounts in its view come on top of this.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Standing {
    pub list: bool,
    pub read: bool,
    pub write: bool,
    pub execute: bool,
    /// It is in one of the jail's own folders.
    pub is_private: bool,
    /// Every child may reach it, with no grant.
    pub is_system: bool,
}

impl Standing {
    fn enter(&mut self, access: Access, basis: Basis) {
        if self.is_private && basis == Basis::Policy {
            // A grant that was bound back into a replaced folder.
            *self = Self::default();
        }
        self.list = true;
        self.read |= access != Access::List;
        self.write |= access == Access::Write;
        self.execute |= matches!(access, Access::Write | Access::Execute);
        self.is_private |= basis == Basis::Private;
        self.is_system |= matches!(basis, Basis::System | Basis::Terminal);
    }
}

pub(super) struct Reach {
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

    /// The same ruleset, for a child that may also open `streams` again, as `/dev/stdin` does.
    pub fn ruleset_with(&self, streams: &[&OwnedFd]) -> Result<OwnedFd> {
        let mut ruleset = self.empty_ruleset().map_err(landlock_error)?;
        for area in &self.areas {
            if let Some(file) = area.file().ok().filter(|file| !self.areas_at(file).is_empty()) {
                ruleset = self.add(ruleset, &file, area.is_dir, area.rights())?;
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
        let is_unlinked = fstat(file).is_ok_and(|stat| stat.st_nlink == 0);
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
            self.areas_at(file).iter().for_each(|&(access, basis)| standing.enter(access, basis));
        }
        standing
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

/// Whether one of `areas` is `path` or a folder above it.
pub(super) fn covers<'a>(mut areas: impl Iterator<Item = &'a Area>, path: &Path) -> bool {
    areas.any(|area| path.starts_with(&area.path))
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
