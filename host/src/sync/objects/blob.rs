//! Bytes that one member writes and seals, and that every member can then map.

use std::fs::{File, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use nix::fcntl::OFlag;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::param::page_size;

use crate::base::error::{Doing, Error, ErrorKind, Result, fail};
use crate::base::fd;
use crate::base::quota::Charge;
use crate::sync::Member;
use crate::sync::core::object::{Logic, Object, Queue, Step, fail_all};
use crate::wait::block_on;

/// A file in memory. It is charged to the team until its last handle and mapping are gone.
struct Contents {
    file: File,
    size: u64,
    charges: Vec<Charge>,
}

enum State {
    Absent,
    BeingWritten,
    Sealed(Arc<Contents>),
}

impl Logic for State {
    const KIND: &str = "blob";
    type Ask = ();
    type Answer = Arc<Contents>;

    fn settle(&mut self, queue: &mut Queue<Self>) {
        if let Self::Sealed(contents) = self {
            queue.drain(..).for_each(|waiter| waiter.answer(Ok(contents.clone())));
        }
    }
}

fn object(member: &Member, name: &str) -> Result<Arc<Object<State>>> {
    member.open(name, "a blob".into(), 0, || Object::new(name, State::Absent))
}

/// A blob that is being filled, through [`io::Write`]. If it is dropped unsealed, those who wait for
/// it get [`ErrorKind::Broken`].
pub struct BlobWriter {
    contents: Contents,
    claim: Claim,
}

/// The sole right to seal a blob of some name.
struct Claim {
    object: Arc<Object<State>>,
    member: Member,
    is_fulfilled: bool,
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.is_fulfilled {
            let cause = format!("{} left {} unsealed", self.member.id(), self.object.describe());
            self.object.update(|state, queue| {
                *state = State::Absent;
                fail_all(queue, &Error::new(ErrorKind::Broken, cause));
            });
        }
    }
}

impl BlobWriter {
    pub(crate) fn create(member: &Member, name: &str) -> Result<Self> {
        let object = object(member, name)?;
        let charges = vec![member.charge_blob()?];
        let file = memfd_create("lockgate-blob", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
            .doing(format_args!("cannot create {}", object.describe()))?;
        object.update(|state, _| {
            if !matches!(state, State::Absent) {
                fail!(AlreadyExists, "{} exists: release it first", object.describe());
            }
            *state = State::BeingWritten;
            Result::<()>::Ok(())
        })?;
        let claim = Claim { object, member: member.clone(), is_fulfilled: false };
        Ok(Self { contents: Contents { file: file.into(), size: 0, charges }, claim })
    }

    /// Appends all of the bytes, or none.
    pub(crate) fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let Contents { file, size, charges } = &mut self.contents;
        let in_pages = |size: u64| (size as usize).next_multiple_of(page_size());
        let growth = in_pages(*size + bytes.len() as u64) - in_pages(*size);
        let charge = (growth > 0).then(|| self.claim.member.charge(growth)).transpose()?;
        if let Err(error) = file.write_all_at(bytes, *size) {
            let _ = file.set_len(*size);
            return Err(Error::os(self.claim.object.describe(), error));
        }
        charges.extend(charge);
        *size += bytes.len() as u64;
        Ok(())
    }

    /// Has the kernel refuse every change from now on, and hands the blob to those who wait for it.
    pub fn seal(self) -> Result<Blob> {
        let Self { contents, mut claim } = self;
        let seals = SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL;
        // A memfd starts out executable, and a child may get this one as its stdin.
        (contents.file.set_permissions(Permissions::from_mode(0o444)))
            .and_then(|()| Ok(fcntl_add_seals(&contents.file, seals)?))
            .doing(format_args!("cannot seal {}", claim.object.describe()))?;
        let contents = Arc::new(contents);
        claim.object.update(|state, _| *state = State::Sealed(contents.clone()));
        claim.is_fulfilled = true;
        Ok(Blob { contents, object: claim.object.clone() })
    }
}

impl io::Write for BlobWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A native member's handle to a sealed blob.
#[derive(Clone)]
pub struct Blob {
    contents: Arc<Contents>,
    object: Arc<Object<State>>,
}

impl Member {
    /// Starts to write a blob. It fails if the name has one that has not been released.
    pub fn create_blob(&self, name: &str) -> Result<BlobWriter> {
        BlobWriter::create(self, name)
    }

    /// Waits until a member has sealed the blob of that name.
    pub fn blob(&self, name: &str, timeout: Option<Duration>) -> Result<Blob> {
        block_on(self.blob_async(name, timeout))
    }

    /// [`blob`](Self::blob), for a tokio task.
    pub async fn blob_async(&self, name: &str, timeout: Option<Duration>) -> Result<Blob> {
        let object = object(self, name)?;
        let attempt = |state: &mut State, _: &mut _| match state {
            State::Sealed(contents) => Ok(Step::Done(contents.clone())),
            _ => Ok(Step::Wait(())),
        };
        Ok(Blob { contents: object.wait(self, timeout, attempt).await?, object })
    }
}

impl Blob {
    /// How many bytes it holds.
    pub fn size(&self) -> u64 {
        self.contents.size
    }

    /// A new read-only descriptor of its bytes, to read or map.
    pub fn reopen(&self) -> Result<OwnedFd> {
        fd::reopen(&self.contents.file, OFlag::O_RDONLY).doing(self)
    }

    /// Frees its name for another blob. Its memory is freed once its handles and mappings are gone too.
    pub fn release(&self) {
        self.object.update(|state, _| {
            if matches!(state, State::Sealed(current) if Arc::ptr_eq(current, &self.contents)) {
                *state = State::Absent;
            }
        });
    }

    pub(crate) fn file(&self) -> &File {
        &self.contents.file
    }

    pub(crate) fn check_range(&self, offset: u64, size: u32) -> Result<()> {
        if offset.checked_add(size.into()).is_none_or(|end| end > self.size()) {
            fail!(
                OutOfRange,
                "{size} bytes at {offset} end past {self}, which has {}",
                self.size()
            );
        }
        Ok(())
    }

    pub(crate) fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.file().read_exact_at(buffer, offset).doing(self)
    }
}

/// As in `blob table`.
impl fmt::Display for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.object.describe())
    }
}
