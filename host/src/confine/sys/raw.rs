//! Processes that share the host's memory, which makes them cheap to start however large it is.
//!
//! Code in such a process may not allocate, take a lock, panic or touch thread-local state such as
//! `errno`. So it makes system calls through [`syscall`] or `rustix`, and never through libc.
#![allow(unsafe_code)]

use std::arch::asm;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst};

use nix::errno::Errno;
use nix::libc::{self, c_int, c_long, c_void};
use nix::sys::signal::{SigSet, SigmaskHow};
use rustix::thread::futex;

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("Lockgate runs on Linux, on x86-64 and aarch64");

const SIGSET_BYTES: usize = 8;
const LAST_SIGNAL: usize = 64;
const STACK_BYTES: usize = 96 << 10;

/// # Safety
/// As for the system call itself.
pub(crate) unsafe fn syscall<const N: usize>(
    number: c_long,
    given: [usize; N],
) -> nix::Result<usize> {
    let mut args = [0; 6];
    args[..N].copy_from_slice(&given);
    let result: isize;
    // SAFETY: this is the kernel's calling convention, and the caller vouches for the arguments.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") args[0], in("rsi") args[1], in("rdx") args[2],
            in("r10") args[3], in("r8") args[4], in("r9") args[5],
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "svc 0",
            in("x8") number,
            inlateout("x0") args[0] as isize => result,
            in("x1") args[1], in("x2") args[2], in("x3") args[3], in("x4") args[4], in("x5") args[5],
            options(nostack),
        );
    }
    if (-4095..0).contains(&result) {
        Err(Errno::from_raw(-result as i32))
    } else {
        Ok(result as usize)
    }
}

/// The error of a `rustix` call, as the rest of the host spells it.
pub(crate) fn errno(error: rustix::io::Errno) -> Errno {
    Errno::from_raw(error.raw_os_error())
}

pub(crate) fn reset_signal_actions() {
    (1..=LAST_SIGNAL).for_each(|signal| set_action(signal, libc::SIG_DFL));
}

pub(crate) fn unblock_signals() {
    let none = 0u64;
    let how = libc::SIG_SETMASK as usize;
    // SAFETY: the call only reads the set.
    let _ =
        unsafe { syscall(libc::SYS_rt_sigprocmask, [how, &raw const none as _, 0, SIGSET_BYTES]) };
}

/// A descriptor that is readable once one of this process's children has exited. All signals are blocked.
pub(crate) fn child_exits() -> nix::Result<OwnedFd> {
    set_action(libc::SIGCHLD as usize, libc::SIG_DFL);
    let signals = 1u64 << (libc::SIGCHLD - 1);
    let flags = (libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) as usize;
    // SAFETY: the call only reads the set, and returns a new descriptor that nothing else owns.
    unsafe {
        let fd = syscall(
            libc::SYS_signalfd4,
            [usize::MAX, &raw const signals as _, SIGSET_BYTES, flags],
        )?;
        Ok(OwnedFd::from_raw_fd(fd as c_int))
    }
}

fn set_action(signal: usize, action: libc::sighandler_t) {
    // The kernel's `sigaction` starts with the handler. Flags and mask are empty.
    let action = [action, 0, 0, 0];
    // SAFETY: the call only reads the action. It fails for SIGKILL and SIGSTOP, harmlessly.
    let _ =
        unsafe { syscall(libc::SYS_rt_sigaction, [signal, action.as_ptr() as _, 0, SIGSET_BYTES]) };
}

pub(crate) struct Stack(Box<[std::mem::MaybeUninit<u128>]>);

impl Stack {
    pub fn new() -> Self {
        Self(Box::new_uninit_slice(STACK_BYTES / size_of::<u128>()))
    }
}

/// Runs `main` in a new process that shares this one's memory, and returns its pid and pidfd.
/// `key` fills the arguments of `clone` that `flags` leaves unused, for the seccomp filter to see.
///
/// # Safety
/// `main` starts with every signal blocked, and must keep to the rules of this module. It and
/// `stack` must stay valid until the process has exited or called `execve`. A process that shares
/// the host's memory may call this only while the thread that started it is suspended.
pub(crate) unsafe fn clone_vm<F: Fn() -> c_int>(
    main: &F,
    stack: &mut Stack,
    flags: c_int,
    key: u64,
) -> nix::Result<(libc::pid_t, OwnedFd)> {
    // SAFETY: the caller's promise.
    unsafe { clone(main, stack, libc::CLONE_VM | flags, key) }
}

/// The same, but the process gets a copy of the memory unless `flags` has `CLONE_VM`.
///
/// # Safety
/// As for [`clone_vm`].
pub(crate) unsafe fn clone<F: Fn() -> c_int>(
    main: &F,
    stack: &mut Stack,
    flags: c_int,
    key: u64,
) -> nix::Result<(libc::pid_t, OwnedFd)> {
    extern "C" fn enter<F: Fn() -> c_int>(main: *mut c_void) -> c_int {
        // SAFETY: `clone` passed an `F`, which its caller keeps alive.
        unsafe { (*main.cast::<F>())() }
    }
    let top = stack.0.as_mut_ptr_range().end.cast();
    let main = std::ptr::from_ref(main).cast_mut().cast();
    let mut pidfd: c_int = -1;
    // No handler of the host's may run in a process that shares its memory.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let flags = libc::CLONE_PIDFD | flags;
    // SAFETY: the caller's promise.
    let pid = unsafe { libc::clone(enter::<F>, top, flags, main, &raw mut pidfd, key, key) };
    let pid = Errno::result(pid);
    let _ = mask.thread_set_mask();
    // SAFETY: on success the kernel has stored a new descriptor there.
    pid.map(|pid| (pid, unsafe { OwnedFd::from_raw_fd(pidfd) }))
}

/// Does `work` in a short-lived process that shares the host's descriptors too. Unlike a thread, it
/// can enter a user namespace, and it has a working directory and a umask of its own.
///
/// # Safety
/// `work` must keep to the rules of this module.
pub(crate) unsafe fn in_helper(
    stack: &mut Stack,
    work: impl Fn() -> nix::Result<()>,
) -> nix::Result<()> {
    // It stays so if the helper is killed.
    let failure = AtomicI32::new(libc::EINTR);
    let main = || {
        failure.store(work().err().map_or(0, |errno| errno as i32), SeqCst);
        0
    };
    let flags = libc::CLONE_VFORK | libc::CLONE_FILES | libc::CLONE_SIGHAND;
    // SAFETY: `CLONE_VFORK` holds this thread, and so `main` and the stack, until it has exited.
    let (_, helper) = unsafe { clone_vm(&main, stack, flags, 0) }?;
    let arguments =
        [libc::P_PIDFD as _, helper.as_raw_fd() as _, 0, (libc::WEXITED | libc::__WALL) as _, 0];
    // SAFETY: the call takes only numbers and null pointers.
    while unsafe { syscall(libc::SYS_waitid, arguments) } == Err(Errno::EINTR) {}
    match failure.into_inner() {
        0 => Ok(()),
        errno => Err(Errno::from_raw(errno)),
    }
}

/// Sleeps until `word` is no longer `value`, and returns what it is. The futex is not a private one,
/// since the kernel's own wake-up at a process's exit is not.
pub(crate) fn wait_while(word: &AtomicU32, value: u32) -> u32 {
    loop {
        match word.load(SeqCst) {
            now if now != value => return now,
            _ => _ = futex::wait(word, futex::Flags::empty(), value, None),
        }
    }
}

pub(crate) fn wake_all(word: &AtomicU32) {
    let _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
}
