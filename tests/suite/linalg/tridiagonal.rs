//! Tridiagonal systems, against their residuals.

use ndarray::{Array3, array};
use offload_array::prelude::*;

use super::matrices::{Entry, Precision, chosen, down, each_type, stacked, up};
use crate::support::{Outcome, assert_refused, each_device};

fn systems<T: Entry>(stream: &Stream, shape @ [count, rows, columns]: [usize; 3], axis: usize) -> Outcome {
    let (precision, len) = (Precision(T::DTYPE), shape[axis]);
    let random = |seed: u64| stacked((0..count as u64).map(|k| precision.random([rows, columns], 10 * k + seed)));
    let [mut below, mut diagonal, mut above, right] = [0, 1, 2, 3].map(random);
    // Neighbours that are strongly coupled in pairs keep the matrix far from singular, yet it needs pivoting.
    for k in 0..len {
        let band = if k % 2 == 1 {
            &mut below
        } else if k + 1 < len {
            &mut above
        } else {
            &mut diagonal
        };
        band.index_axis_mut(Axis(axis), k).mapv_inplace(|z| z.unscale(z.norm()).scale(4.0));
    }
    if len > 1 {
        diagonal.index_axis_mut(Axis(axis), 0).fill(Complex64::ZERO);
    }
    below.index_axis_mut(Axis(axis), 0).fill(f64::NAN.into());
    above.index_axis_mut(Axis(axis), len - 1).fill(f64::NAN.into());
    let [l, d, u] = [up::<T>(stream, &below)?, up::<T>(stream, &diagonal)?.contiguous(), up::<T>(stream, &above)?];
    let x = down(&up::<T>(stream, &right)?.solve_tridiagonal(Axis(axis), l, d, u)?);
    for ((k, i, j), expected) in right.indexed_iter() {
        let (index, mut neighbours) = ([k, i, j], [[k, i, j]; 2]);
        (neighbours[0][axis], neighbours[1][axis]) = (index[axis].wrapping_sub(1), index[axis] + 1);
        let sides =
            [&below, &above].into_iter().zip(neighbours).filter_map(|(band, other)| Some(band[index] * x.get(other)?));
        let found = diagonal[index] * x[index] + sides.sum::<Complex64>();
        assert!(
            (found - expected).norm() < 30.0 * precision.epsilon(),
            "{} at {index:?} of {shape:?}, along axis {axis}",
            T::DTYPE
        );
    }
    Ok(())
}

#[test]
fn systems_along_any_axis_are_solved_with_pivoting() {
    each_device(|stream| {
        for shape in chosen(stream, &[[3, 19, 33], [1, 1, 1], [2, 16, 32], [1, 150, 70], [1, 1, 3000]], 1) {
            (0..3).try_for_each(|axis| each_type!(stream, systems(shape, axis)))?;
        }
        Ok(())
    });
}

#[test]
fn bands_broadcast_and_a_singular_system_is_named() {
    each_device(|stream| {
        let right = stream.ones::<f32>([2, 3, 2])?;
        let x = right.solve_tridiagonal(Axis(1), -1.0, &array![[2.0], [2.0], [2.0]], &[-1.0, -1.0])?;
        assert!(x.all_close(&array![[1.5], [2.0], [1.5]], 1e-6, 0.0)?);
        // With free ends, any constant can be added.
        for len in [5, 16, 100] {
            let mut diagonal = Array3::from_elem([2, len, 3], 0.2_f32);
            diagonal.slice_mut(s![1, ..;len - 1, 2]).fill(0.1);
            let refusal = stream.ones::<f32>([2, len, 3])?.solve_tridiagonal(Axis(1), -0.1, &diagonal, -0.1);
            assert_refused(refusal, &["matrix [1, 2] of the stack is singular", &format!("pivot {}", len - 1)]);
        }
        assert_refused(
            right.flatten().solve_tridiagonal(Axis(0), 1.0, f32::NAN, 1.0),
            &["the matrix", "not finite", "pivot 0"],
        );
        assert_refused(right.solve_tridiagonal(Axis(1), &[1.0; 3], 4.0, 1.0), &["[2, 3, 2]", "[3]"]);
        assert_refused(right.solve_tridiagonal(Axis(3), 1.0, 4.0, 1.0), &["axis 3"]);
        for axis in 0..3 {
            assert_eq!(right.slice(s![.., ..0, ..]).solve_tridiagonal(Axis(axis), 1.0, 4.0, 1.0)?.shape(), [2, 0, 2]);
        }
        Ok(())
    });
}
