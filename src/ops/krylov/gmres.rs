//! GMRES, after Saad and Schultz (1986), with the preconditioner on the right. Its basis grows at each step, so it is a plain loop:
//! a traced one would have to read all rows of the basis every time.

use ndarray::Axis;
use num_complex::Complex64;

use super::system::{Correction, Pass, System};
use crate::array::{Inexact, OffloadArray, Pad, concatenate, epsilon, narrowed, nearest, widened};
use crate::error::Result;

/// The basis has room for so many vectors at first, and then doubles.
const FIRST_ROWS: usize = 32;

impl<T: Inexact> System<'_, T> {
    /// A pass ends at the restart.
    pub fn gmres(&self, Pass { r, norm, aim, max_steps }: Pass<T>) -> Result<Correction<T>> {
        let (stream, shape) = (r.stream(), r.shape());
        let max_steps = max_steps.min(self.restart).min(self.dimensions(&r));
        let (mut basis, mut next) = (stream.empty::<T>([max_steps.min(FIRST_ROWS), r.len()])?, &r / nearest::<T>(norm));
        let (mut problem, mut steps, mut estimate) = (LeastSquares::new(norm), 0, norm);
        while steps < max_steps && estimate > aim {
            if steps == basis.nrows() {
                basis = basis.pad(&[(0, steps.min(max_steps - steps)), (0, 0)], Pad::Constant(T::zero()));
            }
            basis.row_mut(steps).assign(next.flatten());
            steps += 1;
            let w = self.apply(&self.precondition(&basis.row(steps - 1).reshape(shape)?)?)?;
            let (column, unit) = self.orthogonalise(&basis.span(0, 0, steps), w.flatten())?;
            (estimate, next) = (problem.add(column.to_vec()?.into_iter().map(widened).collect(), epsilon::<T>()), unit);
        }
        let weights = stream.array(&Vec::from_iter(problem.solve().into_iter().map(narrowed::<T>)))?;
        let x = self.precondition(&weights.dot(basis.span(0, 0, weights.len())).reshape(shape)?)?;
        Ok(Correction { x, steps, estimate })
    }

    /// Gram–Schmidt, done twice to mend its rounding. Gives the parts of `w` along the basis and then the length of the rest, and the
    /// direction of that rest.
    fn orthogonalise(&self, basis: &OffloadArray<T>, w: OffloadArray<T>) -> Result<(OffloadArray<T>, OffloadArray<T>)> {
        let first = self.total(&basis.conjugated().dot(&w))?;
        let w = w - first.dot(basis);
        let second = self.total(&basis.conjugated().dot(&w))?;
        let w = w - second.dot(basis);
        let length = self.dot(&w, &w)?.sqrt();
        Ok((concatenate(Axis(0), &[first + second, length.flatten()])?, w / length))
    }
}

/// The small problem for the weights of the basis, which Givens rotations keep triangular as it grows.
struct LeastSquares {
    columns: Vec<Vec<Complex64>>,
    rotations: Vec<[Complex64; 2]>,
    /// The rotated right side. Its last element is the residual.
    right: Vec<Complex64>,
}

fn rotate(pair: &mut [Complex64], [cos, sin]: [Complex64; 2]) {
    (pair[0], pair[1]) = (cos.conj() * pair[0] + sin.conj() * pair[1], cos * pair[1] - sin * pair[0]);
}

impl LeastSquares {
    fn new(norm: f64) -> Self {
        Self { columns: Vec::new(), rotations: Vec::new(), right: vec![norm.into()] }
    }

    /// Gives the new residual. A column that depends on the others, within `epsilon`, is left out and gives NaN.
    fn add(&mut self, mut column: Vec<Complex64>, epsilon: f64) -> f64 {
        let (last, size) = (self.columns.len(), column.iter().fold(0.0, |size: f64, own| size.hypot(own.norm())));
        self.rotations.iter().enumerate().for_each(|(row, &rotation)| rotate(&mut column[row..], rotation));
        let pivot = column[last].norm().hypot(column[last + 1].norm());
        if !size.is_finite() || pivot <= epsilon * size {
            return f64::NAN;
        }
        let rotation = [column[last] / pivot, column[last + 1] / pivot];
        self.right.push(0.0.into());
        rotate(&mut self.right[last..], rotation);
        column[last] = pivot.into();
        self.rotations.push(rotation);
        self.columns.push(column);
        self.right[last + 1].norm()
    }

    fn solve(self) -> Vec<Complex64> {
        let mut weights = self.right;
        weights.pop();
        for (row, column) in self.columns.iter().enumerate().rev() {
            let weight = weights[row] / column[row].re;
            weights[..row].iter_mut().zip(column).for_each(|(earlier, factor)| *earlier -= factor * weight);
            weights[row] = weight;
        }
        weights
    }
}
