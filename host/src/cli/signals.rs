//! Ctrl-C and SIGTERM, and the other settings that belong to a whole process.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

use nix::libc::{self, c_int};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction, signal};

static BELL: OnceLock<EventFd> = OnceLock::new();
static EXIT_CODE: AtomicU8 = AtomicU8::new(0);

/// A descriptor that the first Ctrl-C or SIGTERM makes readable. A second exits at once.
pub fn catch_interrupts() -> io::Result<OwnedFd> {
    let bell = EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?;
    let bell = BELL.get_or_init(|| bell).as_fd().try_clone_to_owned()?;
    let flags = SaFlags::SA_RESTART | SaFlags::SA_ONSTACK;
    let action = SigAction::new(SigHandler::Handler(on_interrupt), flags, SigSet::empty());
    for interrupt in [Signal::SIGINT, Signal::SIGTERM] {
        // SAFETY: the handler uses only atomics, `write` and `_exit`.
        unsafe { sigaction(interrupt, &action) }?;
    }
    Ok(bell)
}

extern "C" fn on_interrupt(signal: c_int) {
    match (EXIT_CODE.swap(128 + signal as u8, SeqCst), BELL.get()) {
        (0, Some(bell)) => _ = bell.write(1),
        // SAFETY: it is async-signal-safe, and the watchdog ends any children.
        _ => unsafe { libc::_exit(128 + signal) },
    }
}

/// What a shell would report, if there was an interrupt.
pub fn exit_code() -> Option<u8> {
    Some(EXIT_CODE.load(SeqCst)).filter(|&code| code != 0)
}

/// Undoes what a parent may have left in the way of a run.
pub fn prepare_process() -> nix::Result<()> {
    // Many workers need more than the usual 1024 descriptors.
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    // SAFETY: neither call installs a handler.
    unsafe {
        // A write past RLIMIT_FSIZE should fail, not kill the host.
        signal(Signal::SIGXFSZ, SigHandler::SigIgn)?;
        // While it is ignored, children's statuses are lost.
        signal(Signal::SIGCHLD, SigHandler::SigDfl).map(drop)
    }
}
