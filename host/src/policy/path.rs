//! Path grants. A name only picks the grant: the kernel resolves the rest beneath a held descriptor.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::{SFlag, fstat};

use super::{Origin, PolicyError};
use crate::base::{fd, text};

/// The kernel gives up on a `..` that races any rename on the machine, and asks for another try.
const RESOLVE_ATTEMPTS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
    Map,
    /// Seeing names.
    List,
    /// For children only.
    Execute,
}

impl Access {
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Map => "map",
            Self::List => "list",
            Self::Execute => "exec",
        }
    }

    pub fn includes(self, wanted: Self) -> bool {
        wanted == self || wanted == Self::List || wanted == Self::Read && self != Self::List
    }
}

#[derive(Clone, Debug)]
pub(crate) struct PathGrant {
    pub access: Access,
    /// What the guest calls it.
    pub name: PathBuf,
    /// Every spelling that picks this grant.
    spellings: Vec<PathBuf>,
    pub is_renamed: bool,
    /// Where it was when the policy loaded, with no links.
    pub real: PathBuf,
    pub held: Arc<OwnedFd>,
    pub is_dir: bool,
    pub origin: Origin,
}

/// What a path turned out to name.
#[derive(Debug)]
pub(crate) enum Located {
    Existing(Arc<OwnedFd>),
    /// Nothing yet, in a folder that exists.
    Vacant {
        folder: OwnedFd,
        name: OsString,
    },
    /// It is within the grant, but leads nowhere.
    Unreachable(Errno),
}

impl PathGrant {
    /// Resolves `typed` against `base`. With an `alias`, the guest knows it by that name alone.
    pub fn new(
        access: Access,
        typed: &Path,
        alias: Option<&Path>,
        base: &Path,
        origin: Origin,
    ) -> Result<Self, PolicyError> {
        if typed.as_os_str().is_empty() {
            return Err(origin.error("the path is empty: write . for the current folder"));
        }
        let absolute = base.join(typed);
        let held = fd::pin(&absolute).map_err(|errno| {
            let advice = if (errno, access) == (Errno::ENOENT, Access::Write) {
                "; create it first, or grant its folder"
            } else {
                ""
            };
            let message = format!("{}: {}{advice}", text::path(typed), errno.desc());
            origin.os_error(message, errno.into())
        })?;
        let real = fd::location(&held)
            .map_err(|error| origin.error(format_args!("Lockgate needs /proc mounted: {error}")))?;
        let is_dir = fd::is(&held, SFlag::S_IFDIR);
        let spellings = match alias {
            Some(alias) => vec![without_dots(alias)],
            None => vec![without_dots(typed), without_dots(&absolute), real.clone()],
        };
        let name = alias.unwrap_or(typed).into();
        let is_renamed = alias.is_some();
        Ok(Self { access, name, spellings, is_renamed, real, held: held.into(), is_dir, origin })
    }

    pub(super) fn folder_only(self) -> Result<Self, PolicyError> {
        if self.is_dir { Ok(self) } else { Err(self.origin.error("it is not a folder")) }
    }

    /// The names to preopen. A guest's libc matches them as text, so `data/` would not match `data`.
    pub fn wasi_names(&self) -> Vec<String> {
        let typed: PathBuf = self.name.components().collect();
        let absolute = self.spellings.iter().filter(|spelling| spelling.is_absolute());
        let mut names = Vec::from_iter(
            [&typed].into_iter().chain(absolute).map(|name| name.to_string_lossy().into()),
        );
        names.dedup();
        names
    }

    /// The rest of `path` after each spelling that it starts with.
    pub(super) fn remainders(&self, path: &Path, cwd: &Path) -> Vec<PathBuf> {
        // A new name exists only for the guest, whose own working directory is the root.
        let cwd = if self.is_renamed { Path::new("/") } else { cwd };
        let forms = [without_dots(path), without_dots(&cwd.join(path))];
        let mut found = Vec::new();
        for form in &forms {
            for spelling in self.spellings.iter().filter(|s| s.is_absolute() == form.is_absolute())
            {
                if let Ok(rest) = form.strip_prefix(spelling)
                    && (self.is_dir || rest.as_os_str().is_empty())
                    && !found.iter().any(|known| known == rest)
                {
                    found.push(rest.to_owned());
                }
            }
        }
        found
    }

    /// What `rest` names beneath this grant, or none if it leads outside.
    pub(super) fn locate(&self, rest: &Path) -> Option<Located> {
        if rest.as_os_str().is_empty() {
            return Some(Located::Existing(self.held.clone()));
        }
        let errno = match beneath(&self.held, rest, ResolveFlag::empty(), OFlag::empty()) {
            Ok(found) => return Some(Located::Existing(found.into())),
            Err(Errno::EXDEV) => return None,
            Err(errno) => errno,
        };
        if let (Errno::ENOENT, Some(parent), Some(name)) = (errno, rest.parent(), rest.file_name())
            && let Ok(folder) =
                beneath(&self.held, parent, ResolveFlag::empty(), OFlag::O_DIRECTORY)
        {
            return Some(Located::Vacant { folder, name: name.into() });
        }
        // The kernel stopped early, so it has not vouched for a later `..`.
        (!climbs(rest)).then_some(Located::Unreachable(errno))
    }

    /// Whether `file` is this very grant or lies beneath it, as the kernel sees them now.
    pub fn contains(&self, file: &OwnedFd) -> bool {
        if fd::same_file(&self.held, file) {
            return true;
        }
        let (Ok(root), Ok(place)) = (fd::location(&self.held), fd::location(file)) else {
            return false;
        };
        let is_unlinked = fstat(file).is_ok_and(|stat| stat.st_nlink == 0);
        self.is_dir
            && place.strip_prefix(root).is_ok_and(|rest| {
                is_unlinked
                    || beneath(
                        &self.held,
                        rest,
                        ResolveFlag::RESOLVE_NO_SYMLINKS,
                        OFlag::O_NOFOLLOW,
                    )
                    .is_ok_and(|found| fd::same_file(found, file))
            })
    }
}

pub(super) fn climbs(path: &Path) -> bool {
    path.components().any(|part| part == Component::ParentDir)
}

fn without_dots(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}

fn beneath(
    root: &OwnedFd,
    rest: &Path,
    resolve: ResolveFlag,
    flags: OFlag,
) -> nix::Result<OwnedFd> {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC | flags)
        .resolve(ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_MAGICLINKS | resolve);
    let rest = if rest.as_os_str().is_empty() { Path::new(".") } else { rest };
    std::iter::repeat_with(|| openat2(root, rest, how))
        .take(RESOLVE_ATTEMPTS)
        .find(|attempt| !matches!(attempt, Err(Errno::EAGAIN)))
        .unwrap_or(Err(Errno::EAGAIN))
}
