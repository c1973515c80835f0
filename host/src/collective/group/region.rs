//! Bytes that a waiting worker has lent to its teammates' threads.
#![allow(unsafe_code)]

use std::ops::Range;
use std::slice;

/// A slice with no lifetime. Whoever uses one must know that its owner still waits: see
/// [`Round::with_buffers`](super::Round::with_buffers).
#[derive(Clone, Copy)]
pub(crate) struct Region {
    pub start: *mut u8,
    pub length: usize,
}

// SAFETY: it is only an address, and each use of the bytes is unsafe in itself.
unsafe impl Send for Region {}
// SAFETY: likewise.
unsafe impl Sync for Region {}

impl Region {
    /// A region that must only be read.
    pub fn of(bytes: &[u8]) -> Self {
        Self { start: bytes.as_ptr().cast_mut(), length: bytes.len() }
    }

    pub fn of_mut(bytes: &mut [u8]) -> Self {
        Self { start: bytes.as_mut_ptr(), length: bytes.len() }
    }

    pub fn part(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.length);
        Self { start: self.start.wrapping_add(range.start), length: range.len() }
    }

    /// # Safety
    /// The bytes must stay valid, and nobody may write them, while the slice is in use.
    pub unsafe fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts(self.start, self.length) }
    }

    /// # Safety
    /// The bytes must stay valid and writable, and nobody else may use them, while the slice is in use.
    pub unsafe fn bytes_mut<'a>(self) -> &'a mut [u8] {
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts_mut(self.start, self.length) }
    }

    /// # Safety
    /// As for [`bytes_mut`](Self::bytes_mut) on this region, and [`bytes`](Self::bytes) on `source`.
    pub unsafe fn copy_from(self, source: Self) {
        // SAFETY: the caller's promise.
        unsafe { self.bytes_mut().copy_from_slice(source.bytes()) }
    }
}
