//! Private file mappings over guest memory.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, HashMap};
use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};

use nix::libc;
use rustix::param::page_size;

use super::fault::{Alarm, GuardedRange, zero_pages};
use super::file::OpenFile;
use crate::base::error::{Result, fail};
use crate::base::lock::lock;
use crate::base::text;
use crate::sync::Blob;
use crate::wait::CancelToken;

/// One worker's share of the process's ranges. A mapping outlives the guest's `free`.
const MAX_RANGES: usize = 1024;
/// Each mapped file stays open until the worker ends.
const MAX_FILES: usize = 256;

/// One worker's mappings. Drop this before its memory goes.
pub(crate) struct Mappings {
    alarm: Arc<Alarm>,
    /// A file with a second name might be written through a write grant on that name.
    avoid_hard_links: bool,
    /// The mapped ranges, by their start and end addresses.
    ranges: BTreeMap<(usize, usize), MappedRange>,
    /// False until a file is mapped, so that a plugin's other calls take no lock.
    has_files: bool,
}

/// The files that one worker has mapped, by device and inode.
#[derive(Default)]
pub(super) struct MappedFiles(Mutex<HashMap<(u64, u64), MappedFile>>);

struct MappedRange {
    _guard: GuardedRange,
    /// One mapped page keeps a whole blob in memory, so it must keep it charged to the team too.
    blob: Option<Arc<Blob>>,
}

struct MappedFile {
    file: File,
    uri: String,
    version: Version,
}

/// A file's size and modification time. The change time would also move for a harmless rename or unlink.
type Version = (u64, i64, i64);

fn version(metadata: &Metadata) -> Version {
    (metadata.len(), metadata.mtime(), metadata.mtime_nsec())
}

impl Mappings {
    /// # Safety
    /// The guest's memories must never move, and must be unmapped rather than reused when its store
    /// is dropped, which must be after this is.
    pub unsafe fn new(alarm: Arc<Alarm>, team_can_write: bool) -> Self {
        Self { alarm, avoid_hard_links: team_can_write, ranges: BTreeMap::new(), has_files: false }
    }

    /// Fills `buffer`, which is guest memory, mapping the whole pages if it can.
    pub fn fill(
        &mut self,
        source: &OpenFile,
        offset: u64,
        buffer: &mut [u8],
        cancel: &CancelToken,
    ) -> Result<()> {
        let read = |offset: u64, part: &mut [u8]| source.read(offset, part, cancel);
        fill_around_pages(offset, buffer, read, |offset, pages| {
            let is_mapped =
                self.track(source).is_some() && self.map(&source.file, offset, pages, None)?;
            source.note_mapped(if is_mapped { pages.len() } else { 0 });
            Ok(is_mapped)
        })
    }

    /// [`fill`](Self::fill) from a blob. The pages belong to that very `Arc`, which is one handle's.
    pub fn fill_from_blob(
        &mut self,
        blob: &Arc<Blob>,
        offset: u64,
        buffer: &mut [u8],
    ) -> Result<()> {
        let read = |offset: u64, part: &mut [u8]| blob.read(offset, part);
        fill_around_pages(offset, buffer, read, |offset, pages| {
            self.map(blob.file(), offset, pages, Some(blob.clone()))
        })
    }

    fn ranges_of(&self, blob: &Arc<Blob>) -> impl Iterator<Item = Range<usize>> {
        let is_of =
            |range: &MappedRange| range.blob.as_ref().is_some_and(|it| Arc::ptr_eq(it, blob));
        self.ranges
            .iter()
            .filter(move |(_, range)| is_of(range))
            .map(|(&(start, end), _)| start..end)
    }

    pub fn bytes_of_blob(&self, blob: &Arc<Blob>) -> usize {
        self.ranges_of(blob).map(|range| range.len()).sum()
    }

    /// Puts zeros in place of the pages mapped from `blob`. No guest code may be running.
    pub fn unmap_blob(&mut self, blob: &Arc<Blob>) -> Result<()> {
        for range in self.ranges_of(blob).collect::<Vec<_>>() {
            // SAFETY: these are whole pages of the memory of a guest that waits in this call, and
            // `new`'s caller promised that the memory is still there.
            if !unsafe { zero_pages(range.clone()) } {
                self.alarm.raise();
                fail!(Io, "the kernel has no room for another mapping");
            }
            self.ranges.remove(&(range.start, range.end));
        }
        Ok(())
    }

