//! Owned bytes at a chosen address.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ops::{Deref, DerefMut, Range};
use std::{fmt, ptr, slice};

use bytemuck::Pod;

use super::{LARGEST_PAGE, Unaligned};
use crate::{Error, ErrorKind, Result};

const WASM_PAGE: usize = 64 << 10;

/// Aligned bytes from a [`Loader`](super::Loader) or a [`Blob`](crate::Blob). It dereferences to `[u8]`.
///
/// No Rust slice can be 2 GiB long in a guest, so dereferencing a buffer of that size panics: look at
/// it through [`window`](Self::window).
pub struct Buffer {
    start: *mut u8,
    length: usize,
    is_mapped: bool,
    _space: Space,
}

// SAFETY: it owns its bytes, as a `Vec<u8>` does.
unsafe impl Send for Buffer {}
// SAFETY: likewise.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// `length` bytes that start `skip` bytes past a multiple of `align`.
    ///
    /// # Safety
    /// If `fill` succeeds, it must have written them all.
    pub(super) unsafe fn filled(
        length: usize,
        align: usize,
        skip: usize,
        fill: impl FnOnce(*mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let space = length.checked_add(skip).and_then(|size| Space::new(size, align));
        let space = space.ok_or_else(|| no_room(length))?;
        let start = space.start.wrapping_add(skip);
        fill(ptr::slice_from_raw_parts_mut(start, length))?;
        Ok(Self { start, length, is_mapped: false, _space: space })
    }

    /// [`filled`](Self::filled) at an address where the host can map pages. `mapped_so_far` asks the
    /// host how many bytes it has.
    ///
    /// # Safety
    /// As for `filled`.
    pub(crate) unsafe fn mapped(
        length: usize,
        within_page: usize,
        mapped_so_far: impl Fn() -> u64,
        fill: impl FnOnce(*mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let before = mapped_so_far();
        // SAFETY: the caller's promise.
        let buffer = unsafe { Self::filled(length, LARGEST_PAGE, within_page, fill) }?;
        Ok(Self { is_mapped: mapped_so_far() > before, ..buffer })
    }

    /// Whether its whole pages are shared with other workers, and not a copy of this one's own.
    pub fn is_mapped(&self) -> bool {
        self.is_mapped
    }

    /// How many bytes it holds.
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// The bytes as little-endian numbers, or any other plain data. It fails unless they are aligned
    /// for `T` and a whole number of them.
    pub fn view<T: Pod>(&self) -> Result<&[T]> {
        self.cast(std::any::type_name::<T>())
    }

    /// [`view`](Self::view) at any alignment, so that numbers at any offset in a file can stay on
    /// shared pages. It fails unless the bytes are a whole number of `T`.
    ///
    /// ```no_run
    /// let weights = lockgate_guest::Loader::open("model.safetensors", 1)?.map(8285, 1 << 20)?;
    /// let sum: f32 = weights.view_unaligned::<f32>()?.iter().map(|weight| weight.get()).sum();
    /// # Ok::<(), lockgate_guest::Error>(())
    /// ```
    pub fn view_unaligned<T: Pod>(&self) -> Result<&[Unaligned<T>]> {
        self.cast(std::any::type_name::<T>())
    }

    fn cast<T: Pod>(&self, name: &str) -> Result<&[T]> {
        bytemuck::try_cast_slice(self).map_err(|_| {
            let (length, align) = (self.length, align_of::<T>());
            let message = if length.is_multiple_of(size_of::<T>()) {
                format!(
                    "the bytes at {:p} are not aligned for {name}: use `view_unaligned`, or open the loader with alignment {align}, which copies them",
                    self.start
                )
            } else {
                format!("{length} bytes are not a whole number of {name}")
            };
            Error::new(ErrorKind::InvalidArgument, message)
        })
    }

    /// Part of a buffer of any size.
    ///
    /// # Panics
    /// If the range is out of bounds, or 2 GiB long.
    pub fn window(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: `locate` checked the range, and all of the bytes are initialised.
        unsafe { slice::from_raw_parts(self.locate(&range), range.len()) }
    }

    fn locate(&self, range: &Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.length, "{range:?} is out of bounds");
        assert!(isize::try_from(range.len()).is_ok(), "a slice cannot hold 2 GiB: use `window`");
        self.start.wrapping_add(range.start)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.window(0..self.length)
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `window`, and the buffer is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.locate(&(0..self.length)), self.length) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes at {:p})", self.length, self.start)
    }
}

fn no_room(length: usize) -> Error {
    const ADDRESSABLE: u64 = 1 << 32;
    let held = grow(0).unwrap_or(0) as u64 * WASM_PAGE as u64;
    let advice = if held + length as u64 > ADDRESSABLE {
        "a guest can address only 4 GiB, whatever its limit, so load less at once or use more workers"
    } else {
        "load less at once, or raise --max-memory"
    };
    let message = format!("this worker has no room for {length} more bytes: {advice}");
    Error::new(ErrorKind::LimitExceeded, message)
}

/// Memory from the allocator or, where that cannot describe so much, straight from `memory.grow`.
struct Space {
    start: *mut u8,
    origin: Origin,
}

enum Origin {
    Allocator(Layout),
    Pages(Range<usize>),
}

thread_local! {
    /// Memory cannot shrink, and has room for only one run of pages so long. It is kept for the next.
    static SPARE_PAGES: Cell<Range<usize>> = const { Cell::new(0..0) };
}

impl Space {
    fn new(size: usize, align: usize) -> Option<Self> {
        let Ok(layout) = Layout::from_size_align(size.max(1), align) else {
            let pages = take_pages(size.div_ceil(WASM_PAGE))?;
            let start = ptr::with_exposed_provenance_mut(pages.start * WASM_PAGE);
            return Some(Self { start, origin: Origin::Pages(pages) });
        };
        // SAFETY: the size is not zero.
        let start = unsafe { alloc::alloc(layout) };
        (!start.is_null()).then(|| Self { start, origin: Origin::Allocator(layout) })
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        match &self.origin {
            // SAFETY: it was allocated with this layout.
            Origin::Allocator(layout) => unsafe { alloc::dealloc(self.start, *layout) },
            Origin::Pages(pages) => SPARE_PAGES.set(pages.clone()),
        }
    }
}

fn take_pages(count: usize) -> Option<Range<usize>> {
    let (spare, end) = (SPARE_PAGES.take(), grow(0)?);
    if spare.len() >= count {
        return Some(spare);
    }
    let first = if spare.end == end { spare.start } else { end };
    if grow(first + count - end).is_none() {
        SPARE_PAGES.set(spare);
        return None;
    }
    Some(first..first + count)
}

/// The memory's size before, in pages.
fn grow(_pages: usize) -> Option<usize> {
    cfg_select! {
        target_arch = "wasm32" => {
            Some(std::arch::wasm32::memory_grow::<0>(_pages)).filter(|&size| size != usize::MAX)
        }
        _ => { None }
    }
}
