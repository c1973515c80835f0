//! Writes that raise no SIGPIPE, whatever the process does with that signal.

use std::ptr;

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};

/// Runs `write`, which tries to write `length` bytes.
pub(super) fn without_sigpipe(
    length: usize,
    write: impl FnOnce() -> nix::Result<usize>,
) -> nix::Result<usize> {
    let sigpipe = SigSet::from(Signal::SIGPIPE);
    let before = sigpipe.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let written = write();
    // A short write raises it too, if the reader left part of the way through.
    if written != Ok(length) && written != Err(Errno::EAGAIN) {
        let now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        #[expect(unsafe_code)]
        // SAFETY: both pointers are to live values, and the signal's details may be null.
        unsafe {
            libc::sigtimedwait(sigpipe.as_ref(), ptr::null_mut(), &now)
        };
    }
    before.thread_set_mask()?;
    written
}
