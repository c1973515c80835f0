//! Where a new child says how far it has come. It is shared memory, so a forked child can use it too.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ops::Deref;
use std::ptr::NonNull;

use nix::errno::Errno;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

#[derive(Default)]
pub(super) struct Progress {
    /// What the child is doing, for the message if that fails.
    pub step: Cell<&'static str>,
    pub failure: Cell<Option<Errno>>,
}

pub(super) struct SharedProgress(NonNull<Progress>);

// SAFETY: it owns its mapping, as a `Box` would.
unsafe impl Send for SharedProgress {}

impl SharedProgress {
    pub fn new() -> std::io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the mapping is new, never null, and large and aligned enough for the value.
        unsafe {
            let page = mmap_anonymous(
                std::ptr::null_mut(),
                size_of::<Progress>(),
                access,
                MapFlags::SHARED,
            )?;
            let progress = NonNull::new_unchecked(page.cast::<Progress>());
            progress.write(Progress::default());
            Ok(Self(progress))
        }
    }
}

impl Deref for SharedProgress {
    type Target = Progress;

    fn deref(&self) -> &Progress {
        // SAFETY: the mapping lasts until the drop, and a child writes to it only while its owner waits.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for SharedProgress {
    fn drop(&mut self) {
        // SAFETY: nothing refers to the mapping any more.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), size_of::<Progress>()) };
    }
}
