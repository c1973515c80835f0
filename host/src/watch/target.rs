//! What a path in a call names, and what the caller's confinement says of it.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::stat::fstat;
use nix::sys::statvfs::{FsFlags, fstatvfs};

use super::calls::Argument;
use crate::base::fd;
use crate::confine::{Found, Standing, Syscall};
use crate::policy::real_path;

/// A process may always reopen what it holds, and has no terminal unless it has made its own.
const OWN_FILES: [&str; 6] =
    ["/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd", "/dev/tty"];

pub(super) struct Target {
    /// Absolute, with its links as the caller wrote them.
    pub typed: PathBuf,
    pub real: PathBuf,
    /// None if nothing is there yet.
    pub mode: Option<u32>,
    /// Of the file, or else of the folder that it would be made in.
    pub standing: Standing,
    /// None unless the caller can see it.
    pub file: Option<OwnedFd>,
}

impl Target {
    /// None where the call would fail, or succeed, whatever is granted. An empty path means the
    /// argument's descriptor. `is_masked` tells whether an exclusion hides a path.
    pub fn find(
        call: &Syscall,
        argument: &Argument,
        path: &Path,
        is_masked: impl Fn(&Path) -> bool,
    ) -> Option<Self> {
        let Argument { intent, start, follows_link: follow, .. } = *argument;
        if OWN_FILES.iter().any(|own| path.starts_with(own)) {
            return None;
        }
        let typed: PathBuf = match path.is_absolute() {
            true => path.components().collect(),
            false => {
                let folder = call.descriptor(start).ok()?;
                fd::location(&folder).ok()?.join(path).components().collect()
            }
        };
        let found = match path.as_os_str().is_empty() {
            true => call.descriptor(start).map(Found::Existing),
            false if intent.may_create() => call.locate(start, path, follow),
            false => call.resolve(start, path, follow).map(Found::Existing),
        };
        let (held, name) = match found {
            Ok(Found::Existing(file)) => (file, None),
            Ok(Found::Vacant { folder, name }) => (folder, Some(name)),
            Err(Errno::ENOENT | Errno::EACCES) if call.hides(&typed) || is_masked(&typed) => {
                return Self::on_host(typed);
            }
            Err(_) => return None,
        };
        let stat = fstat(&held).ok().filter(|stat| stat.st_nlink > 0)?;
        let place = fd::location(&held).ok().filter(|place| place.is_absolute())?;
        // The view has empty, read-only folders in place of those that lead to the working directory.
        let is_read_only =
            || fstatvfs(&held).is_ok_and(|it| it.flags().contains(FsFlags::ST_RDONLY));
        if call.hides(&place) && is_read_only() {
            return Self::on_host(typed);
        }
        let standing = call.standing(&held);
        Some(match name {
            Some(name) => Self { typed, real: place.join(name), mode: None, standing, file: None },
            None => {
                let real = without_own_pid(place, &typed);
                Self { typed, real, mode: Some(stat.st_mode), standing, file: Some(held) }
            }
        })
    }

    /// For a path that the view keeps from the caller. What exists is judged by the host's own tree.
    fn on_host(typed: PathBuf) -> Option<Self> {
        // The view's own `/proc` and terminals take the place of the host's, and no grant changes that.
        if typed.starts_with("/proc") || typed.starts_with("/dev/pts") {
            return None;
        }
        let real = real_path(&typed);
        let mode = fs::metadata(&real).ok().map(|metadata| metadata.mode());
        let standing = Standing::default();
        real.parent()?.is_dir().then_some(Self { typed, real, mode, standing, file: None })
    }
}

/// `/proc/self/maps` stays that, so that it is one request whichever process makes it.
fn without_own_pid(real: PathBuf, typed: &Path) -> PathBuf {
    let after_pid = |path: &Path| {
        let mut parts = path.strip_prefix("/proc").ok()?.iter();
        parts.next()?.to_str()?.parse::<u32>().ok()?;
        Some(Path::new("/proc/self").iter().chain(parts).collect::<PathBuf>())
    };
    after_pid(&real).filter(|_| after_pid(typed).is_none()).unwrap_or(real)
}
