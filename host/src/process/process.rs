//! One child, tracked by pidfd.
//!
//! It is not reaped until it is dropped. Until then its pid, which is also its group's and its
//! session's id, cannot pass to a stranger.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, Weak};

use nix::errno::Errno;
use nix::libc::{self, c_int};
use nix::poll::PollFlags;

use super::raw::syscall;
use super::sessions::Session;
use crate::base::status::ExitStatus;
use crate::wait;

const PIDFD_SIGNAL_PROCESS_GROUP: usize = 4;

pub(crate) struct Process {
    pid: libc::pid_t,
    pidfd: Arc<OwnedFd>,
    /// None once it has been ended.
    session: Option<Session>,
}

impl Process {
    pub(super) fn new(pid: libc::pid_t, pidfd: OwnedFd, session: Session) -> Self {
        Self { pid, pidfd: pidfd.into(), session: Some(session) }
    }

    pub fn pid(&self) -> u32 {
        self.pid as u32
    }

    /// A descriptor that is readable once the process has exited.
    pub fn exit_notice(&self) -> Weak<OwnedFd> {
        Arc::downgrade(&self.pidfd)
    }

    /// None if something else in this process reaped it.
    pub async fn wait(&self) -> Option<ExitStatus> {
        loop {
            if let Some(status) = wait_for(&self.pidfd, libc::WNOHANG | libc::WNOWAIT).ok()? {
                return Some(status);
            }
            wait::for_event(self.pidfd.as_fd(), PollFlags::POLLIN).await.ok()?;
        }
    }

    pub fn signal_group(&self, signal: c_int) {
        // Before Linux 6.9, which only unconfined children can meet, a pidfd cannot name its group.
        if send_signal(&self.pidfd, signal, PIDFD_SIGNAL_PROCESS_GROUP) == Err(Errno::EINVAL)
            && send_signal(&self.pidfd, 0, 0).is_ok()
        {
            // SAFETY: it takes only numbers. The leader is unreaped, so the group is still ours.
            unsafe { libc::killpg(self.pid, signal) };
        }
    }

    /// Kills the whole session and reaps its leader. None if the status was lost or already taken.
    pub fn end(&mut self) -> Option<ExitStatus> {
        let session = self.session.take()?;
        self.signal_group(libc::SIGKILL);
        session.kill_other_groups();
        drop(session);
        wait_for(&self.pidfd, 0).ok().flatten()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}

pub(super) fn send_signal(pidfd: &OwnedFd, signal: c_int, flags: usize) -> nix::Result<usize> {
    // SAFETY: the only pointer, to the signal's details, is null.
    unsafe {
        syscall(
            libc::SYS_pidfd_send_signal,
            [pidfd.as_raw_fd() as usize, signal as usize, 0, flags],
        )
    }
}

/// `waitid` for that one process. `nix`'s fails for a child that a real-time signal killed.
pub(super) fn wait_for(pidfd: &OwnedFd, flags: c_int) -> nix::Result<Option<ExitStatus>> {
    // SAFETY: zero is a valid `siginfo_t`, and `waitid` fills in the fields that are read.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let flags = libc::WEXITED | libc::__WALL | flags;
        while let Err(errno) = Errno::result(libc::waitid(
            libc::P_PIDFD,
            pidfd.as_raw_fd() as libc::id_t,
            &mut info,
            flags,
        )) {
            if errno != Errno::EINTR {
                return Err(errno);
            }
        }
        let status =
            if info.si_code == libc::CLD_EXITED { ExitStatus::Code } else { ExitStatus::Signal };
        Ok((info.si_pid() != 0).then(|| status(info.si_status() as u8)))
    }
}
