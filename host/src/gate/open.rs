//! Opens what the gate allowed, for loaders and streams alike.

use std::os::fd::OwnedFd;

use nix::fcntl::OFlag;
use nix::sys::stat::SFlag;
use rustix::fs::{OFlags, fstatfs};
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

/// Refuses all but a regular file that holds stored data.
pub(crate) fn require_regular(file: &OwnedFd, uri: &str) -> Result<()> {
    if !fd::is(file, SFlag::S_IFREG) || !holds_stored_data(file) {
        fail!(InvalidArgument, "cannot open {}: it is not a regular file", text::word(uri));
    }
    Ok(())
}

/// The files of the kernel's own filesystems, such as `/proc`, look regular. But they misstate their
/// size, can block, and include the host's own memory. New ones keep coming, so they are told by
/// having no blocks, and it is the real filesystems which may claim none that are listed.
fn holds_stored_data(file: &OwnedFd) -> bool {
    /// These and the next are the kernel's numbers, from `linux/magic.h`.
    const MAY_CLAIM_NO_BLOCKS: [u32; 11] = [
        0x0102_1994, // tmpfs
        0x8584_58f6, // ramfs
        0x9584_58f6, // hugetlbfs
        0x794c_7630, // overlay
        0x6573_5546, // FUSE
        0x0102_1997, // 9p
        0x0000_6969, // NFS
        0xff53_4d42, // CIFS
        0xfe53_4d42, // SMB 2
        0x00c3_6400, // Ceph
        0x6b41_4653, // AFS
    ];
    /// The firmware's variables are the one such filesystem that does count blocks.
    const EFIVARFS: u32 = 0xde5e_81e4;
    fstatfs(file).is_ok_and(|filesystem| match filesystem.f_type as u32 {
        EFIVARFS => false,
        kind => filesystem.f_blocks > 0 || MAY_CLAIM_NO_BLOCKS.contains(&kind),
    })
}
