//! Calls whose `list<u8>` lands in a buffer that the caller chose.
//!
//! The host asks the guest's allocator for a list's space. For the length of one call, that allocator
//! answers with the caller's buffer.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr;

use crate::Result;
use crate::bindings::{blob, collective, data_loader, pipes, types};
use crate::matrix::Float;

thread_local! {
    /// The start and the length of the buffer for the next list.
    static OFFER: Cell<Option<(*mut u8, usize)>> = const { Cell::new(None) };
}

#[cfg(all(feature = "direct", target_family = "wasm"))]
#[unsafe(no_mangle)]
unsafe extern "C" fn cabi_import_realloc(
    old: *mut u8,
    old_size: usize,
    align: usize,
    size: usize,
) -> *mut u8 {
    use std::alloc::{self, Layout};

    if let Some((buffer, room)) = OFFER.take()
        && (old_size, align) == (0, 1)
        && size <= room
    {
        return buffer;
    }
    let Ok(layout) = Layout::from_size_align(size, align) else { std::process::abort() };
    // SAFETY: the size is not zero, and the canonical ABI passes back a block's own size and alignment.
    let block = unsafe {
        match (old_size, size) {
            (_, 0) => ptr::without_provenance_mut(align),
            (0, _) => alloc::alloc(layout),
            _ => alloc::realloc(old, Layout::from_size_align_unchecked(old_size, align), size),
        }
    };
    // The host would take null for an address, and write there.
    if block.is_null() {
        alloc::handle_alloc_error(layout);
    }
    block
}

/// A `result<list<u8>, error>` in memory.
#[repr(C)]
struct Reply {
    failed: u8,
    /// Or the error's handle.
    start: *mut u8,
    length: usize,
}

/// A `list<u8>` in memory. The layout of a `&[u8]` is not promised.
#[repr(C)]
struct List(*const u8, usize);

/// A matrix's `operand` in memory.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Operand {
    pub start: *mut u8,
    /// In bytes.
    pub size: usize,
    pub rows: usize,
    pub columns: usize,
    pub row_stride: usize,
    pub column_stride: usize,
}

// SAFETY: it is only an address, and each use of the bytes is unsafe in itself.
unsafe impl Send for Operand {}
// SAFETY: likewise.
unsafe impl Sync for Operand {}

/// The parameters of a matrix product, which are so many that they go through memory.
#[repr(C)]
struct Product<F>(F, Operand, Operand, F, Operand);

/// The generated functions would wrap the caller's buffer in a `Vec`, which must own its memory.
macro_rules! import {
    ($interface:literal, $name:literal, fn $function:ident($($parameter:ident: $type:ty),*)) => {
        #[cfg(target_family = "wasm")]
        #[link(wasm_import_module = $interface)]
        unsafe extern "C" {
            #[link_name = $name]
            fn $function($($parameter: $type),*, reply: *mut Reply);
        }
        #[cfg(not(target_family = "wasm"))]
        unsafe fn $function($(_: $type),*, _: *mut Reply) {
            unreachable!("Lockgate guests are built for wasm32-wasip2")
        }
    };
}

