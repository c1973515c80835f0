//! Code as it comes from elsewhere, with the SDK's features `blas` and `serde`.

use std::collections::BTreeMap;
use std::fmt::Debug;

use lockgate_guest::collective::Group;
use lockgate_guest::{ErrorKind, Result};
use lockgate_test_guests::{assert_fails, scenarios};
use ndarray::linalg::{general_mat_mul, general_mat_vec_mul};
use ndarray::{Array2, ArrayView2, Axis, LinalgScalar, s};
use num_complex::{Complex32, Complex64};

scenarios!(ndarray_dot, cblas_edges, map_reduce);

fn plain_product<T: LinalgScalar>(left: ArrayView2<T>, right: ArrayView2<T>) -> Array2<T> {
    Array2::from_shape_fn((left.nrows(), right.ncols()), |(row, column)| {
        left.row(row).iter().zip(right.column(column)).fold(T::zero(), |sum, (&a, &b)| sum + a * b)
    })
}

fn check_products<T: LinalgScalar + PartialEq + Debug>(number: impl Fn(i8, i8) -> T) {
    let mut random = fastrand::Rng::with_seed(36);
    let mut all = Array2::from_shape_fn((150, 150), |_| number(random.i8(-4..5), random.i8(-4..5)));
    let (alpha, beta) = (number(2, 1), number(-3, 2));
    for (rows, depth, columns) in [(9, 40, 13), (70, 75, 30), (1, 50, 20), (20, 1, 20)] {
        for left in
            [all.slice(s![..rows, 3..3 + depth]), all.slice(s![..depth, ..rows]).reversed_axes()]
        {
            for right in [
                all.slice(s![..depth, ..columns]),
                all.slice(s![..columns, ..depth]).reversed_axes(),
            ] {
                let wanted = plain_product(left, right);
                assert_eq!(left.dot(&right), wanted);
                assert_eq!(left.dot(&right.column(0)), wanted.column(0));
                assert_eq!(left.row(0).dot(&right.column(0)), wanted[[0, 0]]);
                let mut sums = Array2::from_elem((columns, rows), alpha).reversed_axes();
                general_mat_mul(alpha, &left, &right, beta, &mut sums);
                assert_eq!(sums, wanted.mapv(|it| alpha * it + beta * alpha));
            }
        }
    }

    // The output's rows lie between the inputs', as in a blocked factorisation.
    let (mut output, inputs) = all.view_mut().split_at(Axis(1), 50);
    let (left, right) = (inputs.slice(s![.., ..100]), inputs.slice(s![..100, ..50]));
    let wanted = plain_product(left, right) + &output;
    general_mat_mul(T::one(), &left, &right, T::one(), &mut output);
    assert_eq!(output, wanted);
    general_mat_vec_mul(T::one(), &left, &right.column(1), T::zero(), &mut output.column_mut(0));
    assert_eq!(output.column(0), plain_product(left, right).column(1));
}

fn ndarray_dot() -> Result<()> {
    check_products(|real, _| f32::from(real));
    check_products(|real, _| f64::from(real));
    check_products(|real, imaginary| Complex32::new(real.into(), imaginary.into()));
    check_products(|real, imaginary| Complex64::new(real.into(), imaginary.into()));
    Ok(())
}

/// What ndarray never asks for.
fn cblas_edges() -> Result<()> {
    use cblas_sys::{CblasColMajor, CblasConjTrans, CblasNoTrans};
    let (x, y) = ([1f32, 2.0, 3.0], [1f32, 10.0, 100.0]);
    let (a, b, one, mut c) = ([1f64, 2.0], [3f64, 4.0], [1f64, 0.0], [f64::NAN; 2]);
    let mut sums = [f32::NAN; 3];
    // SAFETY: each array has as many numbers as its call names.
    unsafe {
        assert_eq!(cblas_sys::cblas_sdot(3, x.as_ptr(), -1, y.as_ptr(), 1), 123.0);
        let (matrix, vector, to) = (x.as_ptr(), y[1..].as_ptr(), sums.as_mut_ptr());
        cblas_sys::cblas_sgemv(
            CblasColMajor,
            CblasNoTrans,
            3,
            1,
            1.0,
            matrix,
            3,
            vector,
            1,
            0.0,
            to,
            -1,
        );
        let (first, second) = (CblasConjTrans, CblasNoTrans);
        cblas_sys::cblas_zgemm(
            CblasColMajor,
            first,
            second,
            1,
            1,
            1,
            &one,
            &a,
            1,
            &b,
            1,
            &[0.0; 2],
            &mut c,
            1,
        );
    }
    assert_eq!((sums, c), ([30.0, 20.0, 10.0], [11.0, -2.0]));
    Ok(())
}

fn map_reduce() -> Result<()> {
    let group = Group::open("job")?;
    let by_length = |number: u64| BTreeMap::from([(number.to_string().len(), vec![number])]);
    let merge = |mut all: BTreeMap<usize, Vec<u64>>, more: BTreeMap<usize, Vec<u64>>| {
        more.into_iter().for_each(|(key, numbers)| all.entry(key).or_default().extend(numbers));
        all
    };
    for range in [5..1200, 7..9, 3..4, 6..6] {
        let alone = range.clone().map(by_length).reduce(merge);
        assert_eq!(group.map_reduce(range, by_length, merge)?, alone);
    }
    let mut own = 0;
    let count = |_| {
        own += 1;
        1
    };
    assert_eq!(group.map_reduce(0..600, count, |a, b| a + b)?, Some(600));
    assert_eq!(own, 600 / group.size());

    // A value that only the last worker has, and that cannot be encoded: it is borrowed for writing.
    let last = u64::from(group.size()) - 1;
    let stuck = |number: u64| {
        let cell = Box::leak(Box::new(std::cell::RefCell::new(number)));
        if number == last {
            std::mem::forget(cell.borrow_mut());
        }
        std::mem::take(cell)
    };
    assert_fails!(group.map_reduce(0..last + 1, stuck, |first, _| first), InvalidArgument);
    if group.size() > 1 {
        let own_range = 0..u64::from(group.rank());
        assert_fails!(group.map_reduce(own_range, |it| it, u64::max), InvalidArgument);
    }
    assert_eq!(group.map_reduce(0..10, |it| it, u64::max)?, Some(9));
    Ok(())
}
