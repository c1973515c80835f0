//! Calls whose `list<u8>` lands in a buffer that the caller chose.
//!
//! The host asks the guest's allocator for a list's space. For the length of one call, that allocator
//! answers with the caller's buffer.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr;

use crate::Result;
use crate::bindings::{data_loader, pipes, types};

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
    let length =
        unsafe { receive(buffer, |to| wit_load(file.handle(), offset, buffer.len(), to)) }?;
    assert_eq!(length, buffer.len(), "the host returned less than was asked for");
    Ok(())
}

/// # Safety
/// As for [`load`].
pub(crate) unsafe fn map(file: &data_loader::Loader, offset: u64, buffer: *mut [u8]) -> Result<()> {
    // SAFETY: as in `load`.
    let length = unsafe { receive(buffer, |to| wit_map(file.handle(), offset, buffer.len(), to)) }?;
    assert_eq!(length, buffer.len(), "the host returned less than was asked for");
    Ok(())
}

pub(crate) fn read(from: &pipes::Reader, buffer: &mut [u8], timeout: Option<u64>) -> Result<usize> {
    let (max, timed, timeout) = (buffer.len(), timeout.is_some().into(), timeout.unwrap_or(0));
    // SAFETY: the buffer is borrowed exclusively, and the import's signature is the interface's.
    unsafe { receive(buffer, |to| wit_read(from.handle(), max, timed, timeout, to)) }
}
