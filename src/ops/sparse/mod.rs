//! Sparse matrices in compressed rows.

mod build;
mod operators;
mod pattern;
mod routine;
mod twin;

use std::fmt;
use std::sync::{Arc, OnceLock};

use ndarray::Axis;
use smallvec::smallvec;

pub(crate) use self::pattern::MAX_LEN;
use self::pattern::Pattern;
use self::routine::Product;
use super::support::kernel;
use crate::array::{Inexact, OffloadArray, Operand, scalar};
use crate::error::{Error, OrPanic, Result};
use crate::handle::{Caller, Kept, Rule};
use crate::kernel::Launch;
use crate::kernel::portable::{Buf, BufMut};
use crate::layout::{Layout, checked_len};
use crate::runtime::Overwrites;
use crate::stream::Stream;

/// A sparse matrix on a device, in compressed rows. Each row's columns rise, and none occurs twice. An entry may be 0.
///
/// Like an array it is a value, and `clone` costs O(1). It can be scaled by a number, and added to or subtracted from another.
/// The manual's page `sparse.md` has the rules and the limits.
///
/// ```
/// # use offload_array::{ndarray::array, prelude::*, sparse::Csr};
/// let stream = Device::best()?.new_stream()?;
/// let m = Csr::from_dense(&stream.array(&array![[2.0_f32, 0.0, 1.0], [0.0, 3.0, 0.0]])?)?;
/// assert_eq!(m.dot(&[1.0, 10.0, 100.0]).to_vec()?, [102.0, 30.0]);
/// assert_eq!((&m * 2.0).t().dot(&[1.0, 10.0]).to_vec()?, [4.0, 60.0, 2.0]);
/// # Ok::<(), offload_array::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias("csr_matrix", "csr_array"))]
pub struct Csr<T: Inexact> {
    pattern: Arc<Pattern>,
    /// Dense, from offset 0.
    values: OffloadArray<T>,
    transpose: Arc<OnceLock<Self>>,
}

impl<T: Inexact> Csr<T> {
    #[track_caller]
    fn new(pattern: Arc<Pattern>, values: &OffloadArray<T>) -> Self {
        Self { pattern, values: OffloadArray::new(values.handle.packed()), transpose: Arc::default() }
    }

    /// The numbers of rows and of columns.
    pub fn shape(&self) -> [usize; 2] {
        self.pattern.shape
    }

    /// The number of entries.
    pub fn nnz(&self) -> usize {
        self.values.len()
    }

    /// The stream of its values, on which its products run.
    pub fn stream(&self) -> Stream {
        self.values.stream()
    }

    /// Where each row's entries begin, and then their number.
    #[doc(alias("indptr"))]
    pub fn starts(&self) -> OffloadArray<i64> {
        self.pattern.starts.clone()
    }

    /// The column of each entry.
    #[track_caller]
    pub fn indices(&self) -> OffloadArray<i64> {
        self.pattern.indices.cast()
    }

    /// The value of each entry.
    #[doc(alias("data"))]
    pub fn values(&self) -> OffloadArray<T> {
        self.values.clone()
    }

    /// The row, the column and the value of each entry.
    #[track_caller]
    #[doc(alias("tocoo"))]
    pub fn to_triplets(&self) -> (OffloadArray<i64>, OffloadArray<i64>, OffloadArray<T>) {
        let _caller = Caller::pin();
        (self.pattern.rows(), self.indices(), self.values())
    }

