//! A folder's names, read a few at a time, so that an open listing holds little of the host's memory.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, FileType, RawDir, statat};
use rustix::io::Result;

use crate::policy::{Excluded, file_type};

/// This holds about thirty entries.
const BATCH_BYTES: usize = 1024;

pub(crate) struct Listing {
    fd: OwnedFd,
    real: PathBuf,
    excluded: Arc<Excluded>,
    batch: VecDeque<Entry>,
}

pub(crate) struct Entry {
    pub name: Box<[u8]>,
    pub file_type: FileType,
    pub inode: u64,
}

impl Listing {
    pub(super) fn new(fd: OwnedFd, real: PathBuf, excluded: Arc<Excluded>) -> Self {
        Self { fd, real, excluded, batch: VecDeque::new() }
    }

    /// The inode of the folder itself.
    pub fn inode(&self) -> Result<u64> {
        Ok(rustix::fs::fstat(&self.fd)?.st_ino)
    }

    pub(super) fn real_path(&self) -> &Path {
        &self.real
    }

    /// The next entry, which stays the next. `.`, `..` and what may not be read are left out.
    pub fn peek(&mut self) -> Result<Option<&Entry>> {
        while self.batch.is_empty() && self.read_batch()? {}
        Ok(self.batch.front())
    }

    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        self.peek()?;
        Ok(self.batch.pop_front())
    }

    /// Returns false at the end of the folder.
    fn read_batch(&mut self) -> Result<bool> {
        let mut buffer = [MaybeUninit::uninit(); BATCH_BYTES];
        let mut entries = RawDir::new(&self.fd, &mut buffer);
        while let Some(entry) = entries.next().transpose()? {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "."
                && name != ".."
                && !self.excluded.hides(&self.real.join(name), self.real.as_os_str().len())
            {
                let file_type = match entry.file_type() {
                    // Some filesystems keep no type in their folders.
                    FileType::Unknown => statat(&self.fd, name, AtFlags::SYMLINK_NOFOLLOW)
                        .map_or(FileType::Unknown, |stat| file_type(&stat)),
                    known => known,
                };
                self.batch.push_back(Entry {
                    name: name.as_bytes().into(),
                    file_type,
                    inode: entry.ino(),
                });
            }
            if entries.is_buffer_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
