//! An open file.

use std::io::IoSlice;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::buffer::spare_capacity;
use rustix::fs::{Advice, fadvise, fstat, ftruncate};
use rustix::io::{Errno, ReadWriteFlags, Result, pread, pwrite, pwritev2, retry_on_intr};

use super::Metadata;
use crate::base::usage::Usage;
use crate::base::write_budget::WriteBudget;

/// The most that one read or write moves, so that a cancellation is seen soon.
pub(super) const MAX_TRANSFER: usize = 16 << 20;

pub(crate) struct File {
    pub(super) fd: OwnedFd,
    /// Where it was when it was opened.
    pub(super) real: PathBuf,
    pub(super) opened_as: Metadata,
    pub is_readable: bool,
    pub is_writable: bool,
    pub(super) usage: Arc<Usage>,
    pub(super) budget: Arc<WriteBudget>,
}

impl File {
    pub fn size(&self) -> Result<u64> {
        Ok(fstat(&self.fd)?.st_size as u64)
    }

    /// It may read less, and reads nothing at the end of the file.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let length = buffer.len().min(MAX_TRANSFER);
        let count = retry_on_intr(|| pread(&self.fd, &mut buffer[..length], offset))?;
        self.usage.bytes_read.add(count);
        Ok(count)
    }

    /// [`read_at`](Self::read_at) into a new vector.
    pub(super) fn read_vec(&self, length: usize, offset: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        retry_on_intr(|| pread(&self.fd, spare_capacity(&mut bytes), offset))?;
        self.usage.bytes_read.add(bytes.len());
        Ok(bytes)
    }

    /// It may write less. With no offset, it appends.
    pub fn write_at(&self, bytes: &[u8], offset: Option<u64>) -> Result<usize> {
        if !self.is_writable {
            return Err(Errno::BADF);
        }
        let bytes = &bytes[..bytes.len().min(MAX_TRANSFER)];
        if !self.budget.spend(bytes.len() as u64) {
            return Err(Errno::DQUOT);
        }
        let written = retry_on_intr(|| match offset {
            Some(offset) => pwrite(&self.fd, bytes, offset),
            None => pwritev2(&self.fd, &[IoSlice::new(bytes)], 0, ReadWriteFlags::APPEND),
        });
        let count = written.unwrap_or(0);
        if count < bytes.len() {
            self.budget.refund((bytes.len() - count) as u64);
        }
        self.usage.bytes_written.add(count);
        written
    }

    /// Growth counts as written.
    pub fn set_size(&self, size: u64) -> Result<()> {
        if !self.is_writable {
            return Err(Errno::PERM);
        }
        let growth = size.saturating_sub(self.size()?);
        if !self.budget.spend(growth) {
            return Err(Errno::DQUOT);
        }
        ftruncate(&self.fd, size).inspect_err(|_| self.budget.refund(growth))
    }

    pub fn advise(&self, offset: u64, length: u64, advice: Advice) -> Result<()> {
        fadvise(&self.fd, offset, length.try_into().ok(), advice)
    }
}
