//! Blocks whose place is known only on the device.

use super::{Element, Indices, OffloadArray, Operand};
use crate::dtype::Scalar;
use crate::error::{Error, OrPanic, Result};
use crate::handle::{Caller, Handle};
use crate::layout::{Shape, check_broadcast};

impl<T: Element> OffloadArray<T> {
    /// A slice whose starts are 0-d integer arrays, one for each leading axis, such as the index of
    /// [`Stream::iterate`](crate::Stream::iterate). `lengths` has the block's length on each of those axes. It has all of any
    /// later axis, which `lengths` may repeat.
    ///
    /// It fuses into its consumers. A start that would put a part of the block out of range fails the result, as [`Indices`] do.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let stream = Device::best()?.new_stream()?;
    /// let mut m = stream.arange(0, 12, 1)?.reshape([3, 4])?;
    /// let (i, j) = (stream.full((), 1_i64)?, stream.full((), 2_i64)?);
    /// let block = m.block_at(&[&i, &j], [2, 2]);
    /// assert_eq!(block.to_vec()?, [6, 7, 10, 11]);
    /// m.assign_at(&[&i - 1, &j - 2], -block);
    /// assert_eq!(m.to_vec()?, [-6, -7, 2, 3, -10, -11, 6, 7, 8, 9, 10, 11]);
    /// assert!(m.block_at(&[&j, &j], [2, 2]).to_vec().is_err());
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    #[doc(alias = "dynamic_slice")]
    pub fn block_at(&self, starts: &[impl Indices], lengths: impl AsRef<[usize]>) -> Self {
        let (_caller, name, lengths) = (Caller::pin(), "take a block of", lengths.as_ref());
        self.check_starts(name, starts.len()).or_panic();
        let later = &self.shape()[starts.len()..];
        if lengths.get(starts.len()..).is_none_or(|own| !own.is_empty() && own != later) {
            let reason = format!("the lengths {lengths:?} must be one for each of its {} starts", starts.len());
            panic!("{}", Error::shape(name, self.shape(), reason));
        }
        let shape = [&lengths[..starts.len()], later].concat();
        let starts = self.checked_starts(name, starts, &shape).or_panic();
        Self::new(match shape.contains(&0) {
            true => self.handle.stream().filled_after(
                starts.iter().chain([&self.handle]),
                &shape,
                Scalar::integer(T::DTYPE, 0),
            ),
            false if starts.is_empty() => self.handle.clone(),
            false => self.handle.block(&Vec::from_iter(starts.iter().enumerate()), &shape),
        })
    }

    /// Overwrites the block that [`block_at`](Self::block_at) would give, in place. On the axes that have a start, its lengths are
    /// those of `values`, or 1 where they lack the axis. On any later axis they broadcast.
    #[track_caller]
    #[doc(alias = "dynamic_update_slice")]
    pub fn assign_at(&mut self, starts: &[impl Indices], values: impl Operand<T>) {
        let (_caller, name, values) = (Caller::pin(), "assign a block of", self.beside(values));
        self.handle.stream().check_device(name, values.handle.stream()).or_panic();
        self.check_starts(name, starts.len()).or_panic();
        let mut shape = Shape::from_slice(self.shape());
        for (axis, len) in shape[..starts.len()].iter_mut().enumerate() {
            *len = (axis + values.ndim()).checked_sub(self.ndim()).map_or(1, |own| values.shape()[own]);
        }
        check_broadcast("assign", &shape, values.shape()).or_panic();
        let starts = self.checked_starts(name, starts, &shape).or_panic();
        self.write_block(&Vec::from_iter(starts.iter().enumerate()), &values.broadcast(&shape[..]).or_panic());
    }

    /// [`put`](Self::put), for one index that has been checked and values of the shape that it selects.
    #[track_caller]
    pub(crate) fn put_one(&mut self, axis: usize, index: &OffloadArray<i64>, values: &Self) {
        let mut shape = Shape::from_slice(self.shape());
        shape[axis] = 1;
        self.write_block(&[(axis, &index.reshape(()).or_panic().handle)], &values.reshape(&shape[..]).or_panic());
    }

    #[track_caller]
    fn write_block(&mut self, starts: &[(usize, &Handle)], values: &Self) {
        if values.is_empty() || self.is_empty() {
            let inputs = starts.iter().map(|start| start.1).chain([&values.handle]);
            self.handle = self.handle.stream().descended(inputs, (self.shape(), T::DTYPE), || self.handle.clone());
        } else if starts.is_empty() {
            self.assign(values);
        } else {
            self.overwrite(Self::new(self.handle.with_block(starts, &values.handle)));
        }
    }

    fn check_starts(&self, name: &'static str, count: usize) -> Result<()> {
        let refusal = || Error::shape(name, self.shape(), format!("it has too few axes for {count} starts"));
        if count <= self.ndim() { Ok(()) } else { Err(refusal()) }
    }

    /// Starts at which a block of some shape is in range, or else that have failed.
    #[track_caller]
    fn checked_starts(&self, name: &'static str, starts: &[impl Indices], shape: &[usize]) -> Result<Vec<Handle>> {
        let (state, mut checked) = (self.handle.stream(), Vec::new());
        for (axis, start) in starts.iter().enumerate() {
            let start = start.to_indices(state)?;
            state.check_device(name, start.stream())?;
            if !start.shape().is_empty() {
                let reason = format!("its start on axis {axis} must have no axes, and has shape {:?}", start.shape());
                return Err(Error::shape(name, self.shape(), reason));
            }
            let too_long = || Error::shape(name, self.shape(), format!("the block {shape:?} is longer on axis {axis}"));
            let last = self.shape()[axis].checked_sub(shape[axis]).ok_or_else(too_long)?;
            checked.push(start.checked_start(state, last + 1, axis));
        }
        Ok(checked)
    }
}
