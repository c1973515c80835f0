//! Dot products with quantised rows, which are nearly all the work of making one token.
//!
//! The vector is rounded to bytes too, in blocks like those of the weights, so that one instruction
//! multiplies 16 pairs. That instruction is part of relaxed SIMD. It gives the same result on every CPU
//! only if its second factors are from 0 to 127, and each format has its own way to keep them so.
#![allow(clippy::needless_range_loop, reason = "each index is into several rows")]

use std::arch::wasm32::*;
use std::array;

use bytemuck::{cast, pod_read_unaligned};

use super::formats::{BLOCK, Q4Block, Q8Block};
use crate::kernels::ROUNDER;

/// How many rows are read side by side, from different parts of the matrix. Each has a lane of the sums.
const ROWS: usize = 4;
/// [`scales`] are 2^112 too small. This is made up for in two steps, in the vector's scales and in the
/// sums, so that nothing on the way leaves the range of an `f32`.
const HALF_OF_BIAS: f32 = (1u64 << 56) as f32;

/// A block of the vector, ready for one format.
struct Factors<T> {
    bytes: T,
    /// In each lane, what makes up for the error in the format's way of multiplying.
    correction: v128,
    scale: v128,
}

/// The dot product of `vector` with each row of `matrix`.
///
/// The vector's signs move to the weights. To invert a weight's bits takes one instruction, and gives
/// one less than its negation.
#[target_feature(enable = "relaxed-simd")]
pub fn dot_q8_rows(vector: &[f32], matrix: &[Q8Block]) -> Vec<f32> {
    let factors = Vec::from_iter(vector.as_chunks().0.iter().map(|block| {
        let (bytes, scale) = round(block);
        let signs: [_; 2] = array::from_fn(|half| i8x16_lt(bytes[half], i8x16_splat(0)));
        let sizes: [_; 2] = array::from_fn(|half| i8x16_abs(bytes[half]));
        let negatives = add_up(array::from_fn(|half| v128_and(signs[half], sizes[half])));
        Factors { bytes: (signs, sizes), correction: i32x4_splat(negatives), scale }
    }));
    dot_rows(&factors, matrix, |blocks, (signs, sizes)| {
        let multiply = |row: usize, half: usize| {
            let weights = v128_xor(load(blocks[row], 2 + 16 * half), signs[half]);
            i32x4_extadd_pairwise_i16x8(i16x8_relaxed_dot_i8x16_i7x16(weights, sizes[half]))
        };
        let row = |row: usize| i32x4_add(multiply(row, 0), multiply(row, 1));
        add_across([row(0), row(1), row(2), row(3)], |a, b| i32x4_add(a, b))
    })
}

/// The dot product of `vector` with each row of `matrix`.
///
/// The weights are multiplied as they are stored, each 8 too high. Sixteen of their products fit in an
/// `i16`, so the sums are widened only at the end.
#[target_feature(enable = "relaxed-simd")]
pub fn dot_q4_rows(vector: &[f32], matrix: &[Q4Block]) -> Vec<f32> {
    let factors = Vec::from_iter(vector.as_chunks().0.iter().map(|block| {
        let (bytes, scale) = round(block);
        Factors { bytes, correction: i32x4_splat(-8 * add_up(bytes)), scale }
    }));
    dot_rows(&factors, matrix, |blocks, bytes| {
        let multiply = |bytes, weights| {
            i16x8_relaxed_dot_i8x16_i7x16(bytes, v128_and(weights, u8x16_splat(15)))
        };
        let row = |row: usize| {
            let pairs = load(blocks[row], 2);
            i16x8_add(multiply(bytes[0], pairs), multiply(bytes[1], u16x8_shr(pairs, 4)))
        };
        i32x4_extadd_pairwise_i16x8(add_across([row(0), row(1), row(2), row(3)], |a, b| {
            i16x8_add(a, b)
        }))
    })
}

