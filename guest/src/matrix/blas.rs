//! The CBLAS functions that ndarray calls. As in other BLAS libraries, a bad argument ends the program.
//!
//! Each function's caller promises what CBLAS asks: that every number of each matrix and vector is valid,
//! and that none of the output's is also an input's.
#![allow(clippy::too_many_arguments, reason = "CBLAS fixes the signatures")]

use std::ffi::c_int;
use std::ops::{Add, Mul, Neg, Sub};
use std::{ptr, slice};

use super::Float;
use crate::direct::{self, Operand};

const ROW_MAJOR: c_int = 101;
const COLUMN_MAJOR: c_int = 102;
const AS_IT_IS: c_int = 111;
const TRANSPOSED: c_int = 112;
const CONJUGATE_TRANSPOSED: c_int = 113;

/// A matrix with fewer numbers than this is multiplied by a vector here, to spare the call to the host.
const SMALL: usize = 4096;

trait Real:
    Float
    + From<u8>
    + PartialEq
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Neg<Output = Self>
{
}
impl Real for f32 {}
impl Real for f64 {}

fn count(number: c_int) -> usize {
    number.try_into().expect("CBLAS takes no negative size")
}

/// A matrix of `T` that has these rows and columns once `transpose` has been applied.
fn matrix<T>(
    layout: c_int,
    transpose: c_int,
    start: *const T,
    [rows, columns]: [c_int; 2],
    leading: c_int,
) -> Operand {
    assert!(matches!(layout, ROW_MAJOR | COLUMN_MAJOR), "CBLAS has no layout {layout}");
    let is_known = matches!(transpose, AS_IT_IS | TRANSPOSED | CONJUGATE_TRANSPOSED);
    assert!(is_known, "CBLAS has no transposition {transpose}");
    let is_by_rows = (layout == ROW_MAJOR) == (transpose == AS_IT_IS);
    let [lines, length] = if is_by_rows { [rows, columns] } else { [columns, rows] }.map(count);
    let stride = count(leading);
    assert!(stride >= length || lines <= 1, "a leading dimension of {stride} is under {length}");
    let by_lines = spaced(start, lines, length, stride);
    if is_by_rows { by_lines } else { by_lines.transposed() }
}

/// Rows that start `row_stride` numbers apart.
fn spaced<T>(start: *const T, rows: usize, columns: usize, row_stride: usize) -> Operand {
    let is_empty = rows == 0 || columns == 0;
    // A span too large to count is too large for the memory, which the host then reports.
    let span = rows.saturating_sub(1).saturating_mul(row_stride).saturating_add(columns);
    let size = if is_empty { 0 } else { span.saturating_mul(size_of::<T>()) };
    Operand { start: start.cast_mut().cast(), size, rows, columns, row_stride, column_stride: 1 }
}

/// Where the number in that row and column is.
fn at<T>(matrix: Operand, row: usize, column: usize) -> *mut T {
    matrix.start.cast::<T>().wrapping_add(row * matrix.row_stride + column * matrix.column_stride)
}

/// Where a vector's numbers are. With a negative step, the first is at the highest address.
fn places<T>(start: *const T, length: usize, step: c_int) -> impl Iterator<Item = *mut T> {
    (0..length).map(move |index| {
        let index = if step < 0 { length - 1 - index } else { index };
        start.cast_mut().wrapping_add(index * step.unsigned_abs() as usize)
    })
}

/// # Safety
/// See the module's header.
unsafe fn gemm<F: Real>(alpha: F, left: Operand, right: Operand, beta: F, output: Operand) {
    // Blocks of one larger matrix lie between each other's rows, which the host takes for an overlap.
    let mut copies = [Vec::new(), Vec::new()];
    let mut inputs = [left, right];
    for (input, copy) in inputs.iter_mut().zip(&mut copies) {
        let end = |matrix: &Operand| matrix.start.wrapping_add(matrix.size);
        if input.start.max(output.start) < end(input).min(end(&output)) {
            for row in 0..input.rows {
                // SAFETY: the caller's promise.
                copy.extend(
                    (0..input.columns).map(|column| unsafe { *at::<F>(*input, row, column) }),
                );
            }
            *input = Operand::by_rows(copy.as_mut_slice(), input.rows, input.columns);
        }
    }
    // SAFETY: the caller's promise, and the copies outlive the call.
    if let Err(error) = unsafe { direct::multiply(alpha, inputs[0], inputs[1], beta, output) } {
        panic!("gemm: {error}");
    }
}

/// Four real products. Each input comes with whether to conjugate it.
///
/// # Safety
/// See the module's header.
unsafe fn complex_gemm<F: Real>(
    alpha: [F; 2],
    inputs: [(Operand, bool); 2],
    beta: [F; 2],
    output: Operand,
) {
    let (zero, one) = (F::from(0), F::from(1));
    let [left, right] = inputs.map(|(whole, is_conjugated)| {
        let part = |skip: usize| Operand {
            start: whole.start.wrapping_add(skip),
            size: whole.size.saturating_sub(skip),
            row_stride: whole.row_stride.saturating_mul(2),
            column_stride: whole.column_stride.saturating_mul(2),
            ..whole
        };
        [(part(0), one), (part(size_of::<F>()), if is_conjugated { -one } else { one })]
    });
    let mut sums = [(); 2].map(|()| vec![zero; output.rows * output.columns]);
    if alpha != [zero; 2] {
        for (first, second, sign) in [(0, 0, one), (1, 1, -one), (0, 1, one), (1, 0, one)] {
            let ((left, left_sign), (right, right_sign)) = (left[first], right[second]);
            let sums = Operand::by_rows(&mut *sums[first ^ second], output.rows, output.columns);
            // SAFETY: the caller's promise, and the sums are this function's own.
            unsafe { gemm(sign * left_sign * right_sign, left, right, one, sums) };
        }
    }
    let times = |[a, b]: [F; 2], [c, d]: [F; 2]| [a * c - b * d, a * d + b * c];
    for (index, (&real, &imaginary)) in sums[0].iter().zip(&sums[1]).enumerate() {
        let place = at::<[F; 2]>(output, index / output.columns, index % output.columns);
        let new = times(alpha, [real, imaginary]);
        // SAFETY: the caller's promise.
        unsafe {
            let old = if beta == [zero; 2] { beta } else { times(beta, *place) };
            *place = [new[0] + old[0], new[1] + old[1]];
        }
    }
}

