//! The named Unix sockets that a jail has made. They are the only ones that it may connect to: a
//! socket beneath a grant may be the user's agent, and a child can move its folder anywhere.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::Mutex;

use nix::errno::Errno;
use nix::libc::{self, c_long};
use rustix::fs::{AtFlags, FileType, Mode, StatxFlags, statx};

use crate::base::lock::lock;
use crate::confine::broker::handler::Answer;
use crate::confine::broker::lookup::Found;
use crate::confine::broker::syscall::Syscall;
use crate::confine::sys::identity::FileId;
use crate::confine::sys::kernel::restrict_self;
use crate::confine::sys::raw::{self, Stack, errno, syscall};

/// Beyond this, the oldest socket can no longer be reached.
const MAX_REMEMBERED: usize = 16_384;

/// A socket's file. Its birth time tells it from a later file that gets its inode number.
#[derive(PartialEq, Eq)]
struct SocketFile {
    device: (u32, u32),
    inode: u64,
    birth: (i64, u32),
}

impl SocketFile {
    /// `name` is empty for `file` itself.
    fn at(file: &OwnedFd, name: &Path) -> nix::Result<Self> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
        let wanted = StatxFlags::TYPE | StatxFlags::INO | StatxFlags::BTIME;
        let stat = statx(file, name, flags, wanted).map_err(errno)?;
        if FileType::from_raw_mode(stat.stx_mode.into()) != FileType::Socket {
            return Err(Errno::ECONNREFUSED);
        }
        Ok(Self {
            device: (stat.stx_dev_major, stat.stx_dev_minor),
            inode: stat.stx_ino,
            birth: (stat.stx_btime.tv_sec, stat.stx_btime.tv_nsec),
        })
    }
}

/// Each file, with the socket that is bound to it.
#[derive(Default)]
pub(super) struct Bindings(Mutex<VecDeque<(SocketFile, FileId)>>);

impl Bindings {
    pub fn has_file(&self, file: &OwnedFd) -> nix::Result<bool> {
        let file = SocketFile::at(file, "".as_ref())?;
        Ok(lock(&self.0).iter().any(|(known, _)| *known == file))
    }

    pub fn has_socket(&self, socket: &OwnedFd) -> nix::Result<bool> {
        let socket = FileId::of(socket)?;
        Ok(lock(&self.0).iter().any(|(_, known)| *known == socket))
    }

    /// Binds `socket` to `address`, which spells `path`, if that is in one of the jail's own folders.
    pub fn bind(
        &self,
        call: &Syscall,
        socket: &OwnedFd,
        address: &[u8],
        path: &Path,
    ) -> nix::Result<Answer> {
        let Found::Vacant { folder, name } = call.locate(libc::AT_FDCWD, path, false)? else {
            return Err(Errno::EADDRINUSE);
        };
        if !call.standing(&folder).is_private {
            return Ok(Answer::Refuse(Errno::EACCES));
        }
        bind_as_caller(call, socket, address)?;
        let made = (SocketFile::at(&folder, name.as_ref())?, FileId::of(socket)?);
        let mut known = lock(&self.0);
        if known.len() == MAX_REMEMBERED {
            known.pop_front();
        }
        known.push_back(made);
        Ok(Answer::Return(Ok(())))
    }
}

/// Programs ask a socket for its name and pass that on, so it must be bound by the very text that
/// they gave. A helper does that from where the caller stands, and Landlock decides where it leads.
fn bind_as_caller(call: &Syscall, socket: &OwnedFd, address: &[u8]) -> nix::Result<()> {
    let jail = call.jail();
    let ruleset = jail.reach().and_then(|reach| reach.ruleset_for_binding().ok());
    let ruleset = ruleset.ok_or(Errno::ENOBUFS)?;
    let dir = call.descriptor(libc::AT_FDCWD)?;
    let umask = Mode::from(call.caller()?.status()?.octal("Umask")?);
    let bind = || {
        jail.view.as_ref().map_or(Ok(()), |view| view.enter(0))?;
        rustix::process::fchdir(&dir).map_err(errno)?;
        rustix::process::umask(umask);
        restrict_self(&ruleset)?;
        with_address(libc::SYS_bind, socket, address)
    };
    // SAFETY: it only makes system calls, through `rustix` and `raw`.
    unsafe { raw::in_helper(&mut Stack::new(), bind) }
}

/// `bind` or `connect`, with the address as the caller gave it.
pub(super) fn with_address(number: c_long, socket: &OwnedFd, address: &[u8]) -> nix::Result<()> {
    let arguments = [socket.as_raw_fd() as usize, address.as_ptr() as usize, address.len()];
    // SAFETY: both calls read that many bytes there.
    unsafe { syscall(number, arguments) }.map(drop)
}
