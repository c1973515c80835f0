//! An open file.

use std::io::IoSlice;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::buffer::spare_capacity;
use rustix::fs::{Advice, FallocateFlags, fadvise, fallocate, fstat, ftruncate};
use rustix::io::{Errno, ReadWriteFlags, Result, pread, pwrite, pwritev2, retry_on_intr};

use super::Metadata;
use crate::base::usage::Usage;
use crate::base::write_budget::WriteBudget;
use crate::wait::CancelToken;

/// The most that one read or write moves, so that a cancellation is seen soon.
pub(super) const MAX_TRANSFER: usize = 16 << 20;
/// The same for reserving space, which a filesystem in memory does by filling it.
const MAX_ALLOCATION: usize = 256 << 20;
/// The unit of `st_blocks`.
const BLOCK_BYTES: u64 = 512;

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

    /// Growth counts against the write limit.
    pub fn set_size(&self, size: u64) -> Result<()> {
        if !self.is_writable {
            return Err(Errno::INVAL);
        }
        let growth = size.saturating_sub(self.size()?);
        if !self.budget.spend(growth) {
            return Err(Errno::DQUOT);
        }
        ftruncate(&self.fd, size).inspect_err(|_| self.budget.refund(growth))
    }

    /// Reserves the disk space for a range, and grows the file to its end if it is shorter. Growth and
    /// filled holes count against the write limit. A cancellation ends it with `EINTR`.
    pub fn allocate(&self, offset: u64, length: u64, cancel: &CancelToken) -> Result<()> {
        if length == 0 || i64::try_from(offset | length).is_err() {
            return Err(Errno::INVAL);
        }
        if !self.is_writable {
            return Err(Errno::BADF);
        }
        let end = Some(offset + length).filter(|&end| i64::try_from(end).is_ok());
        let (end, stat) = (end.ok_or(Errno::FBIG)?, fstat(&self.fd)?);
        let size = stat.st_size as u64;
        let holes = size.saturating_sub(stat.st_blocks as u64 * BLOCK_BYTES);
        let cost = end.saturating_sub(size) + holes.min(end.min(size).saturating_sub(offset));
        if !self.budget.spend(cost) {
            return Err(Errno::DQUOT);
        }
        for start in (offset..end).step_by(MAX_ALLOCATION) {
            let piece = (end - start).min(MAX_ALLOCATION as u64);
            let reserve = || fallocate(&self.fd, FallocateFlags::empty(), start, piece);
            let result =
                if cancel.is_cancelled() { Err(Errno::INTR) } else { retry_on_intr(reserve) };
            // A piece that fills the disk stays reserved in part, so it stays charged.
            result.inspect_err(|&errno| {
                let untouched =
                    if errno == Errno::NOSPC { end - start - piece } else { end - start };
                self.budget.refund(untouched.min(cost));
            })?;
        }
        Ok(())
    }

    pub fn advise(&self, offset: u64, length: u64, advice: Advice) -> Result<()> {
        fadvise(&self.fd, offset, length.try_into().ok(), advice)
    }
}
