//! Covariances and correlations.

use num_traits::One;

use crate::array::{Float, Inexact, OffloadArray};
use crate::error::{Error, OrPanic};
use crate::handle::Caller;

impl<T: Inexact> OffloadArray<T> {
    /// The covariance of each two rows of a matrix, whose columns are the `n` observations, as in NumPy. It divides by `n − ddof`, so
    /// NumPy's default is a `ddof` of 1. A vector gives its variance. Panics unless `ddof` is from 0 to `n`.
    ///
    /// ```
    /// # use offload_array::{ndarray::array, prelude::*};
    /// let rows = Device::best()?.new_stream()?.array(&array![[0.0_f32, 1.0, 2.0], [4.0, 2.0, 0.0]])?;
    /// assert_eq!(rows.cov(1.0).to_vec()?, [1.0, -2.0, -2.0, 4.0]);
    /// assert!(rows.corrcoef().all_close(&array![[1.0, -1.0], [-1.0, 1.0]], 1e-6, 0.0)?);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn cov(&self, ddof: T::Magnitude) -> Self {
        let (_caller, name) = (Caller::pin(), "take the covariance of");
        let (distances, count) = self.distances_in_rows(name);
        let lost = self.checked_ddof(name, count, ddof);
        distances.dot(distances.t().conjugated()).divided(&self.stream().full((), T::Part::of(count - lost)).or_panic())
    }

    /// Pearson's correlation of each two rows, as in NumPy. It is NaN for a row that is constant.
    #[track_caller]
    pub fn corrcoef(&self) -> Self {
        let _caller = Caller::pin();
        let (distances, count) = self.distances_in_rows("take the correlation of");
        if count == 0.0 {
            return self.cov(T::Part::of(0.0));
        }
        let units = distances.divided(&distances.over(-1).keepdims().norm());
        // Rounding may carry one beyond ±1.
        let (products, one) = (units.dot(units.t().conjugated()), T::Part::one());
        match T::DTYPE.is_complex() {
            true => products.divided(&products.abs().maximum(one)),
            false => products.cast::<T::Part>().clamp(-one, one).cast(),
        }
    }

    /// Each element less its row's mean, and the length of a row.
    #[track_caller]
    fn distances_in_rows(&self, name: &'static str) -> (Self, f64) {
        let (&[count] | &[_, count]) = self.shape() else {
            panic!("{}", Error::shape(name, self.shape(), "it must have one axis or two"));
        };
        // The mean has been rounded, which the distances' own mean shows.
        let rough = self - self.over(-1).keepdims().mean();
        (&rough - rough.over(-1).keepdims().mean(), count as f64)
    }
}