import!("lockgate:sys/data-loader@0.1.0", "[method]loader.load", fn wit_load(this: u32, offset: u64, size: usize));
import!("lockgate:sys/data-loader@0.1.0", "[method]loader.map", fn wit_map(this: u32, offset: u64, size: usize));
import!("lockgate:sys/pipes@0.1.0", "[method]reader.read", fn wit_read(this: u32, max: usize, timed: u32, timeout: u64));
import!("lockgate:sys/blob@0.1.0", "[method]sealed.load", fn wit_load_blob(this: u32, offset: u64, size: usize));
import!("lockgate:sys/blob@0.1.0", "[method]sealed.map", fn wit_map_blob(this: u32, offset: u64, size: usize));
import!("lockgate:sys/collective@0.1.0", "[method]group.broadcast", fn wit_broadcast(this: u32, root: u32, bytes: *const u8, size: usize, timed: u32, timeout: u64));
import!("lockgate:sys/collective@0.1.0", "[method]group.all-reduce", fn wit_all_reduce(this: u32, operation: u32, element: u32, bytes: *const u8, size: usize, timed: u32, timeout: u64));
import!("lockgate:sys/collective@0.1.0", "[method]group.gather", fn wit_gather(this: u32, root: u32, bytes: *const u8, size: usize, lengths: *const u32, ranks: usize, timed: u32, timeout: u64));
import!("lockgate:sys/collective@0.1.0", "[method]group.all-gather", fn wit_all_gather(this: u32, bytes: *const u8, size: usize, lengths: *const u32, ranks: usize, timed: u32, timeout: u64));
import!("lockgate:sys/collective@0.1.0", "[method]group.all-to-all", fn wit_all_to_all(this: u32, pieces: *const List, count: usize, lengths: *const u32, ranks: usize, timed: u32, timeout: u64));
import!("lockgate:sys/matrix@0.1.0", "multiply-f32", fn wit_multiply_f32(product: *const u8));
import!("lockgate:sys/matrix@0.1.0", "multiply-f64", fn wit_multiply_f64(product: *const u8));

/// # Safety
/// `buffer` must be valid for writes, and `call` must fill in the reply.
#[inline]
unsafe fn receive(buffer: *mut [u8], call: impl FnOnce(*mut Reply)) -> Result<usize> {
    let mut reply = Reply { failed: 0, start: ptr::null_mut(), length: 0 };
    OFFER.set(Some((buffer.cast(), buffer.len())));
    call(&mut reply);
    OFFER.set(None);
    let Reply { failed, start, length } = reply;
    if failed != 0 {
        // SAFETY: the host has just handed over this handle.
        return Err(unsafe { types::Error::from_handle(start as u32) }.into());
    }
    assert!(length <= buffer.len(), "the host returned more than was asked for");
    if start != buffer.cast() && length > 0 {
        // SAFETY: the offer was not taken, so this list is the usual allocator's, and now ours.
        unsafe {
            let list = Vec::from_raw_parts(start, length, length);
            ptr::copy_nonoverlapping(list.as_ptr(), buffer.cast(), length);
        }
    }
    Ok(length)
}

/// [`receive`], for a call that fills all of `buffer` or fails.
#[inline]
unsafe fn fill(buffer: *mut [u8], call: impl FnOnce(*mut Reply)) -> Result<()> {
    // SAFETY: the caller's promise.
    let length = unsafe { receive(buffer, call) }?;
    assert_eq!(length, buffer.len(), "the host returned less than was asked for");
    Ok(())
}

/// An `option<duration>` as parameters.
fn flat(timeout: Option<u64>) -> (u32, u64) {
    (timeout.is_some().into(), timeout.unwrap_or(0))
}

/// Fills all of `buffer`, or fails.
///
/// # Safety
/// `buffer` must be valid for writes.
#[inline]
pub(crate) unsafe fn load(
    file: &data_loader::Loader,
    offset: u64,
    buffer: *mut [u8],
) -> Result<()> {
    // SAFETY: the caller's promise, and the import's signature is the interface's.
    unsafe { fill(buffer, |to| wit_load(file.handle(), offset, buffer.len(), to)) }
}

/// # Safety
/// As for [`load`].
pub(crate) unsafe fn map(file: &data_loader::Loader, offset: u64, buffer: *mut [u8]) -> Result<()> {
    // SAFETY: as in `load`.
    unsafe { fill(buffer, |to| wit_map(file.handle(), offset, buffer.len(), to)) }
}

/// # Safety
/// As for [`load`].
pub(crate) unsafe fn load_blob(blob: &blob::Sealed, offset: u64, buffer: *mut [u8]) -> Result<()> {
    // SAFETY: as in `load`.
    unsafe { fill(buffer, |to| wit_load_blob(blob.handle(), offset, buffer.len(), to)) }
}

