//! One place that a jail may reach, and what the places around a file add up to.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use landlock::{AccessFs, BitFlags, make_bitflags};

use crate::base::fd;
use crate::policy::{Access, PathGrant};

pub(super) type Rights = BitFlags<AccessFs>;

const READ: Rights = make_bitflags!(AccessFs::{ReadFile | ReadDir});
/// No devices, sockets or FIFOs: opening one of those could block whoever reads the folder later.
const WRITE: Rights = make_bitflags!(AccessFs::{
    Execute | WriteFile | Truncate | RemoveFile | RemoveDir | MakeReg | MakeDir | MakeSym | Refer
});

/// Why a jail may reach something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Basis {
    Policy,
    System,
    /// It is the jail's own.
    Private,
    /// It is one of the view's own terminals.
    Terminal,
}

/// A file, or a folder with all that is beneath it.
#[derive(Clone)]
pub(crate) struct Area {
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

    pub(super) fn rights(&self) -> Rights {
        match self.access {
            _ if self.basis == Basis::Terminal => READ | AccessFs::WriteFile | AccessFs::IoctlDev,
            // Only the broker makes these, but renaming or linking one takes the same rights.
            _ if self.basis == Basis::Private => {
                READ | WRITE | AccessFs::MakeFifo | AccessFs::MakeSock
            }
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
    /// A view's own `/proc` may be read. What it is not to show is masked.
    pub const IN_OWN_PROC: Self = Self {
        list: true,
        read: true,
        write: false,
        execute: false,
        is_private: false,
        is_system: true,
    };

    pub(super) fn enter(&mut self, access: Access, basis: Basis) {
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

/// Whether one of `areas` is `path` or a folder above it.
pub(crate) fn covers<'a>(mut areas: impl Iterator<Item = &'a Area>, path: &Path) -> bool {
    areas.any(|area| path.starts_with(&area.path))
}
