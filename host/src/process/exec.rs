//! From `vfork` to `execve`. The child borrows the host's memory, so its size costs nothing, and
//! everything is prepared beforehand.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::ffi::CString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, PoisonError};

use nix::errno::Errno;
use nix::libc::{self, c_char, c_int};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::resource::Resource;
use nix::unistd::Pid;

use super::progress::{Progress, SharedProgress};
use super::reaper::Reaper;
use super::{Process, Tracking};
use crate::base::error::{Doing, Error, Result};
use crate::confine::raw::{self, Stack, syscall};
use crate::confine::{BrokeredJail, Enrolled, View, restrict_self};

const JAIL_CLOSED: &str = ": an exclusion or a limit has just ended its jail";

pub(super) enum Program {
    Held(Arc<OwnedFd>),
    Named(CString),
    /// A program that no rule names. A watcher hears of its start, as of any descendant's.
    Chosen(CString),
}

pub(super) struct Exec {
    /// The program's name, for messages.
    pub label: String,
    pub program: Program,
    pub argv: Vec<CString>,
    pub env: Vec<CString>,
    pub dir: Option<Arc<OwnedFd>>,
    /// What becomes its descriptor 0, 1, and so on.
    pub descriptors: Vec<Arc<OwnedFd>>,
    /// What becomes its controlling terminal.
    pub terminal: Option<Arc<OwnedFd>>,
    pub rlimits: Arc<[(Resource, u64)]>,
    pub ruleset: Option<Arc<OwnedFd>>,
    pub jail: Arc<BrokeredJail>,
}

/// What a thread needs to start children.
pub(super) struct SpawnContext {
    pub tracking: Arc<Tracking>,
    /// The key of the thread's seccomp filter.
    pub key: u64,
    pub stack: Stack,
    pub progress: SharedProgress,
}

/// What the child reads, and where it reports. The thread that made it is suspended meanwhile.
struct ChildSetup<'a> {
    exec: &'a Exec,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    key: u64,
    /// The process's, since a child should not be held to its spawner's one CPU.
    cpus: Option<CpuSet>,
    enrolled: &'a Enrolled,
    tracking: &'a Tracking,
    progress: &'a Progress,
}

impl Exec {
    /// The calling thread must outlive the child.
    pub fn start(mut self, context: &mut SpawnContext) -> Result<Process> {
        let doing = format!("cannot start {}", self.label);
        self.avoid_low_numbers().doing(&doing)?;
        let enrolled =
            context.tracking.families.enroll(self.jail.clone(), self.jail.profile.is_some())?;
        self.jail.welcome(&enrolled.family, self.terminal.as_deref()).doing(&doing)?;
        if matches!(self.program, Program::Chosen(_)) {
            enrolled.family.announce_first_start();
        }
        let tracking = context.tracking.clone();
        let _turn = tracking.starts.read().unwrap_or_else(PoisonError::into_inner);
        let setup = ChildSetup {
            exec: &self,
            argv: pointers(&self.argv),
            env: pointers(&self.env),
            key: context.key,
            cpus: sched_getaffinity(Pid::this()).ok(),
            enrolled: &enrolled,
            tracking: &tracking,
            progress: &context.progress,
        };
        let stack = &mut context.stack;
        let mut reaper = None;
        let started = match &self.jail.view {
            Some(view) => setup.fork_within(view, stack),
            None if self.jail.profile.is_some() => setup.fork_under_reaper(stack, &mut reaper),
            None => setup.fork(stack, libc::SIGCHLD),
        };
        let (step, failure) = (context.progress.step.take(), context.progress.failure.take());
        let started = started.doing(format_args!("{doing}{step}"))?;
        // A child that has only a copy of the host's memory could not note this itself.
        enrolled.note_session(started.0 as usize);
        enrolled.family.note_started();
        let process = Process::new(started, reaper, enrolled, context.tracking.clone());
        match failure {
            None if self.jail.is_closed() => {
                Err(Error::os(format_args!("{doing}{JAIL_CLOSED}"), Errno::EACCES))
            }
            None => Ok(process),
            Some(errno) if step.is_empty() => Err(Error::of_execve(doing, errno)),
            Some(errno) => Err(Error::os(format_args!("{doing}{step}"), errno)),
        }
    }

    /// The child would overwrite a descriptor whose number is one that it is to fill.
    fn avoid_low_numbers(&mut self) -> rustix::io::Result<()> {
        let filled = self.descriptors.len() as c_int;
        let program = match &mut self.program {
            Program::Held(file) => Some(file),
            Program::Named(_) | Program::Chosen(_) => None,
        };
        for fd in self.descriptors.iter_mut().chain(program).filter(|fd| fd.as_raw_fd() < filled) {
            *fd = rustix::io::fcntl_dupfd_cloexec(&**fd, filled)?.into();
        }
        Ok(())
    }
}

