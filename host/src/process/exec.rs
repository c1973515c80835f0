//! From `vfork` to `execve`. The child borrows the host's memory, so its size costs nothing, and
//! everything is prepared beforehand.
#![allow(unsafe_code)]

use std::convert::Infallible;
use std::ffi::CString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use nix::errno::Errno;
use nix::libc::{self, c_char, c_int, c_void};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::Pid;

use super::process::Process;
use super::raw::{self, Stack, syscall};
use super::sessions::Sessions;
use crate::base::error::{Doing, Error, Result};
use crate::confine::Jail;
use crate::policy::Limits;

pub(crate) enum Program {
    Held(Arc<OwnedFd>),
    Named(CString),
}

pub(crate) struct Exec {
    /// The program's name, for messages.
    pub label: String,
    pub program: Program,
    pub argv: Vec<CString>,
    pub env: Vec<CString>,
    pub dir: Option<Arc<OwnedFd>>,
    pub streams: [Arc<OwnedFd>; 3],
    pub rlimits: Vec<(Resource, libc::rlimit64)>,
    pub jail: Arc<Jail>,
}

/// The hard limit is set too, so that the child cannot raise it. It is never above the host's own.
pub(crate) fn rlimits(limits: &Limits) -> Vec<(Resource, libc::rlimit64)> {
    let cpu_seconds = limits.child_cpu.map(|time| time.as_secs_f64().ceil() as u64);
    let wanted = [
        // A crash handler would write the dump outside the grants.
        (Resource::RLIMIT_CORE, Some(0)),
        (Resource::RLIMIT_DATA, limits.child_memory),
        (Resource::RLIMIT_CPU, cpu_seconds),
        (Resource::RLIMIT_FSIZE, limits.child_file_size),
        (Resource::RLIMIT_NOFILE, limits.child_files),
        (Resource::RLIMIT_NPROC, limits.child_processes),
    ];
    let settle = |(resource, value): (Resource, Option<u64>)| {
        let value = value?.min(getrlimit(resource).map_or(u64::MAX, |(_, hard)| hard));
        Some((resource, libc::rlimit64 { rlim_cur: value, rlim_max: value }))
    };
    wanted.into_iter().filter_map(settle).collect()
}

/// What the child reads, and where it reports.
struct Plan<'a> {
    exec: &'a Exec,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    setsid_key: u64,
    /// The process's, since a child should not be held to its spawner's one CPU.
    cpus: Option<CpuSet>,
    leader: &'a AtomicI32,
    failure: AtomicI32,
}

impl Exec {
    /// The calling thread must outlive the child.
    pub(super) fn start(
        mut self,
        sessions: &Arc<Sessions>,
        setsid_key: u64,
        stack: &mut Stack,
    ) -> Result<Process> {
        let doing = format!("cannot start {}", self.label);
        // One of these is below 3 only if the host closed its own, and would then be overwritten.
        for stream in self.streams.iter_mut().filter(|stream| stream.as_raw_fd() < 3) {
            *stream = stream.try_clone().doing(&doing)?.into();
        }
        let session = sessions.open(self.jail.clone())?;
        let (argv, env) = (raw::pointers(&self.argv), raw::pointers(&self.env));
        let plan = Plan {
            exec: &self,
            argv,
            env,
            setsid_key,
            cpus: sched_getaffinity(Pid::this()).ok(),
            leader: session.leader(),
            failure: 0.into(),
        };
        // SAFETY: `CLONE_VFORK` holds this thread, and so the plan and the stack, until the child has
        // called `execve` or exited.
        let started =
            unsafe { raw::clone_vm(child_main, &plan, stack, libc::CLONE_VFORK | libc::SIGCHLD) };
        let failure = plan.failure.into_inner();
        let (pid, pidfd) = started.doing(&doing)?;
        let process = Process::new(pid, pidfd, session);
        match failure {
            0 => Ok(process),
            errno => Err(Error::os(doing, Errno::from_raw(errno))),
        }
    }
}

extern "C" fn child_main(plan: *mut c_void) -> c_int {
    // SAFETY: `Exec::start` passed a `Plan`, and is suspended while this runs.
    let plan = unsafe { &*plan.cast::<Plan<'_>>() };
    let Err(errno) = become_program(plan);
    plan.failure.store(errno as i32, SeqCst);
    127
}

fn become_program(plan: &Plan<'_>) -> nix::Result<Infallible> {
    let exec = plan.exec;
    let number = |fd: &OwnedFd| fd.as_raw_fd() as usize;
    let (argv, env) = (plan.argv.as_ptr() as usize, plan.env.as_ptr() as usize);
    // SAFETY: every pointer is into the plan, which is valid and NUL-terminated where it must be. The
    // descriptors, folder, limits and signals that change are this process's own copies.
    unsafe {
        // A session's id is its leader's pid. The watchdog knows it before the program can run.
        plan.leader.store(syscall(libc::SYS_setsid, [plan.setsid_key as usize])? as i32, SeqCst);
        syscall(libc::SYS_prctl, [libc::PR_SET_PDEATHSIG as usize, libc::SIGKILL as usize])?;
        if let Some(dir) = &exec.dir {
            syscall(libc::SYS_fchdir, [number(dir)])?;
        }
        if let Some(ruleset) = &exec.jail.ruleset {
            syscall(libc::SYS_landlock_restrict_self, [number(ruleset), 0])?;
        }
        for (standard, stream) in exec.streams.iter().enumerate() {
            syscall(libc::SYS_dup3, [number(stream), standard, 0])?;
        }
        syscall(libc::SYS_close_range, [3, u32::MAX as usize, libc::CLOSE_RANGE_CLOEXEC as usize])?;
        for (resource, limit) in &exec.rlimits {
            syscall(
                libc::SYS_prlimit64,
                [0, *resource as usize, std::ptr::from_ref(limit) as usize, 0],
            )?;
        }
        raw::reset_signals();
        if let Some(cpus) = &plan.cpus {
            let mask = std::ptr::from_ref(cpus) as usize;
            let _ = syscall(libc::SYS_sched_setaffinity, [0, size_of::<CpuSet>(), mask]);
        }
        match &exec.program {
            Program::Held(file) => syscall(
                libc::SYS_execveat,
                [number(file), c"".as_ptr() as usize, argv, env, libc::AT_EMPTY_PATH as usize],
            )?,
            Program::Named(path) => syscall(libc::SYS_execve, [path.as_ptr() as usize, argv, env])?,
        };
    }
    Err(Errno::ENOEXEC)
}
