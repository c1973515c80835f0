use std::{error, fmt, io};

use crate::bindings::types;
use crate::process::Status;

/// The result of a Lockgate call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. It prints as the WIT interface spells it, such as `timed-out`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No grant covers the request.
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
    /// A pipeline ran and did not succeed: see [`Error::status`].
    Failed,
    /// None of the above.
    Other,
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Denied => "denied",
            Self::InvalidArgument => "invalid-argument",
            Self::NotFound => "not-found",
            Self::AlreadyExists => "already-exists",
            Self::OutOfRange => "out-of-range",
            Self::LimitExceeded => "limit-exceeded",
            Self::TimedOut => "timed-out",
            Self::Cancelled => "cancelled",
            Self::Closed => "closed",
            Self::Broken => "broken",
            Self::Deadlock => "deadlock",
            Self::Unsupported => "unsupported",
            Self::Io => "io",
            Self::Failed => "failed",
            Self::Other => "other",
        })
    }
}

/// A failed call. It prints as `KIND: MESSAGE`, also when `main` returns it, and converts to and
/// from [`io::Error`] without loss.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    os_code: Option<u32>,
    status: Option<Status>,
}

impl Error {
    /// An error of your own.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), os_code: None, status: None }))
    }

    pub(crate) fn failed(message: String, status: Status) -> Self {
        let mut error = Self::new(ErrorKind::Failed, message);
        error.0.status = Some(status);
        error
    }

    /// The class of the failure, for programs.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// One line for people. The wording may change.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The Linux `errno` behind the failure, if there is one.
    pub fn os_code(&self) -> Option<u32> {
        self.0.os_code
    }

    /// How the pipeline ended, if the kind is [`ErrorKind::Failed`].
    pub fn status(&self) -> Option<&Status> {
        self.0.status.as_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0.kind, self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl error::Error for Error {}

#[doc(hidden)]
impl From<types::Error> for Error {
    #[cold]
    fn from(error: types::Error) -> Self {
        use types::ErrorKind as Wit;
        let kind = match error.kind() {
            Wit::Denied => ErrorKind::Denied,
            Wit::InvalidArgument => ErrorKind::InvalidArgument,
            Wit::NotFound => ErrorKind::NotFound,
            Wit::AlreadyExists => ErrorKind::AlreadyExists,
            Wit::OutOfRange => ErrorKind::OutOfRange,
            Wit::LimitExceeded => ErrorKind::LimitExceeded,
            Wit::TimedOut => ErrorKind::TimedOut,
            Wit::Cancelled => ErrorKind::Cancelled,
            Wit::Closed => ErrorKind::Closed,
            Wit::Broken => ErrorKind::Broken,
            Wit::Deadlock => ErrorKind::Deadlock,
            Wit::Unsupported => ErrorKind::Unsupported,
            Wit::Io => ErrorKind::Io,
            Wit::Other => ErrorKind::Other,
        };
        let (message, os_code) = (error.message(), error.os_code());
        Self(Box::new(Details { kind, message, os_code, status: None }))
    }
}

/// The kinds that mean the same here and in `std`.
const IO_KINDS: [(ErrorKind, io::ErrorKind); 7] = [
    (ErrorKind::Denied, io::ErrorKind::PermissionDenied),
    (ErrorKind::InvalidArgument, io::ErrorKind::InvalidInput),
    (ErrorKind::NotFound, io::ErrorKind::NotFound),
    (ErrorKind::AlreadyExists, io::ErrorKind::AlreadyExists),
    (ErrorKind::TimedOut, io::ErrorKind::TimedOut),
    (ErrorKind::Closed, io::ErrorKind::BrokenPipe),
    (ErrorKind::Unsupported, io::ErrorKind::Unsupported),
];

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let same = IO_KINDS.iter().find(|(kind, _)| *kind == error.kind());
        Self::new(same.map_or(io::ErrorKind::Other, |&(_, kind)| kind), error)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| {
            let same = IO_KINDS.iter().find(|(_, kind)| *kind == error.kind());
            Self::new(same.map_or(ErrorKind::Io, |&(kind, _)| kind), error.to_string())
        })
    }
}
