//! Byte streams: pipes, files and granted descriptors alike.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use crate::bindings::pipes;
use crate::{Error, ErrorKind, Pollable, Result, direct, nanoseconds};

/// What a pipe holds. The host copies all that it is offered, whatever part it then takes.
const PIPE_WRITE: usize = 64 << 10;
const FILE_WRITE: usize = 1 << 20;

/// When a command's time is up, if ever.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    pub fn after(timeout: Option<Duration>) -> Self {
        Self(timeout.and_then(|timeout| Instant::now().checked_add(timeout)))
    }

    /// How long one call may wait: `timeout`, or what is left if that is less.
    pub fn limit(self, timeout: Option<Duration>) -> Option<u64> {
        let left = self.0.map(|at| at.saturating_duration_since(Instant::now()));
        left.into_iter().chain(timeout).min().map(nanoseconds)
    }

    pub fn check(self) -> Result<()> {
        if self.limit(None) == Some(0) {
            return Err(Error::new(ErrorKind::TimedOut, "the command's timeout has passed"));
        }
        Ok(())
    }
}

/// The reading end of a stream. Dropping it closes it.
#[derive(Debug)]
pub struct Reader {
    pub(crate) stream: pipes::Reader,
    timeout: Option<Duration>,
    deadline: Deadline,
}

impl Reader {
    /// Opens a regular file by path or `file://` URI, or a granted descriptor as `fd:///N`.
    pub fn open(uri: &str) -> Result<Self> {
        Ok(Self::new(pipes::Reader::open(uri)?, Deadline::default()))
    }

    pub(crate) fn new(stream: pipes::Reader, deadline: Deadline) -> Self {
        Self { stream, timeout: None, deadline }
    }

    /// Sets how long each read may wait before it fails with `timed-out`. Zero never waits.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }

    /// Ready when a read would not wait.
    pub fn subscribe(&self) -> Pollable {
        self.stream.subscribe()
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() {
            return Ok(0);
        }
        self.deadline.check()?;
        Ok(direct::read(&self.stream, buffer, self.deadline.limit(self.timeout))?)
    }
}

/// The writing end of a stream. It does not buffer, and dropping it closes it.
#[derive(Debug)]
pub struct Writer {
    pub(crate) stream: pipes::Writer,
    largest_write: usize,
    timeout: Option<Duration>,
    deadline: Deadline,
}

impl Writer {
    /// Opens what [`Reader::open`] does, for writing. A file is emptied, or created if it is missing.
    pub fn create(uri: &str) -> Result<Self> {
        Self::open(uri, false)
    }

    /// Like [`create`](Self::create), but writes after what is already there.
    pub fn append(uri: &str) -> Result<Self> {
        Self::open(uri, true)
    }

    fn open(uri: &str, append: bool) -> Result<Self> {
        let writer = Self::pipe(pipes::Writer::open(uri, append)?, Deadline::default());
        Ok(Self { largest_write: FILE_WRITE, ..writer })
    }

    pub(crate) fn pipe(stream: pipes::Writer, deadline: Deadline) -> Self {
        Self { stream, largest_write: PIPE_WRITE, timeout: None, deadline }
    }

    /// Sets how long each write may wait before it fails with `timed-out`. Zero never waits.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }

    /// Ready when a write would not wait.
    pub fn subscribe(&self) -> Pollable {
        self.stream.subscribe()
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.deadline.check()?;
        let bytes = &bytes[..bytes.len().min(self.largest_write)];
        let count = self.stream.write(bytes, self.deadline.limit(self.timeout));
        Ok(count.map_err(Error::from)? as usize)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
