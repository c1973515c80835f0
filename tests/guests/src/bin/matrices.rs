//! Matrix products in the host. The numbers are small and whole, so every result is exact.

use fastrand::Rng;
use lockgate_guest::matrix::{self, Float, Matrix, MatrixMut};
use lockgate_guest::{ErrorKind, Loader, Pod, Result, Unaligned};
use lockgate_test_guests::{arg, assert_fails, pause, raw, scenarios};

scenarios!(any_layout, many_tiles, unread, refused, copied, mapped, endless);

/// A matrix among other numbers, at any address.
#[derive(Clone)]
struct Sample {
    bytes: Vec<u8>,
    skipped: usize,
    size: [usize; 2],
    strides: [usize; 2],
}

impl Sample {
    fn new<F: Pod + From<i16>>(random: &mut Rng, size: [usize; 2], is_input: bool) -> Self {
        let (inner, step) = (random.usize(..2), random.choice([1, 1, 1, 2, 3]).unwrap());
        let mut strides = [size[inner] * step + random.choice([0, 0, 5]).unwrap(); 2];
        strides[inner] = step;
        if is_input && random.u8(..8) == 0 {
            strides[random.usize(..2)] = random.usize(..2);
        }
        let span = match size {
            [0, _] | [_, 0] => 0,
            [rows, columns] => (rows - 1) * strides[0] + (columns - 1) * strides[1] + 1,
        };
        let numbers = Vec::from_iter((0..span).map(|_| F::from(random.i16(-4..=4))));
        let skipped = if random.bool() { 0 } else { random.usize(1..8) };
        let bytes = [&vec![7; skipped], bytemuck::cast_slice(&numbers)].concat();
        Self { bytes, skipped, size, strides }
    }

    fn numbers<F: Pod>(&self) -> &[Unaligned<F>] {
        bytemuck::cast_slice(&self.bytes[self.skipped..])
    }

    fn numbers_mut<F: Pod>(&mut self) -> &mut [Unaligned<F>] {
        bytemuck::cast_slice_mut(&mut self.bytes[self.skipped..])
    }

    fn get<F: Pod + Into<f64>>(&self, row: usize, column: usize) -> f64 {
        self.numbers::<F>()[row * self.strides[0] + column * self.strides[1]].get().into()
    }
}

fn check<F>(random: &mut Rng, [rows, depth, columns]: [usize; 3]) -> Result<()>
where
    F: Float + From<i16> + Into<f64>,
    Unaligned<F>: matrix::Stored<F>,
{
    let left = Sample::new::<F>(random, [rows, depth], true);
    let right = Sample::new::<F>(random, [depth, columns], true);
    let before = Sample::new::<F>(random, [rows, columns], false);
    let (alpha, beta) = (random.i16(-1..=2), random.i16(-1..=2));
    let [a, b] = [&left, &right].map(|it| {
        Matrix::new(it.numbers::<F>(), it.size[0], it.size[1]).strides(it.strides[0], it.strides[1])
    });
    let (mut after, [down, across]) = (before.clone(), before.strides);
    let output = MatrixMut::new(after.numbers_mut::<F>(), rows, columns).strides(down, across);
    if random.bool() {
        matrix::multiply(alpha.into(), a, b, beta.into(), output)?;
    } else {
        let (a, b, output) = (a.transposed(), b.transposed(), output.transposed());
        matrix::multiply(alpha.into(), b, a, beta.into(), output)?;
    }

    let mut wanted = Vec::from_iter(before.numbers::<F>().iter().map(|it| it.get().into()));
    for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column))) {
        let sum: f64 =
            (0..depth).map(|at| left.get::<F>(row, at) * right.get::<F>(at, column)).sum();
        wanted[row * down + column * across] =
            f64::from(alpha) * sum + f64::from(beta) * before.get::<F>(row, column);
    }
    let is_right = after.numbers::<F>().iter().map(|it| it.get().into()).eq(wanted);
    let strides = [left.strides, right.strides, before.strides];
    assert!(is_right, "{rows} by {depth} by {columns}, with strides {strides:?}");
    assert_eq!(after.bytes[..after.skipped], before.bytes[..after.skipped]);
    Ok(())
}

fn any_layout() -> Result<()> {
    let mut random = Rng::with_seed(36);
    for _ in 0..2000 {
        let size = [(); 3].map(|()| {
            let most = random.choice([3, 20, 70]).unwrap();
            random.usize(..most)
        });
        check::<f32>(&mut random, size)?;
        check::<f64>(&mut random, size)?;
    }
    Ok(())
}

fn many_tiles() -> Result<()> {
    let mut random = Rng::with_seed(36);
    for size in [[1100, 9, 530], [3, 1030, 513], [513, 520, 17], [1, 5000, 1], [600, 0, 600]] {
        for _ in 0..4 {
            check::<f32>(&mut random, size)?;
            check::<f64>(&mut random, size)?;
        }
    }
    Ok(())
}

