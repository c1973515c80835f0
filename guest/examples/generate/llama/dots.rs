//! Dot products with rows as they are stored, which are nearly all the work of making one token.
//!
//! For quantised rows the vector is rounded to whole numbers too, in blocks like those of the weights, so
//! that one instruction multiplies many pairs. Only each block's sum is scaled.
#![allow(clippy::needless_range_loop, reason = "each index is into several rows")]

use std::arch::wasm32::*;
use std::array;

use bytemuck::{cast, pod_read_unaligned};

use super::formats::{BLOCK, Q4Block, Q8Block};
use crate::kernels::ROUNDER;

/// How many rows are read side by side, from different parts of the matrix.
const ROWS: usize = 4;
/// What [`move_halves`] gives is 2^112 too small. This is made up for in two steps, in the vector and in
/// the sums, so that no product leaves the range of an `f32`.
const HALF_OF_BIAS: f32 = (1u64 << 56) as f32;

/// The dot product of `vector` with each row of `matrix`, whose weights come eight at a time.
#[target_feature(enable = "relaxed-simd")]
pub fn dot_f16_rows(vector: &[f32], matrix: &[[u8; 16]]) -> Vec<f32> {
    let vector = Vec::from_iter(vector.as_chunks::<8>().0.iter().map(|run| {
        let from = |first: usize| {
            cast::<[f32; 4], v128>(array::from_fn(|at| run[first + 2 * at] * HALF_OF_BIAS))
        };
        (from(0), from(1))
    }));
    for_rows(matrix, vector.len(), |rows| {
        let mut sums = [[f32x4_splat(0.0); 2]; ROWS];
        for index in 0..vector.len() {
            let (even, odd) = vector[index];
            for row in 0..ROWS {
                let (weights, [first, second]) = (load(&rows[row][index], 0), &mut sums[row]);
                *first = f32x4_relaxed_madd(move_halves(i32x4_shl(weights, 16)), even, *first);
                *second = f32x4_relaxed_madd(move_halves(weights), odd, *second);
            }
        }
        add_across(array::from_fn(|row| f32x4_add(sums[row][0], sums[row][1])), |a, b| {
            f32x4_add(a, b)
        })
    })
}

/// The dot product of `vector` with each row of `matrix`.
///
/// The weights at even places, and then those at odd ones, become the high bytes of `i16`s, and so 256
/// times too large. That leaves 12 bits for the vector's numbers, which adds next to no error.
#[target_feature(enable = "relaxed-simd")]
pub fn dot_q8_rows(vector: &[f32], matrix: &[Q8Block]) -> Vec<f32> {
    let vector = Vec::from_iter(vector.as_chunks().0.iter().map(|block| {
        let (numbers, scale) = round(block, 2047, |bits| bits as i16);
        let [a, b, c, d]: [v128; 4] = cast(numbers);
        let even = |a, b| i16x8_shuffle::<0, 2, 4, 6, 8, 10, 12, 14>(a, b);
        let odd = |a, b| i16x8_shuffle::<1, 3, 5, 7, 9, 11, 13, 15>(a, b);
        ([(even(a, b), odd(a, b)), (even(c, d), odd(c, d))], f32x4_splat(scale / 256.0))
    }));
    dot_blocks(&vector, matrix, |blocks, numbers| {
        let multiply = |row: usize, half: usize| {
            let (weights, (even, odd)) = (load(blocks[row], 2 + 16 * half), numbers[half]);
            let even = i32x4_dot_i16x8(i16x8_shl(weights, 8), even);
            i32x4_add(even, i32x4_dot_i16x8(v128_and(weights, u16x8_splat(0xff00)), odd))
        };
        let row = |row: usize| i32x4_add(multiply(row, 0), multiply(row, 1));
        add_across([row(0), row(1), row(2), row(3)], |a, b| i32x4_add(a, b))
    })
}

