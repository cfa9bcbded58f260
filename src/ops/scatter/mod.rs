//! Writes at indices. Where indices repeat, the result is still the same in every run.

mod frame;
mod routine;
mod twin;
mod write;

use std::sync::Arc;

use ndarray::Axis;
use smallvec::smallvec;

use self::frame::Frame;
use self::write::{GREATEST, LEAST, Scatter, Write, is_sparse};
use super::search::Side;
use super::support::kernel;
use crate::array::{Element, Indices, Integer, Number, OffloadArray, Operand, Real, ViewMut, offsets};
use crate::error::OrPanic;
use crate::handle::{Caller, Handle, Kept, KeptList, Rule, note};
use crate::ir::Op;
use crate::kernel::Launch;
use crate::kernel::portable::{Atomic, Buf, BufMut};
use crate::layout::{Layout, check_broadcast};

/// A group counts into local memory if there are at most so many bins, and then takes about `SHARE` indices.
const LOCAL_BINS: usize = 2048;
const SHARE: usize = 1 << 14;
const ITEMS: usize = 128;

impl<T: Element> OffloadArray<T> {
    /// Overwrites the elements at some [`Indices`] of an axis. `values` broadcast to the shape that
    /// [`select`](Self::select) would give. Of equal indices the last wins.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let mut a = Device::best()?.new_stream()?.zeros::<i32>(4)?;
    /// a.put(Axis(0), &[3, 1, 3], &[10, 20, 30]);
    /// assert_eq!(a.to_vec()?, [0, 20, 0, 30]);
    /// a.scatter_add(Axis(0), &[0, 0, 1], 1);
    /// assert_eq!(a.to_vec()?, [2, 21, 0, 30]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    #[track_caller]
    pub fn put(&mut self, axis: Axis, indices: impl Indices, values: impl Operand<T>) {
        self.view_mut().put(axis, indices, values);
    }

    /// Overwrites the elements that [`select_points`](Self::select_points) would give: NumPy's `a[i, j] = values`. Of equal points the
    /// last wins.
    #[track_caller]
    pub fn put_points(&mut self, indices: &[impl Indices], values: impl Operand<T>) {
        let _caller = Caller::pin();
        let indices = self.checked_points("put into", indices);
        let (numbers, mut rows) =
            (offsets(&indices, &Layout::dense(&self.shape()[..indices.len()])), self.with_merged_axes(indices.len()));
        rows.put(Axis(0), numbers, values);
        self.overwrite(rows.reshape(self.shape()).or_panic());
    }

    fn scatter_within(
        &mut self,
        (frame, slabs): (&Frame, Layout),
        indices: OffloadArray<i64>,
        values: Self,
        write: Write<T>,
    ) {
        let (state, result) = (self.handle.stream(), (self.shape(), T::DTYPE));
        if values.is_empty() || self.is_empty() {
            *self = Self::new(state.descended([&indices.handle, &values.handle], result, || self.handle.clone()));
            return;
        }
        self.handle.start_gathers();
        let mut scatter = Scatter { target: frame.flatten(self.clone()), slabs, indices, values: values.contiguous() };
        write(&mut scatter);
        self.overwrite(frame.restore(&scatter.target));
    }
}

impl<T: Number> OffloadArray<T> {
    /// Adds to the elements at some [`Indices`] of an axis: NumPy's `add.at`. `values` broadcast to the shape that
    /// [`select`](Self::select) would give. All values of equal indices are added, in the same order in every run.
    #[track_caller]
    pub fn scatter_add(&mut self, axis: Axis, indices: impl Indices, values: impl Operand<T>) {
        self.view_mut().scatter_add(axis, indices, values);
    }
}

impl<T: Real> OffloadArray<T> {
    /// As [`scatter_add`](Self::scatter_add), with [`minimum`](Self::minimum): NumPy's `minimum.at`.
    #[track_caller]
    pub fn scatter_min(&mut self, axis: Axis, indices: impl Indices, values: impl Operand<T>) {
        self.view_mut().scatter_min(axis, indices, values);
    }

    /// As [`scatter_add`](Self::scatter_add), with [`maximum`](Self::maximum): NumPy's `maximum.at`.
    #[track_caller]
    pub fn scatter_max(&mut self, axis: Axis, indices: impl Indices, values: impl Operand<T>) {
        self.view_mut().scatter_max(axis, indices, values);
    }
}

