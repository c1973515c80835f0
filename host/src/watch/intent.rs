//! What a system call means to do with each of its paths.

use nix::libc::{O_ACCMODE, O_CREAT, O_EXCL, O_PATH, O_RDONLY, O_TMPFILE, O_TRUNC, c_int};
use smallvec::SmallVec;

use crate::confine::{PathArgument, PathCall, Syscall};
use crate::policy::Operation;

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

    /// What an open with these flags is for. None for `O_PATH`, which needs no grant.
    fn of_open(flags: c_int) -> Option<Self> {
        let has = |wanted: c_int| flags & wanted == wanted;
        let writes = flags & O_ACCMODE != O_RDONLY || has(O_TRUNC) || has(O_CREAT);
        Some(match () {
            () if has(O_PATH) => return None,
            () if has(O_TMPFILE) => Self::CreateWithin,
            () if has(O_CREAT | O_EXCL) => Self::Create,
            () if writes => Self::Write { may_create: has(O_CREAT) },
            () => Self::Read,
        })
    }
}

pub(super) fn intents(call: &Syscall) -> nix::Result<SmallVec<[(Intent, PathArgument); 2]>> {
    let open = |at: PathArgument, flags| Some((Intent::of_open(flags)?, at.opened_with(flags)));
    let mut second = None;
    let first = match PathCall::decode(call) {
        None => None,
        Some(PathCall::Open { at, flags, .. }) => open(at, flags),
        Some(PathCall::OpenHow { at, how, .. }) => {
            // The flags are the structure's first word.
            let flags = call.bytes(how, size_of::<u64>())?;
            open(at, u64::from_ne_bytes(flags.as_chunks().0[0]) as c_int)
        }
        Some(PathCall::Truncate { at, .. }) => Some((Intent::Write { may_create: false }, at)),
        Some(PathCall::Execute(at)) => Some((Intent::Execute, at)),
        Some(
            PathCall::MakeFolder(at) | PathCall::MakeNode { at, .. } | PathCall::MakeSymlink(at),
        ) => Some((Intent::Create, at)),
        Some(PathCall::Remove(at)) => Some((Intent::Move(Operation::Remove), at)),
        Some(PathCall::Rename { from, to }) => {
            second = Some((Intent::Replace, to));
            Some((Intent::Move(Operation::RenameFrom), from))
        }
        Some(PathCall::Link { from, to }) => {
            second = Some((Intent::Create, to));
            Some((Intent::Move(Operation::LinkFrom), from))
        }
        Some(PathCall::Change(at, _)) => Some((Intent::Change, at)),
    };
    Ok(first.into_iter().chain(second).collect())
}
