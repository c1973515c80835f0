//! The error that guests and native team members see.

use std::sync::Arc;
use std::{fmt, io};

use nix::errno::Errno;

/// Why an operation failed. These are the kinds of the WIT `error` resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No grant covers the request, or the audit log could not record it.
    Denied,
    /// The request is malformed, or the handle is in the wrong state for it.
    InvalidArgument,
    /// A granted path or program is not there.
    NotFound,
    /// Something is in the way of what was to be created.
    AlreadyExists,
    /// A range ends past the end, or a count would overflow.
    OutOfRange,
    /// A size or a count is over its limit.
    LimitExceeded,
    /// The timeout passed first.
    TimedOut,
    /// The run is ending.
    Cancelled,
    /// The other end has gone.
    Closed,
    /// A member of the team failed, or the barrier was reset.
    Broken,
    /// Every live member of the team is waiting, so none could ever wake.
    Deadlock,
    /// This host or kernel cannot do it.
    Unsupported,
    /// The operating system reported a failure.
    Io,
}

/// A failed operation on a stream, a file or a team object.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: Box<str>,
    cause: Option<Arc<io::Error>>,
    /// True if all was ready for a child, and the kernel then refused its program.
    is_from_execve: bool,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns early with an [`Error`] of the named kind.
macro_rules! fail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::base::error::Error::new($crate::base::error::ErrorKind::$kind, format!($($message)+)).into())
    };
}
pub(crate) use fail;

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Box<str>>) -> Self {
        Self { kind, message: message.into(), cause: None, is_from_execve: false }
    }

    pub(crate) fn os(doing: impl fmt::Display, cause: impl Into<io::Error>) -> Self {
        let cause: io::Error = cause.into();
        let kind = match cause.raw_os_error().map(Errno::from_raw) {
            Some(Errno::ENOENT | Errno::ENOTDIR) => ErrorKind::NotFound,
            Some(Errno::EEXIST) => ErrorKind::AlreadyExists,
            Some(Errno::EPIPE | Errno::ECONNRESET) => ErrorKind::Closed,
            Some(Errno::EMFILE | Errno::ENFILE | Errno::E2BIG) => ErrorKind::LimitExceeded,
            _ => ErrorKind::Io,
        };
        Self {
            kind,
            message: format!("{doing}: {cause}").into(),
            cause: Some(cause.into()),
            is_from_execve: false,
        }
    }

    pub(crate) fn of_execve(doing: impl fmt::Display, cause: Errno) -> Self {
        Self { is_from_execve: true, ..Self::os(doing, cause) }
    }

    pub(crate) fn is_from_execve(&self) -> bool {
        self.is_from_execve
    }

    /// The class of the failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The Linux `errno` behind the failure, if there is one.
    pub fn os_code(&self) -> Option<i32> {
        self.cause.as_ref()?.raw_os_error()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.cause.as_deref()?)
    }
}

/// Says what was being done when a system call failed.
pub(crate) trait Doing<T> {
    fn doing(self, what: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, what: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::os(what, cause))
    }
}
