//! Changes to the settings of a view's own terminals, but never of one that a child was handed.
#![allow(unsafe_code)]

use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::libc::{self, Ioctl, c_int};

use crate::confine::broker::handler::{Answer, Handler};
use crate::confine::broker::syscall::Syscall;
use crate::confine::seccomp::bpf::Test;
use crate::confine::seccomp::filter::Wanted;
use crate::confine::sys::raw::syscall;

/// The kernel's own structs, which are shorter than the C library's.
const TERMIOS_BYTES: usize = 36;
const TERMIOS2_BYTES: usize = 44;

/// Each request, with the length of what its argument points to. Zero is for a plain number.
const REQUESTS: &[(Ioctl, usize)] = &[
    (libc::TCSETS, TERMIOS_BYTES),
    (libc::TCSETSW, TERMIOS_BYTES),
    (libc::TCSETSF, TERMIOS_BYTES),
    (libc::TCSETS2, TERMIOS2_BYTES),
    (libc::TCSETSW2, TERMIOS2_BYTES),
    (libc::TCSETSF2, TERMIOS2_BYTES),
    (libc::TIOCSWINSZ, size_of::<libc::winsize>()),
    (libc::TCFLSH, 0),
    (libc::TCXONC, 0),
    (libc::TCSBRK, 0),
    (libc::TIOCSCTTY, 0),
];

pub(super) struct Terminals;

impl Handler for Terminals {
    fn calls(&self) -> Vec<Wanted> {
        let requests = Vec::from_iter(REQUESTS.iter().map(|&(request, _)| request as c_int));
        vec![Wanted::when(libc::SYS_ioctl, Test::one_of(1, &requests))]
    }

    fn handle(&self, call: &Syscall) -> Option<Answer> {
        let &(request, length) = REQUESTS.iter().find(|it| it.0 as u32 == call.args[1] as u32)?;
        Some(Answer::or_error(|| change(call, request, length)))
    }
}

fn change(call: &Syscall, request: Ioctl, length: usize) -> nix::Result<Answer> {
    let is_own =
        |file: &_| call.jail().view.as_ref().is_some_and(|view| view.is_own_terminal(file));
    let terminal = call.borrow_descriptor(call.args[0] as i32)?;
    let terminal = terminal.filter(|file| is_own(file) && rustix::termios::isatty(file));
    let terminal = terminal.ok_or(Errno::ENOTTY)?;
    if request == libc::TIOCSCTTY {
        // Only the caller can make this call. If it swaps the descriptor, the kernel still gives it
        // no terminal that a session has.
        return Ok(Answer::Proceed);
    }
    // Some of these wait for output to drain.
    Ok(Answer::later(move |call| {
        let copy = call.bytes(if length == 0 { 0 } else { call.args[2] }, length)?;
        let argument = if length == 0 { call.args[2] as usize } else { copy.as_ptr() as usize };
        let arguments = [terminal.as_raw_fd() as usize, request as usize, argument];
        // SAFETY: the argument is a number, or points to as many bytes as this request reads.
        Ok(Answer::Return(unsafe { syscall(libc::SYS_ioctl, arguments) }.map(drop)))
    }))
}
