//! The least, the greatest and the mean of a tensor's values. It knows nothing of Lockgate.

use std::fmt;

use half::{bf16, f16};
use safetensors::Dtype;

/// Independent accumulators, which the compiler keeps in vector registers.
const LANES: usize = 8;

/// Integers stay exact.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Value {
    Integer(i128),
    Float(f64),
}

#[derive(Default)]
pub struct Stats {
    extremes: Option<(Value, Value)>,
    has_nan: bool,
    sum: f64,
    count: u64,
}

impl Stats {
    /// Takes in a whole number of values. False if their type is not one that it knows.
    pub fn add(&mut self, dtype: Dtype, bytes: &[u8]) -> bool {
        macro_rules! integers {
            ($type:ty) => {
                self.scan(bytes, <$type>::from_le_bytes, |n| n as f64, |n| Value::Integer(n.into()))
            };
        }
        match dtype {
            Dtype::BOOL | Dtype::U8 => integers!(u8),
            Dtype::I8 => integers!(i8),
            Dtype::U16 => integers!(u16),
            Dtype::I16 => integers!(i16),
            Dtype::U32 => integers!(u32),
            Dtype::I32 => integers!(i32),
            Dtype::U64 => integers!(u64),
            Dtype::I64 => integers!(i64),
            Dtype::F64 => self.floats(bytes, f64::from_le_bytes),
            Dtype::F32 => self.floats(bytes, f32::from_le_bytes),
            Dtype::F16 => self.floats(bytes, |pair| f16::from_le_bytes(pair).to_f32_const()),
            Dtype::BF16 => self.floats(bytes, |pair| bf16::from_le_bytes(pair).to_f32_const()),
            Dtype::F8_E5M2 => self.floats(bytes, |[byte]| f16::from_le_bytes([0, byte]).to_f32()),
            Dtype::F8_E4M3 => self.floats(bytes, |[byte]| from_e4m3(byte)),
            Dtype::F8_E4M3FNUZ => self.floats(bytes, |[byte]| from_fnuz(byte, 3)),
            Dtype::F8_E5M2FNUZ => self.floats(bytes, |[byte]| from_fnuz(byte, 2)),
            Dtype::F8_E8M0 => self.floats(bytes, |[byte]| from_e8m0(byte)),
            _ => return false,
        }
        true
    }

    fn floats<const N: usize, T>(&mut self, bytes: &[u8], decode: impl Fn([u8; N]) -> T)
    where
        T: Copy + PartialOrd + Into<f64>,
    {
        self.scan(bytes, &decode, T::into, |value| Value::Float(value.into()));
        // Infinities of both signs also add up to NaN.
        let mut values = bytes.as_chunks().0.iter().map(|&item| decode(item).into());
        self.has_nan = self.has_nan || self.sum.is_nan() && values.any(f64::is_nan);
    }

    fn scan<const N: usize, T: Copy + PartialOrd>(
        &mut self,
        bytes: &[u8],
        decode: impl Fn([u8; N]) -> T,
        widen: impl Fn(T) -> f64,
        exact: impl Fn(T) -> Value,
    ) {
        let (items, _) = bytes.as_chunks::<N>();
        let Some(first) = items.first().map(|&item| decode(item)) else { return };
        let (mut least, mut greatest, mut sums) = ([first; LANES], [first; LANES], [0.0; LANES]);
        let mut take = |row: &[[u8; N]]| {
            for (lane, &item) in row.iter().enumerate() {
                let value = decode(item);
                least[lane] = if value < least[lane] { value } else { least[lane] };
                greatest[lane] = if greatest[lane] < value { value } else { greatest[lane] };
                sums[lane] += widen(value);
            }
        };
        let (rows, rest) = items.as_chunks::<LANES>();
        rows.iter().for_each(|row| take(row));
        take(rest);

        for value in least.into_iter().chain(greatest).map(exact) {
            let (low, high) = self.extremes.get_or_insert((value, value));
            *low = if value < *low { value } else { *low };
            *high = if value > *high { value } else { *high };
        }
        self.sum += sums.iter().sum::<f64>();
        self.count += items.len() as u64;
    }
}

/// Four bits of exponent and three of fraction, with no infinity.
fn from_e4m3(byte: u8) -> f32 {
    let (exponent, fraction) = (i32::from(byte >> 3 & 0xf), f32::from(byte & 7));
    let magnitude = match exponent {
        15 if fraction == 7.0 => f32::NAN,
        0 => fraction * 2f32.powi(-9),
        _ => (8.0 + fraction) * 2f32.powi(exponent - 10),
    };
    if byte >> 7 == 0 { magnitude } else { -magnitude }
}

/// A format with no infinity, whose only NaN takes the place of negative zero. Its bias is one more
/// than usual.
fn from_fnuz(byte: u8, fraction_bits: i32) -> f32 {
    let (one, bias) = (1u8 << fraction_bits, 1 << (6 - fraction_bits));
    let (exponent, fraction) = (i32::from((byte & 0x7f) / one), byte % one);
    let digits = if exponent == 0 { fraction } else { one + fraction };
    let magnitude = f32::from(digits) * 2f32.powi(exponent.max(1) - bias - fraction_bits);
    match byte {
        ..0x80 => magnitude,
        0x80 => f32::NAN,
        _ => -magnitude,
    }
}

/// A bare exponent.
fn from_e8m0(byte: u8) -> f64 {
    if byte == u8::MAX { f64::NAN } else { 2f64.powi(i32::from(byte) - 127) }
}

/// Minimum, maximum and mean, separated by tabs. As in numpy, one NaN makes them all NaN.
impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nan = Value::Float(f64::NAN);
        let (least, greatest) = self.extremes.filter(|_| !self.has_nan).unwrap_or((nan, nan));
        for value in [least, greatest] {
            match value {
                Value::Integer(integer) => write!(f, "{integer}\t")?,
                Value::Float(float) => write!(f, "{float:?}\t")?,
            }
        }
        write!(f, "{:?}", self.sum / self.count as f64)
    }
}