impl<T: Real> ViewMut<'_, T> {
    /// [`OffloadArray::scatter_min`] into this part.
    #[track_caller]
    pub fn scatter_min(&mut self, axis: Axis, indices: impl Indices, values: impl Operand<T>) {
        let operands = self.operands("take minima in", axis, indices, values);
        self.noting(Some(Op::Minimum), axis, operands, |own, operands| {
            own.fold(axis, operands, Scatter::fold::<LEAST>, Scatter::fold::<LEAST>)
        });
    }

    /// [`OffloadArray::scatter_max`] into this part.
    #[track_caller]
    pub fn scatter_max(&mut self, axis: Axis, indices: impl Indices, values: impl Operand<T>) {
        let operands = self.operands("take maxima in", axis, indices, values);
        self.noting(Some(Op::Maximum), axis, operands, |own, operands| {
            own.fold(axis, operands, Scatter::fold::<GREATEST>, Scatter::fold::<GREATEST>)
        });
    }
}

impl<T: Element> ViewMut<'_, T> {
    /// [`OffloadArray::put`] into this part.
    #[track_caller]
    pub fn put(&mut self, axis: Axis, indices: impl Indices, values: impl Operand<T>) {
        let _caller = Caller::pin();
        let (indices, values) = self.operands("put into", axis, indices, values);
        if indices.len() == 1 && self.selection == Layout::dense(self.parent.shape()) {
            self.parent.put_one(axis.0, &indices, &values);
        } else {
            self.noting(None, axis, (indices, values), |own, operands| own.scatter(axis, operands, Scatter::put));
        }
    }

    /// Has `write` do a scatter, and notes that for gradients. A `put` has no fold.
    #[track_caller]
    fn noting(
        &mut self,
        fold: Option<Op>,
        Axis(axis): Axis,
        (indices, values): (OffloadArray<i64>, OffloadArray<T>),
        write: impl FnOnce(&mut Self, (OffloadArray<i64>, OffloadArray<T>)),
    ) {
        let (_caller, old) = (Caller::pin(), &self.parent.handle);
        if !(old.is_tracked() || values.handle.is_tracked()) || values.is_empty() || self.is_empty() {
            return write(self, (indices, values));
        }
        let ([old, given, places], selection) =
            ([old, &values.handle, &indices.handle].map(Handle::clone), Arc::new(self.selection.clone()));
        let named = |array: &Handle| array.detach().part(&selection).gathered("scatter", axis, &places).or_panic();
        // A gather that is older than the write runs first. A later one would have it copy the array.
        let before = matches!(fold, Some(Op::Minimum | Op::Maximum)).then(|| named(&old));
        write(self, (indices, values));
        let mut kept: KeptList = smallvec![Kept::array(&places)];
        if let Some(before) = before {
            kept.extend([given.detach(), before, named(&self.parent.handle)].map(Kept::Array));
        }
        note(
            &mut [&mut self.parent.handle],
            &[Some(&old), Some(&given)],
            Rule::Scatter { fold, selection, axis },
            kept,
        );
    }

    /// Checked indices, and values in the shape that those select.
    #[track_caller]
    fn operands(
        &self,
        name: &'static str,
        axis: Axis,
        indices: impl Indices,
        values: impl Operand<T>,
    ) -> (OffloadArray<i64>, OffloadArray<T>) {
        let _caller = Caller::pin();
        let (part, values) = (self.view(), self.parent.beside(values));
        part.handle.stream().check_device(name, values.handle.stream()).or_panic();
        let indices = part.checked_indices(name, axis, &indices);
        let selected = [&part.shape()[..axis.0], indices.shape(), &part.shape()[axis.0 + 1..]].concat();
        check_broadcast(name, &selected, values.shape()).or_panic();
        (indices, values.broadcast(selected).or_panic())
    }

    #[track_caller]
    fn scatter(&mut self, axis: Axis, (indices, values): (OffloadArray<i64>, OffloadArray<T>), write: Write<T>) {
        let _caller = Caller::pin();
        let (before, after) = (&self.shape()[..axis.0], &self.shape()[axis.0 + 1..]);
        let slabs = |len: usize| [before.iter().product(), len, after.iter().product()];
        let dense = Layout::dense(&slabs(self.shape()[axis.0]));
        let reshaped = values.reshape(slabs(indices.len())).or_panic();
        // As a node of their own, so that storing them stores no more of what they are a part of.
        let packed = if reshaped.is_empty() { reshaped.clone() } else { OffloadArray::new(reshaped.handle.packed()) };
        let flat = indices.flatten();
        drop((indices, values, reshaped));
        let (indices, values) = (flat, packed);

        if let Some((frame, slabs)) = self.slabs_in_place(axis, [&indices.handle, &values.handle]) {
            let values = if slabs.shape == dense.shape {
                values
            } else {
                let regrouped =
                    values.permuted_axes([0, 2, 1]).reshape([slabs.shape[0], slabs.shape[2], indices.len()]);
                regrouped.or_panic().permuted_axes([0, 2, 1])
            };
            self.parent.scatter_within((&frame, slabs), indices, values, write);
        } else if self.selection == Layout::dense(self.parent.shape()) {
            self.parent.scatter_within((&Frame::in_c_order(&self.selection.shape), dense), indices, values, write);
        } else {
            let mut copy = self.view();
            copy.scatter_within((&Frame::in_c_order(self.shape()), dense), indices, values, write);
            self.assign(copy);
        }
    }

    /// How to reach this part in its array's own memory, if that costs less than to copy it out and back.
    fn slabs_in_place(&self, axis: Axis, inputs @ [indices, _]: [&Handle; 2]) -> Option<(Frame, Layout)> {
        if self.is_empty() || indices.len() == 0 || !is_sparse(self.shape()[axis.0], indices.len()) {
            return None;
        }
        if self.len() < self.parent.len() && self.parent.handle.shared_len(&inputs) > self.len() {
            return None;
        }
        let frame = Frame::as_in_memory(&self.parent.handle.layout());
        frame.slabs(&self.selection, axis.0).map(|slabs| (frame, slabs))
    }
}

