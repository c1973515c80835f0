//! The `gemm` crates, which choose AVX-512, AVX2 or NEON when they are first used.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{hint, io, ptr, thread};

use gemm_common::Parallelism;
use nix::libc;

use super::operand::{Matrix, Product};
use crate::base::error::{Result, fail};

/// The sizes; the output and whether to read it; the inputs; the factors of the output and of the
/// product; and which to conjugate. Each matrix is its start, its column stride and its row stride.
#[rustfmt::skip]
type Kernel<F> = unsafe fn(
    usize, usize, usize,
    *mut F, isize, isize, bool,
    *const F, isize, isize, *const F, isize, isize,
    F, F,
    bool, bool, bool, Parallelism,
);

pub(super) trait Float: Copy + Default + PartialEq + Send + Sync + 'static {
    const ZERO: Self;
    const ONE: Self;
    fn kernel() -> Kernel<Self>;
}

impl Float for f32 {
    const ZERO: Self = 0.0;
    const ONE: Self = 1.0;
    fn kernel() -> Kernel<Self> {
        gemm_f32::gemm::f32::get_gemm_fn()
    }
}

impl Float for f64 {
    const ZERO: Self = 0.0;
    const ONE: Self = 1.0;
    fn kernel() -> Kernel<Self> {
        gemm_f64::gemm::f64::get_gemm_fn()
    }
}

/// # Safety
/// The sizes must fit together. The matrices must be aligned and valid for reads, and the output also
/// for writes. No number of the output may share a byte with any other number.
pub(super) unsafe fn multiply<F: Float>(product: Product<F>) {
    let Product { alpha, mut left, mut right, beta, mut output } = product;
    // The kernel is fastest down the output's columns.
    if output.column_stride < output.row_stride {
        (left, right, output) = (right.transposed(), left.transposed(), output.transposed());
    }
    let start = |matrix: Matrix| ptr::with_exposed_provenance_mut::<F>(matrix.address);
    // SAFETY: the caller's promise.
    unsafe {
        F::kernel()(
            output.rows,
            output.columns,
            left.columns,
            start(output),
            output.column_stride as isize,
            output.row_stride as isize,
            beta != F::ZERO,
            start(left),
            left.column_stride as isize,
            left.row_stride as isize,
            start(right),
            right.column_stride as isize,
            right.row_stride as isize,
            beta,
            alpha,
            false,
            false,
            false,
            Parallelism::None,
        );
    }
}

/// Has `gemm` learn the sizes of the caches, which it does once for the process.
///
/// Where it cannot read `/sys`, it would run whichever `lscpu` is in the host's `PATH`, unconfined, and
/// a guest may have written that. So it learns on a thread that can run no program, and then falls back
/// on asking the CPU.
pub(super) fn prepare() -> Result<()> {
    static IS_PREPARED: AtomicBool = AtomicBool::new(false);
    if IS_PREPARED.load(SeqCst) {
        return Ok(());
    }
    let learn = || {
        forbid_programs()?;
        hint::black_box(&*gemm_common::cache::CACHE_INFO);
        io::Result::Ok(())
    };
    match thread::Builder::new().spawn(learn).map(thread::JoinHandle::join) {
        Ok(Ok(Ok(()))) => IS_PREPARED.store(true, SeqCst),
        Ok(Ok(Err(cause))) => fail!(Unsupported, "matrix products need seccomp: {cause}"),
        Ok(Err(_)) => fail!(Unsupported, "the sizes of this machine's caches cannot be read"),
        Err(cause) => fail!(Io, "cannot start a thread to prepare matrix products: {cause}"),
    }
    Ok(())
}

/// Makes `execve` fail for this thread and what it forks. Only the host's own code runs there, so the
/// filter need not cover other ways to make the call.
fn forbid_programs() -> io::Result<()> {
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, libc::SYS_execve as u32, 1),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true)?;
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the program and its instructions outlive the call, which copies them.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
