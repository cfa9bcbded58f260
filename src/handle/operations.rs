//! Records elementwise operations, reductions and writes.
//! A node's axes lie in the order of its first full operand's memory, so that its kernel walks that operand forward.

use std::borrow::Cow;

use super::array::{Handle, Input};
use super::record::{checks_of, operand};
use super::stream::StreamState;
use crate::dtype::{DType, Scalar};
use crate::error::Result;
use crate::failure::PendingChecks;
use crate::graph::{AxisSet, Detail, Graph, Kind, Operation, Source, State, is_wide, long_axes};
use crate::ir::{Op, Reducer};
use crate::layout::{AxisOrder, Layout, Region, Shape, broadcast_shapes, c_order, checked_len, permute};

impl StreamState {
    /// An elementwise operation on inputs that broadcast together.
    #[track_caller]
    pub(crate) fn map(&self, name: &'static str, op: Op, inputs: &[Input<'_>], dtype: DType) -> Result<Handle> {
        let mut shape = Shape::from_slice(inputs[0].shape());
        for input in inputs {
            input.handle().map_or(Ok(()), |handle| self.check_device(name, handle.stream()))?;
            if shape != *input.shape() && !input.shape().is_empty() {
                shape = broadcast_shapes(name, &shape, input.shape())?;
            }
        }
        checked_len(name, &shape, dtype)?;
        Ok(self.elementwise(op, inputs, &shape, None, dtype))
    }

    #[track_caller]
    pub(crate) fn constant(&self, shape: &[usize], order: &[usize], value: Scalar) -> Result<Handle> {
        checked_len("make", shape, value.dtype)?;
        self.engine().runtime.check_type(value.dtype)?;
        Ok(self.filled(shape, order, value))
    }

    #[track_caller]
    pub(super) fn filled(&self, shape: &[usize], order: &[usize], value: Scalar) -> Handle {
        self.elementwise(Op::Cast, &[Input::Scalar(value)], shape, Some(order), value.dtype)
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
    fn elementwise(
        &self,
        op: Op,
        inputs: &[Input<'_>],
        shape: &[usize],
        order: Option<&[usize]>,
        dtype: DType,
    ) -> Handle {
        if shape.contains(&0) {
            let empty = || self.adopt(Layout::dense(shape), dtype, State::Empty);
            return self.descended(inputs.iter().filter_map(Input::handle), (shape, dtype), empty);
        }
        self.record(checks_of(inputs.iter().filter_map(Input::handle)), |graph| {
            let mut layouts = inputs.iter().filter_map(|input| Some(&graph[input.handle()?.id()].layout));
            let full = layouts.find(|layout| layout.shape == *shape && !layout.repeats());
            // The usual result lies just as its operand does, and no axes need arranging.
            let (order, own_shape, layout) = match full {
                Some(full) if order.is_none() && full.is_contiguous() && !shape.contains(&1) => {
                    (None, full.shape.clone(), Layout { offset: 0, ..full.clone() })
                }
                _ => {
                    let in_memory = || full.map_or_else(|| c_order(shape.len()), Layout::axis_order);
                    let order = long_axes(shape, &order.map_or_else(in_memory, AxisOrder::from_slice));
                    let (own_shape, layout) = (permute(shape, &order), Layout::dense_in(shape, &order));
                    (Some(order), own_shape, layout)
                }
            };
            (Operation::plain(Kind::Map(op), own_shape, dtype), layout, move |graph: &Graph, k: usize| {
                Some(operand(graph, inputs.get(k)?, shape, order.as_ref()))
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
        self.stream().elementwise(Op::Cast, &[self.input()], self.shape(), Some(order), self.dtype())
    }

    /// Folds one axis, or all.
    #[track_caller]
    pub(crate) fn reduced(&self, reducer: Reducer, axis: Option<usize>) -> Result<Self> {
        let (stream, shape) = (self.stream(), self.shape());
        let is_folded = |candidate: usize| axis.is_none_or(|axis| axis == candidate);
        let kept: AxisOrder = (0..shape.len()).filter(|&axis| !is_folded(axis)).collect();
        let (kept_shape, dtype) = (permute(shape, &kept), if reducer.locates() { DType::I64 } else { self.dtype() });
        checked_len("reduce to", &kept_shape, dtype)?;
        if self.len() == 0 {
            let identity = if reducer == Reducer::Sum { Scalar::integer(dtype, 0) } else { reducer.identity(dtype) };
            return Ok(stream.filled_after([self], &kept_shape, identity));
        }
        if self.len() == kept_shape.iter().product() {
            let only = self.view(|layout| Result::<_>::Ok(layout.permuted(&kept)))?;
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
                (k == 0).then(|| operand(graph, &self.input(), shape, Some(&order)))
            })
        }))
    }

    /// This array with `source` at `selection`, a slice of its elements as numbered in logical C order.
    #[track_caller]
    pub(crate) fn updated(&self, selection: &Layout, source: &Input<'_>) -> Result<Self> {
        let (stream, shape, dtype) = (self.stream(), self.shape(), self.dtype());
        source.handle().map_or(Ok(()), |source| stream.check_device("assign", source.stream()))?;
        if selection.len() == 0 && self.len() > 0 {
            return Ok(self.clone());
        }
        let aligned = |layout: &Layout| match self.len() {
            0 => Layout::dense(shape),
            _ => Region::align(layout, selection, shape),
        };
        if selection.len() == self.len() {
            let aligned = |layout: &Layout| Result::<_>::Ok(aligned(&layout.broadcast(&selection.shape)));
            let source = match source {
                Input::Array(handle) => Input::Array(Cow::Owned(handle.view(aligned)?)),
                Input::Scalar(scalar) => Input::Scalar(*scalar),
            };
            return Ok(stream.elementwise(Op::Cast, &[source], shape, Some(&self.layout().axis_order()), dtype));
        }
        let scattered = self.with(|scheduler| {
            if selection.len() < self.len() / 4 {
                scheduler.start_gathers(self.id());
            }
            let (graph, target) = (&scheduler.graph, &scheduler.graph[self.id()]);
            let order = target.layout.axis_order();
            (!target.layout.permuted(&order).is_contiguous() || self.len() != graph[target.node].len()).then_some(order)
        });
        // A write needs a target that is all of its node, so any other is copied first.
        if let Some(order) = scattered {
            return self.copied(&order).updated(selection, source);
        }
        Ok(stream.record(checks_of(source.handle().into_iter().chain([self])), |graph| {
            let target = &graph[self.id()];
            let order = long_axes(shape, &target.layout.axis_order());
            let (base, layout) = (target.node, target.layout.permuted(&order));
            let spans = Region::covering(selection, shape).0;
            let region = Region(order.iter().map(|&axis| spans[axis]).collect());
            let kind = Kind::Update { is_wide: is_wide(&region, self.len()) };
            let operation =
                Operation { kind, detail: Detail::Region(Box::new(region)), shape: layout.shape.clone(), dtype };
            (operation, Layout::dense_in(shape, &order), move |graph: &Graph, k| match k {
                0 => Some(Source::View(base, layout.clone())),
                1 => Some(match source {
                    Input::Array(handle) => {
                        let values = aligned(&graph[handle.id()].layout.broadcast(&selection.shape));
                        Source::View(graph[handle.id()].node, values.permuted(&order).squeezed())
                    }
                    Input::Scalar(scalar) => Source::Scalar(*scalar),
                }),
                _ => None,
            })
        }))
    }
}
