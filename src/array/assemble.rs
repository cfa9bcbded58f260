//! Arrays that are put together from others. All of these fuse into their consumers.

use ndarray::Axis;

use super::{Element, OffloadArray, zeroed};
use crate::dtype::{DType, Scalar};
use crate::error::{Error, OrPanic, Result};
use crate::handle::Caller;
use crate::layout::{check_axis, checked_len};

/// What [`OffloadArray::pad`] puts beyond the ends of `a b c`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Pad<T> {
    /// `x x | a b c | x x`
    Constant(T),
    /// `a a | a b c | c c`
    Edge,
    /// `c b | a b c | b a`
    Reflect,
    /// `b a | a b c | c b`
    Symmetric,
    /// `b c | a b c | a b`
    Wrap,
}

/// Arrays end to end along an axis. They must agree on all others, and there must be at least one.
///
/// ```
/// # use offload_array::prelude::*;
/// let a = Device::best()?.new_stream()?.array(&[1, 2])?;
/// assert_eq!(offload_array::concatenate(Axis(0), &[&a, &(&a * 10)])?.to_vec()?, [1, 2, 10, 20]);
/// # Ok::<(), offload_array::Error>(())
/// ```
#[track_caller]
pub fn concatenate<T: Element>(axis: Axis, arrays: &[impl AsRef<OffloadArray<T>>]) -> Result<OffloadArray<T>> {
    let first = arrays.first().ok_or_else(|| Error::argument("concatenate", "there are no arrays"))?.as_ref();
    check_axis("concatenate", first.shape(), axis.0)?;
    for shape in arrays.iter().map(|array| array.as_ref().shape()) {
        if shape.len() != first.ndim() || (0..shape.len()).any(|own| own != axis.0 && shape[own] != first.shape()[own])
        {
            return Err(Error::mismatch(
                "concatenate",
                first.shape(),
                shape,
                format!("they may differ only on axis {}", axis.0),
            ));
        }
    }
    let pieces: Vec<_> = arrays.iter().map(|array| array.as_ref().handle.clone()).collect();
    first.handle.stream().joined("concatenate", &pieces, axis.0).map(OffloadArray::new)
}

/// Arrays of one shape side by side, along a new axis. There must be at least one.
#[track_caller]
pub fn stack<T: Element>(axis: Axis, arrays: &[impl AsRef<OffloadArray<T>>]) -> Result<OffloadArray<T>> {
    let first = arrays.first().ok_or_else(|| Error::argument("stack", "there are no arrays"))?.as_ref();
    if let Some(other) = arrays.iter().map(AsRef::as_ref).find(|other| other.shape() != first.shape()) {
        return Err(Error::mismatch("stack", first.shape(), other.shape(), "they must be equal"));
    }
    if axis.0 != first.ndim() {
        check_axis("stack", first.shape(), axis.0)?;
    }
    let slabs: Vec<_> =
        arrays.iter().map(|array| array.as_ref().rearranged(|layout| layout.insert_axis(axis.0))).collect();
    concatenate(axis, &slabs)
}

impl<T> AsRef<Self> for OffloadArray<T> {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl<T: Element> OffloadArray<T> {
    /// The indices `start..end` of an axis, which it has.
    pub(crate) fn span(&self, axis: usize, start: usize, end: usize) -> Self {
        assert!(start.max(end) <= self.shape()[axis], "the span lies within the axis");
        self.rearranged(|layout| layout.narrow(axis, start, end.saturating_sub(start)))
    }

    /// Moves each element `shift` places up an axis. Those that fall off its end come back at its start.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let u = Device::best()?.new_stream()?.array(&[1, 2, 4, 8])?;
    /// assert_eq!(u.roll(Axis(0), 1).to_vec()?, [8, 1, 2, 4]);
    /// let periodic = u.roll(Axis(0), 1) + u.roll(Axis(0), -1) - 2 * &u;
    /// assert_eq!(periodic.explain()?.kernels.len(), 1);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn roll(&self, axis: Axis, shift: isize) -> Self {
        check_axis("roll", self.shape(), axis.0).or_panic();
        let len = self.shape()[axis.0];
        let cut = len - shift.rem_euclid(len.max(1) as isize) as usize;
        if cut == len || self.is_empty() { self.clone() } else { Self::new(self.handle.rotated(axis.0, cut)) }
    }

