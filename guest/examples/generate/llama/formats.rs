//! The ways in which a GGUF file stores weights.

use std::array;

/// A quantised row is cut into blocks of so many weights. Each block starts with its scale, as an `f16`.
pub const BLOCK: usize = 32;
/// A signed byte for each weight.
pub type Q8Block = [u8; 2 + BLOCK];
/// Four bits for each weight, which hold it plus 8. The first half are in the bytes' low bits.
pub type Q4Block = [u8; 2 + BLOCK / 2];

#[derive(Clone, Copy)]
pub enum Format {
    F32,
    F16,
    Q8,
    Q4,
}

impl Format {
    /// The format that GGUF gives this number, or else its name.
    pub fn numbered(number: u32) -> Result<Self, String> {
        Err(match number {
            0 => return Ok(Self::F32),
            1 => return Ok(Self::F16),
            2 => return Ok(Self::Q4),
            8 => return Ok(Self::Q8),
            3 => "Q4_1".into(),
            6 | 7 => format!("Q5_{}", number - 6),
            10..=14 => format!("Q{}_K", number - 8),
            30 => "BF16".into(),
            _ => format!("of type {number}"),
        })
    }

    /// The bytes that so many weights take, if they are a whole number of blocks.
    pub fn size_of(self, weights: usize) -> Option<usize> {
        let blocks = weights.is_multiple_of(BLOCK).then_some(weights / BLOCK);
        match self {
            Self::F32 => Some(weights * size_of::<f32>()),
            Self::F16 => Some(weights * size_of::<u16>()),
            Self::Q8 => Some(blocks? * size_of::<Q8Block>()),
            Self::Q4 => Some(blocks? * size_of::<Q4Block>()),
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
        }
    }
}

#[inline(always)]
fn widen_blocks<const SIZE: usize>(
    bytes: &[u8],
    numbers: &mut [f32],
    weight: impl Fn(&[u8; SIZE], usize) -> i8,
) {
    for (numbers, block) in numbers.as_chunks_mut::<BLOCK>().0.iter_mut().zip(bytes.as_chunks().0) {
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
