use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::{Direction, Endpoint};

/// Where a guest's stdin comes from. The default is an empty stream.
#[derive(Clone, Debug, Default)]
pub struct Input(Option<Arc<Stream>>);

#[derive(Debug)]
struct Stream {
    /// The descriptor as the embedder gave it, which is what children inherit.
    original: OwnedFd,
    endpoint: Endpoint,
}

impl Input {
    /// This process's own stdin. Only what the guest asks for is read.
    pub fn stdin() -> io::Result<Self> {
        Self::fd(io::stdin().as_fd().try_clone_to_owned()?)
    }

    /// A file, pipe, socket or terminal.
    pub fn fd(fd: impl Into<OwnedFd>) -> io::Result<Self> {
        let original = fd.into();
        let endpoint = Endpoint::borrow(original.as_fd(), Direction::In)?;
        Ok(Self(Some(Arc::new(Stream { original, endpoint }))))
    }

    /// These bytes, and then the end of the stream.
    pub fn bytes(bytes: impl AsRef<[u8]>) -> io::Result<Self> {
        let file = File::from(memfd_create("lockgate-stdin", MFdFlags::MFD_CLOEXEC)?);
        file.write_all_at(bytes.as_ref(), 0)?;
        Self::fd(file)
    }

    /// Whether the stream's writer has gone. An empty stream has none.
    pub(crate) fn has_hung_up(&self) -> bool {
        self.endpoint().is_none_or(Endpoint::has_hung_up)
    }

    pub(super) fn endpoint(&self) -> Option<&Endpoint> {
        self.0.as_ref().map(|source| &source.endpoint)
    }

    /// The descriptor for a child that inherits this stream; none if the stream is empty.
    pub(crate) fn for_child(&self) -> io::Result<Option<OwnedFd>> {
        // Where it can be, it is opened anew, so that the child's flags stay its own.
        let open = |source: &Arc<Stream>| {
            Endpoint::borrow(source.original.as_fd(), Direction::In)?.hand_over()
        };
        self.0.as_ref().map(open).transpose()
    }
}
