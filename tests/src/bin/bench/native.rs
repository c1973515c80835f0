//! The C library's side of the comparisons.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::{mem, ptr, slice, thread};

use nix::libc;

use crate::measure::Sample;

pub fn posix_spawn_true() -> bool {
    let argv = [c"true".as_ptr().cast_mut(), ptr::null_mut()];
    let env = [c"PATH=/usr/bin:/bin".as_ptr().cast_mut(), ptr::null_mut()];
    let (path, mut pid, mut status) = (c"/usr/bin/true".as_ptr(), 0, -1);
    // SAFETY: both lists end in null, and the rest are live values or may be null.
    unsafe {
        libc::posix_spawn(&mut pid, path, ptr::null(), ptr::null(), argv.as_ptr(), env.as_ptr())
            == 0
            && libc::waitpid(pid, &mut status, 0) == pid
            && status == 0
    }
}

pub fn rwlock(times: u32) -> Sample {
    let mut lock = libc::PTHREAD_RWLOCK_INITIALIZER;
    // SAFETY: the lock is initialised, and stays where it is.
    let mut cycle = || unsafe {
        libc::pthread_rwlock_wrlock(&mut lock) | libc::pthread_rwlock_unlock(&mut lock)
    };
    Sample::of(|| (0..times).filter(|_| cycle() == 0).count() as u64)
}

pub fn barrier(parties: u32, rounds: u32) -> Sample {
    // SAFETY: the barrier is initialised before use, and outlives the scoped threads that use it.
    unsafe {
        let mut barrier: libc::pthread_barrier_t = mem::zeroed();
        assert_eq!(libc::pthread_barrier_init(&mut barrier, ptr::null(), parties), 0);
        let address = (&raw mut barrier).expose_provenance();
        let cross = move |rounds: u32| {
            let wait = || libc::pthread_barrier_wait(ptr::with_exposed_provenance_mut(address));
            (0..rounds).filter(|_| wait() <= 0).count() as u64
        };
        thread::scope(|scope| {
            (1..parties).for_each(|_| drop(scope.spawn(move || cross(rounds + 1))));
            cross(1);
            Sample::of(|| cross(rounds))
        })
    }
}

pub fn with_mapped<T>(file: &File, work: impl FnOnce(&[u8]) -> T) -> T {
    let size = file.metadata().unwrap().len() as usize;
    // SAFETY: the file is the benchmark's own and does not change, and the slice ends with the mapping.
    unsafe {
        let start = libc::mmap(
            ptr::null_mut(),
            size,
            libc::PROT_READ,
            libc::MAP_PRIVATE,
            file.as_raw_fd(),
            0,
        );
        assert_ne!(start, libc::MAP_FAILED);
        let result = work(slice::from_raw_parts(start.cast(), size));
        libc::munmap(start, size);
        result
    }
}

/// The SDK's `Unaligned<f32>`, for the `generate` example's model code.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct Weight(f32);

impl Weight {
    #[inline(always)]
    pub fn get(self) -> f32 {
        self.0
    }
}

pub fn as_weights(bytes: &[u8]) -> &[Weight] {
    // SAFETY: any four bytes, at any address, are a `Weight`.
    unsafe { bytes.align_to().1 }
}