/// The dot product of `vector` with each row of `matrix`.
///
/// The vector is rounded to bytes, for relaxed SIMD's dot product. That gives the same result on every
/// CPU only if its second factors are not negative, so the weights are taken as they are stored, each 8
/// too high. Sixteen such products fit in an `i16`, so the sums are widened only at the end.
#[target_feature(enable = "relaxed-simd")]
pub fn dot_q4_rows(vector: &[f32], matrix: &[Q4Block]) -> Vec<f32> {
    let vector = Vec::from_iter(vector.as_chunks().0.iter().map(|block| {
        let (bytes, scale) = round(block, i8::MAX.into(), |bits| bits as i8);
        let excess = 8 * bytes.iter().map(|&byte| i32::from(byte)).sum::<i32>();
        ((cast::<_, [v128; 2]>(bytes), i32x4_splat(excess)), f32x4_splat(scale))
    }));
    dot_blocks(&vector, matrix, |blocks, (bytes, excess)| {
        let multiply = |bytes, weights| {
            i16x8_relaxed_dot_i8x16_i7x16(bytes, v128_and(weights, u8x16_splat(15)))
        };
        let row = |row: usize| {
            let pairs = load(blocks[row], 2);
            i16x8_add(multiply(bytes[0], pairs), multiply(bytes[1], u16x8_shr(pairs, 4)))
        };
        let sums = add_across([row(0), row(1), row(2), row(3)], |a, b| i16x8_add(a, b));
        i32x4_sub(i32x4_extadd_pairwise_i16x8(sums), *excess)
    })
}

/// `multiply` gives the dot products of a block from each row with one of the vector, before any scaling.
#[target_feature(enable = "relaxed-simd")]
fn dot_blocks<const SIZE: usize, T>(
    vector: &[(T, v128)],
    matrix: &[[u8; SIZE]],
    multiply: impl Fn([&[u8; SIZE]; ROWS], &T) -> v128,
) -> Vec<f32> {
    for_rows(matrix, vector.len(), |rows| {
        let mut sums = f32x4_splat(0.0);
        for index in 0..vector.len() {
            let (numbers, scale) = &vector[index];
            let blocks = array::from_fn(|row| &rows[row][index]);
            let whole = f32x4_convert_i32x4(multiply(blocks, numbers));
            let start = |row: usize| pod_read_unaligned(&blocks[row][..4]);
            let scales = move_halves(i32x4_shl(i32x4(start(0), start(1), start(2), start(3)), 16));
            sums = f32x4_relaxed_madd(whole, f32x4_mul(scales, *scale), sums);
        }
        sums
    })
}

/// What `dots` makes of each row of that `length`, times [`HALF_OF_BIAS`].
#[target_feature(enable = "relaxed-simd")]
fn for_rows<T>(matrix: &[T], length: usize, dots: impl Fn([&[T]; ROWS]) -> v128) -> Vec<f32> {
    let height = matrix.len() / length;
    let apart = height.div_ceil(ROWS);
    let mut products = vec![0.0; ROWS * apart];
    for first in 0..apart {
        // Where the rows do not divide evenly, the last also stands in for those that are missing.
        let row = |row: usize| &matrix[(first + row * apart).min(height - 1) * length..][..length];
        let sums: [f32; ROWS] = cast(dots([row(0), row(1), row(2), row(3)]));
        (0..ROWS).for_each(|row| products[first + row * apart] = sums[row] * HALF_OF_BIAS);
    }
    products.truncate(height);
    products
}

#[inline(always)]
fn load<const SIZE: usize>(block: &[u8; SIZE], start: usize) -> v128 {
    pod_read_unaligned(&block[start..][..size_of::<v128>()])
}

/// Moves the bits of the `f16` in the high half of each lane to their places in an `f32`.
#[inline(always)]
fn move_halves(lanes: v128) -> v128 {
    v128_and(i32x4_shr(lanes, 3), u32x4_splat(0x8fff_e000))
}

/// Each 32-bit lane of the result is the sum of those of one register.
#[inline(always)]
fn add_across([a, b, c, d]: [v128; ROWS], add: impl Fn(v128, v128) -> v128) -> v128 {
    let pair = |a, b| add(i32x4_shuffle::<0, 4, 1, 5>(a, b), i32x4_shuffle::<2, 6, 3, 7>(a, b));
    let (first, second) = (pair(a, b), pair(c, d));
    add(i64x2_shuffle::<0, 2>(first, second), i64x2_shuffle::<1, 3>(first, second))
}

/// Whole numbers from `-most` to `most`, and the scale that turns them back into nearly these, times
/// [`HALF_OF_BIAS`]. `narrow` keeps the lowest bits.
#[inline(always)]
fn round<T>(block: &[f32; BLOCK], most: i16, narrow: impl Fn(u32) -> T) -> ([T; BLOCK], f32) {
    // Sizes compare as their bits do, and so a NaN is the largest, and is passed on.
    let largest = f32::from_bits(block.iter().fold(0, |so_far, it| it.abs().to_bits().max(so_far)));
    let factor = f32::from(most) / largest.max(1e-30);
    let numbers = array::from_fn(|at| narrow((block[at] * factor + ROUNDER).to_bits()));
    (numbers, largest / f32::from(most) * HALF_OF_BIAS)
}
