//! Why a sandbox's command did not run to its end.

use std::process::Output;
use std::{error, fmt};

use crate::base::error::{Error as HostError, ErrorKind};
use crate::base::text;
use crate::policy::{Decision, Request};
use crate::process::TotalLimit;

/// Why a command did not start, or was ended. A program's own failure is no error: see its status.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// There is no program of this name.
    NotFound(String),
    /// The program, or its interpreter, lies outside the grants. The decision has the remedy.
    Denied(Box<(Request, Decision)>),
    /// The kernel would not start the file as a program.
    NotExecutable(HostError),
    /// The timeout passed, and the command was killed. This has what was captured until then.
    TimedOut(Output),
    /// The command wrote more than may be captured, and was killed. This has what fitted.
    TooMuchOutput(Output),
    /// The sandbox's programs passed this limit together, and were all killed. The next command starts
    /// with the whole budget again.
    OverLimit(TotalLimit),
    /// The sandbox was cancelled or dropped.
    Cancelled,
    /// The host could not start the program, confine it or keep the record of it.
    Failed(HostError),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotFound(name) => write!(f, "there is no program {}", text::word(name)),
            Self::Denied(denial) => {
                let (request, Decision { reason, remedy, .. }) = &**denial;
                write!(f, "denied {request}: {}", reason.as_deref().unwrap_or("not granted"))?;
                remedy.iter().try_for_each(|remedy| write!(f, "; grant it with {remedy}"))
            }
            Self::TimedOut(_) => f.write_str("the command timed out"),
            Self::TooMuchOutput(_) => f.write_str("the command wrote more than may be captured"),
            Self::OverLimit(limit) => write!(f, "the sandbox's programs passed their {limit}"),
            Self::Cancelled => f.write_str("the sandbox was cancelled or dropped"),
            Self::NotExecutable(failure) | Self::Failed(failure) => failure.fmt(f),
        }
    }
}

impl error::Error for Error {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        match self {
            Self::NotExecutable(failure) | Self::Failed(failure) => failure.source(),
            _ => None,
        }
    }
}

impl From<HostError> for Error {
    fn from(failure: HostError) -> Self {
        if failure.kind() == ErrorKind::Cancelled { Self::Cancelled } else { Self::Failed(failure) }
    }
}
