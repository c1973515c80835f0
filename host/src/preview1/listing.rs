//! `fd_readdir`, whose cookie is the count of entries before the one that is wanted.

use rustix::fs::FileType;
use rustix::io::Errno;

use super::abi;
use super::import::{ImportCall, ImportError, Reply, finish};
use crate::bind::cancelled;
use crate::capability::files::Listing;

/// Preview 1 lists these first. Both get the folder's own inode, since its parent may be ungranted.
const DOTS: [&[u8]; 2] = [b".", b".."];

/// A listing that is under way.
pub(super) struct Cursor {
    listing: Listing,
    inode: u64,
    /// The cookie of its next entry.
    cookie: u64,
}

impl Cursor {
    /// The next entry as a `dirent` and its name. It stays the next.
    fn peek(&mut self) -> Result<Option<Vec<u8>>, Errno> {
        let (name, file_type, inode) = match DOTS.get(self.cookie as usize) {
            Some(&name) => (name, FileType::Directory, self.inode),
            None => match self.listing.peek()? {
                Some(entry) => (&*entry.name, entry.file_type, entry.inode),
                None => return Ok(None),
            },
        };
        let length_and_type = name.len() as u64 | u64::from(abi::file_type(file_type)) << 32;
        let header = [self.cookie + 1, inode, length_and_type].map(u64::to_le_bytes);
        Ok(Some([header.as_flattened(), name].concat()))
    }

    /// Returns false at the end of the folder.
    fn advance(&mut self) -> Result<bool, Errno> {
        let has_entry = self.cookie < DOTS.len() as u64 || self.listing.next_entry()?.is_some();
        self.cookie += u64::from(has_entry);
        Ok(has_entry)
    }
}

impl ImportCall<'_> {
    pub fn fd_readdir(
        &mut self,
        fd: u32,
        buffer: u32,
        length: u32,
        cookie: u64,
        result: u32,
    ) -> Reply {
        let (files, cancel) = (&self.state.files, &self.state.cancel);
        let opened = self.state.table.opened(fd, Errno::NOTDIR)?;
        let cursor = match opened.listing.take().filter(|it| cookie > 0 && it.cookie <= cookie) {
            Some(cursor) => cursor,
            None => {
                let listing = finish(cancel, files.list(&opened.descriptor))?;
                Box::new(Cursor { inode: listing.inode()?, listing, cookie: 0 })
            }
        };
        let cursor = opened.listing.insert(cursor);
        while cursor.cookie < cookie && cursor.advance()? {
            if cancel.is_cancelled() {
                return Err(ImportError::Trap(cancelled()));
            }
        }

        // A full buffer means that there is more. An entry that was cut short is asked for again.
        let buffer = self.memory.bytes_mut(buffer, length as usize)?;
        let mut used = 0;
        while used < buffer.len()
            && let Some(entry) = cursor.peek()?
        {
            let count = entry.len().min(buffer.len() - used);
            buffer[used..][..count].copy_from_slice(&entry[..count]);
            used += count;
            if count == entry.len() {
                cursor.advance()?;
            }
        }
        self.memory.store_u32(result, used)
    }
}
