//! The descriptor on which a seccomp filter hands calls to the broker.
#![allow(unsafe_code)]

use std::mem;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::libc::{self, seccomp_notif, seccomp_notif_addfd, seccomp_notif_resp, sock_filter};

use crate::confine::sys::raw::syscall;

const SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP: usize = 1;

pub(crate) struct Listener(OwnedFd);

impl Listener {
    /// Filters this thread alone, and all that it starts.
    pub(crate) fn install(program: &[sock_filter]) -> nix::Result<Self> {
        let program =
            libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
        let install = |flags: libc::c_ulong| {
            let flags = (libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | flags) as usize;
            let operation = libc::SECCOMP_SET_MODE_FILTER as usize;
            // SAFETY: the kernel copies the program, and returns a descriptor that nothing else owns.
            unsafe {
                let fd = syscall(libc::SYS_seccomp, [operation, flags, &raw const program as _])?;
                Ok(Self(OwnedFd::from_raw_fd(fd as RawFd)))
            }
        };
        // Without this flag, from Linux 5.19, a signal can restart a call that is being answered.
        let listener = match install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
            Err(Errno::EINVAL) => install(0),
            installed => installed,
        }?;
        Ok(listener)
    }

    /// From Linux 6.6, a caller and the broker can hand one CPU back and forth.
    pub(crate) fn prefer_one_cpu(&self) {
        // SAFETY: the request takes a number.
        let _ = unsafe {
            self.ioctl(libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
        };
    }

    pub(crate) fn receive(&self) -> nix::Result<seccomp_notif> {
        // SAFETY: zero is valid for this plain struct, as the kernel requires, and it fills it in.
        unsafe {
            let mut call: seccomp_notif = mem::zeroed();
            self.ioctl(libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call as usize)?;
            Ok(call)
        }
    }

    /// Whether the caller is still waiting, so that its pid has not been reused.
    pub(crate) fn is_waiting(&self, id: u64) -> bool {
        loop {
            // SAFETY: the request reads one u64.
            match unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id as _) } {
                Err(Errno::EINTR) => {}
                result => return result.is_ok(),
            }
        }
    }

    /// Lets the kernel make the call.
    pub(crate) fn proceed(&self, id: u64) {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        self.send(seccomp_notif_resp { id, val: 0, error: 0, flags });
    }

    pub(crate) fn finish(&self, id: u64, result: nix::Result<i64>) {
        let error = result.err().map_or(0, |errno| -(errno as i32));
        self.send(seccomp_notif_resp { id, val: result.unwrap_or(0), error, flags: 0 });
    }

    /// Otherwise it fails only if the caller has gone.
    fn send(&self, response: seccomp_notif_resp) {
        // SAFETY: the request reads that struct.
        while unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const response as _) }
            == Err(Errno::EINTR)
        {}
    }

    /// Gives the caller a copy of `fd`, in place of its descriptor `replacing` or as a new one.
    pub(crate) fn add_descriptor(
        &self,
        id: u64,
        fd: BorrowedFd<'_>,
        replacing: Option<RawFd>,
        close_on_exec: bool,
    ) -> nix::Result<RawFd> {
        let request = seccomp_notif_addfd {
            id,
            flags: if replacing.is_some() { libc::SECCOMP_ADDFD_FLAG_SETFD as u32 } else { 0 },
            srcfd: fd.as_raw_fd() as u32,
            newfd: replacing.unwrap_or(0) as u32,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: the request reads that struct.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const request as _) }
            .map(|number| number as RawFd)
    }

    /// # Safety
    /// `argument` must be what `request` takes.
    unsafe fn ioctl(&self, request: libc::Ioctl, argument: usize) -> nix::Result<usize> {
        // SAFETY: the caller's promise.
        unsafe { syscall(libc::SYS_ioctl, [self.0.as_raw_fd() as _, request as _, argument]) }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
