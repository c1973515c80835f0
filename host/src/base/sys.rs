//! System calls on descriptors that need `unsafe`, or more care than one library call takes.
#![allow(unsafe_code)]

use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::{io, ptr};

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use rustix::buffer::spare_capacity;
use rustix::net::{RecvFlags, recv};
use tokio::io::{Interest, unix::AsyncFd};

/// Reads up to `max` bytes into a new vector, without zeroing it first.
pub(crate) fn read_vec(fd: BorrowedFd<'_>, max: usize, socket: bool) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(max);
    if socket {
        recv(fd, spare_capacity(&mut bytes), RecvFlags::DONTWAIT)?;
    } else {
        rustix::io::read(fd, spare_capacity(&mut bytes))?;
    }
    Ok(bytes)
}

/// Writes without raising SIGPIPE, whatever the process does with that signal.
pub(crate) fn write_quietly(fd: BorrowedFd<'_>, bytes: &[u8]) -> io::Result<usize> {
    without_sigpipe(bytes.len(), || Ok(rustix::io::write(fd, bytes)?))
}

/// Runs `write`, which tries to write `length` bytes, and discards any SIGPIPE that it raises.
pub(crate) fn without_sigpipe(
    length: usize,
    write: impl FnOnce() -> io::Result<usize>,
) -> io::Result<usize> {
    let sigpipe = SigSet::from(Signal::SIGPIPE);
    let before = sigpipe.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let written = write();
    // A short write raises it too, if the reader left part of the way through.
    let is_blocked = |error: &io::Error| error.kind() == io::ErrorKind::WouldBlock;
    if !written.as_ref().map_or_else(is_blocked, |&count| count == length) {
        let now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: both pointers are to live values, and the signal's details may be null.
        unsafe { libc::sigtimedwait(sigpipe.as_ref(), ptr::null_mut(), &now) };
    }
    before.thread_set_mask()?;
    written
}

/// A copy of a descriptor that this process inherited. Those it opened itself are close-on-exec,
/// and count as not open.
pub(crate) fn copy_inherited(number: RawFd) -> nix::Result<OwnedFd> {
    // SAFETY: neither command touches memory, and the copy is new, so nothing else owns it.
    unsafe {
        if Errno::result(libc::fcntl(number, libc::F_GETFD))? & libc::FD_CLOEXEC != 0 {
            return Err(Errno::EBADF);
        }
        let copy = Errno::result(libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3))?;
        Ok(OwnedFd::from_raw_fd(copy))
    }
}

/// Sleeps until an event, a signal or the timeout. It takes bare numbers, because the descriptors
/// belong to futures that are suspended meanwhile.
pub(crate) fn ppoll(fds: &mut [libc::pollfd], timeout: Option<std::time::Duration>) {
    let timeout = timeout.map(nix::sys::time::TimeSpec::from_duration);
    let timeout = timeout.as_ref().map_or(ptr::null(), |time| ptr::from_ref(time.as_ref()));
    // SAFETY: the count is the slice's length, and the timeout is null or a live value.
    unsafe { libc::ppoll(fds.as_mut_ptr(), fds.len() as libc::nfds_t, timeout, ptr::null()) };
}

/// Has the ambient tokio runtime watch `fd`.
pub(crate) fn register(fd: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is held.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}
