//! An open file, and positional reads from it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::base::error::{Doing, Error, ErrorKind, Result, fail};
use crate::base::text;
use crate::base::usage::Usage;
use crate::wait::CancelToken;

/// One read takes at most this much, so that a cancellation is seen soon.
const CHUNK: usize = 32 << 20;

#[derive(Debug)]
pub(crate) struct OpenFile {
    pub file: File,
    pub uri: String,
    pub size: u64,
    /// How much of it is there. That is less than `size` once the file is known to have shrunk.
    readable: AtomicU64,
    bytes_read: AtomicU64,
    bytes_mapped: AtomicU64,
    usage: Arc<Usage>,
}

impl OpenFile {
    /// `uri` is its name in messages.
    pub fn new(file: File, uri: String, usage: Arc<Usage>) -> Result<Self> {
        let size = file.metadata().doing(text::word(&uri))?.len();
        tracing::debug!("opened loader {}: {size} bytes", text::word(&uri));
        Ok(Self {
            file,
            uri,
            size,
            readable: size.into(),
            bytes_read: 0.into(),
            bytes_mapped: 0.into(),
            usage,
        })
    }

    pub fn bytes_mapped(&self) -> u64 {
        self.bytes_mapped.load(Relaxed)
    }

    pub(super) fn note_mapped(&self, bytes: usize) {
        self.bytes_mapped.fetch_add(bytes as u64, Relaxed);
        self.usage.bytes_mapped.add(bytes);
    }

    /// Refuses a range before the guest allocates for it, since the host cannot free that again.
    pub fn check_range(&self, offset: u64, size: u32) -> Result<()> {
        match offset.checked_add(size.into()) {
            Some(end) if end <= self.readable.load(Relaxed) => Ok(()),
            Some(end) if end <= self.size => {
                if end <= self.measure()? {
                    Ok(())
                } else {
                    Err(self.shrunk())
                }
            }
            _ => fail!(
                OutOfRange,
                "{size} bytes at {offset} end past {}, which has {}",
                text::word(&self.uri),
                self.size
            ),
        }
    }

    /// How much of the file is there now.
    pub fn measure(&self) -> Result<u64> {
        let readable = self.file.metadata().doing(text::word(&self.uri))?.len().min(self.size);
        self.readable.store(readable, Relaxed);
        Ok(readable)
    }

    fn shrunk(&self) -> Error {
        let (uri, now) = (text::word(&self.uri), self.readable.load(Relaxed));
        Error::new(
            ErrorKind::Io,
            format!("{uri} has shrunk from {} to {now} bytes since it was opened", self.size),
        )
    }

    /// Fills `buffer`, continuing after short and interrupted reads.
    pub fn read(&self, mut offset: u64, buffer: &mut [u8], cancel: &CancelToken) -> Result<()> {
        for chunk in buffer.chunks_mut(CHUNK) {
            if cancel.is_cancelled() {
                fail!(Cancelled, "the load was cancelled");
            }
            match self.file.read_exact_at(chunk, offset) {
                Ok(()) => offset += chunk.len() as u64,
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    self.measure()?;
                    return Err(self.shrunk());
                }
                Err(error) => {
                    return Err(Error::os(
                        format_args!("cannot read {}", text::word(&self.uri)),
                        error,
                    ));
                }
            }
        }
        self.bytes_read.fetch_add(buffer.len() as u64, Relaxed);
        self.usage.bytes_read.add(buffer.len());
        Ok(())
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        let (mapped, read) = (self.bytes_mapped.get_mut(), self.bytes_read.get_mut());
        tracing::debug!(
            "closed loader {}: {mapped} bytes mapped, {read} bytes read",
            text::word(&self.uri)
        );
    }
}
