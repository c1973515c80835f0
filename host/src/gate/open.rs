//! Opens what the gate allowed, for loaders and streams alike.

use std::os::fd::OwnedFd;

use nix::fcntl::OFlag;
use nix::sys::stat::SFlag;
use nix::sys::statfs::{PROC_SUPER_MAGIC, SYSFS_MAGIC, fstatfs};
use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::base::error::{Doing, Result, fail};
use crate::base::{fd, text};
use crate::policy::{GrantedFile, Place};

/// A regular file, for reads at a position.
pub(crate) fn for_reading(granted: &GrantedFile, uri: &str) -> Result<OwnedFd> {
    match granted {
        GrantedFile::Path(place) => regular_file(place, OFlag::O_RDONLY, uri),
        GrantedFile::Descriptor(grant) => {
            require_regular(&grant.fd, uri)?;
            grant.fd.try_clone().doing(text::word(uri))
        }
    }
}

/// Opens a regular file, or with `O_WRONLY` creates it. The type is checked first, so a FIFO or a
/// device is never opened.
pub(crate) fn regular_file(place: &Place, flags: OFlag, uri: &str) -> Result<OwnedFd> {
    let doing = || format!("cannot open {}", text::word(uri));
    if place.is_vacant() && flags.contains(OFlag::O_WRONLY) {
        let create = OFlags::from_bits_retain(flags.bits() as u32) | OFlags::CREATE | OFlags::EXCL;
        match place.open(create) {
            // Another worker has just created it.
            Err(Errno::EXIST) => {}
            created => return created.map(|(file, _)| file).doing(doing()),
        }
    }
    let (found, _) = place.pin().doing(doing())?;
    require_regular(&found, uri)?;
    fd::reopen(found, flags).doing(doing())
}

/// Files under `/proc` and `/sys` look regular, but misstate their size, can block, and include the
/// host's own memory.
pub(crate) fn require_regular(file: &OwnedFd, uri: &str) -> Result<()> {
    let on_disk = fstatfs(file)
        .is_ok_and(|fs| ![PROC_SUPER_MAGIC, SYSFS_MAGIC].contains(&fs.filesystem_type()));
    if !on_disk || !fd::is(file, SFlag::S_IFREG) {
        fail!(InvalidArgument, "cannot open {}: it is not a regular file", text::word(uri));
    }
    Ok(())
}