/// # Safety
/// As for [`load`].
pub(crate) unsafe fn map_blob(blob: &blob::Sealed, buffer: *mut [u8]) -> Result<()> {
    // SAFETY: as in `load`.
    unsafe { fill(buffer, |to| wit_map_blob(blob.handle(), 0, buffer.len(), to)) }
}

pub(crate) fn read(from: &pipes::Reader, buffer: &mut [u8], timeout: Option<u64>) -> Result<usize> {
    let (max, (timed, timeout)) = (buffer.len(), flat(timeout));
    // SAFETY: the buffer is borrowed exclusively, and the import's signature is the interface's.
    unsafe { receive(buffer, |to| wit_read(from.handle(), max, timed, timeout, to)) }
}

pub(crate) fn broadcast(
    group: &collective::Group,
    root: u32,
    bytes: &mut [u8],
    timeout: Option<u64>,
) -> Result<()> {
    let (this, bytes, (timed, timeout)) = (group.handle(), ptr::from_mut(bytes), flat(timeout));
    // SAFETY: as in `read`.
    unsafe {
        fill(bytes, |to| wit_broadcast(this, root, bytes.cast(), bytes.len(), timed, timeout, to))
    }
}

pub(crate) fn all_reduce(
    group: &collective::Group,
    operation: u8,
    element: u8,
    bytes: &mut [u8],
    timeout: Option<u64>,
) -> Result<()> {
    let (this, bytes, (timed, timeout)) = (group.handle(), ptr::from_mut(bytes), flat(timeout));
    let (operation, element) = (operation.into(), element.into());
    // SAFETY: as in `read`.
    unsafe {
        fill(bytes, |to| {
            wit_all_reduce(this, operation, element, bytes.cast(), bytes.len(), timed, timeout, to)
        })
    }
}

/// With no root, it gathers to all.
pub(crate) fn gather(
    group: &collective::Group,
    root: Option<u32>,
    own: &[u8],
    lengths: &[u32],
    result: &mut [u8],
    timeout: Option<u64>,
) -> Result<()> {
    let (this, (timed, timeout)) = (group.handle(), flat(timeout));
    let (own, size) = (own.as_ptr(), own.len());
    let (lengths, ranks) = (lengths.as_ptr(), lengths.len());
    // SAFETY: as in `read`.
    let received = unsafe {
        receive(result, |to| match root {
            Some(root) => wit_gather(this, root, own, size, lengths, ranks, timed, timeout, to),
            None => wit_all_gather(this, own, size, lengths, ranks, timed, timeout, to),
        })
    };
    received.map(drop)
}

pub(crate) fn all_to_all(
    group: &collective::Group,
    pieces: &[&[u8]],
    lengths: &[u32],
    result: &mut [u8],
    timeout: Option<u64>,
) -> Result<()> {
    let (this, (timed, timeout)) = (group.handle(), flat(timeout));
    let lists: Vec<List> = pieces.iter().map(|piece| List(piece.as_ptr(), piece.len())).collect();
    let (lengths, ranks) = (lengths.as_ptr(), lengths.len());
    // SAFETY: as in `read`.
    let received = unsafe {
        receive(result, |to| {
            wit_all_to_all(this, lists.as_ptr(), lists.len(), lengths, ranks, timed, timeout, to)
        })
    };
    received.map(drop)
}

/// # Safety
/// The inputs must be valid for reads, and the output for writes.
#[inline]
pub(crate) unsafe fn multiply<F: Float>(
    alpha: F,
    left: Operand,
    right: Operand,
    beta: F,
    output: Operand,
) -> Result<()> {
    let import =
        if size_of::<F>() == size_of::<f32>() { wit_multiply_f32 } else { wit_multiply_f64 };
    let product = Product(alpha, left, right, beta, output);
    let buffer = ptr::slice_from_raw_parts_mut(output.start, output.size);
    // SAFETY: as in `load`.
    unsafe { fill(buffer, |to| import(ptr::from_ref(&product).cast(), to)) }
}
