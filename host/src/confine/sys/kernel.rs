//! What this kernel offers, and the calls that confine the caller.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::libc;
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};

use super::raw::{errno, syscall};

/// The Landlock ABIs that first limit truncation, and signals.
pub(crate) const ABI_WITH_TRUNCATE: u32 = 3;
pub(crate) const ABI_WITH_SCOPES: u32 = 6;

/// Names a Landlock ABI not to go beyond, so that what stands in on older kernels can be tested.
const ABI_CAP_VARIABLE: &str = "LOCKGATE_LANDLOCK_ABI";
const LANDLOCK_CREATE_RULESET_VERSION: usize = 1;
const LANDLOCK_SCOPE_ALL: u64 = 0b11;

/// The newest Landlock ABI that really works here.
pub(crate) fn landlock_abi() -> Option<u32> {
    // SAFETY: with this flag the call takes a null pointer and only returns a number.
    let claimed = unsafe {
        syscall(libc::SYS_landlock_create_ruleset, [0, 0, LANDLOCK_CREATE_RULESET_VERSION])
    };
    let mut abi = claimed.ok()? as u32;
    if abi >= ABI_WITH_SCOPES && rejects_scopes() {
        abi = ABI_WITH_SCOPES - 1;
    }
    let cap = std::env::var(ABI_CAP_VARIABLE).ok().and_then(|cap| cap.parse().ok());
    Some(abi.min(cap.unwrap_or(abi))).filter(|&abi| abi > 0)
}

/// Some vendors' kernels claim an ABI that they have only partly backported.
fn rejects_scopes() -> bool {
    // The rights on files, the rights on the network, and the scopes.
    let handled = [0, 0, LANDLOCK_SCOPE_ALL];
    let arguments = [handled.as_ptr() as usize, size_of_val(&handled), 0];
    // SAFETY: the call reads that many bytes, and returns a new descriptor that nothing else owns.
    let made = unsafe {
        syscall(libc::SYS_landlock_create_ruleset, arguments)
            .map(|fd| OwnedFd::from_raw_fd(fd as RawFd))
    };
    matches!(made, Err(nix::Error::EINVAL | nix::Error::E2BIG))
}

pub(crate) fn can_notify() -> bool {
    let action: u32 = libc::SECCOMP_RET_USER_NOTIF;
    let operation = libc::SECCOMP_GET_ACTION_AVAIL as usize;
    // SAFETY: the call reads one u32.
    unsafe { syscall(libc::SYS_seccomp, [operation, 0, &raw const action as usize]).is_ok() }
}

/// Holds this thread, and all that it starts, to a Landlock ruleset.
pub(crate) fn restrict_self(ruleset: &OwnedFd) -> nix::Result<()> {
    // SAFETY: the call takes only numbers.
    unsafe { syscall(libc::SYS_landlock_restrict_self, [ruleset.as_raw_fd() as usize]).map(drop) }
}

/// Takes every capability from this thread alone, and from all that it starts, for good.
pub(crate) fn drop_privileges() -> nix::Result<()> {
    set_no_new_privs(true).map_err(errno)?;
    // The bounding set stays as it is. No-new-privs makes it idle, and the kernel would refuse to start
    // a program whose file capabilities are not in it.
    drop_capabilities()
}

/// Under no-new-privs, `execve` gives none back, not even to root.
pub(crate) fn drop_capabilities() -> nix::Result<()> {
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .map_err(errno)
}
