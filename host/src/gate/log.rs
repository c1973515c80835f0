use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex};

use nix::libc;

use super::AuditEvent;
use crate::base::fd;
use crate::base::lock::lock;

/// A guest chooses how many requests it makes, but may not fill the disk with them.
const MAX_BYTES: u64 = 1 << 30;
/// SIGKILL can cut a write only where it crosses a page of the file.
const PAGE: u64 = 4096;
/// Padding keeps this much room in the page for the next line, which is then written whole.
const UNCUTTABLE_LINE: u64 = 512;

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
    written: u64,
    /// The file ends in part of a line, which must not swallow the next.
    torn: bool,
}

impl AuditLog {
    /// Opens `path` for appending. A new file is readable by its owner alone.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        // Non-blocking, so that a full pipe denies requests instead of hanging the run.
        let file = OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)?;
        let mut last = *b"\n";
        if let Some(end) = file.metadata()?.len().checked_sub(1)
            && let Ok(reader) = File::open(fd::proc_path(&file))
        {
            reader.read_exact_at(&mut last, end)?;
        }
        Ok(Self(Arc::new(Mutex::new(Appender { file, written: 0, torn: &last != b"\n" }))))
    }

    /// Appends one line with one `write`. It fails once 1 GiB has been appended.
    pub fn append(&self, event: &AuditEvent) -> io::Result<()> {
        let mut line = event.to_json().into_bytes();
        let mut log = lock(&self.0);
        if log.written >= MAX_BYTES {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, "1 GiB has been logged"));
        }
        if log.torn {
            line.insert(0, b'\n');
        }
        let start = log.file.metadata()?.len();
        let end = start + line.len() as u64 + 1;
        let room_left = end.next_multiple_of(PAGE) - end;
        if room_left < UNCUTTABLE_LINE {
            line.resize(line.len() + room_left as usize, b' ');
        }
        line.push(b'\n');

        let count = log.file.write(&line)?;
        log.written += count as u64;
        if count < line.len() {
            let nobody_else_wrote = log.file.metadata()?.len() == start + count as u64;
            log.torn |= !(nobody_else_wrote && log.file.set_len(start).is_ok());
            return Err(io::ErrorKind::StorageFull.into());
        }
        log.torn = false;
        Ok(())
    }
}
