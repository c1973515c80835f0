//! One call from a module: its memory, its state, and how it fails.

use std::ops::Range;

use rustix::io::Errno;
use wasmtime_wasi::p2::StreamError;

use super::Preview1;
use crate::bind::cancelled;
use crate::wait::{self, CancelToken};

/// Linux's own limit on the buffers of one read or write.
const MAX_BUFFERS: u32 = 1024;

pub(super) struct ImportCall<'a> {
    pub memory: Memory<'a>,
    pub state: &'a mut Preview1,
}

pub(super) enum ImportError {
    Errno(Errno),
    Trap(wasmtime::Error),
}

pub(super) type Reply<T = ()> = Result<T, ImportError>;

impl From<Errno> for ImportError {
    fn from(errno: Errno) -> Self {
        Self::Errno(errno)
    }
}

impl From<StreamError> for ImportError {
    fn from(error: StreamError) -> Self {
        match error {
            StreamError::Closed => Errno::PIPE.into(),
            StreamError::LastOperationFailed(cause) => {
                cause.downcast_ref().and_then(Errno::from_io_error).unwrap_or(Errno::IO).into()
            }
            StreamError::Trap(trap) => Self::Trap(trap),
        }
    }
}

/// Runs `work` on this thread. Cancellation traps.
pub(super) fn finish<T, E: Into<ImportError>>(
    cancel: &CancelToken,
    work: impl Future<Output = Result<T, E>>,
) -> Reply<T> {
    wait::block_on(cancel.guard(work))
        .ok_or_else(|| ImportError::Trap(cancelled()))?
        .map_err(Into::into)
}

/// A module's memory. An address outside it is `EFAULT`.
pub(super) struct Memory<'a>(pub &'a mut [u8]);

impl Memory<'_> {
    fn range(&self, address: u32, length: usize) -> Result<Range<usize>, Errno> {
        let range = address as usize..address as usize + length;
        if range.end <= self.0.len() { Ok(range) } else { Err(Errno::FAULT) }
    }

    pub fn bytes(&self, address: u32, length: usize) -> Result<&[u8], Errno> {
        Ok(&self.0[self.range(address, length)?])
    }

    pub fn bytes_mut(&mut self, address: u32, length: usize) -> Result<&mut [u8], Errno> {
        let range = self.range(address, length)?;
        Ok(&mut self.0[range])
    }

    pub fn store(&mut self, address: u32, bytes: &[u8]) -> Reply {
        self.bytes_mut(address, bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }

    pub fn store_u32(&mut self, address: u32, value: usize) -> Reply {
        self.store(address, &u32::try_from(value).or(Err(Errno::OVERFLOW))?.to_le_bytes())
    }

    pub fn store_words<const N: usize>(&mut self, address: u32, words: [u64; N]) -> Reply {
        self.store(address, words.map(u64::to_le_bytes).as_flattened())
    }

    /// The buffers that an array of `iovec` names, less the empty ones.
    pub fn buffers(&self, array: u32, count: u32) -> Result<Vec<Range<usize>>, Errno> {
        if count > MAX_BUFFERS {
            return Err(Errno::INVAL);
        }
        let (words, _) = self.bytes(array, 8 * count as usize)?.as_chunks();
        let (pairs, _) = words.as_chunks();
        let pairs = pairs.iter().map(|pair: &[[u8; 4]; 2]| pair.map(u32::from_le_bytes));
        pairs
            .filter(|&[_, length]| length > 0)
            .map(|[at, length]| self.range(at, length as usize))
            .collect()
    }
}
