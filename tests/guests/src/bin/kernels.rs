//! Tight loops that time themselves. It is plain WASI, so that any host can run it.

#[path = "../../../../guest/examples/wordfreq/counts.rs"]
#[allow(dead_code, reason = "only the counting loop is timed")]
mod counts;

use std::io::Result;
use std::{fs, hint};

use lockgate_test_guests::{arg, scenarios, sum_words, timed};

scenarios!(matrix_product, count_words);

/// The compiler turns the inner loop into SIMD. The values are small whole numbers, so sums are exact.
fn matrix_product() -> Result<()> {
    let size: usize = hint::black_box(arg(1));
    let matrix = |step: usize| Vec::from_iter((0..size * size).map(|at| (at * step % 7) as f32));
    let (left, right, mut product) = (matrix(3), matrix(5), vec![0f32; size * size]);
    timed(|| {
        for (sums, left_row) in product.chunks_mut(size).zip(left.chunks(size)) {
            for (factor, right_row) in left_row.iter().zip(right.chunks(size)) {
                sums.iter_mut().zip(right_row).for_each(|(sum, value)| *sum += factor * value);
            }
        }
        Ok(product.iter().map(|&sum| sum as u64).sum())
    })
}

fn count_words() -> Result<()> {
    let text = fs::read(arg::<String>(1))?;
    timed(|| {
        let (mut counts, mut printed) = (counts::Counts::default(), Vec::new());
        counts.read(&text[..])?;
        counts.print(20, &mut printed)?;
        Ok(sum_words(&printed))
    })
}
