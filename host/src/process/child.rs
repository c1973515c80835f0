//! One child, tracked by pidfd, and its descendants.
//!
//! A child that the host is the parent of is not reaped until it is ended. Until then its pid, which is
//! also its group's and its session's id, cannot pass to a stranger.
#![allow(unsafe_code)]

use std::cell::OnceCell;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use nix::errno::Errno;
use nix::libc::{self, c_int};
use nix::poll::PollFlags;

use super::Tracking;
use super::reaper::Reaper;
use crate::base::lock::lock;
use crate::base::status::ExitStatus;
use crate::confine::raw::syscall;
use crate::confine::{Enrolled, ProcessFolder, Reaped, reap};
use crate::wait;

const PIDFD_SIGNAL_PROCESS_GROUP: usize = 4;
/// How often a child is looked at while the host has no descriptor to spare for watching it.
const POLLING_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct Process {
    pid: libc::pid_t,
    pidfd: Arc<OwnedFd>,
    /// It holds none if something else in this process reaped the child.
    status: OnceLock<Option<ExitStatus>>,
    /// None once the child has been ended.
    family: Mutex<Option<Tracked>>,
    tracking: Arc<Tracking>,
}

struct Tracked {
    /// The child's parent, unless that is the host.
    reaper: Option<Reaper>,
    enrolled: Enrolled,
    exit: OnceCell<Option<Reaped>>,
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
        (pid, pidfd): (libc::pid_t, OwnedFd),
        reaper: Option<Reaper>,
        enrolled: Enrolled,
        tracking: Arc<Tracking>,
    ) -> Self {
        let family = Mutex::new(Some(Tracked { reaper, enrolled, exit: OnceCell::new() }));
        Self { pid, pidfd: pidfd.into(), status: OnceLock::new(), family, tracking }
    }

    pub fn pid(&self) -> u32 {
        self.pid as u32
    }

    /// A descriptor that is readable once the process has exited.
    pub fn exit_notice(&self) -> Weak<OwnedFd> {
        Arc::downgrade(&self.pidfd)
    }

    pub fn has_exited(&self) -> bool {
        !wait::events_now(self.pidfd.as_fd(), PollFlags::POLLIN).is_empty()
    }

    /// None if something else in this process reaped it.
    pub async fn wait(&self) -> Option<ExitStatus> {
        while !self.has_exited() {
            if wait::for_event(self.pidfd.as_fd(), PollFlags::POLLIN).await.is_err() {
                wait::until(wait::deadline(Some(POLLING_INTERVAL))).await;
            }
        }
        let family = lock(&self.family);
        *self.status.get_or_init(|| Some(self.exit_of(family.as_ref()?)?.status))
    }

    /// Waits for a child that has exited or has been killed, but leaves the host's own unreaped.
    fn exit_of(&self, family: &Tracked) -> Option<Reaped> {
        *family.exit.get_or_init(|| match &family.reaper {
            Some(reaper) => Some(reaper.child()),
            None => reap(Some(&self.pidfd), libc::WNOWAIT)
                .ok()?
                .inspect(|it| self.tracking.spent.add(it)),
        })
    }

    /// Adds what it used to the totals, if it has exited.
    pub fn note_any_exit(&self) {
        if let Some(family) = lock(&self.family).as_ref().filter(|_| self.has_exited()) {
            self.exit_of(family);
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

    /// Whether it, or one of its descendants, may still be running.
    pub fn has_living_members(&self) -> bool {
        let family = lock(&self.family);
        let Some(family) = family.as_ref() else { return false };
        if !self.has_exited() {
            return true;
        }
        self.exit_of(family);
        let is_alive = |&pid: &i32| {
            !ProcessFolder::on_host(pid).and_then(|it| it.stat()).is_ok_and(|it| it.is_zombie())
        };
        let descendants =
            || self.tracking.find(|pid| pid != self.pid && family.enrolled.includes(pid));
        family.may_have_orphans() && descendants().map_or(true, |pids| pids.iter().any(is_alive))
    }

    /// Kills it and all of its descendants, and reaps it.
    pub fn end(&self) -> Ended {
        let mut slot = lock(&self.family);
        let Some(family) = slot.take() else { return Ended::default() };
        self.signal_group(libc::SIGKILL);
        let exit = self.exit_of(&family);
        if family.may_have_orphans() {
            self.tracking.kill_all(|pid| family.enrolled.includes(pid));
        }
        // A view cannot end while it has a process that is unreaped, and a pid that has been reaped
        // must no longer stand for a session.
        let _jail = family.enrolled.jail.clone();
        drop(family);
        let _ = reap(Some(&self.pidfd), libc::WNOHANG);
        let status = *self.status.get_or_init(|| exit.map(|exit| exit.status));
        Ended { status, cpu_time: exit.map(|exit| exit.cpu_time).unwrap_or_default() }
    }
}

impl Tracked {
    /// Once the child has exited, each of its descendants is an orphan, or descends from one.
    fn may_have_orphans(&self) -> bool {
        match (&self.reaper, &self.enrolled.jail.view) {
            (Some(reaper), _) => reaper.may_have_orphans(),
            (None, Some(view)) => view.may_have_orphans(),
            (None, None) => true,
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}
