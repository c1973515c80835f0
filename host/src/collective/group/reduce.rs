//! The arithmetic of an all-reduce, on little-endian bytes at any alignment.

use std::fmt;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Sum,
    Min,
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    F32,
    F64,
    I64,
}

impl Element {
    pub fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    /// Share `index` of `count` in `size` bytes, cut between elements.
    pub fn share(self, size: usize, index: usize, count: usize) -> Range<usize> {
        let edge = |index: usize| size / self.size() * index / count * self.size();
        edge(index)..edge(index + 1)
    }
}

impl Operation {
    /// Replaces each element of `totals` with its combination with the same element of `values`.
    pub fn apply(self, element: Element, totals: &mut [u8], values: &[u8]) {
        macro_rules! each {
            ($type:ty, $combine:expr) => {
                for (total, &value) in totals.as_chunks_mut().0.iter_mut().zip(values.as_chunks().0)
                {
                    let pair = [*total, value].map(<$type>::from_le_bytes);
                    *total = <$type>::to_le_bytes($combine(pair[0], pair[1]));
                }
            };
        }
        match (element, self) {
            (Element::F32, Self::Sum) => each!(f32, std::ops::Add::add),
            (Element::F32, Self::Min) => each!(f32, f32::min),
            (Element::F32, Self::Max) => each!(f32, f32::max),
            (Element::F64, Self::Sum) => each!(f64, std::ops::Add::add),
            (Element::F64, Self::Min) => each!(f64, f64::min),
            (Element::F64, Self::Max) => each!(f64, f64::max),
            (Element::I64, Self::Sum) => each!(i64, i64::wrapping_add),
            (Element::I64, Self::Min) => each!(i64, i64::min),
            (Element::I64, Self::Max) => each!(i64, i64::max),
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sum => "sum",
            Self::Min => "minimum",
            Self::Max => "maximum",
        })
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::I64 => "i64",
        })
    }
}
