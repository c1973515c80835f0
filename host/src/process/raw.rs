//! System calls for a process that shares the host's memory. Unlike libc's, they touch no
//! thread-local `errno`, take no lock and allocate nothing.
#![allow(unsafe_code)]

use std::arch::asm;
use std::ffi::CString;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr;

use nix::errno::Errno;
use nix::libc::{self, c_char, c_int, c_long, c_void};
use nix::sys::signal::{SigSet, SigmaskHow};

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("Lockgate runs on Linux, on x86-64 and aarch64");

const SIGSET_BYTES: usize = 8;
const LAST_SIGNAL: usize = 64;
const STACK_BYTES: usize = 64 << 10;

/// # Safety
/// As for the system call itself.
pub(super) unsafe fn syscall<const N: usize>(
    number: c_long,
    given: [usize; N],
) -> nix::Result<usize> {
    let mut args = [0; 5];
    args[..N].copy_from_slice(&given);
    let result: isize;
    // SAFETY: this is the kernel's calling convention, and the caller vouches for the arguments.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") args[0], in("rsi") args[1], in("rdx") args[2], in("r10") args[3], in("r8") args[4],
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "svc 0",
            in("x8") number,
            inlateout("x0") args[0] as isize => result,
            in("x1") args[1], in("x2") args[2], in("x3") args[3], in("x4") args[4],
            options(nostack),
        );
    }
    if (-4095..0).contains(&result) {
        Err(Errno::from_raw(-result as i32))
    } else {
        Ok(result as usize)
    }
}

/// Gives every signal its default action, and then unblocks them all.
pub(super) fn reset_signals() {
    // All zeros is both the kernel's `sigaction` for the default, and the empty set.
    let zeros = [0u64; 4];
    let zeros = zeros.as_ptr() as usize;
    // SAFETY: both calls only read `zeros`. The first fails for SIGKILL and SIGSTOP, harmlessly.
    unsafe {
        for signal in 1..=LAST_SIGNAL {
            let _ = syscall(libc::SYS_rt_sigaction, [signal, zeros, 0, SIGSET_BYTES]);
        }
        let _ =
            syscall(libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as usize, zeros, 0, SIGSET_BYTES]);
    }
}

/// An `argv` or `envp`. It is valid for as long as `strings` is.
pub(super) fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}

pub(super) struct Stack(Box<[std::mem::MaybeUninit<u128>]>);

impl Stack {
    pub fn new() -> Self {
        Self(Box::new_uninit_slice(STACK_BYTES / size_of::<u128>()))
    }
}

/// Runs `entry` in a new process that shares this one's memory, and returns its pid and pidfd.
///
/// # Safety
/// `entry` starts with every signal blocked. It may use only this module, and `stack` and `argument` must
/// stay valid until it has exited or called `execve`.
pub(super) unsafe fn clone_vm<A>(
    entry: extern "C" fn(*mut c_void) -> c_int,
    argument: &A,
    stack: &mut Stack,
    flags: c_int,
) -> nix::Result<(libc::pid_t, OwnedFd)> {
    let (top, argument) =
        (stack.0.as_mut_ptr_range().end.cast(), ptr::from_ref(argument).cast_mut().cast());
    let mut pidfd: c_int = -1;
    // No handler of the host's may run in a process that shares its memory.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let flags = libc::CLONE_VM | libc::CLONE_PIDFD | flags;
    // SAFETY: the caller's promise.
    let pid = Errno::result(unsafe { libc::clone(entry, top, flags, argument, &raw mut pidfd) });
    let _ = mask.thread_set_mask();
    // SAFETY: on success the kernel has stored a new descriptor there.
    pid.map(|pid| (pid, unsafe { OwnedFd::from_raw_fd(pidfd) }))
}
