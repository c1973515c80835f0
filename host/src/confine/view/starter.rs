//! A process that waits inside a view, and starts children there for the spawner's thread.
//!
//! A thread cannot enter a user namespace, and a process enters a PID namespace only by being born in
//! it. So something has to stand in between, and making that anew would slow each spawn by a twentieth.
//! The starter shares the host's memory and descriptors. It is not in the PID namespace itself.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::SeqCst};

use nix::errno::Errno;
use nix::libc;
use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use rustix::process::{Pid, getpid};

use crate::confine::sys::companion::Companion;
use crate::confine::sys::raw::{self, syscall};

/// The kernel stores this when the process exits.
const GONE: u32 = 0;
const IDLE: u32 = 1;
const BUSY: u32 = 2;

/// Dropping it kills the process, and so does the end of the thread that started it.
pub(super) struct Starter {
    process: Companion,
    mailbox: Arc<Mailbox>,
    /// The CPU that it is held to.
    cpu: Option<usize>,
}

struct Mailbox {
    state: AtomicU32,
    /// Points to a `&dyn Fn()` while it is busy, or is null while it is starting.
    work: AtomicPtr<()>,
}

impl Starter {
    /// It inherits this thread's seccomp filter.
    pub fn start() -> nix::Result<Self> {
        let mailbox = Arc::new(Mailbox { state: BUSY.into(), work: AtomicPtr::default() });
        let (own, host) = (mailbox.clone(), getpid());
        // SAFETY: `serve` only makes system calls.
        let process = unsafe { Companion::start(move || own.serve(host)) }?;
        let starter = Self { process, mailbox, cpu: None };
        raw::wait_while(&starter.mailbox.state, BUSY);
        Ok(starter)
    }

    pub fn is_gone(&self) -> bool {
        self.mailbox.state.load(SeqCst) == GONE
    }

    /// Has the process do `work`, with every signal blocked and at its default action, and waits.
    ///
    /// # Safety
    /// `work` must keep to the rules of [`raw`], and this must be the thread that started the starter.
    pub unsafe fn run(&mut self, work: &dyn Fn()) -> nix::Result<()> {
        let _ = self.follow_caller();
        self.mailbox.work.store(std::ptr::from_ref(&work).cast_mut().cast(), SeqCst);
        self.mailbox.state.compare_exchange(IDLE, BUSY, SeqCst, SeqCst).or(Err(Errno::ESRCH))?;
        raw::wake_all(&self.mailbox.state);
        if raw::wait_while(&self.mailbox.state, BUSY) == GONE { Err(Errno::ESRCH) } else { Ok(()) }
    }

    /// The caller is about to sleep, and waking an idle CPU instead is slow.
    fn follow_caller(&mut self) -> nix::Result<()> {
        let (here, mut only) = (sched_getcpu()?, CpuSet::new());
        if self.cpu.replace(here) != Some(here) && !self.is_gone() {
            // A child could not be given back a mask that cannot be read.
            nix::sched::sched_getaffinity(nix::unistd::Pid::this())?;
            only.set(here)?;
            sched_setaffinity(nix::unistd::Pid::from_raw(self.process.pid), &only)?;
        }
        Ok(())
    }
}

impl Mailbox {
    fn serve(&self, host: Pid) -> libc::c_int {
        // SAFETY: the state outlives this process, and zero is one of its values.
        let _ = unsafe { syscall(libc::SYS_set_tid_address, [self.state.as_ptr() as usize]) };
        let _ = rustix::thread::set_name(c"lockgate-start");
        raw::reset_signal_actions();
        loop {
            // Entering a user namespace can clear this setting.
            if !Companion::dies_with(host) {
                return 1;
            }
            self.state.store(IDLE, SeqCst);
            raw::wake_all(&self.state);
            raw::wait_while(&self.state, IDLE);
            // SAFETY: `run` has stored a reference there, and waits until the state changes.
            unsafe { (*self.work.load(SeqCst).cast::<&dyn Fn()>())() };
        }
    }
}
