//! A process that cleans up when the host dies, however it dies.
//!
//! It shares the host's memory, which makes it free to start and lets it read the table of sessions,
//! and sleeps on a socket whose other end only the host holds.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::io::Read;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::libc::{self, c_int, c_void};

use super::process::{send_signal, wait_for};
use super::raw::{self, Stack, syscall};
use super::sessions::Sessions;
use crate::base::error::{Doing, Result};

/// Children choose how large the tree is and what its modes are. So the host does not walk it itself,
/// and what takes more than a moment is finished in the background.
const REMOVE_TREE: &CStr = cr#"exec </dev/null >/dev/null 2>&1
    remove() { $1 rm -rf -- "$0" || { $1 chmod -R u+rwx -- "$0"; $1 rm -rf -- "$0"; }; }
    remove 'timeout 0.3' || { remove & }"#;

pub(super) struct Watchdog {
    pidfd: OwnedFd,
    lifeline: UnixStream,
    temp_root: PathBuf,
    /// The process uses these until it has been reaped.
    _memory: (Arc<Orders>, Stack),
}

struct Orders {
    lifeline: usize,
    sessions: Arc<Sessions>,
    temp_root: CString,
}

impl Watchdog {
    pub fn start(sessions: Arc<Sessions>) -> Result<Self> {
        const DOING: &str = "cannot start the watchdog";
        let private = std::fs::Permissions::from_mode(0o700);
        let temp = tempfile::Builder::new()
            .prefix("lockgate-")
            .permissions(private)
            .tempdir()
            .doing("cannot make a TMPDIR for children")?;
        let (lifeline, far_end) = UnixStream::pair().doing(DOING)?;
        let temp_root = CString::new(temp.path().as_os_str().as_bytes()).doing(DOING)?;
        let orders =
            Arc::new(Orders { lifeline: far_end.as_raw_fd() as usize, sessions, temp_root });
        let mut stack = Stack::new();

        // SAFETY: the orders and the stack are kept until it is reaped. With no exit signal, an
        // embedder's `wait` and SIGCHLD handler never notice it.
        let started = unsafe { raw::clone_vm(watchdog_main, &*orders, &mut stack, 0) };
        drop(far_end);
        let (_, pidfd) = started.doing(DOING)?;
        let mut watchdog =
            Self { pidfd, lifeline, temp_root: temp.keep(), _memory: (orders, stack) };
        watchdog.lifeline.read_exact(&mut [0]).doing(DOING)?;
        Ok(watchdog)
    }

    /// The folder that holds every child's `TMPDIR`.
    pub fn temp_root(&self) -> &Path {
        &self.temp_root
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if std::fs::remove_dir(&self.temp_root).is_ok() {
            let _ = send_signal(&self.pidfd, libc::SIGKILL, 0);
        }
        let _ = self.lifeline.shutdown(Shutdown::Both);
        let _ = wait_for(&self.pidfd, 0);
    }
}

extern "C" fn watchdog_main(orders: *mut c_void) -> c_int {
    // SAFETY: `Watchdog::start` passed `Orders`, which outlive this process.
    let orders = unsafe { &*orders.cast::<Orders>() };
    let mut byte = 0u8;
    let byte = &raw mut byte as usize;
    let argv = [
        c"sh".as_ptr(),
        c"-c".as_ptr(),
        REMOVE_TREE.as_ptr(),
        orders.temp_root.as_ptr(),
        std::ptr::null(),
    ];
    let env = [c"PATH=/usr/bin:/bin".as_ptr(), std::ptr::null()];
    // SAFETY: every pointer is to a live value of the right size, and only this process's own copies of
    // the descriptors are closed.
    unsafe {
        // Out of reach of a signal to the host's group or name.
        let _ = syscall(libc::SYS_setsid, []);
        let _ = syscall(
            libc::SYS_prctl,
            [libc::PR_SET_NAME as usize, c"child-watchdog".as_ptr() as usize],
        );
        let _ = syscall(libc::SYS_dup3, [orders.lifeline, 0, 0]);
        if syscall(libc::SYS_close_range, [1, u32::MAX as usize, 0]).is_err() {
            return 1;
        }
        let _ = syscall(libc::SYS_write, [0, byte, 1]);
        while syscall(libc::SYS_read, [0, byte, 1]) == Err(Errno::EINTR) {}

        orders.sessions.kill_all();
        raw::reset_signals();
        let _ = syscall(
            libc::SYS_execve,
            [c"/bin/sh".as_ptr() as usize, argv.as_ptr() as usize, env.as_ptr() as usize],
        );
    }
    1
}
