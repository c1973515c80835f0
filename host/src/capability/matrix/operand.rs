//! A guest's matrices, and the checks that make it safe to hand them to the kernel.

use std::ops::Range;

use wasmtime::component::{ComponentType, Lift};

use crate::base::error::{Result, fail};
use crate::bind::Lent;

/// A matrix as the guest describes it.
#[derive(ComponentType, Lift)]
#[component(record)]
pub(super) struct Operand {
    pub numbers: Lent,
    rows: u32,
    columns: u32,
    #[component(name = "row-stride")]
    row_stride: u32,
    #[component(name = "column-stride")]
    column_stride: u32,
}

/// A matrix at an address of the host's, which may be unaligned. Its strides count numbers.
#[derive(Clone, Copy)]
pub(super) struct Matrix {
    pub address: usize,
    pub rows: usize,
    pub columns: usize,
    pub row_stride: usize,
    pub column_stride: usize,
}

/// `output = alpha * left * right + beta * output`
#[derive(Clone, Copy)]
pub(super) struct Product<F> {
    pub alpha: F,
    pub left: Matrix,
    pub right: Matrix,
    pub beta: F,
    pub output: Matrix,
}

impl<F> Product<F> {
    /// Succeeds only if the sizes fit together, every number lies within its list, and each number of
    /// the output has its bytes to itself.
    pub fn check(
        alpha: F,
        left: &Operand,
        right: &Operand,
        beta: F,
        output: &Operand,
    ) -> Result<Self> {
        if left.columns != right.rows || (output.rows, output.columns) != (left.rows, right.columns)
        {
            let [left, right, output] = [left, right, output].map(Operand::shape);
            fail!(InvalidArgument, "a {left} matrix times a {right} one is no {output} one");
        }
        let product = Self {
            alpha,
            left: left.locate::<F>("left")?,
            right: right.locate::<F>("right")?,
            beta,
            output: output.locate::<F>("output")?,
        };
        let written = &output.numbers.place;
        for (name, read) in [("left", &left.numbers.place), ("right", &right.numbers.place)] {
            if read.start.max(written.start) < read.end.min(written.end) {
                fail!(InvalidArgument, "the output overlaps the {name} matrix");
            }
        }
        let matrix = product.output;
        if !(matrix.is_empty() || matrix.has_rows_apart() || matrix.transposed().has_rows_apart()) {
            let (shape, down, across) = (output.shape(), output.row_stride, output.column_stride);
            fail!(
                InvalidArgument,
                "with strides of {down} and {across}, the rows and columns of a {shape} output run into each other"
            );
        }
        Ok(product)
    }
}

impl Operand {
    fn shape(&self) -> String {
        format!("{} by {}", self.rows, self.columns)
    }

    fn locate<F>(&self, name: &str) -> Result<Matrix> {
        // A stride that is never taken may be anything, and 1 leads the kernel to its fastest code.
        let stride = |count: u32, stride: u32| if count > 1 { stride as usize } else { 1 };
        let matrix = Matrix {
            address: self.numbers.address(),
            rows: self.rows as usize,
            columns: self.columns as usize,
            row_stride: stride(self.rows, self.row_stride),
            column_stride: stride(self.columns, self.column_stride),
        };
        if matrix.is_empty() {
            return Ok(matrix);
        }
        // Each factor has 32 bits, so this cannot overflow.
        let reach = |count: u32, stride: u32| u128::from(count - 1) * u128::from(stride);
        let needed =
            reach(self.rows, self.row_stride) + reach(self.columns, self.column_stride) + 1;
        let given = self.numbers.size() / size_of::<F>();
        if needed > given as u128 {
            fail!(OutOfRange, "the {name} matrix spans {needed} numbers, but its list has {given}");
        }
        Ok(matrix)
    }
}

impl Matrix {
    pub fn is_empty(self) -> bool {
        self.rows == 0 || self.columns == 0
    }

    /// Whether each row's numbers differ in place, and end before the next row starts.
    fn has_rows_apart(self) -> bool {
        let row_end = (self.columns - 1) * self.column_stride;
        self.column_stride > 0 && (self.rows == 1 || row_end < self.row_stride)
    }

    pub fn transposed(self) -> Self {
        Self {
            address: self.address,
            rows: self.columns,
            columns: self.rows,
            row_stride: self.column_stride,
            column_stride: self.row_stride,
        }
    }

    /// The address of a number within the matrix.
    pub fn at<F>(self, row: usize, column: usize) -> usize {
        self.address + (row * self.row_stride + column * self.column_stride) * size_of::<F>()
    }

    pub fn part<F>(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let part = Self { rows: rows.len(), columns: columns.len(), ..self };
        // An empty matrix's strides were never checked.
        if part.is_empty() {
            return Self { row_stride: 1, column_stride: 1, ..part };
        }
        Self { address: self.at::<F>(rows.start, columns.start), ..part }
    }
}
