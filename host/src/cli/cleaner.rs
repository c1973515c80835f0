//! Undoes a change to the world outside once this process has ended, also after `kill -9`.
#![allow(unsafe_code)]

use std::io::{self, PipeWriter, Read};

use nix::libc;
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork, setsid};

/// A process that waits for this one to die or to drop it, and then does its work.
pub struct Cleaner {
    pub pid: Pid,
    lifeline: Option<PipeWriter>,
}

impl Cleaner {
    /// It keeps a copy of every descriptor, so start it before any child.
    pub fn start(work: impl FnOnce()) -> io::Result<Self> {
        let (mut watched, lifeline) = io::pipe()?;
        // None of this process's handlers may run in it.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: the new process reads a pipe and does `work`, which takes no lock but the allocator's.
        // The C library hands that over intact.
        let forked = unsafe { fork() };
        if let Ok(ForkResult::Child) = forked {
            drop(lifeline);
            // Out of reach of a signal to the whole job. Nothing is ever sent through the pipe.
            let _ = (setsid(), watched.read(&mut [0]));
            work();
            // SAFETY: it has no preconditions.
            unsafe { libc::_exit(0) }
        }
        mask.thread_set_mask()?;
        let ForkResult::Parent { child } = forked? else { unreachable!("the child has exited") };
        Ok(Self { pid: child, lifeline: Some(lifeline) })
    }
}

impl Drop for Cleaner {
    fn drop(&mut self) {
        self.lifeline = None;
        // It fails only if the cleaner has been reaped already.
        let _ = waitpid(self.pid, None);
    }
}
