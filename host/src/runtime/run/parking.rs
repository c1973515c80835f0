//! Takes a guest whose code has no interrupt checks off the CPU, for good.
//!
//! A signal that finds the worker's thread in the guest's machine code puts it to sleep for ever. The
//! thread holds no lock there, so nobody waits for it, and its supervisor ends its children. Anywhere
//! else the signal does nothing, and the supervisor tries again.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Range;
use std::ptr;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};

use nix::libc::{self, c_int, c_void, siginfo_t};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::{getpid, gettid, pause};

use crate::wait;

/// Ignored by default, and only sent to those who ask for it.
const SIGNAL: Signal = Signal::SIGURG;

/// Parks one worker.
pub(super) struct Parking {
    /// The addresses of the guest's machine code.
    code: Range<usize>,
    /// The id of the worker's thread while it can be parked, and otherwise 0.
    thread: AtomicI32,
    /// Anyone can send the signal, so only this says that the guest is meant to stop.
    is_requested: AtomicBool,
    is_parked: AtomicBool,
}

thread_local! {
    static CURRENT: Cell<*const Parking> = const { Cell::new(ptr::null()) };
}

struct Leave<'a>(&'a Parking);

impl Drop for Leave<'_> {
    fn drop(&mut self) {
        self.0.thread.store(0, SeqCst);
        CURRENT.set(ptr::null());
    }
}

impl Parking {
    pub fn new(code: &[u8]) -> Self {
        let Range { start, end } = code.as_ptr_range();
        let (thread, is_requested, is_parked) = Default::default();
        Self { code: start.addr()..end.addr(), thread, is_requested, is_parked }
    }

    /// Runs `call`, which never returns if the guest is parked.
    pub fn during<R>(&self, call: impl FnOnce() -> R) -> R {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            let flags = SaFlags::SA_SIGINFO | SaFlags::SA_RESTART;
            let action = SigAction::new(SigHandler::SigAction(on_signal), flags, SigSet::empty());
            // SAFETY: the handler uses only atomics, constant thread-locals and `pause`.
            let _ = unsafe { sigaction(SIGNAL, &action) };
        });
        let _ = SigSet::from(SIGNAL).thread_unblock();
        CURRENT.set(self);
        self.thread.store(gettid().as_raw(), SeqCst);
        let _leave = Leave(self);
        call()
    }

    /// Tries once. It is async-signal-safe.
    pub fn request(&self) {
        self.is_requested.store(true, SeqCst);
        if let thread @ 1.. = self.thread.load(SeqCst) {
            // SAFETY: the call takes only numbers. If the id has passed to another thread of this
            // process meanwhile, that one ignores the signal.
            unsafe { libc::syscall(libc::SYS_tgkill, getpid().as_raw(), thread, SIGNAL as c_int) };
        }
    }

    /// For another signal's handler on the worker's thread. The signal stays pending until that handler
    /// returns, and so arrives before the interrupted code runs one more instruction.
    pub fn request_on_return(&self) {
        let _ = SigSet::from(SIGNAL).thread_block();
        self.request();
    }

    pub fn is_parked(&self) -> bool {
        self.is_parked.load(SeqCst)
    }
}

extern "C" fn on_signal(_: c_int, _: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: `during` borrows the value for as long as it is current, and the kernel passes a context.
    let (parking, context) =
        unsafe { (CURRENT.get().as_ref(), &*context.cast::<libc::ucontext_t>()) };
    if let Some(parking) = parking
        && parking.is_requested.load(SeqCst)
        && parking.code.contains(&program_counter(context).addr())
        // The trap that ends a cancelled wait passes through the guest's code, and is about to end it.
        && !wait::was_cancelled()
    {
        parking.thread.store(0, SeqCst);
        parking.is_parked.store(true, SeqCst);
        loop {
            pause();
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