    /// Adds so many elements before and after each axis. An empty axis can be padded only with a constant.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let a = Device::best()?.new_stream()?.array(&[1, 2, 3])?;
    /// assert_eq!(a.pad(&[(2, 1)], Pad::Reflect).to_vec()?, [3, 2, 1, 2, 3, 2]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn pad(&self, widths: &[(usize, usize)], mode: Pad<T>) -> Self {
        let _caller = Caller::pin();
        if widths.len() != self.ndim() {
            panic!("{}", Error::shape("pad", self.shape(), format!("there are widths for {} axes", widths.len())));
        }
        let mut padded = self.clone();
        for (axis, &widths) in widths.iter().enumerate().filter(|(_, widths)| **widths != (0, 0)) {
            padded = padded.padded_on(axis, widths, mode).or_panic();
        }
        padded
    }

    fn padded_on(&self, axis: usize, (before, after): (usize, usize), mode: Pad<T>) -> Result<Self> {
        let (len, stream) = (self.shape()[axis], self.stream());
        let resized = |len: usize| [&self.shape()[..axis], &[len], &self.shape()[axis + 1..]].concat();
        let total = before.saturating_add(len).saturating_add(after);
        checked_len("pad to", &resized(total), T::DTYPE)?;
        let mirrored = |skip| {
            [self.span(axis, skip, skip + before), self.span(axis, len - skip - after, len - skip)]
                .map(|part| part.flip(Axis(axis)))
        };
        let [head, tail] = match mode {
            Pad::Constant(value) => [stream.full(resized(before), value)?, stream.full(resized(after), value)?],
            _ if len == 0 => {
                return Err(Error::shape("pad", self.shape(), format!("axis {axis} has no elements to repeat")));
            }
            _ if self.is_empty() => {
                let zero = Scalar::integer(T::DTYPE, 0);
                return Ok(Self::new(self.handle.stream().filled_after([&self.handle], &resized(total), zero)));
            }
            _ if len == 1 => return self.broadcast(resized(total)),
            Pad::Edge => [
                self.span(axis, 0, 1).broadcast(resized(before))?,
                self.span(axis, len - 1, len).broadcast(resized(after))?,
            ],
            _ if before.max(after) >= len => {
                let (places, len) = (stream.arange(-(before as i64), (len + after) as i64, 1)?, len as i64);
                let folded = |period: i64, last: i64| places.rem_floor(period).minimum(last - places.rem_floor(period));
                let indices = match mode {
                    Pad::Reflect => folded(2 * len - 2, 2 * len - 2),
                    Pad::Symmetric => folded(2 * len, 2 * len - 1),
                    _ => places.rem_floor(len),
                };
                return self.handle.gathered("pad", axis, &indices.handle).map(Self::new);
            }
            Pad::Reflect => mirrored(1),
            Pad::Symmetric => mirrored(0),
            Pad::Wrap => [self.span(axis, len - before, len), self.span(axis, 0, after)],
        };
        concatenate(Axis(axis), &[&head, self, &tail])
    }

    /// The elements whose indices are all equal, as a view. Unlike NumPy's it never makes a matrix:
    /// [`from_diag`](Self::from_diag) does.
    pub fn diag(&self) -> Self {
        self.rearranged(|layout| {
            let len = layout.shape.iter().copied().min().unwrap_or(1);
            let stride = if len > 1 { layout.strides.iter().sum() } else { 0 };
            (layout.shape, layout.strides) = ([len].into_iter().collect(), [stride].into_iter().collect());
        })
    }

    /// The square matrix with a vector on its diagonal, and zeros elsewhere.
    #[track_caller]
    pub fn from_diag(diagonal: &Self) -> Self {
        let &[len] = diagonal.shape() else {
            panic!("{}", Error::shape("make a diagonal of", diagonal.shape(), "it must have one axis"));
        };
        diagonal.distances(len, len).equal(0).if_else(diagonal, zeroed::<T>())
    }

    /// The lower triangle of the last two axes: zeros above the `k`-th diagonal, which is above the main one for `k > 0`.
    #[track_caller]
    pub fn tril(&self, k: isize) -> Self {
        self.triangle(|distances| distances.less_equal(k as i64))
    }

    /// The upper triangle of the last two axes: zeros below the `k`-th diagonal.
    #[track_caller]
    pub fn triu(&self, k: isize) -> Self {
        self.triangle(|distances| distances.greater_equal(k as i64))
    }

    #[track_caller]
    fn triangle(&self, is_kept: impl Fn(OffloadArray<i64>) -> OffloadArray<bool>) -> Self {
        let _caller = Caller::pin();
        match *self.shape() {
            [.., rows, columns] if !self.is_empty() => {
                is_kept(self.distances(rows, columns)).if_else(self, zeroed::<T>())
            }
            [.., _, _] => self.clone(),
            _ => panic!("{}", Error::shape("take a triangle of", self.shape(), "it must have two axes or more")),
        }
    }

    /// Each element's column less its row.
    #[track_caller]
    fn distances(&self, rows: usize, columns: usize) -> OffloadArray<i64> {
        let _caller = Caller::pin();
        let indices = |len| OffloadArray::<i64>::new(self.handle.stream().indices(len).or_panic());
        checked_len("number the elements of", &[rows, columns], DType::I64).or_panic();
        indices(columns) - indices(rows).insert_axis(Axis(1))
    }
}
