//! `lockgate:sys/types`

use wasmtime::component::{ComponentType, Linker, Lower};

use super::{Binder, Has, Waiting};
use crate::base::error::{Error, ErrorKind};

#[derive(Clone, Copy, ComponentType, Lower)]
#[component(enum)]
#[repr(u8)]
enum WitErrorKind {
    #[component(name = "denied")]
    Denied,
    #[component(name = "invalid-argument")]
    InvalidArgument,
    #[component(name = "not-found")]
    NotFound,
    #[component(name = "already-exists")]
    AlreadyExists,
    #[component(name = "out-of-range")]
    OutOfRange,
    #[component(name = "limit-exceeded")]
    LimitExceeded,
    #[component(name = "timed-out")]
    TimedOut,
    #[component(name = "cancelled")]
    Cancelled,
    #[component(name = "closed")]
    Closed,
    #[component(name = "broken")]
    Broken,
    #[component(name = "deadlock")]
    Deadlock,
    #[component(name = "unsupported")]
    Unsupported,
    #[component(name = "io")]
    Io,
    #[component(name = "other")]
    #[expect(dead_code, reason = "the WIT enum cannot grow, so this stands for any later kind")]
    Other,
}

impl From<ErrorKind> for WitErrorKind {
    fn from(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::Denied => Self::Denied,
            ErrorKind::InvalidArgument => Self::InvalidArgument,
            ErrorKind::NotFound => Self::NotFound,
            ErrorKind::AlreadyExists => Self::AlreadyExists,
            ErrorKind::OutOfRange => Self::OutOfRange,
            ErrorKind::LimitExceeded => Self::LimitExceeded,
            ErrorKind::TimedOut => Self::TimedOut,
            ErrorKind::Cancelled => Self::Cancelled,
            ErrorKind::Closed => Self::Closed,
            ErrorKind::Broken => Self::Broken,
            ErrorKind::Deadlock => Self::Deadlock,
            ErrorKind::Unsupported => Self::Unsupported,
            ErrorKind::Io => Self::Io,
        }
    }
}

pub(crate) fn link<T: Has<()>>(linker: &mut Linker<T>, waiting: Waiting) -> wasmtime::Result<()> {
    let mut api = Binder::new(linker, "types", waiting)?;
    api.resource::<Error>("error")?;
    api.getter("[method]error.kind", |error: &Error| WitErrorKind::from(error.kind()))?;
    api.getter("[method]error.message", Error::to_string)?;
    api.getter("[method]error.os-code", |error: &Error| error.os_code().map(|code| code as u32))
}
