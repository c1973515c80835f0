//! The ways in which a GGUF file stores weights.

use std::{array, hint};

/// A quantised row is cut into blocks of so many weights. Each block starts with its scale, as an `f16`.
pub const BLOCK: usize = 32;
/// A signed byte for each weight.
pub type Q8Block = [u8; 2 + BLOCK];
/// Four bits for each weight, which hold it plus 8. The first half are in the bytes' low bits.
pub type Q4Block = [u8; 2 + BLOCK / 2];
/// The low four bits of 256 weights, their high two bits, a small scale for every 16, and one for all.
type Q6Block = [u8; 128 + 64 + 16 + 2];

#[derive(Clone, Copy)]
pub enum Format {
    F32,
    F16,
    Q8,
    Q4,
    /// Most Q4_0 files hold their last matrix in this format, Q6_K.
    Q6,
}

impl Format {
    /// The format that GGUF gives this number, or else its name.
    pub fn numbered(number: u32) -> Result<Self, String> {
        Err(match number {
            0 => return Ok(Self::F32),
            1 => return Ok(Self::F16),
            2 => return Ok(Self::Q4),
            8 => return Ok(Self::Q8),
            14 => return Ok(Self::Q6),
            3 => "Q4_1".into(),
            6 | 7 => format!("Q5_{}", number - 6),
            10..=13 => format!("Q{}_K", number - 8),
            30 => "BF16".into(),
            _ => format!("of type {number}"),
        })
    }

    /// The bytes that so many weights take, if they are a whole number of blocks.
    pub fn size_of(self, weights: usize) -> Option<usize> {
        let blocks = |each: usize| weights.is_multiple_of(each).then_some(weights / each);
        match self {
            Self::F32 => Some(weights * size_of::<f32>()),
            Self::F16 => Some(weights * size_of::<u16>()),
            Self::Q8 => Some(blocks(BLOCK)? * size_of::<Q8Block>()),
            Self::Q4 => Some(blocks(BLOCK)? * size_of::<Q4Block>()),
            Self::Q6 => Some(blocks(256)? * size_of::<Q6Block>()),
        }
    }

    /// Turns the stored weights into as many `numbers`.
    pub fn widen(self, bytes: &[u8], numbers: &mut [f32]) {
        match self {
            Self::F32 => bytemuck::cast_slice_mut(numbers).copy_from_slice(bytes),
            Self::F16 => {
                for (number, &half) in numbers.iter_mut().zip(bytes.as_chunks().0) {
                    *number = widen_half(u16::from_le_bytes(half));
                }
            }
            Self::Q8 => widen_blocks(bytes, numbers, |block: &Q8Block, at| block[2 + at] as i8),
            Self::Q4 => widen_blocks(bytes, numbers, |block: &Q4Block, at| {
                (block[2 + at % 16] >> (at / 16 * 4) & 15) as i8 - 8
            }),
            Self::Q6 => {
                for (numbers, block) in
                    numbers.as_chunks_mut().0.iter_mut().zip(bytes.as_chunks().0)
                {
                    widen_q6(block, numbers);
                }
            }
        }
    }
}

/// Each half of the block has four quarters, whose weights share bytes.
fn widen_q6(block: &Q6Block, numbers: &mut [f32; 256]) {
    let scale = widen_half(u16::from_le_bytes([block[208], block[209]]));
    for (run, numbers) in numbers.as_chunks_mut::<16>().0.iter_mut().enumerate() {
        let (half, quarter, first) = (run / 8, run / 2 % 4, run % 2 * 16);
        let low = &block[half * 64 + quarter % 2 * 32 + first..][..16];
        let high = &block[128 + half * 32 + first..][..16];
        let weights: [u8; 16] = array::from_fn(|at| {
            low[at] >> (quarter / 2 * 4) & 15 | (high[at] >> (quarter * 2) & 3) << 4
        });
        let scale = scale * f32::from(block[192 + run] as i8);
        *numbers = array::from_fn(|at| f32::from(weights[at] as i8 - 32) * scale);
    }
}

#[inline(always)]
fn widen_blocks<const SIZE: usize>(
    bytes: &[u8],
    numbers: &mut [f32],
    weight: impl Fn(&[u8; SIZE], usize) -> i8,
) {
    for (numbers, block) in numbers.as_chunks_mut::<BLOCK>().0.iter_mut().zip(bytes.as_chunks().0) {
        // Otherwise the compiler gives each lane a block of its own, and gathers their bytes one by one.
        let block = hint::black_box(block);
        let weights: [i8; BLOCK] = array::from_fn(|at| weight(block, at));
        let scale = widen_half(u16::from_le_bytes([block[0], block[1]]));
        *numbers = array::from_fn(|at| f32::from(weights[at]) * scale);
    }
}

/// An `f16` as an `f32`, for which WebAssembly has no instruction. It has no branch, so it compiles to SIMD.
#[inline(always)]
pub fn widen_half(bits: u16) -> f32 {
    let power_of_two = |power: i32| f32::from_bits(((127 + power) as u32) << 23);
    let (sign, size) = (u32::from(bits) >> 15 << 31, u32::from(bits) & 0x7fff);
    // The exponent is first raised so far that an infinity or a NaN stays one.
    let normal = f32::from_bits((size << 13) + (224 << 23)) * power_of_two(-112);
    // Below 2^-14 there is no leading 1. Only there is this the smaller of the two.
    let subnormal = normal + normal - power_of_two(-14);
    f32::from_bits(sign | if subnormal < normal { subnormal } else { normal }.to_bits())
}
