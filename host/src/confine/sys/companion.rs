//! A process that shares the host's memory and descriptors, to do what a thread cannot.
#![allow(unsafe_code)]

use std::os::fd::OwnedFd;

use nix::libc::{self, c_int};
use rustix::process::{Pid, Signal, getppid, pidfd_send_signal, set_parent_process_death_signal};

use super::raw::{self, Stack};
use super::reap::reap;

/// Dropping it kills the process. It has the seccomp filter of the thread that started it.
pub(crate) struct Companion {
    pub pid: libc::pid_t,
    pidfd: OwnedFd,
    /// The process uses these until it has been reaped.
    _memory: (Box<dyn Send + Sync>, Stack),
}

impl Companion {
    /// # Safety
    /// `main` must keep to the rules of [`raw`].
    pub unsafe fn start(main: impl Fn() -> c_int + Send + Sync + 'static) -> nix::Result<Self> {
        let (main, mut stack) = (Box::new(main), Stack::new());
        // SAFETY: both are kept until the process has been reaped.
        let (pid, pidfd) = unsafe { raw::clone_vm(&*main, &mut stack, libc::CLONE_FILES, 0) }?;
        Ok(Self { pid, pidfd, _memory: (main, stack) })
    }

    /// Has the calling companion die with the thread that started it, since it holds the host's
    /// descriptors. False if it must exit now.
    pub fn dies_with(host: Pid) -> bool {
        set_parent_process_death_signal(Some(Signal::KILL)).is_ok() && getppid() == Some(host)
    }
}

impl Drop for Companion {
    fn drop(&mut self) {
        // Both fail only if the process has gone.
        let _ = pidfd_send_signal(&self.pidfd, Signal::KILL);
        let _ = reap(Some(&self.pidfd), 0);
    }
}
