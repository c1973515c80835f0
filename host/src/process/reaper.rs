//! The parent of a confined child that has no view, and so no init to adopt its orphans.
//!
//! It adopts them itself. They then stay descendants of the host, which Yama requires before the broker
//! may read their memory, and the host learns whether any are left without searching for them. It shares
//! the host's memory and descriptors.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use nix::libc::{self, c_int, pid_t};
use rustix::process::{Pid, getpid, set_child_subreaper};

use crate::base::status::ExitStatus;
use crate::confine::raw::{self, syscall};
use crate::confine::{Companion, Reaped, Spent, reap};

// The kernel stores zero in the phase when the process exits.
const STARTING: u32 = 1;
const RUNNING: u32 = 2;
const CHILD_REAPED: u32 = 3;

/// Dropping it kills the process, and so does the end of the thread that started it.
pub(super) struct Reaper {
    _process: Companion,
    state: Arc<State>,
}

struct State {
    phase: AtomicU32,
    /// Only the reaper sets it, so it never has to wait for another thread.
    child: OnceLock<Reaped>,
    may_have_orphans: AtomicBool,
    spent: Arc<Spent>,
}

impl Reaper {
    /// Starts the reaper, and waits until it has called `start_child`, which returns the child's pid.
    ///
    /// # Safety
    /// `start_child` must keep to the rules of [`raw`].
    pub unsafe fn start(
        start_child: &dyn Fn() -> Option<pid_t>,
        spent: Arc<Spent>,
    ) -> nix::Result<Self> {
        let state = Arc::new(State {
            phase: STARTING.into(),
            child: OnceLock::new(),
            may_have_orphans: true.into(),
            spent,
        });
        let (own, host, address) = (state.clone(), getpid(), &raw const start_child as usize);
        let main = move || {
            // SAFETY: the reference is used only while this thread waits below.
            own.run(host, || unsafe { (*(address as *const &dyn Fn() -> Option<pid_t>))() })
        };
        // SAFETY: `run` only makes system calls, and the caller vouches for `start_child`.
        let process = unsafe { Companion::start(main) }?;
        raw::wait_while(&state.phase, STARTING);
        Ok(Self { _process: process, state })
    }

    /// Waits for the child, which has exited or has been killed.
    pub fn child(&self) -> Reaped {
        raw::wait_while(&self.state.phase, RUNNING);
        // A child dies with its parent.
        let killed = Reaped { status: ExitStatus::Signal(libc::SIGKILL as u8), ..Reaped::NOTHING };
        self.state.child.get().copied().unwrap_or(killed)
    }

    /// False only once the child and all of its descendants have gone.
    pub fn may_have_orphans(&self) -> bool {
        self.state.may_have_orphans.load(SeqCst)
    }
}

impl State {
    fn run(&self, host: Pid, start_child: impl Fn() -> Option<pid_t>) -> c_int {
        // SAFETY: the phase outlives this process, and zero is one of its values.
        let _ = unsafe { syscall(libc::SYS_set_tid_address, [self.phase.as_ptr() as usize]) };
        let _ = rustix::thread::set_name(c"lockgate-reaper");
        raw::reset_signal_actions();
        if !Companion::dies_with(host) || set_child_subreaper(Some(getpid())).is_err() {
            return 1;
        }
        let Some(child) = start_child() else { return 1 };
        self.enter(RUNNING);
        while let Ok(Some(reaped)) = reap(None, 0) {
            self.spent.add(&reaped);
            let peek = libc::WNOHANG | libc::WNOWAIT;
            self.may_have_orphans.store(reap(None, peek).is_ok(), SeqCst);
            if reaped.pid == child && self.child.set(reaped).is_ok() {
                self.enter(CHILD_REAPED);
            }
        }
        0
    }

    fn enter(&self, phase: u32) {
        self.phase.store(phase, SeqCst);
        raw::wake_all(&self.phase);
    }
}
