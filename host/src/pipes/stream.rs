//! Readers and writers: pipes, files and granted descriptors alike.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::sys::stat::SFlag;

use crate::error::{Doing, Result, fail};
use crate::policy::{Located, Target};
use crate::stdio::{Direction, Endpoint};
use crate::{fd, open, text, wait};

/// The host buffers one read.
pub(super) const MAX_READ: usize = 1 << 20;

pub(super) struct Stream {
    /// Pollables hold it weakly, so that dropping the stream closes it.
    pub endpoint: Arc<Endpoint>,
    label: String,
}

impl Stream {
    fn new(endpoint: Endpoint, label: String) -> Self {
        tracing::debug!("opened {label}");
        Self { endpoint: endpoint.into(), label }
    }

    fn open(target: &Target, uri: &str, direction: Direction, flags: OFlag) -> Result<Self> {
        let role = if direction == Direction::In { "reader" } else { "writer" };
        let label = format!("{role} {}", text::word(uri));
        let endpoint = match target {
            Target::Path(located) => Endpoint::file(open::regular_file(located, flags, uri)?),
            // Opened anew, so that its offset is this stream's own.
            Target::Descriptor(grant) if fd::is(&grant.fd, SFlag::S_IFREG) => {
                let append_only = direction == Direction::Out && grant.only_appends();
                let flags = if append_only { OFlag::O_WRONLY | OFlag::O_APPEND } else { flags };
                Endpoint::file(open::regular_file(
                    &Located::Existing(grant.fd.clone()),
                    flags,
                    uri,
                )?)
            }
            Target::Descriptor(grant) => {
                Endpoint::borrow(grant.fd.as_fd(), direction).doing(&label)?
            }
        };
        Ok(Self::new(endpoint, label))
    }

    fn pipe(end: OwnedFd, label: String) -> Result<Self> {
        Ok(Self::new(Endpoint::pipe(end).doing(&label)?, label))
    }

    pub fn hand_over(self) -> Result<OwnedFd> {
        self.endpoint.hand_over().doing(&self.label)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        tracing::debug!("closed {}", self.label);
    }
}

pub(super) struct Reader {
    pub stream: Stream,
    /// Tells a reader that left early from one that had everything.
    pub reached_end: Arc<AtomicBool>,
}

impl Reader {
    pub fn open(target: &Target, uri: &str) -> Result<Self> {
        Stream::open(target, uri, Direction::In, OFlag::O_RDONLY).map(Self::new)
    }

    pub fn pipe(end: OwnedFd, label: String) -> Result<Self> {
        Stream::pipe(end, label).map(Self::new)
    }

    fn new(stream: Stream) -> Self {
        Self { stream, reached_end: Arc::default() }
    }

    pub async fn read(&self, max: usize, timeout: Option<Duration>) -> Result<Vec<u8>> {
        if max == 0 {
            fail!(InvalidArgument, "a read must ask for at least one byte");
        }
        let read =
            async { self.stream.endpoint.read(max.min(MAX_READ)).await.doing(&self.stream.label) };
        let bytes = wait::within(timeout, read).await?;
        if bytes.is_empty() {
            self.reached_end.store(true, Relaxed);
        }
        Ok(bytes)
    }
}

pub(super) struct Writer {
    pub stream: Stream,
}

impl Writer {
    pub fn open(target: &Target, uri: &str, append: bool) -> Result<Self> {
        let flags = OFlag::O_WRONLY | if append { OFlag::O_APPEND } else { OFlag::O_TRUNC };
        Ok(Self { stream: Stream::open(target, uri, Direction::Out, flags)? })
    }

    pub fn pipe(end: OwnedFd, label: String) -> Result<Self> {
        Ok(Self { stream: Stream::pipe(end, label)? })
    }

    pub async fn write(&self, bytes: &[u8], timeout: Option<Duration>) -> Result<usize> {
        if bytes.is_empty() {
            return Ok(0);
        }
        wait::within(timeout, async {
            self.stream.endpoint.write(bytes).await.doing(&self.stream.label)
        })
        .await
    }
}
