use std::io::{self, Read, Seek, SeekFrom};

use super::Loader;

/// A [`Loader`] with a position, from [`Loader::into_cursor`].
#[derive(Debug)]
pub struct Cursor {
    loader: Loader,
    position: u64,
}

impl Cursor {
    pub(super) fn new(loader: Loader) -> Self {
        Self { loader, position: 0 }
    }

    /// The loader, for reads that leave the position alone.
    pub fn loader(&self) -> &Loader {
        &self.loader
    }
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.loader.size().saturating_sub(self.position);
        let count = left.min(buffer.len() as u64) as usize;
        if count > 0 {
            self.loader.load_into(self.position, &mut buffer[..count])?;
            self.position += count as u64;
        }
        Ok(count)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(delta) => self.loader.size().checked_add_signed(delta),
            SeekFrom::Current(delta) => self.position.checked_add_signed(delta),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
