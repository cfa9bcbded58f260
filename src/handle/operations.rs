//! Records elementwise operations and reductions.
//! A node's axes lie in the order of its first full operand's memory, so that its kernel walks that operand forward.

use std::borrow::Cow;

use num_complex::Complex64;
use smallvec::smallvec;

use super::array::{Handle, Input};
use super::record::{Recorder, operand};
use super::stream::StreamState;
use super::tape::{Kept, Rule, note_map};
use crate::dtype::{DType, Scalar};
use crate::error::Result;
use crate::failure::PendingChecks;
use crate::graph::{AxisSet, Detail, Graph, Kind, Operation, State, ViewId, long_axes};
use crate::ir::{Op, Reducer};
use crate::layout::{AxisOrder, Layout, Shape, broadcast_shapes, c_order, checked_len, permute};

#[inline(always)]
fn add_in_c_order(
    recorder: &mut Recorder<'_>,
    op: Op,
    inputs: &[Input<'_>],
    (shape, dtype): (&Shape, DType),
) -> ViewId {
    let node = recorder.begin((Kind::Map(op), Detail::None), shape, dtype);
    for input in inputs {
        match input.handle().filter(|array| array.dims() != shape) {
            Some(array) => recorder.add_changed(node, array, |own, new| own.broadcast_into(shape, new)),
            None => recorder.add_input(node, input),
        }
    }
    recorder.graph.add_whole_view(node)
}

impl StreamState {
    /// An elementwise operation on inputs that broadcast together.
    #[track_caller]
    pub(crate) fn map(&self, name: &'static str, op: Op, inputs: &[Input<'_>], dtype: DType) -> Result<Handle> {
        let mut result = self.untracked_map(name, op, inputs, dtype)?;
        if inputs.iter().filter_map(Input::handle).any(Handle::is_tracked) {
            note_map(&mut result, op, inputs);
        }
        Ok(result)
    }

    #[track_caller]
    #[inline(always)]
    fn untracked_map(&self, name: &'static str, op: Op, inputs: &[Input<'_>], dtype: DType) -> Result<Handle> {
        let arrays = || inputs.iter().filter_map(Input::handle);
        // Usually they have one shape or none, and no axes need arranging. An array of that shape exists, so its size is no concern.
        if let Some(first) = arrays().reduce(|first, next| if first.shape().is_empty() { next } else { first })
            && first.is_plain()
            && first.len() <= isize::MAX as usize / size_of::<Complex64>()
            && arrays().all(|array| {
                std::ptr::eq(array.stream().engine(), self.engine())
                    && (array.dims() == first.dims() || array.shape().is_empty())
            })
        {
            return Ok(self.in_c_order(op, inputs, first.dims(), dtype));
        }
        let mut shape = Shape::from_slice(inputs[0].shape());
        for array in arrays() {
            self.check_device(name, array.stream())?;
            if shape != *array.dims() && !array.shape().is_empty() {
                shape = broadcast_shapes(name, &shape, array.shape())?;
            }
        }
        checked_len(name, &shape, dtype)?;
        Ok(self.elementwise(op, inputs, &shape, None, dtype))
    }

    /// An elementwise operation whose result lies in C order. No axis of the shape is empty or of length 1.
    #[track_caller]
    #[inline(always)]
    fn in_c_order(&self, op: Op, inputs: &[Input<'_>], shape: &Shape, dtype: DType) -> Handle {
        self.record_from(inputs.iter().filter_map(Input::handle), |recorder| {
            add_in_c_order(recorder, op, inputs, (shape, dtype))
        })
    }

    #[track_caller]
    pub(crate) fn constant(&self, shape: &[usize], order: &[usize], value: Scalar) -> Result<Handle> {
        checked_len("make", shape, value.dtype)?;
        self.engine().runtime.check_type(value.dtype)?;
        Ok(self.filled(shape, order, value))
    }

    #[track_caller]
    pub(super) fn filled(&self, shape: &[usize], order: &[usize], value: Scalar) -> Handle {
        self.elementwise(Op::Cast, &[Input::Scalar(value)], &Shape::from_slice(shape), Some(order), value.dtype)
    }

    /// `0..n` as `i64`.
    #[track_caller]
    pub(crate) fn indices(&self, n: usize) -> Result<Handle> {
        if checked_len("make", &[n], DType::I64)? < 2 {
            return self.constant(&[n], &[0], Scalar::integer(DType::I64, 0));
        }
        let operation = Operation::plain(Kind::Indices, Shape::filled(n, 1), DType::I64);
        Ok(self.record(PendingChecks::default(), |_| (operation, Layout::dense(&[n]), |_: &Graph, _| None)))
    }

    #[track_caller]
    pub(super) fn elementwise(
        &self,
        op: Op,
        inputs: &[Input<'_>],
        shape: &Shape,
        order: Option<&[usize]>,
        dtype: DType,
    ) -> Handle {
        let (arrays, shortest) = (|| inputs.iter().filter_map(Input::handle), shape.shortest());
        if shortest == 0 {
            return self.descended(arrays(), (shape, dtype), || self.adopt(Layout::dense(shape), dtype, State::Empty));
        }
        self.record_from(arrays(), |recorder| {
            let mut layouts = arrays().map(|array| &recorder.graph[array.id()].layout);
            let full = layouts.find(|layout| layout.shape == *shape && !layout.repeats());
            // The usual result lies in C order, and no axes need arranging.
            if shortest > 1 && order.map_or_else(|| full.is_none_or(Layout::is_in_c_order), <[_]>::is_sorted) {
                return add_in_c_order(recorder, op, inputs, (shape, dtype));
            }
            let in_memory = || full.map_or_else(|| c_order(shape.len()), Layout::axis_order);
            let order = long_axes(shape, &order.map_or_else(in_memory, AxisOrder::from_slice));
            let operation = Operation::plain(Kind::Map(op), permute(shape, &order), dtype);
            recorder.add(operation, Layout::dense_in(shape, &order), |graph, k| {
                Some(operand(graph, inputs.get(k)?, shape, &order))
            })
        })
    }
}

impl Handle {
    pub(super) fn input(&self) -> Input<'_> {
        Input::Array(Cow::Borrowed(self))
    }

    /// A dense copy whose axes lie in memory in the given order.
    #[track_caller]
    pub(crate) fn copied(&self, order: &[usize]) -> Self {
        let mut copy = self.stream().elementwise(Op::Cast, &[self.input()], self.dims(), Some(order), self.dtype());
        copy.set_origin(self.origin().cloned());
        copy
    }

    /// The same elements in logical C order, in a shape that has as many. It is a view if strides allow.
    #[track_caller]
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Self {
        if let Some(view) = self.reshaped_view(shape) {
            return view;
        }
        let is_dense = self.layout().is_contiguous();
        if is_dense { self.clone() } else { self.copied(&c_order(self.shape().len())) }.rooted().reshaped(shape)
    }

    pub(crate) fn reshaped_view(&self, shape: &[usize]) -> Option<Self> {
        self.view(|own, new| own.reshaped(shape).map(|layout| *new = layout).ok_or(())).ok()
    }

    /// Folds some axes. Half floats are folded as `f32`.
    #[track_caller]
    pub(crate) fn reduced(&self, reducer: Reducer, axes: AxisSet) -> Result<Self> {
        Ok(self.untracked_reduction(reducer, axes)?.noted([self], || {
            let kept = if reducer == Reducer::Sum { smallvec![] } else { smallvec![Kept::array(self), Kept::RESULT] };
            (Rule::Reduce(reducer, axes), kept)
        }))
    }

    #[track_caller]
    #[inline(always)]
    fn untracked_reduction(&self, reducer: Reducer, axes: AxisSet) -> Result<Self> {
        let (stream, shape) = (self.stream(), self.shape());
        if self.dtype().is_half() {
            let wide = stream.map("reduce", Op::Cast, &[self.input()], DType::F32)?.reduced(reducer, axes)?;
            return if reducer.locates() {
                Ok(wide)
            } else {
                stream.map("reduce", Op::Cast, &[wide.input()], self.dtype())
            };
        } else if let Some(result) = self.reduced_in_c_order(reducer, axes) {
            return Ok(result);
        }
        let is_folded = |axis: usize| axes >> axis & 1 == 1;
        let kept: AxisOrder = (0..shape.len()).filter(|&axis| !is_folded(axis)).collect();
        let (kept_shape, dtype) = (permute(shape, &kept), if reducer.locates() { DType::I64 } else { self.dtype() });
        checked_len("reduce to", &kept_shape, dtype)?;
        if self.len() == 0 {
            let identity = if reducer == Reducer::Sum { Scalar::integer(dtype, 0) } else { reducer.identity(dtype) };
            return Ok(stream.filled_after([self], &kept_shape, identity));
        }
        if self.len() == kept_shape.product() {
            let only = self.rearranged(|layout| *layout = layout.permuted(&kept));
            if !reducer.locates() {
                return Ok(only.copied(&only.layout().axis_order()));
            }
            // Every position is 0. It is computed from the elements all the same, so that their failure is passed on.
            let (any, zero) =
                (stream.map("reduce", Op::Cast, &[only.input()], DType::Bool)?, Scalar::integer(dtype, 0));
            return stream.map("reduce", Op::Select, &[any.input(), Input::Scalar(zero), Input::Scalar(zero)], dtype);
        }
        Ok(stream.record(self.checks().clone(), |graph| {
            let order = long_axes(shape, &graph[self.id()].layout.axis_order());
            let axes = (0..).zip(&order).map(|(bit, &axis)| AxisSet::from(is_folded(axis)) << bit).sum();
            let kept_order: AxisOrder = order.iter().copied().filter(|&axis| !is_folded(axis)).collect();
            let positions = || {
                let folded: AxisOrder = (0..shape.len()).filter(|&axis| is_folded(axis)).collect();
                Box::new(Layout::dense_in(shape, &folded).permuted(&order))
            };
            let detail = if reducer.locates() { Detail::Positions(positions()) } else { Detail::None };
            let operation =
                Operation { kind: Kind::Reduce(reducer, axes), detail, shape: permute(shape, &kept_order), dtype };
            (operation, Layout::dense_in(shape, &kept_order).permuted(&kept), move |graph: &Graph, k| {
                (k == 0).then(|| operand(graph, &self.input(), shape, &order))
            })
        }))
    }

    /// The usual case, in which no axis is empty or of length 1, and none needs arranging.
    #[track_caller]
    fn reduced_in_c_order(&self, reducer: Reducer, axes: AxisSet) -> Option<Self> {
        if reducer.locates() || axes == 0 || !self.is_plain() {
            return None;
        }
        let kept =
            self.shape().iter().enumerate().filter(|(axis, _)| axes >> axis & 1 == 0).map(|(_, &len)| len).collect();
        Some(self.stream().record_from([self], |recorder| {
            let node = recorder.begin((Kind::Reduce(reducer, axes), Detail::None), &kept, self.dtype());
            recorder.add_input(node, &self.input());
            recorder.graph.add_whole_view(node)
        }))
    }
}