/// `multiply` gives the dot products of a block from each row with one of the vector, before any scaling.
#[target_feature(enable = "relaxed-simd")]
fn dot_rows<const SIZE: usize, T>(
    vector: &[Factors<T>],
    matrix: &[[u8; SIZE]],
    multiply: impl Fn([&[u8; SIZE]; ROWS], &T) -> v128,
) -> Vec<f32> {
    let (length, height) = (vector.len(), matrix.len() / vector.len());
    let apart = height.div_ceil(ROWS);
    let mut products = vec![0.0; ROWS * apart];
    for first in 0..apart {
        // Where the rows do not divide evenly, the last also stands in for those that are missing.
        let row = |row: usize| &matrix[(first + row * apart).min(height - 1) * length..][..length];
        let (rows, mut sums) = ([row(0), row(1), row(2), row(3)], f32x4_splat(0.0));
        for index in 0..length {
            let Factors { bytes, correction, scale } = &vector[index];
            let blocks = array::from_fn(|row| &rows[row][index]);
            let whole = f32x4_convert_i32x4(i32x4_add(multiply(blocks, bytes), *correction));
            sums = f32x4_relaxed_madd(whole, f32x4_mul(scales(blocks), *scale), sums);
        }
        for row in 0..ROWS {
            products[first + row * apart] = cast::<_, [f32; ROWS]>(sums)[row] * HALF_OF_BIAS;
        }
    }
    products.truncate(height);
    products
}

#[inline(always)]
fn load<const SIZE: usize>(block: &[u8; SIZE], start: usize) -> v128 {
    pod_read_unaligned(&block[start..][..size_of::<v128>()])
}

/// The blocks' scales, divided by 2^112. That is what an `f16` comes to if its bits are only moved to
/// their places in an `f32`.
#[inline(always)]
fn scales<const SIZE: usize>(blocks: [&[u8; SIZE]; ROWS]) -> v128 {
    let pair =
        |row: usize| i32x4_shuffle::<0, 4, 1, 5>(load(blocks[row], 0), load(blocks[row + 1], 0));
    let halves = i32x4_shl(i64x2_shuffle::<0, 2>(pair(0), pair(2)), 16);
    v128_and(i32x4_shr(halves, 3), u32x4_splat(0x8fff_ffff))
}

/// Each 32-bit lane of the result is the sum of those of one register.
#[inline(always)]
fn add_across([a, b, c, d]: [v128; ROWS], add: impl Fn(v128, v128) -> v128) -> v128 {
    let pair = |a, b| add(i32x4_shuffle::<0, 4, 1, 5>(a, b), i32x4_shuffle::<2, 6, 3, 7>(a, b));
    let (first, second) = (pair(a, b), pair(c, d));
    add(i64x2_shuffle::<0, 2>(first, second), i64x2_shuffle::<1, 3>(first, second))
}

/// Bytes from -127 to 127, and the scale that turns them back into nearly these numbers, times
/// [`HALF_OF_BIAS`].
#[inline(always)]
fn round(block: &[f32; BLOCK]) -> ([v128; 2], v128) {
    // Sizes compare as their bits do, and so a NaN is the largest, and is passed on.
    let largest = f32::from_bits(block.iter().fold(0, |most, it| it.abs().to_bits().max(most)));
    let factor = 127.0 / largest.max(1e-30);
    let bytes: [u8; BLOCK] = array::from_fn(|at| (block[at] * factor + ROUNDER).to_bits() as u8);
    (cast(bytes), f32x4_splat(largest / 127.0 * HALF_OF_BIAS))
}

/// The sum of the signed bytes.
#[inline(always)]
fn add_up([first, second]: [v128; 2]) -> i32 {
    let pairs = i16x8_add(i16x8_extadd_pairwise_i8x16(first), i16x8_extadd_pairwise_i8x16(second));
    cast::<_, [i32; 4]>(i32x4_extadd_pairwise_i16x8(pairs)).iter().sum()
}
