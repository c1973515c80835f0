//! Changes to the settings of a jail's own terminals, but never of one that a child was handed.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc::{self, Ioctl, c_int};
use nix::sys::stat::{fstat, makedev, minor};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer};
use rustix::termios::isatty;

use crate::base::fd;
use crate::confine::broker::handler::{Answer, Handler};
use crate::confine::broker::syscall::Syscall;
use crate::confine::seccomp::bpf::Test;
use crate::confine::seccomp::filter::Wanted;
use crate::confine::sys::raw::{errno, syscall};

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
    (libc::TIOCSPTLCK, size_of::<c_int>()),
    (libc::TIOCPKT, size_of::<c_int>()),
    (libc::TIOCGPTPEER, 0),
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
    let terminal = own_terminal(call)?.filter(|file| isatty(file)).ok_or(Errno::ENOTTY)?;
    match request {
        // Only the caller can make this call. If it swaps the descriptor, the kernel still gives it
        // no terminal that a session has.
        libc::TIOCSCTTY => return Ok(Answer::Proceed),
        libc::TIOCGPTPEER => {
            return open_peer(&terminal, OpenptFlags::from_bits_retain(call.args[2] as u32));
        }
        _ => {}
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

/// The terminal that the call is about, unless that is not one of the caller's own.
fn own_terminal(call: &Syscall) -> nix::Result<Option<OwnedFd>> {
    let number = call.args[0] as RawFd;
    let named = call.descriptor(number)?;
    // `/dev/tty` stands for the controlling terminal, and a child can make that one that it was handed.
    let controlling =
        is_dev_tty(&named).then(|| call.caller()?.stat().map(|it| it.terminal)).transpose()?;
    if let Some(given) = call.family.terminal.get()
        && (fd::same_file(&named, given) || controlling == Some(fstat(given)?.st_rdev))
    {
        return fd::reopen(given, OFlag::O_RDWR).map(Some);
    }
    let Some(view) = &call.jail().view else { return Ok(None) };
    let terminal = match controlling {
        Some(device) => {
            let by_name = view.pin(format!("/dev/pts/{}", minor(device)).as_ref());
            by_name.and_then(|it| fd::reopen(it, OFlag::O_RDWR)).ok()
        }
        None => call.borrow_descriptor(number)?,
    };
    Ok(terminal.filter(|it| !is_dev_tty(it) && view.is_own_terminal(it)))
}

fn is_dev_tty(file: &OwnedFd) -> bool {
    fstat(file).is_ok_and(|stat| stat.st_rdev == makedev(5, 0))
}

fn open_peer(master: &OwnedFd, flags: OpenptFlags) -> nix::Result<Answer> {
    let fd = ioctl_tiocgptpeer(master, flags | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)
        .map_err(errno)?;
    Ok(Answer::Descriptor { fd, close_on_exec: flags.contains(OpenptFlags::CLOEXEC) })
}
