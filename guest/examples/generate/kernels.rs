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
pub const DOT_ROWS: usize = 8;
/// Adding this rounds a small number to a whole one, and leaves that in the lowest bits.
pub const ROUNDER: f32 = (3 << 22) as f32;

/// How a product for several tokens is cut up, so that each weight comes from memory only once.
#[derive(Clone, Copy)]
pub struct Blocks {
    /// So many columns of [`ROWS`] rows fill half of the first-level cache.
    columns: usize,
    /// So many numbers fill half of the second.
    pub second_level: usize,
}

impl Blocks {
    /// Caches whose size is unknown are taken to be small.
    pub fn for_caches(l1_bytes: Option<u64>, l2_bytes: Option<u64>) -> Self {
        let half = |bytes: u64| (bytes.min(1 << 30) / 2) as usize / size_of::<f32>();
        let columns = half(l1_bytes.unwrap_or(32 << 10)) / ROWS;
        Self {
            columns: (columns / LINE).max(1) * LINE,
            second_level: half(l2_bytes.unwrap_or(256 << 10)),
        }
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
    let tokens = (blocks.second_level / width).max(1);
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
    softmax(&mut weights);
    for (&weight, value) in weights.iter().zip(values.chunks(query.len())) {
        let weight = Lanes::new([weight; LANES]);
        for (sum, &value) in mean.as_chunks_mut().0.iter_mut().zip(value.as_chunks().0) {
            *sum = Lanes::new(*sum).add_product(weight, Lanes::new(value)).get();
        }
    }
}

/// Turns scores into weights that add up to 1.
#[inline(always)]
pub fn softmax(scores: &mut [f32]) {
    let best = fold(scores, f32::MIN, |it| it, |a, b| if a < b { b } else { a });
    scores.iter_mut().for_each(|score| *score = exp(*score - best));
    let scale = 1.0 / fold(scores, 0.0, |it| it, |a, b| a + b);
    scores.iter_mut().for_each(|score| *score *= scale);
}

/// Combines what `map` makes of each number, a line of them at a time, so that it compiles to SIMD.
#[inline(always)]
pub fn fold(
    numbers: &[f32],
    start: f32,
    map: impl Fn(f32) -> f32,
    combine: impl Fn(f32, f32) -> f32,
) -> f32 {
    let ((lines, rest), mut totals) = (numbers.as_chunks::<LINE>(), [start; LINE]);
    for line in lines {
        totals = array::from_fn(|lane| combine(totals[lane], map(line[lane])));
    }
    rest.iter().map(|&it| map(it)).chain(totals).fold(start, combine)
}

/// `x.exp()` to six digits, in a form that compiles to SIMD. It stops growing and shrinking at about
/// 1e26 and 1e-26, which keeps its products clear of the subnormal numbers that are slow on some CPUs.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    use std::f32::consts::{LN_2, LOG2_E};
    let power = (x * LOG2_E).clamp(-87.0, 87.0);
    let rounded = power + ROUNDER;
    let rest = (power - (rounded - ROUNDER)) * LN_2;
    let terms = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let series = terms.iter().fold(1.0 / 720.0, |sum, term| sum * rest + term);
    series * f32::from_bits(rounded.to_bits().wrapping_add(127) << 23)
}