    /// A matrix with entries in the same places, and a vector of other values for them. Nothing is sorted or checked again, so it
    /// also serves in the body of a loop.
    ///
    /// ```
    /// # use offload_array::{prelude::*, sparse::Csr};
    /// let m = Csr::from_diag(&Device::best()?.new_stream()?.array(&[Complex32::new(3.0, 4.0)])?)?;
    /// let (adjoint, sizes) = (m.with_values(&m.values().conj()).t(), m.with_values(&m.values().abs()));
    /// assert_eq!((adjoint.diag().get([0])?.im, sizes.diag().get([0])?), (-4.0, 5.0));
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias("astype", "cast", "conj"))]
    pub fn with_values<U: Inexact>(&self, values: &OffloadArray<U>) -> Csr<U> {
        let name = "replace a sparse matrix's values with";
        self.values.handle.stream().check_device(name, values.handle.stream()).or_panic();
        if values.shape() != self.values.shape() {
            panic!("{}", Error::shape(name, values.shape(), format!("it must be a vector of {}", self.nnz())));
        }
        Csr::new(self.pattern.clone(), values)
    }

    /// The product with a vector, or with a dense matrix. It is deferred like any operation, and has the same bits in every run.
    #[track_caller]
    #[doc(alias("matmul", "spmv", "spmm"))]
    pub fn dot(&self, dense: impl Operand<T>) -> OffloadArray<T> {
        let (_caller, name, state) = (Caller::pin(), "take the dot product of", self.values.handle.stream());
        let (dense, Pattern { shape, bounds, starts, indices, tiling, .. }) =
            (OffloadArray::operand_on(state, name, dense).or_panic(), &*self.pattern);
        if !matches!(*dense.shape(), [len] | [len, _] if len == shape[1]) {
            let reason = format!("the second must be a vector or a matrix of {} rows", shape[1]);
            panic!("{}", Error::mismatch(name, shape, dense.shape(), reason));
        }
        let mut result = Layout::dense(dense.shape()).shape;
        result[0] = shape[0];
        checked_len(name, &result, T::DTYPE).or_panic();
        let inputs = [&bounds.handle, &starts.handle, &indices.handle, &self.values.handle, &dense.handle.packed()];
        if self.nnz() == 0 {
            return OffloadArray::new(state.filled_after(inputs, &result, scalar(T::zero())));
        }
        let (entries, columns) = (self.nnz(), dense.len() / shape[1]);
        let product = Product { dtype: T::DTYPE, shape: *shape, entries, columns, tiling: *tiling };
        let (routine, result) = (("sparse_product", Overwrites::default()), (Layout::dense(&result), T::DTYPE));
        let product = state.call_closure(routine, inputs, result, move |context, held| {
            context.sparse_product(product, held.each_ref().map(|held| &*held.allocation)).map(Arc::new)
        });
        let (values, dense) = (&self.values.handle, &dense.handle);
        let kept = || smallvec![Kept::array(values), Kept::array_if(values.is_tracked(), dense)];
        OffloadArray::new(product.noted([values, dense], || (Rule::Other(Arc::new(self.clone())), kept())))
    }

    /// As [`with_values`](Self::with_values), but with its own values it keeps its transpose.
    pub(crate) fn holding(&self, values: &OffloadArray<T>) -> Self {
        if values.handle.is_clone_of(&self.values.handle) { self.clone() } else { self.with_values(values) }
    }

    /// The transpose. The first call records a sort, and the matrix then keeps the result, so later calls cost O(1).
    #[track_caller]
    #[doc(alias("transpose"))]
    pub fn t(&self) -> Self {
        let _caller = Caller::pin();
        let transpose = || {
            let known = self.pattern.transpose().or_panic();
            Self::new(known.pattern.clone(), &self.values.pick(0, &known.order))
        };
        self.transpose.get_or_init(transpose).clone()
    }

    /// The diagonal, with 0 where it has no entry.
    #[track_caller]
    #[doc(alias("diagonal"))]
    pub fn diag(&self) -> OffloadArray<T> {
        let (_caller, Pattern { shape, starts, indices, .. }) = (Caller::pin(), &*self.pattern);
        let search = kernel("sparse_diag", |k, (places, starts, indices): (BufMut<i64>, Buf<i64>, Buf<u32>)| {
            let row = k.global_id(0);
            let (low, high, found) = (k.var(starts.get(row)), k.var(starts.get(row + 1)), k.var(-1_i64));
            k.while_loop(
                || low.get().less(high),
                || {
                    let middle = (low + high) >> 1;
                    let column = indices.get(middle).cast::<i64>();
                    found.set(column.equal(row).if_else(middle, found));
                    low.set(column.less_equal(row).if_else(middle + 1, low));
                    high.set(column.less(row).if_else(high, middle));
                },
            );
            places.set(row, found);
        });
        let len = shape[0].min(shape[1]);
        let mut places = self.values.blank::<i64>(&[len]);
        self.stream().defer(&search, move |_| Launch::global([len]), (&mut places, starts, indices));
        self.values.select_or(Axis(0), places, T::zero())
    }

    /// The matrix with all of its elements.
    #[track_caller]
    #[doc(alias("toarray", "todense"))]
    pub fn to_dense(&self) -> OffloadArray<T> {
        let (_caller, (rows, columns, values)) = (Caller::pin(), self.to_triplets());
        checked_len("make", &self.shape(), T::DTYPE).or_panic();
        let zeros = self.values.handle.stream().filled_after([], &self.shape(), scalar(T::zero()));
        let mut dense = OffloadArray::new(zeros);
        dense.put_points(&[rows, columns], values);
        dense
    }

    /// The same matrix on another stream, which may be another device's.
    #[track_caller]
    pub fn to_stream(&self, stream: &Stream) -> Result<Self> {
        let (_caller, Pattern { shape, starts, indices, longest, .. }) = (Caller::pin(), &*self.pattern);
        let pattern = Pattern::new(*shape, &starts.to_stream(stream)?, &indices.to_stream(stream)?, *longest)?;
        Ok(Self::new(pattern, &self.values.to_stream(stream)?))
    }

    /// The Jacobi preconditioner, for [`Krylov::preconditioner`](super::Krylov::preconditioner). It divides each row of its
    /// argument by the diagonal, unless that is 0.
    #[track_caller]
    pub fn jacobi(&self) -> impl Fn(&OffloadArray<T>) -> OffloadArray<T> + use<T> {
        let (_caller, diagonal) = (Caller::pin(), self.diag());
        let factors = diagonal.equal(T::zero()).if_else(T::one(), diagonal.recip());
        move |residual| residual * factors.along(0, residual.ndim())
    }
}

impl<T: Inexact> fmt::Debug for Csr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Csr of {} and shape {:?}, with {} entries", T::DTYPE, self.shape(), self.nnz())
    }
}
