//! Powers, exponentials and the norms of vectors, against closed forms.

use ndarray::array;
use offload_array::prelude::*;

use super::matrices::{Entry, Kind, Matrix, Precision, chosen, down, each_type, norm, stacked, up};
use crate::samples::assert_near;
use crate::support::{Outcome, assert_panics, assert_refused, each_device, in_f64};

/// By Taylor's series of a small fraction, and squaring.
fn exponential(a: &Matrix) -> Matrix {
    let (eye, halvings) = (Matrix::eye(a.nrows()), norm(a).log2().ceil().max(0.0) as i32);
    let small = a.mapv(|z| z * 0.5_f64.powi(halvings));
    let series = (1..25).rev().fold(eye.clone(), |sum, k| &eye + small.dot(&sum).mapv(|z| z / f64::from(k)));
    (0..halvings).fold(series, |power, _| power.dot(&power))
}

fn exponentials<T: Entry>(stream: &Stream, len: usize) -> Outcome {
    let precision = Precision(T::DTYPE);
    let scales = [0.0, 1e-9, 0.3, 2.0, 16.0];
    let a = stacked(scales.iter().map(|scale| {
        precision.rounded(precision.matrix(Kind::Random, [len, len]).mapv(|z| z * scale / (len as f64).sqrt()))
    }));
    for (found, a) in down(&up::<T>(stream, &a)?.expm()?).outer_iter().zip(a.outer_iter()) {
        let expected = exponential(&a.to_owned());
        precision.assert_close("expm", &found, &expected, (norm(&expected) * (1.0 + norm(&a)), 0));
    }
    Ok(())
}

#[test]
fn each_matrix_of_a_stack_is_squared_as_often_as_it_needs() {
    each_device(|stream| {
        chosen(stream, &[3, 1, 40], 1).into_iter().try_for_each(|len| each_type!(stream, exponentials(len)))
    });
}

#[test]
fn a_large_corner_costs_the_exponential_no_accuracy_and_nan_spreads_to_no_other() {
    each_device(in_f64(|stream| {
        let a = array![
            [[1.0, 1e8], [0.0, -1.0]],
            [[0.0, f64::NAN], [0.0, 0.0]],
            [[f64::INFINITY, 0.0], [0.0, 0.0]],
            [[-1e300, 0.0], [0.0, -1e300]]
        ];
        let found = stream.array(&a)?.expm()?.to_vec()?;
        let expected = [1.0_f64.exp(), 1e8 * 1.0_f64.sinh(), 0.0, (-1.0_f64).exp()];
        found.iter().zip(expected).for_each(|(&found, expected)| assert_near(found, expected, 1e-14));
        assert!(found[4..12].iter().all(|own| own.is_nan()) && found[12..] == [0.0; 4], "{found:?}");
        Ok(())
    }));
}

#[test]
fn powers_give_fibonaccis_numbers() {
    each_device(|stream| {
        let step = stream.array(&array![[[1.0_f32, 1.0], [1.0, 0.0]]])?;
        for (n, expected) in [(0, [1, 0, 0, 1]), (1, [1, 1, 1, 0]), (11, [144, 89, 89, 55]), (-6, [5, -8, -8, 13])] {
            let power = step.matrix_power(n)?;
            assert_eq!((power.shape(), power.to_vec()?), (step.shape(), expected.map(|own| own as f32).to_vec()));
        }
        assert_refused(stream.ones::<f32>([2, 2])?.matrix_power(-1), &["singular"]);
        assert_refused(stream.ones::<f32>([2, 3])?.matrix_power(1), &["square"]);
        Ok(())
    });
}

#[test]
fn norms_neither_overflow_nor_underflow() {
    each_device(|stream| {
        let scales = [1.0, 1e-36, 1e-15, 1e15, 1e37, 0.0];
        let x = stream.array(&scales)?.outer(&[3.0_f32, 0.0, -4.0]);
        for (order, expected) in [
            (2.0, 5.0),
            (1.0, 7.0),
            (3.0, 91.0_f32.cbrt()),
            (f64::INFINITY, 4.0),
            (f64::NEG_INFINITY, 0.0),
            (-1.0, 0.0),
        ] {
            let norms = x.vector_norm_axis(Axis(1), order).to_vec()?;
            norms.into_iter().zip(scales).for_each(|(found, scale)| assert_near(found, expected * scale, 1e-6));
        }
        assert_near(x.t().to_complex(x.t()).vector_norm(2.0).item()?, 50.0_f32.sqrt() * 1e37, 1e-6);
        assert_eq!([x.vector_norm(0.0).item()?, x.slice(s![..0, ..]).vector_norm(f64::INFINITY).item()?], [10.0, 0.0]);
        for order in [2.0, 3.0] {
            let norms = stream
                .array(&array![[1.0, f32::INFINITY], [f32::NAN, f32::INFINITY]])?
                .vector_norm_axis(Axis(1), order)
                .to_vec()?;
            assert!(norms[0] == f32::INFINITY && norms[1].is_nan());
        }
        assert_panics(|| x.vector_norm_axis(Axis(2), 2.0), &["axis 2"]);
        assert_panics(|| x.vector_norm(f64::NAN), &["order is NaN"]);
        Ok(())
    });
}