/// A factor of zero hides a NaN.
fn unread() -> Result<()> {
    for [rows, depth, columns] in [[1, 9, 30], [30, 9, 1], [30, 1, 30], [4, 9, 4], [70, 600, 70]] {
        let product = |alpha: f32, input: f32, beta: f32, old: f32| {
            let (inputs, mut all) = (vec![input; 70 * 600], vec![old; rows * columns]);
            let left = Matrix::new(&inputs, rows, depth);
            let right = Matrix::new(&inputs, columns, depth).transposed();
            matrix::multiply(alpha, left, right, beta, MatrixMut::new(&mut all, rows, columns))?;
            Result::<_>::Ok(all)
        };
        assert!(product(1.0, 1.0, 0.0, f32::NAN)?.iter().all(|&it| it == depth as f32));
        assert!(product(0.0, f32::NAN, 2.0, 3.0)?.iter().all(|&it| it == 6.0));
        assert!(product(1.0, 1.0, 1.0, f32::NAN)?.iter().all(|it| it.is_nan()));
    }
    Ok(())
}

fn refused() -> Result<()> {
    const MOST: usize = usize::MAX;
    let (ones, mut output) = ([1f32; 6], [9f32; 6]);
    let mut attempt =
        |left: [usize; 4], right: [usize; 4], [rows, columns, down, across]: [usize; 4]| {
            let [left, right] =
                [left, right].map(|it| Matrix::new(&ones, it[0], it[1]).strides(it[2], it[3]));
            let output = MatrixMut::new(&mut output, rows, columns).strides(down, across);
            matrix::multiply(1.0, left, right, 1.0, output)
        };
    let (wide, tall, square) = ([2, 3, 3, 1], [3, 2, 2, 1], [2, 2, 2, 1]);
    assert_fails!(attempt(wide, wide, wide), InvalidArgument);
    assert_fails!(attempt(wide, tall, wide), InvalidArgument);
    assert_fails!(attempt([2, 3, 4, 1], tall, square), OutOfRange);
    assert_fails!(attempt(wide, [3, 2, 2, 2], square), OutOfRange);
    assert_fails!(attempt(wide, tall, [2, 2, 5, 1]), OutOfRange);
    // These would wrap round to small numbers in 32 or 64 bits.
    assert_fails!(attempt([2, 3, 1, 1 << 31], tall, square), OutOfRange);
    assert_fails!(attempt([2, 3, 1 << 30, 1], tall, square), OutOfRange);
    assert_fails!(attempt([MOST; 4], [MOST; 4], [MOST; 4]), OutOfRange);
    for strides in [[1, 1], [0, 1], [1, 0], [0, 0], [2, 2]] {
        assert_fails!(attempt(wide, tall, [2, 2, strides[0], strides[1]]), InvalidArgument);
    }
    // Nothing is done for an empty output, however long its other side.
    attempt([MOST, MOST, 0, 0], [MOST, 0, MOST, MOST], [MOST, 0, MOST, MOST])?;
    attempt(wide, tall, [2, 2, 4, 1])?;
    assert_eq!(output, [12.0, 12.0, 9.0, 9.0, 12.0, 12.0]);
    Ok(())
}

/// Through generated bindings, whose allocator puts the result somewhere new.
fn copied() -> Result<()> {
    use raw::matrix::{Operand, multiply_f64};
    use raw::types::ErrorKind;
    let operand = |numbers: [f64; 4]| {
        let numbers = bytemuck::cast_slice(&numbers).to_vec();
        Operand { numbers, rows: 2, columns: 2, row_stride: 2, column_stride: 1 }
    };
    let (left, right) = (operand([1.0, 2.0, 3.0, 4.0]), operand([0.0, 1.0, 1.0, 0.0]));
    assert_fails!(multiply_f64(1.0, &left, &right, 0.0, &left), InvalidArgument);
    assert_fails!(multiply_f64(1.0, &left, &right, 0.0, &right), InvalidArgument);
    let result = multiply_f64(2.0, &left, &right, 1.0, &operand([0.5; 4])).unwrap();
    assert_eq!(result, operand([4.5, 2.5, 8.5, 6.5]).numbers);
    let result = multiply_f64(1.0, &left, &left, 0.0, &operand([0.0; 4])).unwrap();
    assert_eq!(result, operand([7.0, 10.0, 15.0, 22.0]).numbers);
    Ok(())
}

/// Prints the sum of a file's 600 by 600 numbers, before and after a pause, from two mappings of it.
fn mapped() -> Result<()> {
    const SIDE: usize = 600;
    let file = Loader::open(&arg::<String>(1), 1)?;
    let (weights, mut output) = (file.map(arg(2), SIDE * SIDE * 4)?, file.map(arg(2), 1 << 16)?);
    assert!(weights.is_mapped() && output.is_mapped());
    let sums = &mut bytemuck::cast_slice_mut::<_, Unaligned<f32>>(&mut output)[4096..][..SIDE];
    for _ in 0..2 {
        let weights = Matrix::new(weights.view_unaligned::<f32>()?, SIDE, SIDE);
        let ones = Matrix::new(&[1.0], SIDE, 1).strides(0, 0);
        matrix::multiply(1.0, weights, ones, 0.0, MatrixMut::new(sums, SIDE, 1))?;
        println!("{}", sums.iter().map(|sum| sum.get()).sum::<f32>());
        pause();
    }
    Ok(())
}

/// One call that would take days, on unaligned inputs of 16 TiB each that repeat one number.
fn endless() -> Result<()> {
    let (bytes, mut output) = (vec![0u8; 9], vec![0f32; 1 << 20]);
    let one: &[Unaligned<f32>] = bytemuck::cast_slice(&bytes[1..5]);
    let left = Matrix::new(one, 1024, usize::MAX).strides(0, 0);
    pause();
    matrix::multiply(1.0, left, left.transposed(), 0.0, MatrixMut::new(&mut output, 1024, 1024))
}
