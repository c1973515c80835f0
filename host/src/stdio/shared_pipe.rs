//! Reads and writes a pipe without blocking, where its flags are not ours to change.
//!
//! Polling first is not enough: another reader or writer can get in between. `RWF_NOWAIT` does it for
//! unnamed pipes from Linux 6.4. Otherwise the bytes pass through a pipe of our own, because `splice`
//! between two pipes takes a flag that means the same.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::io::{Errno, ReadWriteFlags, preadv2, pwritev2};
use rustix::pipe::{PipeFlags, SpliceFlags, pipe_with, splice};

use crate::base::sys::without_sigpipe;

/// Tells `preadv2` and `pwritev2` that there is no offset.
const NO_OFFSET: u64 = u64::MAX;
/// What a pipe holds by default.
const MAX_READ: usize = 64 << 10;

pub(super) fn read(pipe: BorrowedFd<'_>, max: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; max.min(MAX_READ)];
    let count =
        preadv2(pipe, &mut [IoSliceMut::new(&mut bytes)], NO_OFFSET, ReadWriteFlags::NOWAIT)
            .or_else(|errno| {
                let (outlet, inlet) = detour_after(errno)?;
                match splice(pipe, None, &inlet, None, bytes.len(), SpliceFlags::NONBLOCK)? {
                    0 => Ok(0),
                    _ => rustix::io::read(outlet, &mut bytes),
                }
            });
    bytes.truncate(count?);
    Ok(bytes)
}

pub(super) fn write(pipe: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<usize> {
    without_sigpipe(bytes.len(), || {
        let count = pwritev2(pipe, &[IoSlice::new(bytes)], NO_OFFSET, ReadWriteFlags::NOWAIT)
            .or_else(|errno| {
                let (outlet, inlet) = detour_after(errno)?;
                let count = rustix::io::write(inlet.as_fd(), bytes)?;
                splice(outlet, None, pipe, None, count, SpliceFlags::NONBLOCK)
            });
        Ok(count?)
    })
}

/// A new pipe, if `errno` says that the direct way is not supported.
fn detour_after(errno: Errno) -> rustix::io::Result<(impl AsFd, impl AsFd)> {
    if errno != Errno::OPNOTSUPP {
        return Err(errno);
    }
    pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)
}
