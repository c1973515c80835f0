//! Stops a guest whose code has no interrupt checks.
//!
//! The supervisor signals the worker's thread. If the signal finds it in the guest's machine code,
//! then the thread holds none of the host's or the C library's locks, so the handler may do anything
//! that a host function may. It cleans up after the worker, and never returns. If the signal finds
//! the thread anywhere else it does nothing, and the supervisor tries again.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::os::unix::thread::JoinHandleExt;
use std::ptr;
use std::sync::Once;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::libc::{self, c_int, c_void, siginfo_t};
use nix::sys::signal::{
    SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, Signal, raise, sigaction,
};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use nix::unistd::{Pid, getpid, gettid};

/// Ignored by default, and only sent to those who ask for it.
const SIGNAL: Signal = Signal::SIGURG;

pub(super) struct Freezer<'a> {
    /// The guest's machine code.
    pub text: &'a [u8],
    /// Anyone can send the signal, so this says whether the guest is meant to stop.
    pub is_due: &'a dyn Fn() -> bool,
    /// Runs at most once, in place of all that would have followed the guest's call.
    pub clean_up: &'a dyn Fn(),
}

thread_local! {
    static ARMED: Cell<*const Freezer<'static>> = const { Cell::new(ptr::null()) };
}

struct Disarm;

impl Drop for Disarm {
    fn drop(&mut self) {
        ARMED.set(ptr::null());
    }
}

impl Freezer<'_> {
    /// Runs `call`, which never returns if the guest is frozen.
    pub fn during<R>(&self, call: impl FnOnce() -> R) -> R {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            // No `SA_ONSTACK`: the clean-up needs a stack as large as a host function's.
            let flags = SaFlags::SA_SIGINFO | SaFlags::SA_RESTART;
            let action = SigAction::new(SigHandler::SigAction(on_signal), flags, SigSet::empty());
            // SAFETY: outside guest code, the handler only reads a thread-local and its context.
            let _ = unsafe { sigaction(SIGNAL, &action) };
        });
        let _ = SigSet::from(SIGNAL).thread_unblock();
        ARMED.set(ptr::from_ref(self).cast());
        let _disarm = Disarm;
        call()
    }
}

pub(super) fn try_to_freeze<T>(thread: &JoinHandle<T>) {
    // SAFETY: a thread's id stays valid until it is joined or detached, which takes its handle.
    unsafe { libc::pthread_kill(thread.as_pthread_t(), SIGNAL as c_int) };
}

/// For a thread of this process. Any other that has been given its id since ignores the signal.
pub(super) fn try_to_freeze_by_id(thread: Pid) {
    // SAFETY: the call takes only numbers.
    unsafe { libc::syscall(libc::SYS_tgkill, getpid().as_raw(), thread.as_raw(), SIGNAL as c_int) };
}

/// Has the kernel signal this thread as it uses CPU time, so that a waiting one is left in peace.
pub(super) fn try_to_freeze_while_computing() -> nix::Result<Timer> {
    const INTERVAL: Duration = Duration::from_millis(2);
    let thread_id = gettid().as_raw();
    let event =
        SigEvent::new(SigevNotify::SigevThreadId { signal: SIGNAL, thread_id, si_value: 0 });
    let mut timer = Timer::new(ClockId::CLOCK_THREAD_CPUTIME_ID, event)?;
    timer.set(Expiration::Interval(INTERVAL.into()), TimerSetTimeFlags::empty())?;
    Ok(timer)
}

/// For another signal's handler. The signal stays pending until that handler returns, and so arrives
/// before the interrupted code runs one more instruction.
pub(super) fn try_to_freeze_on_return() {
    let _ = SigSet::from(SIGNAL).thread_block();
    let _ = raise(SIGNAL);
}

extern "C" fn on_signal(_: c_int, _: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: `during` keeps the freezer alive while it is armed, and the kernel passes a context.
    let (freezer, context) =
        unsafe { (ARMED.get().as_ref(), &*context.cast::<libc::ucontext_t>()) };
    if let Some(freezer) = freezer
        && freezer.text.as_ptr_range().contains(&program_counter(context))
        && (freezer.is_due)()
    {
        (freezer.clean_up)();
        loop {
            thread::park();
        }
    }
}

/// Null on other machines, where the supervisor leaves a computing worker behind instead.
fn program_counter(context: &libc::ucontext_t) -> *const u8 {
    cfg_select! {
        target_arch = "x86_64" => { context.uc_mcontext.gregs[libc::REG_RIP as usize] as _ }
        target_arch = "aarch64" => { context.uc_mcontext.pc as _ }
        _ => { ptr::null() }
    }
}
