//! Makes sparse matrices of arrays, which are checked and put in order on the device.

use std::sync::Arc;

use ndarray::Axis;

use super::Csr;
use super::pattern::{MAX_LEN, Pattern};
use crate::array::{Element, Indices, Inexact, OffloadArray, Pad, Real, broadcast_shapes, stack};
use crate::error::{Error, Result};
use crate::handle::Caller;
use crate::stream::Stream;

const MAKE: &str = "make a sparse matrix";
const AXES: [&str; 2] = ["rows", "columns"];

fn check_shape(shape: [usize; 2]) -> Result<()> {
    if shape.iter().any(|&len| len > MAX_LEN) {
        return Err(Error::argument(
            MAKE,
            format!("its shape is {shape:?}, and the limit of each length is {MAX_LEN}"),
        ));
    }
    Ok(())
}

fn indices_on(stream: &Stream, indices: &impl Indices) -> Result<OffloadArray<i64>> {
    let indices = indices.to_indices(&stream.state)?;
    stream.state.check_device(MAKE, indices.stream()).map(|()| OffloadArray::new(indices.moved_to(&stream.state)))
}

/// The place of a vector's first true element. It waits.
fn first_true(mask: &OffloadArray<bool>) -> Result<Option<usize>> {
    if mask.any().item()? { Ok(Some(mask.cast::<u8>().argmax().item()? as usize)) } else { Ok(None) }
}

fn check_range(indices: &OffloadArray<i64>, shape: [usize; 2], axis: usize) -> Result<()> {
    let (len, axis) = (shape[axis], AXES[axis]);
    let Some(entry) = first_true(&(indices.less(0) | indices.greater_equal(len as i64)))? else { return Ok(()) };
    let target = format!("the {axis} of a sparse matrix (entry {entry}, at {})", Caller::location());
    Err(Error::OutOfRange { target, index: indices.get([entry])?, len })
}

/// All elements of a vector but the last, and all but the first.
fn neighbours<T: Element>(vector: &OffloadArray<T>) -> [OffloadArray<T>; 2] {
    let len = vector.len();
    [vector.span(0, 0, len.saturating_sub(1)), vector.span(0, len.min(1), len)]
}

/// Checks the arrays of a matrix that is compressed along an axis.
fn check_parts(
    shape: [usize; 2],
    axis: usize,
    [starts, indices]: [&OffloadArray<i64>; 2],
    values: &[usize],
) -> Result<()> {
    check_shape(shape)?;
    let len = shape[axis];
    if starts.shape() != [len + 1] {
        let reason = format!("{len} {} need {} starts, not shape {:?}", AXES[axis], len + 1, starts.shape());
        return Err(Error::argument(MAKE, reason));
    } else if values.len() != 1 || indices.shape() != values {
        let reason = "the indices and the values must be vectors of one length";
        return Err(Error::mismatch("make a sparse matrix of", indices.shape(), values, reason));
    }
    check_starts(starts, indices.len()).and_then(|()| check_range(indices, shape, 1 - axis))
}

fn check_starts(starts: &OffloadArray<i64>, entries: usize) -> Result<()> {
    let ends = stack(Axis(0), &[0, starts.len() - 1].map(|place| starts.index_axis(Axis(0), place)))?.to_vec()?;
    if ends != [0, entries as i64] {
        let reason =
            format!("its starts go from {} to {}, and must go from 0 to its {entries} entries", ends[0], ends[1]);
        return Err(Error::argument(MAKE, reason));
    }
    let [begins, ends] = neighbours(starts);
    let Some(row) = first_true(&ends.less(&begins))? else { return Ok(()) };
    let (begin, end) = (begins.get([row])?, ends.get([row])?);
    Err(Error::argument(MAKE, format!("its starts fall from {begin} to {end}, at place {}", row + 1)))
}

/// Whether the columns rise in each row: they fail to only where a row begins. It waits.
fn is_in_order(starts: &OffloadArray<i64>, indices: &OffloadArray<i64>) -> Result<bool> {
    if indices.len() < 2 {
        return Ok(true);
    }
    let ([before, after], [begins, ends]) = (neighbours(indices), neighbours(starts));
    let (falls, seams) = (after.less_equal(before), (&begins - 1).clamp(0, indices.len() as i64 - 2));
    let at_seams = falls.pick(0, &seams) & begins.greater(0) & begins.less(ends);
    falls.count_nonzero().equal(at_seams.count_nonzero()).item()
}

/// Keys in order, and where each comes from. `K` holds them all.
fn sort_as<K: Real>(keys: OffloadArray<u64>) -> (OffloadArray<u64>, OffloadArray<i64>) {
    let keys = keys.cast::<K>();
    let order = keys.argsort(Axis(0));
    (keys.pick(0, &order).cast(), order)
}

/// The pattern of entries that are in order and in range. It waits.
fn pattern(shape: [usize; 2], starts: &OffloadArray<i64>, columns: &OffloadArray<i64>) -> Result<Arc<Pattern>> {
    let [begins, ends] = neighbours(starts);
    let longest = if shape[0] == 0 { 0 } else { (ends - begins).max().item()? };
    let pattern = Pattern::new(shape, starts, &columns.cast(), longest as usize)?;
    pattern.eval().map(|()| pattern)
}

