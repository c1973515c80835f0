//! What the broker does for every jail: each handler stands in for calls that the filter refuses.

mod attributes;
mod binding;
mod inotify;
mod listening;
mod metadata;
mod opening;
mod scheduling;
mod signals;
mod sockets;
mod terminals;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::stat::SFlag;
use nix::sys::statfs::{FsType, fstatfs};

use crate::base::fd;
use crate::confine::broker::handler::{Connector, Handler};
use crate::confine::broker::syscall::Syscall;
use crate::confine::seccomp::rules::{Network, Setting};
use crate::confine::sys::kernel::{ABI_WITH_SCOPES, ABI_WITH_TRUNCATE};
use crate::confine::sys::procfs::ProcessFolder;

/// The kernel's `SOCKFS_MAGIC`.
const SOCKETS: FsType = FsType(0x534f_434b);

pub(super) fn standard(
    setting: &Setting,
    has_own_tmp: bool,
    shares_signals: bool,
    connector: Option<Arc<dyn Connector>>,
) -> Vec<Arc<dyn Handler>> {
    let guards_truncation = setting.abi < ABI_WITH_TRUNCATE;
    let mut handlers: Vec<Arc<dyn Handler>> = vec![
        Arc::new(metadata::Metadata),
        Arc::new(attributes::Attributes),
        Arc::new(inotify::Inotify),
        Arc::new(terminals::Terminals),
        Arc::new(opening::Opening { has_own_tmp, guards_truncation }),
        Arc::new(scheduling::Scheduling { mark_resource: setting.mark_resource }),
    ];
    if setting.network != Network::OpenUnbrokered {
        handlers.push(Arc::new(sockets::Sockets::new(setting.network, connector)));
    }
    let has_scopes = setting.abi >= ABI_WITH_SCOPES;
    if !has_scopes || shares_signals {
        handlers.push(Arc::new(signals::Signals { has_scopes, shares_signals }));
    }
    handlers
}

/// Whether the caller may read a file, or list a folder, that was resolved for it.
fn may_read(call: &Syscall, file: &OwnedFd) -> bool {
    let standing = call.standing(file);
    if fd::is(file, SFlag::S_IFDIR) { standing.list } else { standing.read }
}

/// Whether the caller may change the mode, owner, times or attributes of a file that was resolved for it.
fn may_change(call: &Syscall, file: &OwnedFd) -> bool {
    let standing = call.standing(file);
    // Every child may write to `/dev/null`, but that is not its to change.
    let is_granted = standing.write && !(standing.is_system && fd::is(file, SFlag::S_IFCHR));
    // A socket's own mode, unlike that of its file, only matters to a later `bind`.
    let is_socket = || fstatfs(file).is_ok_and(|it| it.filesystem_type() == SOCKETS);
    is_granted || is_socket() || call.jail().handed_memfds.is_own_memfd(file)
}

/// The process or thread that the caller knows as `pid`, unless it is outside the caller's family.
fn relative(call: &Syscall, pid: i32) -> nix::Result<Option<ProcessFolder>> {
    let process = known_as(call, pid)?;
    Ok(call.family.includes(&process)?.then_some(process))
}

fn known_as(call: &Syscall, pid: i32) -> nix::Result<ProcessFolder> {
    if pid <= 0 {
        return Err(Errno::EINVAL);
    }
    ProcessFolder::open(call.jail().root()?, &format!("proc/{pid}"))
}

/// Whether the caller knows its own thread or process as `pid`. Neither number can pass to another
/// while the caller lives.
fn is_caller(call: &Syscall, pid: i32) -> nix::Result<bool> {
    let status = call.caller()?.status()?;
    Ok(pid == status.number("NSpid")? || pid == status.number("NStgid")?)
}
