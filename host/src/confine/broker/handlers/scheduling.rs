//! Calls that change how a thread is scheduled or limited, when they name one by its number, as
//! `pthread_setaffinity_np` does. It must be in the caller's family.
#![allow(unsafe_code)]

use nix::errno::Errno;
use nix::libc::{self, c_int};

use super::{is_caller, relative};
use crate::confine::broker::handler::{Answer, Handler};
use crate::confine::broker::syscall::Syscall;
use crate::confine::seccomp::bpf::Test;
use crate::confine::seccomp::filter::Wanted;
use crate::confine::seccomp::rules::IOPRIO_WHO_PROCESS;
use crate::confine::sys::raw::syscall;

const FORBID: Answer = Answer::Refuse(Errno::EPERM);
/// More than any of these calls reads: a mask of 32,768 CPUs, or a page of `struct sched_attr`.
const MAX_ARGUMENT_BYTES: usize = 4096;

pub(super) struct Scheduling {
    pub mark_resource: c_int,
}

impl Handler for Scheduling {
    fn calls(&self) -> Vec<Wanted> {
        let by_number = |argument: usize| Test::one_of(argument, &[0]).negated();
        let pid_first = [
            libc::SYS_sched_setaffinity,
            libc::SYS_sched_setattr,
            libc::SYS_sched_setparam,
            libc::SYS_sched_setscheduler,
            libc::SYS_prlimit64,
        ];
        let pid_first = pid_first.map(|number| Wanted::when(number, by_number(0)));
        let pid_second = [libc::SYS_setpriority, libc::SYS_ioprio_set];
        [&pid_first[..], &pid_second.map(|number| Wanted::when(number, by_number(1)))].concat()
    }

    fn handle(&self, call: &Syscall) -> Option<Answer> {
        let [first, second, third, ..] = call.args;
        let is_fixed =
            [libc::RLIMIT_CORE as c_int, self.mark_resource].contains(&(second as c_int));
        let pid = match call.number {
            libc::SYS_setpriority if first as u32 == libc::PRIO_PROCESS => second,
            libc::SYS_ioprio_set if first as c_int == IOPRIO_WHO_PROCESS => second,
            libc::SYS_setpriority | libc::SYS_ioprio_set => return None,
            libc::SYS_prlimit64 if is_fixed && third != 0 => return None,
            _ => first,
        };
        Some(Answer::or_error(|| change(call, pid as i32)))
    }
}

fn change(call: &Syscall, pid: i32) -> nix::Result<Answer> {
    if is_caller(call, pid)? {
        return Ok(Answer::Proceed);
    }
    let address_at = match call.number {
        libc::SYS_sched_setattr | libc::SYS_sched_setparam => Some(1),
        libc::SYS_sched_setaffinity | libc::SYS_sched_setscheduler => Some(2),
        _ => None,
    };
    let mut args = call.args.map(|argument| argument as usize);
    let mut copy = [0; MAX_ARGUMENT_BYTES];
    if let Some(index) = address_at {
        call.read(call.args[index], &mut copy)?;
        args[index] = copy.as_mut_ptr() as usize;
    }
    if call.number == libc::SYS_sched_setaffinity {
        args[1] = args[1].min(MAX_ARGUMENT_BYTES);
    }
    if relative(call, pid)?.is_none() {
        return Ok(FORBID);
    }
    match call.jail().view {
        // If the number is reused meanwhile, it is by another process of this jail.
        Some(_) => Ok(Answer::Proceed),
        // Its results would have to be written into the caller's memory.
        None if call.number == libc::SYS_prlimit64 => Ok(FORBID),
        // SAFETY: the only address among the arguments is the copy's, and no call uses more of it.
        None => Ok(Answer::Return(unsafe { syscall(call.number, args) }.map(drop))),
    }
}
