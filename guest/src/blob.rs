//! Bytes that one worker writes and seals, and that the node's workers then share.

use std::cell::OnceCell;
use std::io::{self, Write};
use std::time::Duration;

use crate::bindings::{blob, pipes};
use crate::stream::Deadline;
use crate::{Buffer, Error, ErrorKind, Reader, Result, direct, nanoseconds};

/// The host copies what it is given, and this much stays in the CPU's cache meanwhile.
const WRITE: usize = 256 << 10;

/// A blob that is being filled, through [`Write`]. If it is dropped unsealed, those who wait for it
/// get `broken`. Nothing is buffered.
#[derive(Debug)]
pub struct BlobWriter(blob::Draft);

impl BlobWriter {
    /// Starts an empty blob. It fails with `already-exists` if the name has one that has not been
    /// released.
    pub fn create(name: &str) -> Result<Self> {
        Ok(Self(blob::Draft::create(name)?))
    }

    /// Makes the blob unchangeable, and hands it to those who wait for it.
    pub fn seal(self) -> Result<Blob> {
        Ok(Blob::new(blob::Draft::seal(self.0)?))
    }
}

impl Write for BlobWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = &bytes[..bytes.len().min(WRITE)];
        self.0.write(taken).map_err(Error::from)?;
        Ok(taken.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A sealed blob. The machine holds one copy of it, however many workers map it.
///
/// ```no_run
/// use lockgate_guest::{Blob, team};
///
/// if team::worker().index == 0 {
///     Blob::publish("squares", &Vec::from_iter((0..1 << 20).map(|n: u64| n * n)))?;
/// }
/// let blob = Blob::open("squares")?;
/// assert_eq!(blob.map()?.view::<u64>()?[12], 144);
/// # Ok::<(), lockgate_guest::Error>(())
/// ```
#[derive(Debug)]
pub struct Blob {
    blob: blob::Sealed,
    mapped: OnceCell<Buffer>,
}

impl Blob {
    fn new(blob: blob::Sealed) -> Self {
        Self { blob, mapped: OnceCell::new() }
    }

    /// Creates a blob of these items, and seals it.
    pub fn publish<T: crate::Pod>(name: &str, items: &[T]) -> Result<Self> {
        let mut writer = BlobWriter::create(name)?;
        writer.write_all(bytemuck::cast_slice(items))?;
        writer.seal()
    }

    /// Waits until a blob of that name has been sealed.
    pub fn open(name: &str) -> Result<Self> {
        Ok(Self::new(blob::Sealed::open(name, None)?))
    }

    /// [`open`](Self::open), waiting at most `timeout`.
    pub fn open_timeout(name: &str, timeout: Duration) -> Result<Self> {
        Ok(Self::new(blob::Sealed::open(name, Some(nanoseconds(timeout)))?))
    }

    /// How many bytes it holds.
    pub fn size(&self) -> u64 {
        self.blob.size()
    }

    /// All of its bytes, on pages that the workers share, and aligned for any type. They take up this
    /// worker's address space and memory limit until the `Blob` is dropped.
    pub fn map(&self) -> Result<&Buffer> {
        if let Some(buffer) = self.mapped.get() {
            return Ok(buffer);
        }
        let Ok(size) = usize::try_from(self.size()) else {
            let message = "a guest can address only 4 GiB: use `load_into` for parts of this blob";
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        };
        #[expect(unsafe_code)]
        // SAFETY: `mapped` passes memory that is valid for writes, and the call fills it or fails.
        let buffer = unsafe {
            Buffer::mapped(
                size,
                0,
                || self.blob.bytes_mapped(),
                |to| match cfg!(feature = "direct") {
                    true => direct::map_blob(&self.blob, to),
                    false => direct::load_blob(&self.blob, 0, to),
                },
            )
        }?;
        Ok(self.mapped.get_or_init(|| buffer))
    }

    /// Fills `buffer` with a copy of the bytes at `offset`.
    pub fn load_into(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        #[expect(unsafe_code)]
        // SAFETY: the buffer is borrowed exclusively.
        unsafe {
            direct::load_blob(&self.blob, offset, buffer)
        }
    }

    /// A stream of its bytes, which can be a child's stdin.
    pub fn reader(&self) -> Result<Reader> {
        Ok(Reader::new(pipes::Reader::from_blob(&self.blob)?, Deadline::default()))
    }

    /// Frees its name for another blob. Its bytes stop counting against `--max-shared` once the other
    /// workers have dropped theirs too.
    pub fn release(self) {
        self.blob.release();
    }
}

impl Drop for Blob {
    fn drop(&mut self) {
        if self.mapped.get().is_some() {
            self.blob.unmap();
        }
    }
}
