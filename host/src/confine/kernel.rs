//! The seccomp, Landlock and capability system calls.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::{mem, ptr};

use nix::errno::Errno;
use nix::libc::{self, seccomp_notif, seccomp_notif_resp, sock_filter};

const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;
const CAPABILITY_VERSION_3: u32 = 0x2008_0522;

pub(super) fn landlock_abi() -> Option<u32> {
    // SAFETY: with this flag the call takes a null pointer and only returns a number.
    let abi = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            ptr::null::<u8>(),
            0,
            LANDLOCK_CREATE_RULESET_VERSION,
        )
    };
    u32::try_from(abi).ok()
}

pub(super) fn can_notify() -> bool {
    let action: u32 = libc::SECCOMP_RET_USER_NOTIF;
    // SAFETY: the call reads one u32.
    unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_GET_ACTION_AVAIL, 0, &action) == 0 }
}

/// Takes every capability from this thread alone, and from all that it starts, for good.
pub(crate) fn drop_privileges() -> nix::Result<()> {
    nix::sys::prctl::set_no_new_privs()?;
    let header: [u32; 2] = [CAPABILITY_VERSION_3, 0];
    let none = [0u32; 6];
    // SAFETY: these `prctl`s take only numbers. `capset` reads a header and two triples of words.
    unsafe {
        // Only a privileged thread can empty the bounding set. Without that, no-new-privs still holds.
        for capability in 0..64 {
            libc::prctl(libc::PR_CAPBSET_DROP, capability as libc::c_ulong, 0, 0, 0);
        }
        Errno::result(libc::syscall(libc::SYS_capset, &header, &none)).map(drop)
    }
}

/// Receives the calls that a filter hands to its supervisor.
pub(crate) struct Listener(pub(super) OwnedFd);

/// Filters this thread alone, and all that it starts.
pub(super) fn install(program: &[sock_filter]) -> nix::Result<Listener> {
    let program =
        libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the kernel copies the program, and returns a new descriptor that nothing else owns.
    unsafe {
        let fd = Errno::result(libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &program,
        ))?;
        Ok(Listener(OwnedFd::from_raw_fd(fd as RawFd)))
    }
}

pub(super) enum Response {
    /// Let the kernel make the call. That is safe only where its arguments did not matter.
    Proceed,
    Return(nix::Result<()>),
    /// Leave the caller waiting until it is killed.
    Hold,
}

impl Listener {
    pub(super) fn receive(&self) -> nix::Result<seccomp_notif> {
        // SAFETY: zero is valid for this plain struct, as the kernel requires, and it fills it in.
        unsafe {
            let mut call: seccomp_notif = mem::zeroed();
            Errno::result(libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_RECV,
                &mut call,
            ))?;
            Ok(call)
        }
    }

    /// Whether the caller is still waiting, so that its pid has not been reused.
    pub(super) fn is_waiting(&self, call: &seccomp_notif) -> bool {
        // SAFETY: the call reads one u64.
        unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &call.id) == 0
        }
    }

    pub(super) fn respond(&self, call: &seccomp_notif, verdict: Response) {
        let (error, flags) = match verdict {
            Response::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Response::Return(result) => (result.err().map_or(0, |errno| -(errno as i32)), 0),
            Response::Hold => return,
        };
        let response = seccomp_notif_resp { id: call.id, val: 0, error, flags };
        // SAFETY: the call reads that struct. It fails only if the caller has died.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
    }
}
