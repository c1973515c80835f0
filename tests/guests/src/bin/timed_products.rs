//! Matrix products that time themselves: `WAY ROWS DEPTH COLUMNS TIMES`.

use std::hint::black_box;

use lockgate_guest::Result;
use lockgate_guest::matrix::{self, Matrix, MatrixMut};
use lockgate_test_guests::{arg, scenarios, timed};

scenarios!(host, tuned, plain);

/// The numbers are small and whole, so that every way gives the same sum.
fn repeat(multiply: impl Fn(&[f32], &[f32], &mut [f32], [usize; 3]) -> Result<()>) -> Result<()> {
    let size @ [rows, depth, columns] = [1, 2, 3].map(arg::<usize>);
    let numbers =
        |count: usize, step: usize| Vec::from_iter((0..count).map(|at| (at * step % 7) as f32));
    let (left, right) = (numbers(rows * depth, 3), numbers(depth * columns, 5));
    let (mut output, times) = (vec![0.0; rows * columns], arg(4));
    multiply(&left, &right, &mut output, size)?;
    timed(|| {
        (0..times).try_for_each(|_: u32| multiply(black_box(&left), &right, &mut output, size))?;
        Ok(output.iter().step_by(101).map(|&sum| sum as u64).sum())
    })
}

fn host() -> Result<()> {
    repeat(|left, right, output, [rows, depth, columns]| {
        let (left, right) = (Matrix::new(left, rows, depth), Matrix::new(right, depth, columns));
        matrix::multiply(1.0, left, right, 0.0, MatrixMut::new(output, rows, columns))
    })
}

/// The WebAssembly SIMD kernel that ndarray uses when it has no BLAS.
fn tuned() -> Result<()> {
    repeat(|left, right, output, [rows, depth, columns]| {
        let (a, b, c) = (left.as_ptr(), right.as_ptr(), output.as_mut_ptr());
        let (k, n) = (depth as isize, columns as isize);
        // SAFETY: each slice holds its matrix, row by row.
        unsafe { matrixmultiply::sgemm(rows, depth, columns, 1.0, a, k, 1, b, n, 1, 0.0, c, n, 1) };
        Ok(())
    })
}

fn plain() -> Result<()> {
    repeat(|left, right, output, [_, depth, columns]| {
        for (sums, factors) in output.chunks_mut(columns).zip(left.chunks(depth)) {
            sums.fill(0.0);
            for (factor, row) in factors.iter().zip(right.chunks(columns)) {
                sums.iter_mut().zip(row).for_each(|(sum, number)| *sum += factor * number);
            }
        }
        Ok(())
    })
}
