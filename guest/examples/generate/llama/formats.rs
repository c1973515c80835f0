//! The ways in which a GGUF file stores weights.

use std::sync::LazyLock;

use half::f16;

/// A quantised row is cut into blocks of so many weights. Each block starts with its scale, as an `f16`.
pub const BLOCK: usize = 32;
/// A signed byte for each weight.
pub type Q8Block = [u8; 2 + BLOCK];
/// Four bits for each weight, which hold it plus 8. The first half are in the bytes' low bits.
pub type Q4Block = [u8; 2 + BLOCK / 2];

/// Every `f16` as an `f32`. WebAssembly has no instruction for that.
pub static HALVES: LazyLock<Box<[f32; 1 << 16]>> = LazyLock::new(|| {
    let all = Vec::from_iter((0..=u16::MAX).map(|bits| f16::from_bits(bits).to_f32()));
    all.try_into().expect("there is one for each u16")
});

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
            Self::F16 => Some(weights * size_of::<f16>()),
            Self::Q8 => Some(blocks? * size_of::<Q8Block>()),
            Self::Q4 => Some(blocks? * size_of::<Q4Block>()),
        }
    }

    /// Turns the stored weights into as many `numbers`.
    pub fn widen(self, bytes: &[u8], numbers: &mut [f32]) {
        let halves = &**HALVES;
        match self {
            Self::F32 => bytemuck::cast_slice_mut(numbers).copy_from_slice(bytes),
            Self::F16 => {
                for (number, &half) in numbers.iter_mut().zip(bytes.as_chunks().0) {
                    *number = widen_half(u16::from_le_bytes(half));
                }
            }
            Self::Q8 => {
                let blocks: &[Q8Block] = bytes.as_chunks().0;
                for (numbers, block) in numbers.as_chunks_mut::<BLOCK>().0.iter_mut().zip(blocks) {
                    let (scale, [_, _, weights @ ..]) = (scale_of(block, halves), *block);
                    *numbers = weights.map(|weight| f32::from(weight as i8) * scale);
                }
            }
            Self::Q4 => {
                let blocks: &[Q4Block] = bytes.as_chunks().0;
                for (numbers, block) in numbers.as_chunks_mut::<BLOCK>().0.iter_mut().zip(blocks) {
                    let (scale, [_, _, pairs @ ..]) = (scale_of(block, halves), *block);
                    let weights: [u8; BLOCK] =
                        bytemuck::cast([pairs.map(|it| it & 15), pairs.map(|it| it >> 4)]);
                    *numbers = weights.map(|weight| f32::from(weight as i8 - 8) * scale);
                }
            }
        }
    }
}

#[inline(always)]
pub fn scale_of<const SIZE: usize>(block: &[u8; SIZE], halves: &[f32; 1 << 16]) -> f32 {
    halves[usize::from(u16::from_le_bytes([block[0], block[1]]))]
}

/// Unlike a look-up in [`HALVES`], this compiles to SIMD. It moves the bits to their places in an `f32`,
/// and makes up for the exponents' different offsets. An infinity comes out as a NaN.
#[inline(always)]
fn widen_half(bits: u16) -> f32 {
    const TWO_TO_THE_112: f32 = f32::from_bits((127 + 112) << 23);
    let number =
        f32::from_bits((i32::from(bits as i16) << 13) as u32 & 0x8fff_ffff) * TWO_TO_THE_112;
    f32::from_bits(number.to_bits() | if number.abs() >= 65536.0 { u32::MAX } else { 0 })
}
