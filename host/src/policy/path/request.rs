//! A request that names a file by a path.

use std::path::Path;

use super::grant::Access;
use super::place::Folder;

/// What a guest wants to do with a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Open,
    /// To open a file that need not exist yet.
    Create,
    MakeFolder,
    Stat,
    ReadLink,
    /// To set a file's times.
    Change,
    Remove,
    /// To take a file's old name away.
    RenameFrom,
    /// To give a file its new name.
    RenameTo,
    /// To use a file as the source of a hard link.
    LinkFrom,
    /// To make a hard or symbolic link.
    LinkTo,
    List,
}

impl Operation {
    /// The word for it in the audit log.
    pub fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Create | Self::MakeFolder => "create",
            Self::Stat | Self::ReadLink => "stat",
            Self::Change => "change",
            Self::Remove => "remove",
            Self::RenameFrom | Self::RenameTo => "rename",
            Self::LinkFrom | Self::LinkTo => "link",
            Self::List => "list",
        }
    }

    pub(super) fn may_create(self) -> bool {
        matches!(self, Self::Create | Self::MakeFolder | Self::RenameTo | Self::LinkTo)
    }

    pub fn only_looks(self) -> bool {
        matches!(self, Self::Stat | Self::ReadLink)
    }

    /// Whether the name stops leading to what is there now.
    pub(super) fn displaces(self) -> bool {
        matches!(self, Self::Remove | Self::RenameFrom | Self::RenameTo)
    }
}

/// Where a path starts.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Start<'a> {
    /// At the root if it begins with a slash, and otherwise at the working directory.
    Exact,
    /// The same, but a new name such as `/in` is also found without its slash.
    AsWritten,
    /// At either, because the guest's libc has removed any leading slash.
    Unknown,
    /// At a folder that the guest holds open.
    Folder(&'a Folder),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct PathRequest<'a> {
    pub access: Access,
    pub operation: Operation,
    pub start: Start<'a>,
    pub path: &'a Path,
    /// Whether a link at the end is followed.
    pub follow: bool,
}

impl<'a> PathRequest<'a> {
    /// A request to open `path`, as a loader or a stream makes it.
    pub fn plain(access: Access, path: &'a Path) -> Self {
        let operation = match access {
            Access::Write => Operation::Create,
            Access::List => Operation::List,
            Access::Read | Access::Map | Access::Execute => Operation::Open,
        };
        Self { access, operation, start: Start::AsWritten, path, follow: true }
    }
}
