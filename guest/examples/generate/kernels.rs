//! The loops that take nearly all of the time.
//!
//! Making one token reads every weight once, so memory is the limit. Each loop reads several rows side
//! by side, from different parts of the matrix. The CPU then prefetches several long streams at once.
//!
//! A guest's fused multiply-add is part of relaxed SIMD, which only these functions turn on. A native
//! build inlines them into callers that turn on its own.
#![allow(clippy::needless_range_loop, reason = "each index is into several rows")]

use std::array;

use super::Weight;
use super::lanes::{LANES, Lanes};

/// The numbers in one cache line. A matrix's width must be a multiple of it.
pub const LINE: usize = 16;
/// How many rows are read side by side. More would not fit in registers.
const ROWS: usize = 4;
/// The same for dot products, which need no register for a factor of each row.
const DOT_ROWS: usize = 8;

/// How a product for several tokens is cut up, so that each weight comes from memory only once.
#[derive(Clone, Copy)]
pub struct Blocks {
    /// So many columns of [`ROWS`] rows fill half of the first-level cache.
    columns: usize,
    /// So many sums fill half of the second.
    sums: usize,
}

impl Blocks {
    /// Caches whose size is unknown are taken to be small.
    pub fn for_caches(l1_bytes: Option<u64>, l2_bytes: Option<u64>) -> Self {
        let half = |bytes: u64| (bytes.min(1 << 30) / 2) as usize / size_of::<f32>();
        let columns = half(l1_bytes.unwrap_or(32 << 10)) / ROWS;
        Self { columns: (columns / LINE).max(1) * LINE, sums: half(l2_bytes.unwrap_or(256 << 10)) }
    }
}

/// `N` rows that start `stride` apart, each cut into `count` runs of `RUN` weights. A loop that takes a
/// run at a time works out each address only once.
#[inline(always)]
fn rows<const N: usize, const RUN: usize>(
    weights: &[Weight],
    stride: usize,
    count: usize,
) -> [&[[Weight; RUN]]; N] {
    array::from_fn(|row| &weights[row * stride..].as_chunks().0[..count])
}

#[inline(always)]
fn load(run: &[Weight], part: usize) -> Lanes {
    Lanes::new(array::from_fn(|lane| run[part * LANES + lane].get()))
}

/// Adds `inputs` times `matrix` to `sums`. The matrix and the sums have rows of `width`, and the
/// inputs and the sums have a row for each token.
#[cfg_attr(not(target_family = "wasm"), inline(always))]
#[cfg_attr(target_family = "wasm", target_feature(enable = "relaxed-simd"))]
pub fn add_product(
    sums: &mut [f32],
    inputs: &[f32],
    matrix: &[Weight],
    width: usize,
    blocks: Blocks,
) {
    let height = matrix.len() / width;
    if height == 0 {
        return;
    }
    let tokens = (blocks.sums / width).max(1);
    let columns = if sums.len() == width { width } else { blocks.columns };
    for (sums, inputs) in sums.chunks_mut(tokens * width).zip(inputs.chunks(tokens * height)) {
        let apart = height / ROWS;
        for first in (0..apart).chain(apart * ROWS..height) {
            for start in (0..width).step_by(columns) {
                let weights = &matrix[first * width + start..];
                for (sums, inputs) in sums.chunks_mut(width).zip(inputs.chunks(height)) {
                    let sums = &mut sums[start..width.min(start + columns)];
                    if first < apart {
                        let factors: [_; ROWS] = array::from_fn(|row| inputs[first + row * apart]);
                        add_rows(sums, factors, weights, apart * width);
                    } else {
                        add_rows(sums, [inputs[first]], weights, 0);
                    }
                }
            }
        }
    }
}

/// Adds `N` rows of `weights`, which start `stride` apart, each times its factor.
#[inline(always)]
fn add_rows<const N: usize>(
    sums: &mut [f32],
    factors: [f32; N],
    weights: &[Weight],
    stride: usize,
) {
    let factors: [_; N] = array::from_fn(|row| Lanes::new([factors[row]; LANES]));
    let (sums, _) = sums.as_chunks_mut::<LINE>();
    let rows = rows::<N, LINE>(weights, stride, sums.len());
    for index in 0..sums.len() {
        for (part, sums) in sums[index].as_chunks_mut().0.iter_mut().enumerate() {
            let mut total = Lanes::new(*sums);
            for row in 0..N {
                total = total.add_product(load(&rows[row][index], part), factors[row]);
            }
            *sums = total.get();
        }
    }
}

/// The dot product of `vector` with each row of `matrix`.
#[cfg_attr(not(target_family = "wasm"), inline(always))]
#[cfg_attr(target_family = "wasm", target_feature(enable = "relaxed-simd"))]
pub fn dot_rows(vector: &[f32], matrix: &[Weight]) -> Vec<f32> {
    let (width, height) = (vector.len(), matrix.len() / vector.len());
    let apart = height / DOT_ROWS;
    let mut products = vec![0.0; height];
    for first in 0..apart {
        let found: [_; DOT_ROWS] = dots(vector, &matrix[first * width..], apart * width);
        (0..DOT_ROWS).for_each(|row| products[first + row * apart] = found[row]);
    }
    for row in apart * DOT_ROWS..height {
        [products[row]] = dots(vector, &matrix[row * width..], 0);
    }
    products
}

/// The dot products with `N` rows of `weights`, which start `stride` apart.
#[inline(always)]
fn dots<const N: usize>(vector: &[f32], weights: &[Weight], stride: usize) -> [f32; N] {
    // Any longer, and a run's loads would not all fit in registers.
    const RUN: usize = 2 * LANES;
    let (values, _) = vector.as_chunks::<RUN>();
    let rows = rows::<N, RUN>(weights, stride, values.len());
    let mut sums = [Lanes::new([0.0; LANES]); N];
    for index in 0..values.len() {
        for (part, &values) in values[index].as_chunks().0.iter().enumerate() {
            for row in 0..N {
                sums[row] =
                    sums[row].add_product(load(&rows[row][index], part), Lanes::new(values));
            }
        }
    }
    sums.map(|lanes| lanes.get().iter().sum())
}

/// Attention for one head and one token: a mean of `values`, weighted by how well their `keys` match.
#[cfg_attr(not(target_family = "wasm"), inline(always))]
#[cfg_attr(target_family = "wasm", target_feature(enable = "relaxed-simd"))]
pub fn attend(query: &[f32], keys: &[f32], values: &[f32], mean: &mut [f32]) {
    let scale = 1.0 / (query.len() as f32).sqrt();
    let mut weights = Vec::with_capacity(keys.len() / query.len());
    for key in keys.chunks(query.len()) {
        let mut sum = Lanes::new([0.0; LANES]);
        for (&query, &key) in query.as_chunks().0.iter().zip(key.as_chunks().0) {
            sum = sum.add_product(Lanes::new(query), Lanes::new(key));
        }
        weights.push(sum.get().iter().sum::<f32>() * scale);
    }
    let best = weights.iter().copied().fold(f32::MIN, f32::max);
    weights.iter_mut().for_each(|weight| *weight = (*weight - best).exp());
    let total: f32 = weights.iter().sum();
    for (weight, value) in weights.iter().zip(values.chunks(query.len())) {
        let weight = Lanes::new([weight / total; LANES]);
        for (sum, &value) in mean.as_chunks_mut().0.iter_mut().zip(value.as_chunks().0) {
            *sum = Lanes::new(*sum).add_product(weight, Lanes::new(value)).get();
        }
    }
}