/// # Safety
/// See the module's header.
unsafe fn dot<F: Real>(length: usize, [x, y]: [(*const F, c_int); 2]) -> F {
    /// So many sums side by side let the compiler use SIMD.
    const RUN: usize = 16;
    let mut sums = [F::from(0); RUN];
    let whole = if (x.1, y.1) == (1, 1) { length / RUN } else { 0 };
    // SAFETY: the caller's promise.
    unsafe {
        if whole > 0 {
            let [x, y] = [x.0, y.0].map(|it| slice::from_raw_parts(it.cast::<[F; RUN]>(), whole));
            for (x, y) in x.iter().zip(y) {
                sums = std::array::from_fn(|lane| sums[lane] + x[lane] * y[lane]);
            }
        }
        let done = whole * RUN;
        let [x, y] = [x, y].map(|(it, step)| places(it.wrapping_add(done), length - done, step));
        let rest = x.zip(y).fold(F::from(0), |sum, (x, y)| sum + *x * *y);
        if whole > 0 { sums.into_iter().fold(rest, F::add) } else { rest }
    }
}

/// # Safety
/// See the module's header.
unsafe fn gemv<F: Real>(alpha: F, a: Operand, x: (*const F, c_int), beta: F, y: (*mut F, c_int)) {
    let zero = F::from(0);
    if a.size == 0 {
        return;
    }
    if a.rows * a.columns >= SMALL && x.1 > 0 && y.1 > 0 {
        let (x, y) = (spaced(x.0, a.columns, 1, count(x.1)), spaced(y.0, a.rows, 1, count(y.1)));
        // SAFETY: the caller's promise.
        return unsafe { gemm(alpha, a, x, beta, y) };
    }
    for (row, place) in places(y.0, a.rows, y.1).enumerate() {
        let row = (at::<F>(a, row, 0).cast_const(), a.column_stride as c_int);
        // SAFETY: the caller's promise.
        unsafe {
            let new = if alpha == zero { zero } else { alpha * dot(a.columns, [row, x]) };
            *place = if beta == zero { new } else { new + beta * *place };
        }
    }
}

macro_rules! define {
    ($type:ty, $dot:ident, $gemv:ident, $gemm:ident, $complex_gemm:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $dot(
            n: c_int,
            x: *const $type,
            incx: c_int,
            y: *const $type,
            incy: c_int,
        ) -> $type {
            // SAFETY: the caller's promise.
            unsafe { dot(count(n.max(0)), [(x, incx), (y, incy)]) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $gemv(
            layout: c_int,
            trans: c_int,
            m: c_int,
            n: c_int,
            alpha: $type,
            a: *const $type,
            lda: c_int,
            x: *const $type,
            incx: c_int,
            beta: $type,
            y: *mut $type,
            incy: c_int,
        ) {
            let a = matrix(layout, trans, a, if trans == AS_IT_IS { [m, n] } else { [n, m] }, lda);
            // SAFETY: the caller's promise.
            unsafe { gemv(alpha, a, (x, incx), beta, (y, incy)) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $gemm(
            layout: c_int,
            transa: c_int,
            transb: c_int,
            m: c_int,
            n: c_int,
            k: c_int,
            alpha: $type,
            a: *const $type,
            lda: c_int,
            b: *const $type,
            ldb: c_int,
            beta: $type,
            c: *mut $type,
            ldc: c_int,
        ) {
            let a = matrix(layout, transa, a, [m, k], lda);
            let b = matrix(layout, transb, b, [k, n], ldb);
            // SAFETY: the caller's promise.
            unsafe { gemm(alpha, a, b, beta, matrix(layout, AS_IT_IS, c, [m, n], ldc)) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $complex_gemm(
            layout: c_int,
            transa: c_int,
            transb: c_int,
            m: c_int,
            n: c_int,
            k: c_int,
            alpha: *const [$type; 2],
            a: *const [$type; 2],
            lda: c_int,
            b: *const [$type; 2],
            ldb: c_int,
            beta: *const [$type; 2],
            c: *mut [$type; 2],
            ldc: c_int,
        ) {
            let a = (matrix(layout, transa, a, [m, k], lda), transa == CONJUGATE_TRANSPOSED);
            let b = (matrix(layout, transb, b, [k, n], ldb), transb == CONJUGATE_TRANSPOSED);
            let c = matrix(layout, AS_IT_IS, c, [m, n], ldc);
            // SAFETY: the caller's promise.
            unsafe { complex_gemm(ptr::read(alpha), [a, b], ptr::read(beta), c) }
        }
    };
}

define!(f32, cblas_sdot, cblas_sgemv, cblas_sgemm, cblas_cgemm);
define!(f64, cblas_ddot, cblas_dgemv, cblas_dgemm, cblas_zgemm);