impl ChildSetup<'_> {
    fn fork(&self, stack: &mut Stack, flags: c_int) -> nix::Result<(libc::pid_t, OwnedFd)> {
        let main = || {
            let Err(errno) = self.become_program();
            self.progress.failure.set(Some(errno));
            127
        };
        // At a cgroup's limit the kernel kills a process there, and all that share its memory.
        let memory = if self.tracking.cgroup.is_some() { 0 } else { libc::CLONE_VM };
        // SAFETY: `become_program` only makes system calls. `CLONE_VFORK` holds the caller, and so the
        // setup and the stack, until the child has called `execve` or exited.
        unsafe { raw::clone(&main, stack, libc::CLONE_VFORK | memory | flags, self.key) }
    }

    /// The view's usher starts the child, but as the host's own.
    fn fork_within(&self, view: &View, stack: &mut Stack) -> nix::Result<(libc::pid_t, OwnedFd)> {
        let (stack, started) = (RefCell::new(stack), Cell::new(Err(Errno::ECHILD)));
        let work = || started.set(self.fork(&mut stack.borrow_mut(), libc::CLONE_PARENT));
        self.progress.step.set(": entering the private view");
        // SAFETY: it only makes system calls, and all of a jail's children have the same spawner.
        unsafe { view.run_inside(self.key, &work) }?;
        started.into_inner()
    }

    fn fork_under_reaper(
        &self,
        stack: &mut Stack,
        reaper: &mut Option<Reaper>,
    ) -> nix::Result<(libc::pid_t, OwnedFd)> {
        let (stack, started) = (RefCell::new(stack), Cell::new(Err(Errno::ECHILD)));
        let start_child = || {
            let result = self.fork(&mut stack.borrow_mut(), libc::SIGCHLD);
            let pid = result.as_ref().ok().map(|&(pid, _)| pid);
            started.set(result);
            pid
        };
        // SAFETY: it only makes system calls.
        *reaper = Some(unsafe { Reaper::start(&start_child, self.tracking.spent.clone()) }?);
        started.into_inner()
    }

    fn become_program(&self) -> nix::Result<Infallible> {
        let exec = self.exec;
        let number = |fd: &OwnedFd| fd.as_raw_fd() as usize;
        let (argv, env) = (self.argv.as_ptr() as usize, self.env.as_ptr() as usize);
        let key = self.key as usize;
        let set_limit = |&(resource, value): &(Resource, u64)| {
            let limit = libc::rlimit64 { rlim_cur: value, rlim_max: value };
            let arguments = [0, resource as usize, &raw const limit as usize, 0, 0, key];
            // SAFETY: the call reads that struct.
            unsafe { syscall(libc::SYS_prlimit64, arguments) }.map(drop)
        };
        // SAFETY: every pointer is into the setup, which is valid and NUL-terminated where it must be. The
        // descriptors, folder, limits and signals that change are this process's own copies.
        unsafe {
            self.progress.step.set(": making its session");
            self.enrolled.family.marking().iter().try_for_each(set_limit)?;
            self.enrolled.note_session(syscall(libc::SYS_setsid, [])?);
            syscall(libc::SYS_prctl, [libc::PR_SET_PDEATHSIG as usize, libc::SIGKILL as usize])?;
            self.progress.step.set(JAIL_CLOSED);
            if exec.jail.is_closed() {
                return Err(Errno::EACCES);
            }
            self.progress.step.set(": entering its cgroup, which takes write access to cgroup.procs in the one above both it and the host");
            if let Some(entry) = self.tracking.cgroup_entry.get() {
                syscall(libc::SYS_write, [number(entry), c"0".as_ptr() as usize, 1])?;
            }
            self.progress.step.set(": taking its terminal");
            if let Some(terminal) = &exec.terminal {
                syscall(
                    libc::SYS_ioctl,
                    [number(terminal), libc::TIOCSCTTY as usize, 0, 0, 0, key],
                )?;
            }
            self.progress.step.set(": entering its working directory");
            if let Some(dir) = &exec.dir {
                syscall(libc::SYS_fchdir, [number(dir)])?;
            }
            self.progress.step.set(": applying Landlock, of which a process can have 16 layers");
            exec.ruleset.iter().try_for_each(|ruleset| restrict_self(ruleset))?;
            self.progress.step.set(": arranging its descriptors with dup3 and close_range");
            for (target, fd) in exec.descriptors.iter().enumerate() {
                syscall(libc::SYS_dup3, [number(fd), target, 0])?;
            }
            let close_on_exec = libc::CLOSE_RANGE_CLOEXEC as usize;
            syscall(libc::SYS_close_range, [exec.descriptors.len(), u32::MAX as _, close_on_exec])?;
            self.progress.step.set(": setting its limits");
            exec.rlimits.iter().try_for_each(set_limit)?;
            self.progress.step.set("");
            // A starter or a reaper has done this already.
            if exec.jail.profile.is_none() {
                raw::reset_signal_actions();
            }
            raw::unblock_signals();
            if let Some(cpus) = &self.cpus {
                let mask = std::ptr::from_ref(cpus) as usize;
                let _ = syscall(libc::SYS_sched_setaffinity, [0, size_of::<CpuSet>(), mask]);
            }
            match &exec.program {
                Program::Held(file) => {
                    let (path, flags) = (c"".as_ptr() as usize, libc::AT_EMPTY_PATH as usize);
                    syscall(libc::SYS_execveat, [number(file), path, argv, env, flags, key])?
                }
                Program::Named(path) => {
                    syscall(libc::SYS_execve, [path.as_ptr() as usize, argv, env, 0, 0, key])?
                }
                Program::Chosen(path) => {
                    syscall(libc::SYS_execve, [path.as_ptr() as usize, argv, env])?
                }
            };
        }
        Err(Errno::ENOEXEC)
    }
}

/// An `argv` or `envp`. It is valid for as long as `strings` is.
fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
}
