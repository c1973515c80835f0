//! Readers and writers: pipes, files and granted descriptors alike.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::sys::stat::SFlag;
use nix::sys::uio::pread;
use nix::unistd::{Whence, ftruncate, lseek};

use crate::base::error::{Doing, Result, fail};
use crate::base::{fd, text};
use crate::gate::open;
use crate::policy::{Access, DescriptorGrant, GrantedFile};
use crate::stdio::{Direction, Endpoint};
use crate::sync::Blob;
use crate::wait;

/// The host buffers one read.
pub(crate) const MAX_READ: usize = 1 << 20;

pub(crate) struct Stream {
    /// Pollables hold it weakly, so that dropping the stream closes it.
    pub endpoint: Arc<Endpoint>,
    label: String,
}

impl Stream {
    fn new(endpoint: Endpoint, label: String) -> Self {
        tracing::debug!("opened {label}");
        Self { endpoint: endpoint.into(), label }
    }

    fn open(target: &GrantedFile, uri: &str, direction: Direction, flags: OFlag) -> Result<Self> {
        let role = if direction == Direction::In { "reader" } else { "writer" };
        let label = format!("{role} {}", text::word(uri));
        let endpoint = match target {
            GrantedFile::Path(located) => Endpoint::file(open::regular_file(located, flags, uri)?),
            GrantedFile::Descriptor(grant) => {
                if fd::is(&grant.fd, SFlag::S_IFREG) {
                    open::require_regular(&grant.fd, uri)?;
                }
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

fn granted_file(target: &GrantedFile) -> Option<&DescriptorGrant> {
    match target {
        GrantedFile::Descriptor(grant) if fd::is(&grant.fd, SFlag::S_IFREG) => Some(grant),
        _ => None,
    }
}

pub(crate) struct Reader {
    pub stream: Stream,
    /// Tells a reader that left early from one that had everything.
    pub reached_end: Arc<AtomicBool>,
    /// For a granted file, whose own offset others share.
    granted: Option<(DescriptorGrant, AtomicU64)>,
    /// Stays charged to the team while it can be read.
    _blob: Option<Blob>,
}

impl Reader {
    pub fn open(target: &GrantedFile, uri: &str) -> Result<Self> {
        let reader = Self::new(Stream::open(target, uri, Direction::In, OFlag::O_RDONLY)?);
        Ok(Self { granted: granted_file(target).map(|grant| (grant.clone(), 0.into())), ..reader })
    }

    pub fn from_blob(blob: &Blob) -> Result<Self> {
        let stream = Stream::new(Endpoint::file(blob.reopen()?), format!("reader of {blob}"));
        Ok(Self { _blob: Some(blob.clone()), ..Self::new(stream) })
    }

    pub fn pipe(end: OwnedFd, label: String) -> Result<Self> {
        Stream::pipe(end, label).map(Self::new)
    }

    fn new(stream: Stream) -> Self {
        Self { stream, reached_end: Arc::default(), granted: None, _blob: None }
    }

    pub fn hand_over(self) -> Result<OwnedFd> {
        let Some((grant, position)) = self.granted else { return self.stream.hand_over() };
        let doing =
            format!("cannot give a child {}, so pipe it through the guest", self.stream.label);
        // Landlock does not see a memfd being opened again through `/dev/stdin`.
        if grant.is_memfd() && !grant.allows(Access::Write) && !grant.allows(Access::Map) {
            fail!(Denied, "{doing}: a child could write to a memfd that is not sealed");
        }
        let own = Endpoint::file(fd::reopen(&grant.fd, OFlag::O_RDONLY).doing(&doing)?);
        lseek(&own, position.into_inner() as i64, Whence::SeekSet).doing(&doing)?;
        own.hand_over().doing(&doing)
    }

    async fn read_now(&self, max: usize) -> io::Result<Vec<u8>> {
        let Some((grant, position)) = &self.granted else {
            return self.stream.endpoint.read(max).await;
        };
        let mut bytes = vec![0; max];
        let count = pread(&grant.fd, &mut bytes, position.load(Relaxed) as i64)?;
        position.fetch_add(count as u64, Relaxed);
        bytes.truncate(count);
        Ok(bytes)
    }

    pub async fn read(&self, max: usize, timeout: Option<Duration>) -> Result<Vec<u8>> {
        if max == 0 {
            fail!(InvalidArgument, "a read must ask for at least one byte");
        }
        let read = async { self.read_now(max.min(MAX_READ)).await.doing(&self.stream.label) };
        let bytes = wait::on(|| self.stream.label.clone(), wait::within(timeout, read)).await?;
        if bytes.is_empty() {
            self.reached_end.store(true, Relaxed);
        }
        Ok(bytes)
    }
}

pub(crate) struct Writer {
    pub stream: Stream,
    /// A child must not get such a descriptor, since it could truncate the file through it.
    pub only_appends: bool,
}

impl Writer {
    pub fn open(target: &GrantedFile, uri: &str, append: bool) -> Result<Self> {
        let flags = OFlag::O_WRONLY | if append { OFlag::O_APPEND } else { OFlag::O_TRUNC };
        let stream = Stream::open(target, uri, Direction::Out, flags)?;
        let only_appends = granted_file(target).is_some_and(DescriptorGrant::only_appends);
        if let Some(grant) = granted_file(target).filter(|_| !only_appends) {
            if !append {
                ftruncate(&grant.fd, 0).doing(&stream.label)?;
            }
            lseek(&grant.fd, 0, Whence::SeekEnd).doing(&stream.label)?;
        }
        Ok(Self { stream, only_appends })
    }

    pub fn pipe(end: OwnedFd, label: String) -> Result<Self> {
        Ok(Self { stream: Stream::pipe(end, label)?, only_appends: false })
    }

    pub async fn write(&self, bytes: &[u8], timeout: Option<Duration>) -> Result<usize> {
        if bytes.is_empty() {
            return Ok(0);
        }
        let write = async { self.stream.endpoint.write(bytes).await.doing(&self.stream.label) };
        wait::on(|| self.stream.label.clone(), wait::within(timeout, write)).await
    }
}
