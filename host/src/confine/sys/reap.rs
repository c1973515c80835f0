//! Collects a process that has exited. It keeps to the rules of [`raw`](super::raw).
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use nix::errno::Errno;
use nix::libc::{self, c_int};

use super::raw::syscall;
use crate::base::status::ExitStatus;

const BLOCK_BYTES: u64 = 512;

#[derive(Clone, Copy)]
pub(crate) struct Reaped {
    pub pid: libc::pid_t,
    pub status: ExitStatus,
    /// Its own, and that of the descendants that it waited for.
    pub cpu_time: Duration,
    /// The bytes that the same processes wrote to disks.
    pub written: u64,
}

/// What the processes used that the host, an init or a reaper has reaped.
#[derive(Default)]
pub(crate) struct Spent {
    cpu_micros: AtomicU64,
    written: AtomicU64,
}

impl Spent {
    pub fn add(&self, reaped: &Reaped) {
        self.cpu_micros.fetch_add(reaped.cpu_time.as_micros() as u64, Relaxed);
        self.written.fetch_add(reaped.written, Relaxed);
    }

    pub fn cpu_time(&self) -> Duration {
        Duration::from_micros(self.cpu_micros.load(Relaxed))
    }

    pub fn written(&self) -> u64 {
        self.written.load(Relaxed)
    }
}

impl Reaped {
    pub const NOTHING: Self =
        Self { pid: 0, status: ExitStatus::Code(0), cpu_time: Duration::ZERO, written: 0 };
}

/// Waits for that process, or for any child. `options` are those of `waitid`. None only with `WNOHANG`.
pub(crate) fn reap(pidfd: Option<&OwnedFd>, options: c_int) -> nix::Result<Option<Reaped>> {
    let (kind, id) = pidfd.map_or((libc::P_ALL, 0), |fd| (libc::P_PIDFD, fd.as_raw_fd()));
    // `__WALL` is for a process that sends no SIGCHLD.
    let options = (options | libc::WEXITED | libc::__WALL) as usize;
    // SAFETY: zero is valid for these plain structs, which are all that the call writes. It fills in
    // the fields of a SIGCHLD, or leaves them zero.
    let (pid, code, number, usage) = unsafe {
        let (mut info, mut usage): (libc::siginfo_t, libc::rusage) = std::mem::zeroed();
        let arguments =
            [kind as usize, id as usize, &raw mut info as _, options, &raw mut usage as _];
        while let Err(errno) = syscall(libc::SYS_waitid, arguments) {
            if errno != Errno::EINTR {
                return Err(errno);
            }
        }
        (info.si_pid(), info.si_code, info.si_status() as u8, usage)
    };
    let length = |time: libc::timeval| Duration::new(time.tv_sec as _, time.tv_usec as u32 * 1000);
    Ok((pid != 0).then(|| Reaped {
        pid,
        status: if code == libc::CLD_EXITED {
            ExitStatus::Code(number)
        } else {
            ExitStatus::Signal(number)
        },
        cpu_time: length(usage.ru_utime) + length(usage.ru_stime),
        written: usage.ru_oublock as u64 * BLOCK_BYTES,
    }))
}
