//! Dot products with quantised rows, which are nearly all the work of making one token.
//!
//! The vector is rounded to bytes too, in blocks like those of the weights, so that one instruction
//! multiplies 16 pairs. That instruction is part of relaxed SIMD. It gives the same result on every CPU
//! only if its second factors are from 0 to 127, and each format has its own way to keep them so.
#![allow(clippy::needless_range_loop, reason = "each index is into several rows")]

use std::arch::wasm32::*;
use std::array;

use bytemuck::{cast, pod_read_unaligned};

use super::formats::{BLOCK, HALVES, Q4Block, Q8Block, scale_of};
use crate::kernels::ROUNDER;

/// How many rows are read side by side, from different parts of the matrix.
const ROWS: usize = 4;

/// A block of the vector, ready for one format.
#[derive(Clone, Copy)]
struct Factors<T> {
    bytes: T,
    /// What the format's way of multiplying adds to the dot product, negated and spread over the lanes.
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
        let bytes = bytes.map(|half| (i8x16_lt(half, i8x16_splat(0)), i8x16_abs(half)));
        Factors {
            bytes,
            correction: add_up(bytes.map(|(signs, sizes)| v128_and(signs, sizes))),
            scale,
        }
    }));
    dot_rows(&factors, matrix, |block, bytes| {
        let [first, second] = [0, 1].map(|half| {
            let (weights, (signs, sizes)) =
                (pod_read_unaligned(&block[2 + 16 * half..][..16]), bytes[half]);
            i32x4_extadd_pairwise_i16x8(i16x8_relaxed_dot_i8x16_i7x16(
                v128_xor(weights, signs),
                sizes,
            ))
        });
        i32x4_add(first, second)
    })
}

/// The dot product of `vector` with each row of `matrix`.
///
/// The weights are multiplied as they are stored, each 8 too high.
#[target_feature(enable = "relaxed-simd")]
pub fn dot_q4_rows(vector: &[f32], matrix: &[Q4Block]) -> Vec<f32> {
    let factors = Vec::from_iter(vector.as_chunks().0.iter().map(|block| {
        let (bytes, scale) = round(block);
        Factors { bytes, correction: i32x4_mul(add_up(bytes), i32x4_splat(-8)), scale }
    }));
    dot_rows(&factors, matrix, |block, bytes| {
        let (pairs, low_bits): (v128, _) = (pod_read_unaligned(&block[2..]), u8x16_splat(15));
        let first = i16x8_relaxed_dot_i8x16_i7x16(bytes[0], v128_and(pairs, low_bits));
        let second =
            i16x8_relaxed_dot_i8x16_i7x16(bytes[1], v128_and(u16x8_shr(pairs, 4), low_bits));
        i32x4_extadd_pairwise_i16x8(i16x8_add(first, second))
    })
}

/// Bytes from -127 to 127, and the scale that turns them back into nearly these numbers.
#[inline(always)]
fn round(block: &[f32; BLOCK]) -> ([v128; 2], v128) {
    // Sizes compare as their bits do, and so a NaN is the largest, and is passed on.
    let largest = f32::from_bits(block.iter().fold(0, |most, it| it.abs().to_bits().max(most)));
    let factor = 127.0 / largest.max(1e-30);
    (cast(block.map(|it| (it * factor + ROUNDER).to_bits() as u8)), f32x4_splat(largest / 127.0))
}

/// Four numbers whose sum is that of the signed bytes.
#[inline(always)]
fn add_up(bytes: [v128; 2]) -> v128 {
    let [first, second] = bytes.map(|half| i16x8_extadd_pairwise_i8x16(half));
    i32x4_extadd_pairwise_i16x8(i16x8_add(first, second))
}

/// `multiply` gives four numbers whose sum is the dot product of a block's bytes with the vector's.
#[target_feature(enable = "relaxed-simd")]
fn dot_rows<const SIZE: usize, T>(
    vector: &[Factors<T>],
    matrix: &[[u8; SIZE]],
    multiply: impl Fn(&[u8; SIZE], &T) -> v128,
) -> Vec<f32> {
    let (halves, height) = (&**HALVES, matrix.len() / vector.len());
    let apart = height.div_ceil(ROWS);
    let mut products = vec![0.0; height];
    for first in 0..apart {
        // Where the rows do not divide evenly, the last is done more than once.
        let which: [_; ROWS] = array::from_fn(|row| (first + row * apart).min(height - 1));
        let rows: [_; ROWS] =
            array::from_fn(|row| &matrix[which[row] * vector.len()..][..vector.len()]);
        let mut sums = [f32x4_splat(0.0); ROWS];
        for index in 0..vector.len() {
            let Factors { bytes, correction, scale } = &vector[index];
            for row in 0..ROWS {
                let block = &rows[row][index];
                let product = f32x4_convert_i32x4(i32x4_add(multiply(block, bytes), *correction));
                let scale = f32x4_mul(f32x4_splat(scale_of(block, halves)), *scale);
                sums[row] = f32x4_relaxed_madd(product, scale, sums[row]);
            }
        }
        for row in 0..ROWS {
            products[which[row]] = cast::<_, [f32; 4]>(sums[row]).iter().sum();
        }
    }
    products
}
