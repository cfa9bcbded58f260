//! Linear systems whose solution or factor is chosen first.

use ndarray::{Array2, ArrayRef, Dimension, Zip, array};
use offload_array::prelude::*;
use offload_array::{Error, Inexact, Triangle};

use crate::samples::{Random, Sample};
use crate::support::{Outcome, assert_refused, cases, each_device, in_f64, lacks};

/// Real, unless `T` is complex.
fn matrix<T: Sample>(rows: usize, columns: usize) -> Array2<Complex64> {
    let mut random = Random((rows * 1000 + columns) as u64);
    Array2::from_shape_simple_fn([rows, columns], || {
        Complex64::new(random.between(-1.0, 1.0), random.between(-1.0, 1.0)).convert::<T>().convert()
    })
}

#[track_caller]
fn assert_close<T: Sample, D: Dimension>(found: &OffloadArray<T>, expected: &ArrayRef<Complex64, D>, tolerance: f64) {
    assert_eq!(found.shape(), expected.shape());
    let worst = found
        .to_vec()
        .unwrap()
        .iter()
        .zip(expected)
        .map(|(a, b)| (a.convert::<Complex64>() - b).norm())
        .max_by(f64::total_cmp);
    assert!(worst.is_none_or(|worst| worst < tolerance), "{found:?} is off by {worst:?}");
}

fn systems<T: Sample + Inexact>(stream: &Stream, len: usize, tolerance: f64) -> Outcome {
    if lacks::<T>(stream) {
        return Ok(());
    }
    let up = |host: &Array2<Complex64>| stream.array(&host.mapv(Sample::convert::<T>));
    let (mut a, x) = (matrix::<T>(len, len), matrix::<T>(len, 3));
    // Without pivoting this would divide by 0.
    a.diag_mut().iter_mut().take(len - 1).for_each(|own| *own = Complex64::ZERO);
    assert_close(&up(&a)?.solve(up(&a.dot(&x))?)?, &x, tolerance * len as f64);

    let lower = a.tril(-1).mapv(|z| z / len as f64) + Array2::from_diag_elem(len, Complex64::from(2.0));
    let adjoint = lower.t().mapv(|z| z.conj());
    // The half that is not read holds NaN.
    let spoiled =
        |host: &Array2<Complex64>| Zip::indexed(host).map_collect(|(i, j), &z| if j > i { f64::NAN.into() } else { z });
    let unread = up(&spoiled(&lower))?;
    assert_close(&unread.solve_triangular(up(&lower.dot(&x))?, Triangle::Lower)?, &x, tolerance);
    let right = up(&lower.t().dot(&x))?.slice(s![.., 1]);
    assert_close(&unread.t().solve_triangular(right, Triangle::Upper)?, &x.column(1), tolerance);
    // Nor are the imaginary parts on the diagonal read.
    let hermitian = lower.dot(&adjoint) + Array2::from_diag_elem(len, Complex64::I);
    assert_close(&up(&spoiled(&hermitian))?.cholesky()?, &lower, tolerance);
    Ok(())
}

#[test]
fn systems_are_solved_and_factored() {
    each_device(|stream| {
        for len in [70, 1, 2, 32, 33, 150, 600].into_iter().take(cases(stream, [7, 7, 1]) as usize) {
            systems::<f64>(stream, len, 1e-13)?;
        }
        Ok(())
    });
}

#[test]
fn every_inexact_type_is_solved() {
    each_device(|stream| {
        let len = cases(stream, [45, 45, 5]) as usize;
        [systems::<Complex32>, systems::<f32>].iter().try_for_each(|systems| systems(stream, len, 2e-5))?;
        if len > 5 { systems::<Complex64>(stream, len, 1e-13) } else { Ok(()) }
    });
}

#[test]
fn a_singular_or_indefinite_matrix_is_an_error_but_a_badly_scaled_one_is_not() {
    each_device(in_f64(|stream| {
        let solve = |a: Array2<f64>| stream.array(&a)?.solve(&[1.0, 2.0, 3.0])?.to_vec();
        assert!(matches!(
            solve(array![[1., 2., 3.], [4., 5., 6.], [7., 8., 9.]]),
            Err(Error::Singular { pivot: 2, .. })
        ));
        assert!(matches!(
            solve(array![[1., 0., 3.], [4., 0., 6.], [7., 0., 1.]]),
            Err(Error::Singular { pivot: 1, .. })
        ));
        assert_refused(solve(array![[1., 0., f64::NAN], [0., 1., 0.], [0., 0., 1.]]), &["not finite"]);
        let tiny = 0.5_f64.powi(200);
        assert_eq!(
            solve(array![[1., 1., 0.], [0., tiny, 0.], [0., 0., 1.0 / tiny]])?,
            [1.0 - 2.0 / tiny, 2.0 / tiny, 3.0 * tiny]
        );

        let a = stream.array(&array![[4.0, 2.0, 0.0], [2.0, 1.0, 0.0], [0.0, 0.0, 0.0]])?;
        assert!(matches!(a.cholesky(), Err(Error::Indefinite { pivot: 1, .. })));
        assert!(matches!((-&a).cholesky(), Err(Error::Indefinite { pivot: 0, .. })));
        assert_refused(a.solve_triangular(&[1.0; 3], Triangle::Upper), &["singular", "pivot 2"]);
        assert_refused(a.solve(&[1.0; 2]), &["[3, 3]", "[2]"]);
        assert_refused(a.slice(s![..2, ..]).cholesky(), &["square"]);
        let empty = a.slice(s![..0, ..0]);
        assert_eq!((empty.solve(&[0.0; 0])?.shape(), empty.cholesky()?.shape()), (&[0][..], &[0, 0][..]));
        Ok(stream.sync()?)
    }));
}
