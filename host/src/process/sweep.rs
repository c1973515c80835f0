//! Finds and kills the processes of a family, however fast they fork and exit.
//!
//! The watchdog does this too, so it may not lock or allocate. It works with no descriptor to spare.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use nix::libc;
use rustix::fs::{Mode, OFlags, RawDir, SeekFrom, open, openat, seek};
use rustix::io::{Errno, Result, pread};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};
use rustix::thread::{CapabilitySet, capabilities};

use crate::confine::raw::syscall;

/// A stopped process can wake itself and fork on, so that chase must end.
const MAX_CHASES_TO_STOP: usize = 1000;

pub(crate) struct ProcessList {
    proc: OwnedFd,
    /// A file that ends with the pid that the kernel gave out last.
    last_pid: Option<OwnedFd>,
    /// Where `/proc` hides some processes from the host, every pid below this is tried instead.
    hidden_below: Option<i32>,
}

impl ProcessList {
    pub fn open() -> io::Result<Self> {
        let proc = open("/proc", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        let file = |name: &str| match openat(&proc, name, OFlags::CLOEXEC, Mode::empty()) {
            Err(Errno::NOENT | Errno::ACCESS) => None,
            opened => Some(opened),
        };
        let last_pid = file("sys/kernel/ns_last_pid").or_else(|| file("loadavg")).transpose()?;
        Ok(Self { proc, last_pid, hidden_below: hides_processes()?.then(pid_limit) })
    }

    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        [&self.proc].into_iter().chain(&self.last_pid).map(AsRawFd::as_raw_fd)
    }

    /// `signal` is SIGKILL or SIGSTOP, after which a process completes no fork.
    pub fn signal_all(&self, signal: Signal, is_chosen: impl Fn(i32) -> bool) -> Result<()> {
        let mut outcome = Ok(());
        let chases = if signal == Signal::KILL { usize::MAX } else { MAX_CHASES_TO_STOP };
        self.visit_all(chases, |pid| outcome = outcome.and(signal_if(pid, signal, &is_chosen)))?;
        outcome
    }

    /// Visits every process at least once, and some threads. A process escapes the listing only by
    /// exiting first, and then its children have pids that were given out meanwhile. Those are chased in
    /// order, which is far quicker than forking, until there are no more or `chases` are used up.
    pub fn visit_all(&self, chases: usize, mut visit: impl FnMut(i32)) -> Result<()> {
        let mut tried = None;
        for _ in 0..chases {
            let last = self.last_pid();
            match tried.replace(last) {
                Some(tried) if tried == last => break,
                Some(tried) if tried < last => (tried + 1..=last).for_each(&mut visit),
                // This is the start, or the numbers have wrapped around. The second listing finds a
                // child that had its pid, but was not yet listed, when the first began.
                _ => (0..2).try_for_each(|_| self.for_each(&mut visit))?,
            }
        }
        Ok(())
    }

    /// Zero where `/proc` does not say.
    pub fn last_pid(&self) -> i32 {
        let mut buffer = [0u8; 128];
        let length = self.last_pid.as_ref().and_then(|file| pread(file, &mut buffer, 0).ok());
        let text = buffer[..length.unwrap_or(0)].trim_ascii_end();
        text.rsplit(|&byte| byte == b' ').next().and_then(number).unwrap_or(0)
    }

    fn for_each(&self, visit: &mut impl FnMut(i32)) -> Result<()> {
        if let Some(limit) = self.hidden_below {
            (1..limit).for_each(visit);
            return Ok(());
        }
        self.for_each_listed(visit)
    }

    /// Visits the listed processes and, where some are hidden, every pid given out after `since`.
    pub fn visit_listed_or_newer(&self, since: i32, mut visit: impl FnMut(i32)) -> Result<()> {
        match (self.hidden_below, self.last_pid()) {
            (None, _) => {}
            (Some(_), last) if last >= since && last != 0 => {
                (since + 1..=last).for_each(&mut visit)
            }
            (Some(limit), last) => (since + 1..limit).chain(1..=last).for_each(&mut visit),
        }
        self.for_each_listed(&mut visit)
    }

    fn for_each_listed(&self, visit: &mut impl FnMut(i32)) -> Result<()> {
        seek(&self.proc, SeekFrom::Start(0))?;
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut entries = RawDir::new(&self.proc, &mut buffer);
        while let Some(entry) = entries.next() {
            number(entry?.file_name().to_bytes()).into_iter().for_each(&mut *visit);
        }
        Ok(())
    }
}

/// Under `hidepid`, a process that is not dumpable is not listed even for its own user.
fn hides_processes() -> io::Result<bool> {
    if capabilities(None)?.effective.contains(CapabilitySet::SYS_PTRACE) {
        return Ok(false);
    }
    let mounts = std::fs::read("/proc/self/mounts")?;
    let mut lines = mounts.split(|&byte| byte == b'\n');
    let proc = lines.rfind(|line| line.split(|&byte| byte == b' ').nth(1) == Some(b"/proc"));
    Ok(proc.is_some_and(|line| memchr::memmem::find(line, b"hidepid=").is_some()))
}

fn pid_limit() -> i32 {
    /// The most that the kernel allows.
    const HIGHEST: i32 = 1 << 22;
    let text = std::fs::read("/proc/sys/kernel/pid_max").unwrap_or_default();
    number(text.trim_ascii_end()).unwrap_or(HIGHEST)
}

fn number(digits: &[u8]) -> Option<i32> {
    str::from_utf8(digits).ok()?.parse().ok()
}

/// False for a thread other than its process's first.
pub(super) fn is_process(number: i32) -> bool {
    // SAFETY: the call takes only numbers, and signal 0 is not sent.
    #[allow(unsafe_code)]
    let probed = unsafe { syscall(libc::SYS_tgkill, [number as usize, number as usize, 0]) };
    probed.is_ok()
}

pub(super) fn signal_if(
    number: i32,
    signal: Signal,
    is_chosen: impl Fn(i32) -> bool,
) -> Result<()> {
    let Some(pid) = Pid::from_raw(number).filter(|_| is_chosen(number)) else { return Ok(()) };
    // Held before the second look, the process cannot turn into a stranger. Without a descriptor to
    // hold it by, that would take the pids wrapping around between two calls.
    let held = pidfd_open(pid, PidfdFlags::empty());
    let killed = match held {
        _ if !is_chosen(number) => Ok(()),
        Ok(pidfd) => pidfd_send_signal(pidfd, signal),
        Err(_) => kill_process(pid, signal),
    };
    if killed == Err(Errno::SRCH) { Ok(()) } else { killed }
}