    /// Returns false if the pages have to be read instead.
    fn map(
        &mut self,
        file: &File,
        offset: u64,
        pages: &mut [u8],
        blob: Option<Arc<Blob>>,
    ) -> Result<bool> {
        let range = pages.as_ptr() as usize..pages.as_ptr() as usize + pages.len();
        let covered = self.ranges.range((range.start, 0)..(range.end, 0)).map(|(&key, _)| key);
        let covered: Vec<_> = covered.filter(|&(_, end)| end <= range.end).collect();
        if self.ranges.len() - covered.len() >= MAX_RANGES {
            return Ok(false);
        }
        let Some(guard) = GuardedRange::new(&range, &self.alarm) else { return Ok(false) };

        let (access, flags) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_FIXED | libc::MAP_NORESERVE,
        );
        // SAFETY: these are whole pages of guest memory, borrowed exclusively, and they stay readable
        // and writable. `new`'s caller promised that no later tenant gets them.
        let placed = unsafe {
            libc::mmap(range.start as _, range.len(), access, flags, file.as_raw_fd(), offset as _)
        };
        if placed == libc::MAP_FAILED {
            // SAFETY: as above. A failed `MAP_FIXED` may have left a hole, which must not stay.
            if !unsafe { zero_pages(range) } {
                self.alarm.raise();
                fail!(Io, "the kernel has no room for another mapping");
            }
            return Ok(false);
        }
        for key in covered {
            self.ranges.remove(&key);
        }
        self.ranges.insert((range.start, range.end), MappedRange { _guard: guard, blob });
        Ok(true)
    }

    /// Remembers the file's state for [`verify`](Self::verify). None if it should not be mapped.
    fn track(&mut self, source: &OpenFile) -> Option<()> {
        let metadata = source.file.metadata().ok()?;
        let key = (metadata.dev(), metadata.ino());
        self.has_files = true;
        let files = &mut *lock(&self.alarm.files.0);
        if !files.contains_key(&key) {
            if files.len() >= MAX_FILES || self.avoid_hard_links && metadata.nlink() > 1 {
                return None;
            }
            let file = source.file.try_clone().ok()?;
            files.insert(
                key,
                MappedFile { file, uri: source.uri.clone(), version: version(&metadata) },
            );
        }
        Some(())
    }

    /// Fails if the guest may have seen anything but the files as they were when first mapped.
    pub fn verify(&self) -> Result<(), String> {
        if self.has_files || self.alarm.is_raised() { self.alarm.verify_files() } else { Ok(()) }
    }
}

impl Drop for Mappings {
    fn drop(&mut self) {
        lock(&self.alarm.files.0).clear();
    }
}

impl Alarm {
    /// [`Mappings::verify`], from outside a worker that no longer runs.
    pub fn verify_files(&self) -> Result<(), String> {
        for MappedFile { file, uri, version: mapped } in lock(&self.files.0).values() {
            let now = file.metadata().ok().map(|metadata| version(&metadata));
            if now != Some(*mapped) {
                let change =
                    if now.is_some_and(|now| now.0 < mapped.0) { "truncated" } else { "changed" };
                return Err(format!(
                    "{} was {change} while it was mapped, so this worker's results cannot be trusted",
                    text::word(uri)
                ));
            }
        }
        if self.is_raised() {
            return Err("a page of a mapped file could not be read".into());
        }
        Ok(())
    }
}

/// Offers `map` the whole pages of `buffer`, if its address agrees with `offset`, and reads the rest.
fn fill_around_pages(
    offset: u64,
    buffer: &mut [u8],
    read: impl Fn(u64, &mut [u8]) -> Result<()>,
    map: impl FnOnce(u64, &mut [u8]) -> Result<bool>,
) -> Result<()> {
    let page = page_size();
    let address = buffer.as_ptr() as usize;
    let head_length = address.next_multiple_of(page) - address;
    let whole_length = buffer.len().saturating_sub(head_length) / page * page;
    if whole_length == 0 || address % page != (offset % page as u64) as usize {
        return read(offset, buffer);
    }
    let (head, rest) = buffer.split_at_mut(head_length);
    let (whole, tail) = rest.split_at_mut(whole_length);
    let whole_offset = offset + head_length as u64;
    read(offset, head)?;
    read(whole_offset + whole_length as u64, tail)?;
    if map(whole_offset, whole)? { Ok(()) } else { read(whole_offset, whole) }
}
