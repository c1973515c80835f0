//! Survives the SIGBUS that comes of touching a mapped page after its file was truncated.
//!
//! The handler is installed when a file is first mapped, and stays. It passes on every fault that is
//! not in a watched range.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use nix::libc::{self, c_int, c_void, siginfo_t};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use rustix::param::page_size;

use super::mapping::MappedFiles;

/// Ranges in the whole process. Each can split its memory into two more kernel mappings, of which
/// Linux allows 65530 by default.
const MAX_RANGES: usize = 8192;

/// How the handler stops a worker, and what explains why it did.
pub(crate) struct Alarm {
    raised: AtomicBool,
    pub(super) files: MappedFiles,
    /// It runs in a signal handler.
    interrupt: Box<dyn Fn() + Send + Sync>,
}

impl Alarm {
    /// `interrupt` must be async-signal-safe.
    pub fn new(interrupt: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            raised: false.into(),
            files: MappedFiles::default(),
            interrupt: Box::new(interrupt),
        })
    }

    pub fn is_raised(&self) -> bool {
        self.raised.load(SeqCst)
    }

    pub(super) fn raise(&self) {
        self.raised.store(true, SeqCst);
        (self.interrupt)();
    }
}

/// Free while `alarm` is null. The address range is empty except while it is wholly valid.
struct Slot {
    alarm: AtomicPtr<Alarm>,
    start: AtomicUsize,
    length: AtomicUsize,
}

static SLOTS: [Slot; MAX_RANGES] = [const {
    Slot {
        alarm: AtomicPtr::new(ptr::null_mut()),
        start: AtomicUsize::new(0),
        length: AtomicUsize::new(0),
    }
}; MAX_RANGES];

/// The handler that was there before; none if ours could not be installed.
static PREVIOUS: OnceLock<Option<SigAction>> = OnceLock::new();

/// A watched range of whole pages. Drop it before the memory is unmapped.
pub(super) struct GuardedRange {
    slot: &'static Slot,
    _alarm: Arc<Alarm>,
}

impl GuardedRange {
    /// None once the process has spent its budget.
    pub fn new(range: &Range<usize>, alarm: &Arc<Alarm>) -> Option<Self> {
        // The first call may read a file, which the handler must not.
        page_size();
        PREVIOUS.get_or_init(install).as_ref()?;
        let pointer = Arc::as_ptr(alarm).cast_mut();
        let claim = |slot: &&Slot| {
            slot.alarm.load(SeqCst).is_null()
                && slot.alarm.compare_exchange(ptr::null_mut(), pointer, SeqCst, SeqCst).is_ok()
        };
        let slot = SLOTS.iter().find(claim)?;
        slot.start.store(range.start, SeqCst);
        slot.length.store(range.len(), SeqCst);
        Some(Self { slot, _alarm: alarm.clone() })
    }
}

impl Drop for GuardedRange {
    fn drop(&mut self) {
        self.slot.length.store(0, SeqCst);
        self.slot.start.store(0, SeqCst);
        self.slot.alarm.store(ptr::null_mut(), SeqCst);
    }
}

fn install() -> Option<SigAction> {
    let flags = SaFlags::SA_SIGINFO | SaFlags::SA_ONSTACK;
    let action = SigAction::new(SigHandler::SigAction(on_sigbus), flags, SigSet::empty());
    // SAFETY: the handler uses only atomics, `mmap`, and a callback that is async-signal-safe.
    unsafe { sigaction(Signal::SIGBUS, &action) }.ok()
}

extern "C" fn on_sigbus(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`, whose address field a fault fills in.
    let (is_fault, address) = unsafe { ((*info).si_code > 0, (*info).si_addr() as usize) };
    if is_fault && absorb(address) {
        return;
    }
    let Some(Some(previous)) = PREVIOUS.get() else { return };
    match previous.handler() {
        SigHandler::SigAction(handle) => handle(signal, info, context),
        SigHandler::Handler(handle) => handle(signal),
        SigHandler::SigIgn if !is_fault => {}
        // SAFETY: both calls are async-signal-safe. The signal ends the process once this returns.
        SigHandler::SigDfl | SigHandler::SigIgn => unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        },
    }
}

/// Puts zeros over the rest of the watched range that holds `address`, and raises its alarm.
fn absorb(address: usize) -> bool {
    SLOTS.iter().any(|slot| {
        let (start, length) = (slot.start.load(SeqCst), slot.length.load(SeqCst));
        // The second look at `start` rules out a length that belongs to the slot's next user.
        if address.wrapping_sub(start) >= length || slot.start.load(SeqCst) != start {
            return false;
        }
        let page = address - address % page_size();
        // SAFETY: the range is guest memory, which only the faulting thread uses. That thread holds
        // its `GuardedRange`, which keeps the alarm alive.
        unsafe {
            (*slot.alarm.load(SeqCst)).raise();
            zero_pages(page..start + length)
        }
    })
}

/// # Safety
/// `pages` must be whole pages of guest memory whose contents may be replaced.
pub(super) unsafe fn zero_pages(pages: Range<usize>) -> bool {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED | libc::MAP_NORESERVE;
    // SAFETY: the caller's promise.
    let placed = unsafe {
        libc::mmap(pages.start as _, pages.len(), libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0)
    };
    placed != libc::MAP_FAILED
}