impl<T: Number> ViewMut<'_, T> {
    /// [`OffloadArray::scatter_add`] into this part.
    #[track_caller]
    pub fn scatter_add(&mut self, axis: Axis, indices: impl Indices, values: impl Operand<T>) {
        let operands = self.operands("add into", axis, indices, values);
        self.noting(Some(Op::Add), axis, operands, |own, operands| {
            own.fold(axis, operands, Scatter::add, Scatter::add)
        });
    }

    /// Half floats are folded in a copy of `f32`, by `wide`. If the indices are few, that has only the elements that they name.
    #[track_caller]
    fn fold(
        &mut self,
        axis: Axis,
        (indices, values): (OffloadArray<i64>, OffloadArray<T>),
        own: Write<T>,
        wide: Write<f32>,
    ) {
        let _caller = Caller::pin();
        if const { !T::DTYPE.is_half() } {
            self.scatter(axis, (indices, values), own);
        } else if is_sparse(self.shape()[axis.0], indices.len()) {
            let sorted = indices.flatten().sort(Axis(0));
            let (places, mut named) =
                (sorted.searchsorted(&indices, Side::Left), self.view().pick(axis.0, &sorted).cast::<f32>());
            named.view_mut().scatter(axis, (places.clone(), values.cast()), wide);
            self.scatter(axis, (indices, named.pick(axis.0, &places).cast()), Scatter::put);
        } else {
            let mut all = self.view().cast::<f32>();
            all.view_mut().scatter(axis, (indices, values.cast()), wide);
            self.assign(all.cast::<T>());
        }
    }
}

impl<T: Integer> OffloadArray<T> {
    /// How often each of `0..bins` occurs. Any other element fails the result, as [`Indices`] do.
    /// For weights, use [`scatter_add`](Self::scatter_add).
    #[track_caller]
    pub fn bincount(&self, bins: usize) -> OffloadArray<i64> {
        if self.has_wide_atomics() && !self.is_on_cpu() || u32::try_from(self.len()).is_err() {
            self.count_in::<i64>(bins)
        } else {
            self.count_in::<u32>(bins).cast()
        }
    }

    /// `C` holds any of the counts.
    #[track_caller]
    fn count_in<C: Atomic>(&self, bins: usize) -> OffloadArray<C> {
        let count = kernel("bincount", |k, (totals, indices): (BufMut<C>, Buf<i64>)| {
            let counts = k.local::<u32>(LOCAL_BINS);
            k.for_steps(k.global_id(0), indices.len(), k.global_size(0), |i| _ = counts.atomic_add(indices.get(i), 1));
            k.local_barrier();
            k.for_steps(k.local_id(0), totals.len(), k.local_size(0), |bin| {
                k.when(counts.get(bin).greater(0), || _ = totals.atomic_add(bin, counts.get(bin).cast::<C>()));
            });
        });
        let (stream, specs) = (self.stream(), &self.handle.stream().engine().runtime.specs);
        let mut totals = stream.zeros::<C>(bins).or_panic();
        let can_count_locally =
            specs.local_bytes > LOCAL_BINS * size_of::<u32>() && (size_of::<C>() < 8 || specs.has_wide_atomics);
        if bins > LOCAL_BINS || bins == 0 || self.is_on_cpu() || !can_count_locally {
            let operands = totals.view_mut().operands("count", Axis(0), self, C::one());
            totals.view_mut().scatter(Axis(0), operands, Scatter::add);
            return totals;
        }
        let indices = totals.checked_indices("count", Axis(0), &self);
        let groups = self.len().div_ceil(SHARE);
        stream.defer(&count, move |most| Launch::grid([groups]).block([ITEMS.min(most)]), (&mut totals, &indices));
        totals
    }
}
