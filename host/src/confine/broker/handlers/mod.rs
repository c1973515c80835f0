//! What the broker does for every jail: each handler stands in for calls that the filter refuses.

mod binding;
mod metadata;
mod opening;
mod scheduling;
mod signals;
mod sockets;
mod terminals;

use std::sync::Arc;

use nix::errno::Errno;

use crate::confine::broker::handler::{Connector, Handler};
use crate::confine::broker::syscall::Syscall;
use crate::confine::seccomp::rules::{Network, Setting};
use crate::confine::sys::kernel::{ABI_WITH_SCOPES, ABI_WITH_TRUNCATE};
use crate::confine::sys::procfs::ProcessFolder;

pub(super) fn standard(
    setting: &Setting,
    has_own_tmp: bool,
    connector: Option<Arc<dyn Connector>>,
) -> Vec<Arc<dyn Handler>> {
    let guards_truncation = setting.abi < ABI_WITH_TRUNCATE;
    let mut handlers: Vec<Arc<dyn Handler>> = vec![
        Arc::new(metadata::Metadata),
        Arc::new(opening::Opening { has_own_tmp, guards_truncation }),
        Arc::new(scheduling::Scheduling { mark_resource: setting.mark_resource }),
    ];
    if setting.network != Network::OpenUnbrokered {
        handlers.push(Arc::new(sockets::Sockets::new(setting.network, connector)));
    }
    if setting.abi < ABI_WITH_SCOPES {
        handlers.push(Arc::new(signals::Signals));
    }
    if setting.has_terminals {
        handlers.push(Arc::new(terminals::Terminals));
    }
    handlers
}

/// The process or thread that the caller knows as `pid`, unless it is outside the caller's family.
fn relative(call: &Syscall, pid: i32) -> nix::Result<Option<ProcessFolder>> {
    if pid <= 0 {
        return Err(Errno::EINVAL);
    }
    let process = ProcessFolder::open(call.jail().root()?, &format!("proc/{pid}"))?;
    Ok(call.family.includes(&process)?.then_some(process))
}

/// Whether the caller knows its own thread or process as `pid`. Neither number can pass to another
/// while the caller lives.
fn is_caller(call: &Syscall, pid: i32) -> nix::Result<bool> {
    let status = call.caller()?.status()?;
    Ok(pid == status.number("NSpid")? || pid == status.number("NStgid")?)
}
