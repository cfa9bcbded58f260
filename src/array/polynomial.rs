//! Polynomials.

use ndarray::Axis;

use super::{Number, OffloadArray, Operand};
use crate::error::Error;
use crate::handle::Caller;

impl<T: Number> OffloadArray<T> {
    /// At each element, the polynomial with a vector of coefficients, from the highest power down: NumPy's `polyval(p, x)`.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// assert_eq!(Device::best()?.new_stream()?.array(&[0, 2])?.polyval(&[3, 0, 1]).to_vec()?, [1, 13]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn polyval(&self, coefficients: impl Operand<T>) -> Self {
        let (_caller, coefficients) = (Caller::pin(), self.beside(coefficients));
        if coefficients.ndim() != 1 {
            panic!(
                "{}",
                Error::shape("evaluate a polynomial of", coefficients.shape(), "its coefficients must have one axis")
            );
        } else if const { T::DTYPE.is_half() } {
            return self.cast::<f32>().polyval(coefficients.cast::<f32>()).cast();
        }
        let mut terms = coefficients.axis_iter(Axis(0));
        let first = terms.next().unwrap_or_else(|| coefficients.sum());
        // A choice that is always the first gives a constant this array's shape and stream, and passes on its failure.
        terms.fold(self.equal(self).if_else(&first, &first), |sum, term| sum * self + term)
    }
}
