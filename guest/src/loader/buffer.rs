//! Owned bytes at a chosen address.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ops::{Deref, DerefMut, Range};
use std::{fmt, ptr, slice};

use bytemuck::Pod;

use crate::{Error, ErrorKind, Result};

const WASM_PAGE: usize = 64 << 10;

/// Aligned bytes from a [`Loader`](super::Loader). It dereferences to `[u8]`.
///
/// No Rust slice can be 2 GiB long in a guest, so dereferencing a buffer of that size panics: look at
/// it through [`window`](Self::window).
pub struct Buffer {
    start: *mut u8,
    length: usize,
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
        Ok(Self { start, length, _space: space })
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
        bytemuck::try_cast_slice(self).map_err(|_| {
            let (name, align) = (std::any::type_name::<T>(), align_of::<T>());
            let message = format!(
                "{} bytes at {:p} are not [{name}]: open the loader with alignment {align}, and load whole items",
                self.length, self.start
            );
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
