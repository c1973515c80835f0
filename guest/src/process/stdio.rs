use std::mem;

use crate::bindings::pipes::{ErrorSink, Sink, Source};
use crate::{Error, ErrorKind, Reader, Result, Writer};

/// What one of a pipeline's standard streams is connected to. A [`Reader`] or a [`Writer`] converts
/// to one, which serves a single spawn.
#[derive(Debug)]
pub struct Stdio(Link);

#[derive(Debug)]
enum Link {
    Null,
    Inherit,
    Piped,
    Stdout,
    Reader(Reader),
    Writer(Writer),
    Spent,
}

impl Stdio {
    /// An empty stream, or nowhere.
    pub fn null() -> Self {
        Self(Link::Null)
    }

    /// The guest's own stream.
    pub fn inherit() -> Self {
        Self(Link::Inherit)
    }

    /// A new pipe, whose other end is in the [`Child`](super::Child).
    pub fn piped() -> Self {
        Self(Link::Piped)
    }

    /// For stderr only: wherever stdout goes, like `2>&1`.
    pub fn merged() -> Self {
        Self(Link::Stdout)
    }

    fn take(&mut self) -> Link {
        match self.0 {
            Link::Null => Link::Null,
            Link::Inherit => Link::Inherit,
            Link::Piped => Link::Piped,
            Link::Stdout => Link::Stdout,
            _ => mem::replace(&mut self.0, Link::Spent),
        }
    }

    pub(super) fn for_stdin(&mut self) -> Result<Source> {
        Ok(match self.take() {
            Link::Null => Source::Null,
            Link::Inherit => Source::Inherit,
            Link::Piped => Source::Piped,
            Link::Reader(reader) => Source::From(reader.stream),
            other => return Err(other.unfit_for("stdin")),
        })
    }

    pub(super) fn for_stdout(&mut self) -> Result<Sink> {
        Ok(match self.take() {
            Link::Null => Sink::Null,
            Link::Inherit => Sink::Inherit,
            Link::Piped => Sink::Piped,
            Link::Writer(writer) => Sink::To(writer.stream),
            other => return Err(other.unfit_for("stdout")),
        })
    }

    pub(super) fn for_stderr(&mut self) -> Result<ErrorSink> {
        Ok(match self.take() {
            Link::Null => ErrorSink::Null,
            Link::Inherit => ErrorSink::Inherit,
            Link::Piped => ErrorSink::Piped,
            Link::Stdout => ErrorSink::Stdout,
            Link::Writer(writer) => ErrorSink::To(writer.stream),
            other => return Err(other.unfit_for("stderr")),
        })
    }
}

impl Link {
    fn unfit_for(self, stream: &str) -> Error {
        let message = match self {
            Self::Reader(_) => format!("{stream} cannot be a reader"),
            Self::Writer(_) => format!("{stream} cannot be a writer"),
            Self::Spent => format!("an earlier spawn took this command's {stream}: set it again"),
            _ => format!("only stderr can be merged, not {stream}"),
        };
        Error::new(ErrorKind::InvalidArgument, message)
    }
}

impl From<Reader> for Stdio {
    fn from(reader: Reader) -> Self {
        Self(Link::Reader(reader))
    }
}

impl From<Writer> for Stdio {
    fn from(writer: Writer) -> Self {
        Self(Link::Writer(writer))
    }
}
