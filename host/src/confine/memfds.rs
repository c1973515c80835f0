//! Tells a memfd that a child made from one that it was handed, such as a blob that others use too.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use nix::sys::stat::fstat;
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};

use super::sys::identity::FileId;
use crate::base::fd;
use crate::base::lock::lock;

/// Once a jail has been handed this many, no memfd counts as its own any more.
const MAX_REMEMBERED: usize = 4096;

#[derive(Default)]
pub(super) struct HandedMemfds(Mutex<HashSet<FileId>>);

impl HandedMemfds {
    /// Returns whether `stream` is a memfd.
    pub fn note_if_memfd(&self, stream: &OwnedFd) -> bool {
        let Some(id) = memfd_id(stream) else { return false };
        let mut known = lock(&self.0);
        if known.len() < MAX_REMEMBERED {
            known.insert(id);
        }
        true
    }

    pub fn is_own_memfd(&self, file: &OwnedFd) -> bool {
        let known = lock(&self.0);
        known.len() < MAX_REMEMBERED && memfd_id(file).is_some_and(|id| !known.contains(&id))
    }
}

fn memfd_id(file: &OwnedFd) -> Option<FileId> {
    let is_memfd = fstat(file).ok()?.st_nlink == 0
        && fstatfs(file).ok()?.filesystem_type() == TMPFS_MAGIC
        && fd::location(file).ok()?.as_os_str().as_encoded_bytes().starts_with(b"/memfd:");
    FileId::of(file).ok().filter(|_| is_memfd)
}
