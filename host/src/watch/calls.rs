//! The system calls that take a path, and what each means to do with it.

use std::os::fd::RawFd;

use nix::libc::*;

use crate::confine::Syscall;
use crate::policy::Operation;

const SYS_FCHMODAT2: c_long = 452;

#[rustfmt::skip]
pub(super) const WATCHED: &[c_long] = &[
    SYS_openat, SYS_openat2, SYS_execve, SYS_execveat, SYS_mkdirat, SYS_mknodat, SYS_symlinkat,
    SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_linkat, SYS_truncate,
    SYS_fchmod, SYS_fchmodat, SYS_FCHMODAT2, SYS_fchown, SYS_fchownat, SYS_utimensat,
];

/// Newer architectures have only the calls above.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
pub(super) const OLDER: &[c_long] = &[
    SYS_open, SYS_creat, SYS_mkdir, SYS_mknod, SYS_symlink, SYS_unlink, SYS_rmdir, SYS_rename,
    SYS_link, SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat,
];
#[cfg(not(target_arch = "x86_64"))]
pub(super) const OLDER: &[c_long] = &[];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Intent {
    Read,
    /// To write a file that exists and, if `may_create`, to make one that does not.
    Write {
        may_create: bool,
    },
    /// To make a name, which fails anyway if it is taken.
    Create,
    /// To make a file with no name, in this folder.
    CreateWithin,
    /// To take away or add a name of a file that exists, in this operation.
    Move(Operation),
    /// To be the new name in a rename, whether or not it is taken.
    Replace,
    /// To set a mode, an owner or times.
    Change,
    Execute,
}

impl Intent {
    pub fn may_create(self) -> bool {
        matches!(self, Self::Write { may_create: true } | Self::Create | Self::Replace)
    }
}

/// One path of a call.
pub(super) struct Argument {
    pub intent: Intent,
    /// The caller's descriptor at which a relative path starts.
    pub start: RawFd,
    /// Where the path is in the caller's memory. With 0, the call is about `start` itself.
    pub address: u64,
    pub follows_link: bool,
}

pub(super) fn arguments(call: &Syscall) -> Vec<Argument> {
    use Intent::{Change, Create, Execute, Move, Replace};
    const CWD: u64 = AT_FDCWD as u64;
    let [a, b, c, d, e, _] = call.args;
    let at = |intent, start: u64, address, follows_link| Argument {
        intent,
        start: start as RawFd,
        address,
        follows_link,
    };
    let follows = |flags: u64| flags as c_int & AT_SYMLINK_NOFOLLOW == 0;
    let open = |start, address, flags: c_int| {
        Vec::from_iter(open_intent(flags).map(|it| at(it, start, address, flags & O_NOFOLLOW == 0)))
    };
    #[allow(non_upper_case_globals, reason = "the C library names them so")]
    match call.number {
        SYS_openat => open(a, b, c as c_int),
        // The flags come first in its structure.
        SYS_openat2 => match call.read(c, &mut [0; 4]).map(TryInto::try_into) {
            Ok(Ok(flags)) => open(a, b, c_int::from_ne_bytes(flags)),
            _ => Vec::new(),
        },
        SYS_execve => vec![at(Execute, CWD, a, true)],
        SYS_execveat => vec![at(Execute, a, b, follows(e))],
        SYS_mkdirat | SYS_mknodat => vec![at(Create, a, b, false)],
        SYS_symlinkat => vec![at(Create, b, c, false)],
        SYS_unlinkat => vec![at(Move(Operation::Remove), a, b, false)],
        SYS_renameat | SYS_renameat2 => {
            vec![at(Move(Operation::RenameFrom), a, b, false), at(Replace, c, d, false)]
        }
        SYS_linkat => {
            vec![
                at(Move(Operation::LinkFrom), a, b, e as c_int & AT_SYMLINK_FOLLOW != 0),
                at(Create, c, d, false),
            ]
        }
        SYS_truncate => open(CWD, a, O_WRONLY),
        SYS_fchmod | SYS_fchown => vec![at(Change, a, 0, true)],
        SYS_fchmodat => vec![at(Change, a, b, true)],
        SYS_FCHMODAT2 | SYS_utimensat => vec![at(Change, a, b, follows(d))],
        SYS_fchownat => vec![at(Change, a, b, follows(e))],
        #[cfg(target_arch = "x86_64")]
        older => match older {
            SYS_open => open(CWD, a, b as c_int),
            SYS_creat => open(CWD, a, O_WRONLY | O_CREAT),
            SYS_mkdir | SYS_mknod => vec![at(Create, CWD, a, false)],
            SYS_symlink => vec![at(Create, CWD, b, false)],
            SYS_unlink | SYS_rmdir => vec![at(Move(Operation::Remove), CWD, a, false)],
            SYS_rename => {
                vec![at(Move(Operation::RenameFrom), CWD, a, false), at(Replace, CWD, b, false)]
            }
            SYS_link => {
                vec![at(Move(Operation::LinkFrom), CWD, a, false), at(Create, CWD, b, false)]
            }
            SYS_chmod | SYS_chown | SYS_utime | SYS_utimes => vec![at(Change, CWD, a, true)],
            SYS_lchown => vec![at(Change, CWD, a, false)],
            SYS_futimesat => vec![at(Change, a, b, true)],
            _ => Vec::new(),
        },
        #[cfg(not(target_arch = "x86_64"))]
        _ => Vec::new(),
    }
}

/// None for `O_PATH`, which needs no grant.
fn open_intent(flags: c_int) -> Option<Intent> {
    let has = |wanted: c_int| flags & wanted == wanted;
    let writes = flags & O_ACCMODE != O_RDONLY || has(O_TRUNC) || has(O_CREAT);
    Some(match () {
        () if has(O_PATH) => return None,
        () if has(O_TMPFILE) => Intent::CreateWithin,
        () if has(O_CREAT | O_EXCL) => Intent::Create,
        () if writes => Intent::Write { may_create: has(O_CREAT) },
        () => Intent::Read,
    })
}
