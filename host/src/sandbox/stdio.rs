//! What a command's standard streams are connected to.

use std::fs::File;
use std::io::{PipeReader, PipeWriter};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use crate::stdio::{Input, Output};

/// One standard stream of a [`Command`](super::Command).
///
/// A file, a pipe or another descriptor converts into one. The program then holds it, and can use it in
/// every way that it was opened for. An [`Input`] or an [`Output`] converts too.
#[derive(Clone, Debug)]
pub struct Stdio(pub(super) Target);

#[derive(Clone, Debug)]
pub(super) enum Target {
    Null,
    Inherit,
    Piped,
    Stdout,
    Terminal,
    Descriptor(Arc<OwnedFd>),
    Input(Input),
    Output(Output),
}

impl Stdio {
    /// Nothing to read, and nowhere to write.
    pub fn null() -> Self {
        Self(Target::Null)
    }

    /// This process's own stream. Output is passed on through a pipe, so the program never holds it.
    pub fn inherit() -> Self {
        Self(Target::Inherit)
    }

    /// A new pipe, whose other end the [`Child`](super::Child) has.
    pub fn piped() -> Self {
        Self(Target::Piped)
    }

    /// For stderr: wherever the program's stdout goes.
    pub fn stdout() -> Self {
        Self(Target::Stdout)
    }

    /// A new terminal, which is also the program's controlling one. Its streams all share it, and the
    /// [`Child`](super::Child) has its other side.
    pub fn terminal() -> Self {
        Self(Target::Terminal)
    }
}

macro_rules! from_descriptors {
    ($($kind:ty),*) => {$(
        impl From<$kind> for Stdio {
            fn from(stream: $kind) -> Self {
                Self(Target::Descriptor(Arc::new(OwnedFd::from(stream))))
            }
        }
    )*};
}
from_descriptors!(OwnedFd, File, PipeReader, PipeWriter);

impl From<Input> for Stdio {
    fn from(input: Input) -> Self {
        Self(Target::Input(input))
    }
}

impl From<&Output> for Stdio {
    fn from(output: &Output) -> Self {
        Self(Target::Output(output.clone()))
    }
}
