//! inotify, on the files and folders that a child may read or list.
//!
//! Landlock does not see a watch being added, so the broker adds it, on the descriptor that it checked.
//! The kernel counts instances and watches for each user, and Lockgate needs some to guard exclusions.

use std::os::fd::RawFd;
use std::sync::{Arc, LazyLock};

use nix::errno::Errno;
use nix::libc;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::may_read;
use crate::base::fd;
use crate::base::quota::Quota;
use crate::confine::broker::handler::{Answer, Handler};
use crate::confine::broker::syscall::Syscall;
use crate::confine::seccomp::filter::Wanted;
use crate::confine::sys::raw::errno;

/// A child gets an instance only if the user could then still make this many.
const SPARE_INSTANCES: usize = 8;
/// The least that any kernel allows one user.
const FEWEST_WATCHES: u64 = 8192;

/// All the children of this process may add half of the user's watches. The broker does not see a watch
/// go, so each counts until the family that added it has ended.
static WATCHES: LazyLock<Arc<Quota>> = LazyLock::new(|| {
    let limits = ["fs/inotify/max_user_watches", "user/max_inotify_watches"].map(|setting| {
        std::fs::read_to_string(format!("/proc/sys/{setting}")).ok()?.trim().parse::<u64>().ok()
    });
    Quota::new(limits.into_iter().flatten().min().unwrap_or(FEWEST_WATCHES) / 2)
});

pub(super) struct Inotify;

impl Handler for Inotify {
    fn calls(&self) -> Vec<Wanted> {
        vec![
            Wanted::all(libc::SYS_inotify_add_watch),
            Wanted::all(libc::SYS_inotify_init1),
            #[cfg(target_arch = "x86_64")]
            Wanted::all(libc::SYS_inotify_init),
        ]
    }

    fn handle(&self, call: &Syscall) -> Option<Answer> {
        Some(Answer::or_error(|| match call.number {
            libc::SYS_inotify_add_watch => add_watch(call),
            libc::SYS_inotify_init1 => new_instance(call.args[0] as u32),
            _ => new_instance(0),
        }))
    }
}

fn new_instance(flags: u32) -> nix::Result<Answer> {
    let make = |flags| inotify::init(flags | CreateFlags::CLOEXEC).map_err(errno);
    let _spare = (0..SPARE_INSTANCES)
        .map(|_| make(CreateFlags::empty()))
        .collect::<nix::Result<Vec<_>>>()?;
    let flags = CreateFlags::from_bits_retain(flags);
    Ok(Answer::Descriptor { fd: make(flags)?, close_on_exec: flags.contains(CreateFlags::CLOEXEC) })
}

fn add_watch(call: &Syscall) -> nix::Result<Answer> {
    let [instance, path, events, ..] = call.args;
    let events = WatchFlags::from_bits_retain(events as u32);
    let instance = call.borrow_descriptor(instance as RawFd)?.ok_or(Errno::EPERM)?;
    let follows_link = !events.contains(WatchFlags::DONT_FOLLOW);
    let file = call.resolve(libc::AT_FDCWD, &call.path(path)?, follows_link)?;
    if !may_read(call, &file) {
        return Ok(Answer::Refuse(Errno::EACCES));
    }
    let charge = WATCHES.charge(1).ok_or(Errno::ENOSPC)?;
    // This path ends at the file itself, even if that is a link.
    let added =
        inotify::add_watch(instance, fd::proc_path(&file), events - WatchFlags::DONT_FOLLOW);
    let number = added.map_err(errno)?;
    call.family.keep(charge);
    Ok(Answer::Number(number.into()))
}
