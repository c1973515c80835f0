//! A process that shares the host's memory and stays beside it: the watchdog, or a view's init.
#![allow(unsafe_code)]

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::libc::{self, c_int};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::net::{SendFlags, send};
use rustix::process::{Signal, pidfd_send_signal};

use super::raw::{self, Stack, syscall};
use super::reap::reap;
use crate::base::status::ExitStatus;
use crate::base::unshared::{self, Unshared};

/// Dropping it kills the process. It sends no SIGCHLD, so an embedder's `wait` never notices it.
pub(crate) struct Resident {
    pub pid: libc::pid_t,
    pub pidfd: OwnedFd,
    /// Only the host holds this end, so the process sees it close however the host dies.
    lifeline: UnixStream,
    _unshared: Unshared,
    /// The process uses these until it has been reaped.
    _memory: (Box<dyn Send + Sync>, Stack),
}

/// One end of the socket between the host and a resident.
#[derive(Clone, Copy)]
pub(crate) struct Lifeline<'a>(pub BorrowedFd<'a>);

impl Lifeline<'_> {
    pub fn nudge(self) {
        let _ = send(self.0, b".", SendFlags::NOSIGNAL);
    }

    /// For a side that is never nudged.
    pub fn closes_within(self, patience: Duration) -> bool {
        is_readable(self.0, patience)
    }

    /// Waits for a nudge. False once the other side has gone.
    pub fn wait(self) -> bool {
        retry_on_intr(|| rustix::io::read(self.0, &mut [0u8; 1])) == Ok(1)
    }
}

impl Resident {
    /// Runs `main` with no descriptor of the host's but those in `kept`, in the new `namespaces`.
    ///
    /// # Safety
    /// `main` must keep to the rules of [`raw`].
    pub unsafe fn start(
        name: &'static std::ffi::CStr,
        namespaces: c_int,
        mut kept: Vec<RawFd>,
        main: impl Fn(Lifeline<'_>) -> c_int + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let (lifeline, far_end, _unshared) = unshared::socket_pair()?;
        let far_number = far_end.as_raw_fd();
        kept.push(far_number);
        kept.sort_unstable();
        let main = Box::new(move || {
            // Out of reach of a signal to the host's group or name.
            let _ = rustix::process::setsid();
            let _ = rustix::thread::set_name(name);
            if close_all_but(&kept).is_err() {
                return 1;
            }
            // SAFETY: this process's own copy of it stays open until it exits.
            main(Lifeline(unsafe { BorrowedFd::borrow_raw(far_number) }))
        });
        let mut stack = Stack::new();
        // SAFETY: both are kept until the process has been reaped.
        let (pid, pidfd) = unsafe { raw::clone_vm(&*main, &mut stack, namespaces, 0) }?;
        Ok(Self { pid, pidfd, lifeline, _unshared, _memory: (main, stack) })
    }

    pub fn lifeline(&self) -> Lifeline<'_> {
        Lifeline(self.lifeline.as_fd())
    }

    /// Makes it seem to the process that the host has died.
    pub fn hang_up(&self) {
        let _ = self.lifeline.shutdown(Shutdown::Both);
    }

    pub fn kill(&self) {
        // It fails only if the process has gone.
        let _ = pidfd_send_signal(&self.pidfd, Signal::KILL);
    }

    /// Whether the process has begun to exit. A namespace's init can take long to finish that.
    pub fn is_leaving(&self) -> bool {
        is_readable(self.lifeline.as_fd(), Duration::ZERO)
    }

    pub fn exits_within(&self, patience: Duration) -> bool {
        is_readable(self.pidfd.as_fd(), patience)
    }

    pub fn wait(&self) -> Option<ExitStatus> {
        Some(reap(Some(&self.pidfd), 0).ok()??.status)
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        self.kill();
        self.wait();
    }
}

fn is_readable(fd: BorrowedFd<'_>, patience: Duration) -> bool {
    let patience = Timespec::try_from(patience).ok();
    retry_on_intr(|| poll(&mut [PollFd::new(&fd, PollFlags::IN)], patience.as_ref())) == Ok(1)
}

/// `kept` is sorted.
fn close_all_but(kept: &[RawFd]) -> nix::Result<()> {
    let mut first = 0;
    for end in kept.iter().map(|&fd| fd as usize).chain([u32::MAX as usize]) {
        if first < end {
            // SAFETY: these are this process's own copies, and it uses none of them.
            unsafe { syscall(libc::SYS_close_range, [first, end - 1, 0]) }?;
        }
        first = end + 1;
    }
    Ok(())
}
