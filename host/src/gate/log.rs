//! The audit log's file.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, poll};

use super::AuditEvent;
use crate::base::lock::lock;
use crate::base::{fd, sys};

/// A guest chooses how many requests it makes, but may not fill the disk with them.
const MAX_BYTES: u64 = 1 << 30;
/// A server has no end, so each of its HTTP requests has a limit instead.
const MAX_SERVED_BYTES: u64 = 64 << 20;
/// SIGKILL can cut a write only where it crosses a page of the file.
const PAGE: u64 = 4096;
/// Padding keeps this much room in the page for the next line, which is then written whole.
const UNCUTTABLE_LINE: u64 = 512;
/// How long a line may wait for the reader of a full pipe. No deadline interrupts that wait.
const PIPE_PATIENCE: Duration = Duration::from_secs(5);

/// A file of JSON lines, one for each [`AuditEvent`]. Clones share it.
///
/// ```no_run
/// # fn example(run: lockgate::Run) -> std::io::Result<()> {
/// let log = lockgate::AuditLog::open("audit.jsonl")?;
/// let run = run.audit(move |event| log.append(event));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct AuditLog(Arc<Mutex<Appender>>);

#[derive(Debug)]
struct Appender {
    file: File,
    /// False for a pipe, a terminal or another device.
    is_regular: bool,
    written: u64,
    /// True if the log ends in part of a line, which must not swallow the next.
    is_torn: bool,
    /// True if the last line waited for the reader in vain. The next one then does not wait.
    is_stalled: bool,
}

impl AuditLog {
    /// Opens `path` for appending. A new file is readable by its owner alone.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        // Non-blocking, so that a pipe that nobody reads cannot hang the run.
        let file = OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)?;
        let mut last = *b"\n";
        let metadata = file.metadata()?;
        if let Some(end) = metadata.len().checked_sub(1)
            && let Ok(reader) = File::open(fd::proc_path(&file))
        {
            reader.read_exact_at(&mut last, end)?;
        }
        let (is_regular, is_torn) = (metadata.is_file(), &last != b"\n");
        let appender = Appender { file, is_regular, written: 0, is_torn, is_stalled: false };
        Ok(Self(Arc::new(Mutex::new(appender))))
    }

    /// Appends one line. It fails if the log is a pipe that stays full for five seconds, or once 1 GiB
    /// has been appended. The events of an HTTP handler have a limit of 64 MiB for each request instead.
    pub fn append(&self, event: &AuditEvent) -> io::Result<()> {
        let mut line = event.to_json().into_bytes();
        let mut log = lock(&self.0);
        let excess = match &event.serving {
            Some(request) => (request.logged.fetch_add(line.len() as u64, Relaxed)
                >= MAX_SERVED_BYTES)
                .then_some("64 MiB has been logged for one HTTP request"),
            None => (log.written >= MAX_BYTES).then_some("1 GiB has been logged"),
        };
        if let Some(excess) = excess {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, excess));
        }
        if log.is_torn {
            line.insert(0, b'\n');
        }
        if log.is_regular { log.append_to_file(line) } else { log.append_to_stream(line) }
    }
}

impl Appender {
    /// It takes one `write`, so that the lines of several processes do not mix.
    fn append_to_file(&mut self, mut line: Vec<u8>) -> io::Result<()> {
        let start = self.file.metadata()?.len();
        let end = start + line.len() as u64 + 1;
        let room_left = end.next_multiple_of(PAGE) - end;
        if room_left < UNCUTTABLE_LINE {
            line.resize(line.len() + room_left as usize, b' ');
        }
        line.push(b'\n');

        let count = self.file.write(&line)?;
        self.written += count as u64;
        if count < line.len() {
            let nobody_else_wrote = self.file.metadata()?.len() == start + count as u64;
            self.is_torn |= !(nobody_else_wrote && self.file.set_len(start).is_ok());
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.is_torn = false;
        Ok(())
    }

    fn append_to_stream(&mut self, mut line: Vec<u8>) -> io::Result<()> {
        line.push(b'\n');
        let patience = if self.is_stalled { Duration::ZERO } else { PIPE_PATIENCE };
        let deadline = Instant::now() + patience;
        let mut rest = &line[..];
        while !rest.is_empty() {
            match sys::write_quietly(self.file.as_fd(), rest) {
                Ok(count) => {
                    rest = &rest[count..];
                    self.written += count as u64;
                    self.is_torn = !rest.is_empty();
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.wait_for_room(deadline)?
                }
                Err(error) => return Err(error),
            }
        }
        self.is_stalled = false;
        Ok(())
    }

    fn wait_for_room(&mut self, deadline: Instant) -> io::Result<()> {
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            self.is_stalled = true;
            return Err(io::Error::new(io::ErrorKind::TimedOut, "its reader has stopped reading"));
        }
        let mut pipe = [PollFd::new(self.file.as_fd(), PollFlags::POLLOUT)];
        match poll(&mut pipe, left.as_millis() as u16 + 1) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::gate::{AuditEventKind, ServedRequest};

    #[test]
    fn a_server_has_a_limit_for_each_request_and_none_for_all() {
        let event = |serving| AuditEvent {
            time: SystemTime::now(),
            node: 0,
            worker: 0,
            serving,
            child: None,
            kind: AuditEventKind::Gap { cause: String::new() },
            operation: None,
        };
        let log = AuditLog::open("/dev/null").unwrap();
        lock(&log.0).written = MAX_BYTES;
        assert!(log.append(&event(None)).is_err());

        let request = ServedRequest::new(1, "GET", "/");
        request.logged.store(MAX_SERVED_BYTES - 1, Relaxed);
        assert!(log.append(&event(Some(request.clone()))).is_ok());
        assert!(log.append(&event(Some(request))).is_err());
        assert!(log.append(&event(Some(ServedRequest::new(2, "GET", "/")))).is_ok());
    }
}
