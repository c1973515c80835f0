//! Opens what the gate allowed, for loaders and streams alike.

use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, SFlag};
use nix::sys::statfs::{PROC_SUPER_MAGIC, SYSFS_MAGIC, fstatfs};

use crate::base::error::{Doing, Result, fail};
use crate::base::{fd, text};
use crate::policy::{GrantedFile, Located};

/// A regular file, for reads at a position.
pub(crate) fn for_reading(granted: &GrantedFile, uri: &str) -> Result<OwnedFd> {
    match granted {
        GrantedFile::Path(located) => regular_file(located, OFlag::O_RDONLY, uri),
        GrantedFile::Descriptor(grant) => {
            require_regular(&grant.fd, uri)?;
            grant.fd.try_clone().doing(text::word(uri))
        }
    }
}

/// Opens a regular file. The type is checked first, so a FIFO or a device is never opened.
pub(crate) fn regular_file(located: &Located, flags: OFlag, uri: &str) -> Result<OwnedFd> {
    let opened = match located {
        Located::Existing(found) => {
            require_regular(found, uri)?;
            fd::reopen(found, flags)
        }
        Located::Vacant { folder, name } if flags.contains(OFlag::O_WRONLY) => {
            let create = flags | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
            match openat(folder, &**name, create, Mode::from_bits_truncate(0o666)) {
                // Another worker has just created it, unless it is a link that leads nowhere.
                Err(Errno::EEXIST) => {
                    let look = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
                    match openat(folder, &**name, look, Mode::empty()) {
                        Ok(found) if fd::is(&found, SFlag::S_IFREG) => fd::reopen(found, flags),
                        _ => Err(Errno::EEXIST),
                    }
                }
                created => created,
            }
        }
        Located::Vacant { .. } => Err(Errno::ENOENT),
        Located::Unreachable(errno) => Err(*errno),
    };
    opened.doing(format_args!("cannot open {}", text::word(uri)))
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
