//! Cuts a product into tiles, each of which takes a few milliseconds and a few MiB at most.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;

use super::kernel::{self, Float};
use super::operand::{Matrix, Product};

/// The most rows or columns of a tile's matrices. Smaller tiles would slow the kernel, which copies
/// each tile's inputs into an order of its own.
const EDGE: usize = 512;
/// Tiles end at multiples of this, so that only the last has a partly filled vector register.
const GRAIN: usize = 16;

/// Products that, computed in this order, have the effect of the whole.
pub(super) fn cut<F: Float>(whole: Product<F>) -> impl Iterator<Item = Product<F>> {
    let Product { alpha, left, right, beta, output } = whole;
    let depth = if alpha == F::ZERO { 0 } else { left.columns };
    let height = if output.is_empty() { 0 } else { output.rows };
    let places = pieces(height)
        .flat_map(move |rows| pieces(output.columns).map(move |columns| (rows.clone(), columns)));
    places.flat_map(move |(rows, columns)| {
        // With nothing to add up, the output must still be scaled.
        pieces(depth).chain((depth == 0).then_some(0..0)).map(move |terms| Product {
            alpha,
            beta: if terms.start == 0 { beta } else { F::ONE },
            left: left.part::<F>(rows.clone(), terms.clone()),
            right: right.part::<F>(terms, columns.clone()),
            output: output.part::<F>(rows.clone(), columns.clone()),
        })
    })
}

/// `0..length`, in the fewest pieces of about equal size.
fn pieces(length: usize) -> impl Iterator<Item = Range<usize>> {
    let size = length.div_ceil(length.div_ceil(EDGE).max(1)).next_multiple_of(GRAIN).max(GRAIN);
    (0..length).step_by(size).map(move |start| start..length.min(start + size))
}

/// Room for aligned copies of a tile's matrices. The kernel takes no others.
#[derive(Default)]
pub(super) struct Scratch<F> {
    left: Vec<F>,
    right: Vec<F>,
    output: Vec<F>,
}

impl<F: Float> Scratch<F> {
    /// # Safety
    /// As for [`kernel::multiply`], except that the matrices may be unaligned.
    pub unsafe fn compute(&mut self, tile: Product<F>) {
        // SAFETY: the caller's promise. Each copy has a buffer of its own, which outlives its use.
        unsafe {
            let left = aligned(tile.left, &mut self.left);
            let right = aligned(tile.right, &mut self.right);
            let output = aligned(tile.output, &mut self.output);
            kernel::multiply(Product { left, right, output, ..tile });
            if output.address != tile.output.address {
                copy::<F>(output, tile.output);
            }
        }
    }
}

/// The matrix itself, or else a copy of it in `buffer`.
///
/// # Safety
/// The matrix must be valid for reads.
unsafe fn aligned<F: Float>(matrix: Matrix, buffer: &mut Vec<F>) -> Matrix {
    if matrix.address.is_multiple_of(align_of::<F>()) {
        return matrix;
    }
    buffer.clear();
    buffer.reserve(matrix.rows * matrix.columns);
    let is_by_rows = matrix.column_stride <= matrix.row_stride;
    let (row_stride, column_stride) =
        if is_by_rows { (matrix.columns, 1) } else { (1, matrix.rows) };
    let address = buffer.as_mut_ptr().expose_provenance();
    let own = Matrix { address, row_stride, column_stride, ..matrix };
    // SAFETY: the caller's promise, and the buffer has room for every number.
    unsafe { copy::<F>(matrix, own) };
    own
}

/// # Safety
/// The two must be of one size and not overlap, `from` valid for reads, and `to` for writes.
unsafe fn copy<F>(from: Matrix, to: Matrix) {
    let is_by_rows = from.column_stride <= from.row_stride;
    let (from, to) = if is_by_rows { (from, to) } else { (from.transposed(), to.transposed()) };
    let run =
        if from.column_stride == 1 && to.column_stride == 1 { from.columns.max(1) } else { 1 };
    for row in 0..from.rows {
        for column in (0..from.columns).step_by(run) {
            let source = ptr::with_exposed_provenance::<u8>(from.at::<F>(row, column));
            let target = ptr::with_exposed_provenance_mut(to.at::<F>(row, column));
            // SAFETY: the caller's promise. Bytes have no alignment.
            unsafe { ptr::copy_nonoverlapping(source, target, run * size_of::<F>()) };
        }
    }
}
