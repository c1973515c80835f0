//! One end of a byte stream, used without blocking.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::poll::PollFlags;
use nix::sys::socket::{MsgFlags, send};
use nix::sys::stat::{SFlag, fstat, major};
use nix::sys::statfs::{FsType, fstatfs};

use super::shared_pipe;
use crate::base::lock::lock;
use crate::base::{fd, sys};
use crate::wait;

/// The device class of `/dev/null` and `/dev/zero`, which never block.
const MEMORY_DEVICES: u64 = 1;
/// The device class of `/dev/ptmx`, where opening again would make a different terminal.
const TERMINAL_FACTORIES: u64 = 5;
/// The kernel's `PIPEFS_MAGIC`.
const UNNAMED_PIPES: FsType = FsType(0x5049_5045);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Direction {
    In,
    Out,
}

impl Direction {
    pub fn events(self) -> PollFlags {
        match self {
            Self::In => PollFlags::POLLIN,
            Self::Out => PollFlags::POLLOUT,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// It never waits for another process.
    File,
    /// Nobody shares its flags, so it is non-blocking.
    Private,
    Socket,
    /// A pipe whose flags others share.
    SharedPipe,
    /// A device whose flags others share, so it is polled before each use.
    Shared,
}

#[derive(Debug)]
pub(crate) struct Endpoint {
    fd: OwnedFd,
    kind: Kind,
}

impl Endpoint {
    pub fn file(fd: OwnedFd) -> Self {
        Self { fd, kind: Kind::File }
    }

    /// The host's end of a pipe that it has just made.
    pub fn pipe(fd: OwnedFd) -> io::Result<Self> {
        fcntl(&fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self { fd, kind: Kind::Private })
    }

    /// Uses somebody else's descriptor, leaving its flags alone.
    pub fn borrow(theirs: BorrowedFd<'_>, direction: Direction) -> io::Result<Self> {
        let stat = fstat(theirs)?;
        let (kind, can_reopen) = match fd::file_type(&stat) {
            SFlag::S_IFREG | SFlag::S_IFBLK => (Kind::File, false),
            SFlag::S_IFCHR if major(stat.st_rdev) == MEMORY_DEVICES => (Kind::File, false),
            SFlag::S_IFCHR => {
                (Kind::Shared, theirs.is_terminal() && major(stat.st_rdev) != TERMINAL_FACTORIES)
            }
            SFlag::S_IFSOCK => (Kind::Socket, false),
            // A named pipe opened after its last writer left would never report the hang-up.
            SFlag::S_IFIFO => {
                let is_live = wait::events_now(theirs, PollFlags::empty()).is_empty();
                (Kind::SharedPipe, is_live || fstatfs(theirs)?.filesystem_type() == UNNAMED_PIPES)
            }
            _ => (Kind::Shared, false),
        };
        let (wanted, opposite) = match direction {
            Direction::In => (OFlag::O_RDONLY, OFlag::O_WRONLY),
            Direction::Out => (OFlag::O_WRONLY, OFlag::O_RDONLY),
        };
        if can_reopen
            && fd::status_flags(theirs)? & OFlag::O_ACCMODE != opposite
            && let Ok(fd) = fd::reopen(theirs, wanted)
        {
            return Ok(Self { fd, kind: Kind::Private });
        }
        Ok(Self { fd: theirs.try_clone_to_owned()?, kind })
    }

    /// The masters of all terminals are one device, so those never count as the same.
    pub fn is_same_stream(&self, other: &Self) -> bool {
        self.kind != Kind::Shared && fd::same_file(self, other)
    }

    pub fn is_file(&self) -> bool {
        self.kind == Kind::File
    }

    /// A descriptor for a child, which expects it to block. The host must not use this one again.
    pub fn hand_over(&self) -> io::Result<OwnedFd> {
        if matches!(self.kind, Kind::Private | Kind::File) {
            let flags = fd::status_flags(&self.fd)?;
            fcntl(&self.fd, FcntlArg::F_SETFL(flags - OFlag::O_NONBLOCK))?;
        }
        self.fd.try_clone()
    }

    /// Up to `max` bytes, empty at the end of the stream, or none if that would block.
    pub fn try_read(&self, max: usize) -> io::Result<Option<Vec<u8>>> {
        /// Or else two workers could both see input, and the second would block.
        static POLL_AND_READ: Mutex<()> = Mutex::new(());
        let _turn = (self.kind == Kind::Shared).then(|| lock(&POLL_AND_READ));
        if self.must_wait(Direction::In) {
            return Ok(None);
        }
        unless_blocked(match self.kind {
            Kind::SharedPipe => shared_pipe::read(self.as_fd(), max),
            kind => sys::read_vec(self.as_fd(), max, kind == Kind::Socket),
        })
    }

    /// How many bytes were taken, or none if that would block.
    pub fn try_write(&self, bytes: &[u8]) -> io::Result<Option<usize>> {
        if self.must_wait(Direction::Out) {
            return Ok(None);
        }
        let write = |bytes| sys::write_quietly(self.as_fd(), bytes);
        unless_blocked(match self.kind {
            Kind::File => nix::unistd::write(&self.fd, bytes).map_err(Into::into),
            Kind::Private => write(bytes),
            Kind::SharedPipe => shared_pipe::write(self.as_fd(), bytes),
            Kind::Socket => {
                send(self.fd.as_raw_fd(), bytes, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL)
                    .map_err(Into::into)
            }
            // Polling promises room for this much and no more.
            Kind::Shared => write(&bytes[..bytes.len().min(libc::PIPE_BUF)]),
        })
    }

    /// Whether the other end has been closed. There may still be bytes to read.
    pub fn has_hung_up(&self) -> bool {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        // The kernel reports a hang-up or an error whether or not it is asked to.
        let mut stream = [PollFd::new(&self.fd, PollFlags::empty())];
        poll(&mut stream, Some(&Timespec::default())).is_ok_and(|count| count > 0)
    }

    pub async fn read(&self, max: usize) -> io::Result<Vec<u8>> {
        loop {
            if let Some(bytes) = self.try_read(max)? {
                return Ok(bytes);
            }
            wait::for_event(self.as_fd(), PollFlags::POLLIN).await?;
        }
    }

    pub async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            if let Some(count) = self.try_write(bytes)? {
                return Ok(count);
            }
            wait::for_event(self.as_fd(), PollFlags::POLLOUT).await?;
        }
    }

    fn must_wait(&self, direction: Direction) -> bool {
        self.kind == Kind::Shared && wait::events_now(self.as_fd(), direction.events()).is_empty()
    }
}

impl AsFd for Endpoint {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error)
            if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) =>
        {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}
