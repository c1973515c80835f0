//! Keeps signals within a family, for a Landlock that does not scope them, and lets the commands
//! of a sandbox signal one another.
//!
//! A number can pass to a stranger between a check and the call. So the broker holds the target,
//! checks its mark, and sends the signal itself.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc::{self, c_int};
use nix::sys::stat::Mode;

use super::{is_caller, known_as, relative};
use crate::confine::broker::handler::{Answer, Handler};
use crate::confine::broker::syscall::Syscall;
use crate::confine::seccomp::bpf::Test;
use crate::confine::seccomp::filter::Wanted;
use crate::confine::sys::procfs::ProcessFolder;
use crate::confine::sys::raw::syscall;

const FORBID: Answer = Answer::Refuse(Errno::EPERM);

pub(super) struct Signals {
    /// True if Landlock itself keeps signals within a family.
    pub has_scopes: bool,
    /// True if `kill` may also reach the jail's other families.
    pub shares_signals: bool,
}

impl Handler for Signals {
    fn calls(&self) -> Vec<Wanted> {
        let kill = Wanted::when(libc::SYS_kill, Test::one_of(0, &[0]).negated());
        if self.has_scopes {
            return vec![kill];
        }
        vec![
            kill,
            Wanted::all(libc::SYS_tkill),
            Wanted::all(libc::SYS_tgkill),
            Wanted::all(libc::SYS_rt_sigqueueinfo),
            Wanted::all(libc::SYS_rt_tgsigqueueinfo),
            Wanted::all(libc::SYS_pidfd_send_signal),
            Wanted::when(libc::SYS_fcntl, Test::one_of(1, &[libc::F_SETOWN])),
        ]
    }

    fn handle(&self, call: &Syscall) -> Option<Answer> {
        Some(Answer::or_error(|| match call.number {
            libc::SYS_kill => self.kill(call),
            _ => judge(call),
        }))
    }
}

impl Signals {
    fn kill(&self, call: &Syscall) -> nix::Result<Answer> {
        let (pid, signal, shares) =
            (call.args[0] as i32, call.args[1] as c_int, self.shares_signals);
        if pid < 0 {
            return Ok(Answer::later(move |call| to_group(call, pid, signal, shares)));
        }
        let target = known_as(call, pid)?;
        if is_caller(call, pid)? || self.has_scopes && call.family.includes(&target)? {
            return Ok(Answer::Proceed);
        }
        if may_kill(call, &target, shares)? { send(call, &target, signal, 0) } else { Ok(FORBID) }
    }
}

fn may_kill(call: &Syscall, target: &ProcessFolder, shares_signals: bool) -> nix::Result<bool> {
    Ok(call.family.includes(target)? || shares_signals && call.jail().holds(target)?)
}

fn judge(call: &Syscall) -> nix::Result<Answer> {
    let [first, second, third, fourth, ..] = call.args;
    let pid = first as i32;
    let (signal, details) = match call.number {
        libc::SYS_fcntl => {
            let owner = third as i32;
            return Ok(if owner == 0 || is_caller(call, owner)? {
                Answer::Proceed
            } else {
                FORBID
            });
        }
        libc::SYS_pidfd_send_signal => return through_pidfd(call),
        libc::SYS_tkill => (second, 0),
        libc::SYS_tgkill => (third, 0),
        libc::SYS_rt_sigqueueinfo => (second, third),
        _ => (third, fourth),
    };
    if is_caller(call, pid)? {
        return Ok(Answer::Proceed);
    }
    let Some(target) = relative(call, pid)? else { return Ok(FORBID) };
    if call.number == libc::SYS_tkill {
        // With the process's number too, the kernel sends it to no other process's thread.
        let status = target.status()?;
        let (process, own) = (status.number("NStgid")?, call.caller()?.status()?);
        if process == own.number("NStgid")? {
            return to_own_thread(call, own.number("Tgid")?, pid, signal as usize);
        }
    }
    send(call, &target, signal as c_int, details)
}

/// `thread` is as the caller numbers it, and `process` as the host does.
fn to_own_thread(call: &Syscall, process: i32, thread: i32, signal: usize) -> nix::Result<Answer> {
    let is_it = |tid: &i32| {
        let status = ProcessFolder::on_host(*tid).and_then(|folder| folder.status());
        status.and_then(|status| status.number("NSpid")) == Ok(thread)
    };
    let tid = numbers_in(call.caller()?, "task")?.into_iter().find(is_it).ok_or(Errno::ESRCH)?;
    // SAFETY: the call takes only numbers.
    let sent = unsafe { syscall(libc::SYS_tgkill, [process as usize, tid as usize, signal]) };
    Ok(Answer::Return(sent.map(drop)))
}

fn through_pidfd(call: &Syscall) -> nix::Result<Answer> {
    let [pidfd, signal, details, flags, ..] = call.args;
    if flags as u32 != 0 {
        return Err(Errno::EINVAL);
    }
    let pid = call.caller()?.descriptor_info(pidfd as i32)?.number("Pid").or(Err(Errno::EBADF))?;
    let target = ProcessFolder::on_host(pid)?;
    if !call.family.includes(&target)? {
        return Ok(FORBID);
    }
    send(call, &target, signal as c_int, details)
}

/// To those that the caller may signal in the group `-pid` or, for -1, to all of them but the caller.
fn to_group(call: &Syscall, pid: i32, signal: c_int, shares_signals: bool) -> nix::Result<Answer> {
    let own = call.caller()?.status()?.number("NStgid")?;
    let mut targets = numbers_in(call.jail().root()?, "proc")?;
    // If the signal ends the caller, its family may be ended before the others have had theirs.
    targets.sort_by_key(|&number| number == own);
    let mut result = Err(Errno::ESRCH);
    for number in targets {
        let process = known_as(call, number).ok();
        let Some(process) = process.filter(|it| may_kill(call, it, shares_signals) == Ok(true))
        else {
            continue;
        };
        let group = process.status().and_then(|status| status.number("NSpgid"));
        if if pid == -1 { number != own } else { group == Ok(pid.wrapping_neg()) } {
            result = result.or(send(call, &process, signal, 0));
        }
    }
    result
}

fn numbers_in(folder: impl AsFd, name: &str) -> nix::Result<Vec<i32>> {
    let listing = Dir::openat(folder, name, OFlag::O_CLOEXEC, Mode::empty())?.into_iter();
    Ok(listing.filter_map(|entry| entry.ok()?.file_name().to_str().ok()?.parse().ok()).collect())
}

/// `details` is the address of a `siginfo_t` in the caller's memory, or 0.
fn send(
    call: &Syscall,
    target: &ProcessFolder,
    signal: c_int,
    details: u64,
) -> nix::Result<Answer> {
    let copy = (details != 0).then(|| call.bytes(details, size_of::<libc::siginfo_t>()));
    let copy = copy.transpose()?;
    let details = copy.as_ref().map_or(0, |bytes| bytes.as_ptr() as usize);
    let target = target.as_fd().as_raw_fd() as usize;
    // SAFETY: the details are null, or as long as the struct that the call reads.
    unsafe { syscall(libc::SYS_pidfd_send_signal, [target, signal as usize, details, 0]) }?;
    Ok(Answer::Return(Ok(())))
}