impl<T: Inexact> Csr<T> {
    /// The matrix that has each of `values` at one of `rows` and one of `columns`. Values of one place add up, as in the assembly of
    /// finite elements. The three broadcast. It waits for the number of entries.
    ///
    /// ```
    /// # use offload_array::{prelude::*, sparse::Csr};
    /// let values = Device::best()?.new_stream()?.array(&[1.0_f32, 2.0, 4.0])?;
    /// let m = Csr::from_triplets([2, 2], &[1, 0, 1], &[0, 1, 0], &values)?;
    /// assert_eq!((m.nnz(), m.to_dense().to_vec()?), (2, vec![0.0, 2.0, 5.0, 0.0]));
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::OutOfRange`] names the first entry outside the shape.
    #[track_caller]
    #[doc(alias("coo", "coo_matrix"))]
    pub fn from_triplets(
        shape: [usize; 2],
        rows: impl Indices,
        columns: impl Indices,
        values: &OffloadArray<T>,
    ) -> Result<Self> {
        let (_caller, stream) = (Caller::pin(), values.stream());
        check_shape(shape)?;
        let (rows, columns) = (indices_on(&stream, &rows)?, indices_on(&stream, &columns)?);
        let common = broadcast_shapes(&[rows.shape(), columns.shape(), values.shape()])?;
        let (rows, columns) = (rows.broadcast(&common[..])?.flatten(), columns.broadcast(&common[..])?.flatten());
        check_range(&rows, shape, 0)?;
        check_range(&columns, shape, 1)?;
        Self::sorted(shape, &rows, &columns, &values.broadcast(&common[..])?.flatten())
    }

    /// The matrix whose row `i` has the entries `starts[i]..starts[i + 1]`, in the columns `indices`: SciPy's `indptr`, `indices` and
    /// `data`. A row's columns may come in any order, and equal ones add up. It waits for its checks.
    #[track_caller]
    pub fn from_parts(
        shape: [usize; 2],
        starts: impl Indices,
        indices: impl Indices,
        values: &OffloadArray<T>,
    ) -> Result<Self> {
        let (_caller, stream) = (Caller::pin(), values.stream());
        let (starts, indices) = (indices_on(&stream, &starts)?, indices_on(&stream, &indices)?);
        check_parts(shape, 0, [&starts, &indices], values.shape())?;
        if is_in_order(&starts, &indices)? {
            return Self::stored(pattern(shape, &starts, &indices)?, values);
        }
        Self::sorted(shape, &Pattern::rows_of(&starts, values.len()), &indices, values)
    }

    /// The same with compressed columns.
    #[cfg(feature = "npy")]
    pub(crate) fn from_columns(
        shape: [usize; 2],
        starts: &OffloadArray<i64>,
        indices: &OffloadArray<i64>,
        values: &OffloadArray<T>,
    ) -> Result<Self> {
        check_parts(shape, 1, [starts, indices], values.shape())?;
        Self::sorted(shape, indices, &Pattern::rows_of(starts, values.len()), values)
    }

    /// The elements of a matrix that are not 0. It waits for their number.
    #[track_caller]
    pub fn from_dense(matrix: &OffloadArray<T>) -> Result<Self> {
        let _caller = Caller::pin();
        let shape: [usize; 2] = (matrix.shape().try_into())
            .map_err(|_| Error::shape("make a sparse matrix of", matrix.shape(), "it must have two axes"))?;
        check_shape(shape)?;
        if matrix.handle.is_tracked() {
            let reason = "`from_dense` would lose the gradient of the zeros; use `from_triplets` or `with_values`";
            return Err(Error::Gradient { place: Caller::location(), reason: reason.into() });
        }
        let (places, values) = (matrix.nonzero()?, matrix.filter(matrix.not_equal(T::zero()))?);
        Self::stored(pattern(shape, &Pattern::starts_of(&places[0], shape[0]), &places[1])?, &values)
    }

    /// The square matrix with a vector on its diagonal.
    #[track_caller]
    #[doc(alias("eye", "identity", "diags"))]
    pub fn from_diag(diagonal: &OffloadArray<T>) -> Result<Self> {
        let (_caller, len) = (Caller::pin(), diagonal.len());
        if diagonal.ndim() != 1 {
            return Err(Error::shape("make a diagonal of", diagonal.shape(), "it must have one axis"));
        }
        check_shape([len; 2])?;
        let starts = diagonal.stream().arange(0, len as i64 + 1, 1)?;
        Ok(Self::new(Pattern::new([len; 2], &starts, &starts.span(0, 0, len).cast(), 1)?, diagonal))
    }

    /// Of vectors of entries that are in range. It waits.
    pub(super) fn sorted(
        shape: [usize; 2],
        rows: &OffloadArray<i64>,
        columns: &OffloadArray<i64>,
        values: &OffloadArray<T>,
    ) -> Result<Self> {
        let [row_bits, column_bits] = shape.map(|len| u64::from(len.next_power_of_two().ilog2()));
        let keys = (rows.cast::<u64>() << column_bits) | columns.cast::<u64>();
        let (mut keys, order) = if row_bits + column_bits <= 32 { sort_as::<u32>(keys) } else { sort_as::<u64>(keys) };
        keys.eval()?;
        let (mut values, [before, after]) = (values.pick(0, &order), neighbours(&keys));
        if after.equal(&before).any().item()? {
            let is_first = after.not_equal(before).pad(&[(1, 0)], Pad::Constant(true));
            keys = keys.filter(&is_first)?;
            let mut sums = values.stream().zeros(keys.len())?;
            sums.scatter_add(Axis(0), is_first.cast::<i64>().cumsum(Axis(0)) - 1, values);
            values = sums;
        }
        let (rows, columns) = ((&keys >> column_bits).cast(), (keys & ((1 << column_bits) - 1)).cast());
        Self::stored(pattern(shape, &Pattern::starts_of(&rows, shape[0]), &columns)?, &values)
    }

    fn stored(pattern: Arc<Pattern>, values: &OffloadArray<T>) -> Result<Self> {
        let matrix = Self::new(pattern, values);
        matrix.values.eval().map(|()| matrix)
    }
}
