//! A worker's rows of a matrix, and its products with the tokens' states.

use std::io::Result;
use std::ops::Range;

use lockgate_guest::matrix::{self, Matrix, MatrixMut};

use super::formats::Format;
use crate::Weight;
use crate::kernels::{self, Blocks, LINE};
use crate::model::MANY_TOKENS;

#[derive(Clone)]
pub struct Rows {
    pub format: Format,
    pub which: Range<usize>,
    pub width: usize,
    /// How many rows the whole matrix has.
    pub height: usize,
    pub bytes: &'static [u8],
}

impl Rows {
    /// The dot product of each row of `inputs` with each of these.
    pub fn times(&self, inputs: &[f32], blocks: Blocks) -> Result<Vec<f32>> {
        let (width, own, tokens) = (self.width, self.which.len(), inputs.len() / self.width);
        if tokens < MANY_TOKENS {
            let products = inputs.chunks(width).map(|input| self.times_one(input));
            return Ok(products.collect::<Result<Vec<_>>>()?.concat());
        }
        let mut products = vec![0.0; tokens * own];
        let inputs = Matrix::new(inputs, tokens, width);
        let panel = (blocks.second_level / width).next_multiple_of(LINE).max(LINE);
        self.in_panels(panel, |first, weights| {
            let rows = weights.len() / width;
            let output = MatrixMut::new(&mut products[first..], tokens, rows).strides(own, 1);
            let weights = Matrix::new(weights, rows, width).transposed();
            Ok(matrix::multiply(1.0, inputs, weights, 0.0, output)?)
        })?;
        Ok(products)
    }

    fn times_one(&self, input: &[f32]) -> Result<Vec<f32>> {
        #[cfg(target_feature = "simd128")]
        match self.format {
            Format::Q8 => {
                return Ok(super::dots::dot_q8_rows(input, self.bytes.as_chunks().0));
            }
            Format::Q4 => {
                return Ok(super::dots::dot_q4_rows(input, self.bytes.as_chunks().0));
            }
            Format::F16 => return Ok(super::dots::dot_f16_rows(input, self.bytes.as_chunks().0)),
            Format::F32 | Format::Q6 => {}
        }
        let mut products = Vec::with_capacity(self.which.len());
        self.in_panels(kernels::DOT_ROWS, |_, weights| {
            products.extend(kernels::dot_rows(input, weights));
            Ok(())
        })?;
        Ok(products)
    }

    /// Hands over all rows as `f32`, with the index of the first. Those that have to be widened come
    /// `count` at a time, so that they are still in the cache when they are used.
    fn in_panels(
        &self,
        count: usize,
        mut visit: impl FnMut(usize, &[Weight]) -> Result<()>,
    ) -> Result<()> {
        if let Format::F32 = self.format {
            return visit(0, bytemuck::cast_slice(self.bytes));
        }
        let own = self.which.len();
        let mut panel = vec![0.0; count.min(own) * self.width];
        for first in (0..own).step_by(count) {
            let panel = &mut panel[..count.min(own - first) * self.width];
            self.widen(first, panel);
            visit(first, bytemuck::cast_slice(panel))?;
        }
        Ok(())
    }

    /// Fills `numbers` with whole rows. This worker's first row has the index 0.
    pub fn widen(&self, first: usize, numbers: &mut [f32]) {
        let row_size = self.bytes.len() / self.which.len();
        self.format.widen(
            &self.bytes[first * row_size..][..numbers.len() / self.width * row_size],
            numbers,
        );
    }
}
