//! One child, tracked by pidfd.
//!
//! It is not reaped until it is dropped. Until then its pid, which is also its group's and its
//! session's id, cannot pass to a stranger.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::time::Duration;

use nix::errno::Errno;
use nix::libc::{self, c_int};
use nix::poll::PollFlags;
use rustix::process::WaitIdOptions;

use super::Tracking;
use crate::base::lock::lock;
use crate::base::status::ExitStatus;
use crate::confine::Enrolled;
use crate::confine::raw::{syscall, wait_for};
use crate::wait;

const PIDFD_SIGNAL_PROCESS_GROUP: usize = 4;
/// How often a child is looked at while the host has no descriptor to spare for watching it.
const POLLING_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct Process {
    pid: libc::pid_t,
    pidfd: Arc<OwnedFd>,
    /// None once it has been ended.
    enrolled: Option<Enrolled>,
    tracking: Arc<Tracking>,
}

/// What is known of a child once it has been reaped.
#[derive(Default)]
pub(crate) struct Ended {
    /// None if something else in this process reaped it.
    pub status: Option<ExitStatus>,
    /// Its own, and that of the descendants that it waited for.
    pub cpu_time: Duration,
}

impl Process {
    pub(super) fn new(
        pid: libc::pid_t,
        pidfd: OwnedFd,
        enrolled: Enrolled,
        tracking: Arc<Tracking>,
    ) -> Self {
        Self { pid, pidfd: pidfd.into(), enrolled: Some(enrolled), tracking }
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
            let peek = WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
            if let Some(status) = wait_for(&self.pidfd, peek).ok()? {
                return Some(status);
            }
            if wait::for_event(self.pidfd.as_fd(), PollFlags::POLLIN).await.is_err() {
                wait::until(wait::deadline(Some(POLLING_INTERVAL))).await;
            }
        }
    }

    pub fn signal_group(&self, signal: c_int) {
        // Before Linux 6.9, a pidfd cannot name its group.
        if self.send(signal, PIDFD_SIGNAL_PROCESS_GROUP) == Err(Errno::EINVAL)
            && self.send(0, 0).is_ok()
        {
            // SAFETY: it takes only numbers. The leader is unreaped, so the group is still ours.
            unsafe { libc::killpg(self.pid, signal) };
        }
    }

    fn send(&self, signal: c_int, flags: usize) -> nix::Result<usize> {
        let arguments = [self.pidfd.as_raw_fd() as usize, signal as usize, 0, flags];
        // SAFETY: the only pointer, to the signal's details, is null.
        unsafe { syscall(libc::SYS_pidfd_send_signal, arguments) }
    }

    /// Kills it and all of its descendants, and reaps it.
    pub fn end(&mut self) -> Ended {
        let Some(enrolled) = self.enrolled.take() else { return Ended::default() };
        self.signal_group(libc::SIGKILL);
        // After the kill, since a descendant that has left the group had this noted first.
        if enrolled.family.may_have_other_groups()
            && let Err(errno) =
                lock(&self.tracking.processes).kill_all(|pid| enrolled.includes(pid))
        {
            tracing::warn!("descendants of child {} may still be running: {errno}", self.pid);
        }
        // A view cannot end while it has a process that is unreaped.
        let _jail = enrolled.jail.clone();
        drop(enrolled);
        let status = wait_for(&self.pidfd, WaitIdOptions::NOWAIT).ok().flatten();
        Ended { status, cpu_time: self.reap() }
    }

    fn reap(&self) -> Duration {
        let (kind, options) = (libc::P_PIDFD as usize, (libc::WEXITED | libc::__WALL) as usize);
        // SAFETY: zero is valid for this plain struct, which is all that the call writes.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            let pidfd = self.pidfd.as_raw_fd() as usize;
            let _ = syscall(libc::SYS_waitid, [kind, pidfd, 0, options, &raw mut usage as usize]);
            usage
        };
        let length =
            |time: libc::timeval| Duration::new(time.tv_sec as _, time.tv_usec as u32 * 1000);
        length(usage.ru_utime) + length(usage.ru_stime)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}
