//! Records operations as pending nodes.
//! A node's axes lie in the order of its first full operand's memory, so that its kernel walks that operand forward.

use std::borrow::Cow;

use super::array::{Handle, Input};
use super::stream::StreamState;
use crate::dtype::{DType, Scalar};
use crate::error::Result;
use crate::exec::Scheduler;
use crate::failure::PendingChecks;
use crate::graph::{AxisSet, Fold, Graph, Kind, Source, State, long_axes};
use crate::ir::{Op, Reducer};
use crate::layout::{AxisOrder, Layout, Region, Shape, Strides, broadcast_shapes, c_order, checked_len, permute};

/// The codes that tell operations apart in a backlog's history, after those of [`Op`].
const REDUCE: u8 = 0xf0;
const UPDATE: u8 = 0xf1;

/// An input as an operand: broadcast to `shape`, and then arranged.
pub(super) fn operand(
    graph: &Graph,
    input: &Input<'_>,
    shape: &[usize],
    arrange: impl FnOnce(&Layout) -> Layout,
) -> Source {
    match input {
        Input::Scalar(scalar) => Source::Scalar(*scalar),
        Input::Array(handle) => match &graph[handle.id()] {
            view if view.layout.shape == *shape => Source::View(view.node, arrange(&view.layout)),
            view => Source::View(view.node, arrange(&view.layout.broadcast(shape))),
        },
    }
}

fn checks_of(inputs: &[Input<'_>]) -> PendingChecks {
    let mut checks = PendingChecks::default();
    inputs.iter().filter_map(Input::handle).for_each(|handle| checks.add(handle.checks()));
    checks
}

impl StreamState {
    /// An elementwise operation on inputs that broadcast together.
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

    pub(crate) fn constant(&self, shape: &[usize], order: &[usize], value: Scalar) -> Result<Handle> {
        checked_len("make", shape, value.dtype)?;
        self.engine().runtime.check_type(value.dtype)?;
        Ok(self.filled(shape, order, value))
    }

    pub(super) fn filled(&self, shape: &[usize], order: &[usize], value: Scalar) -> Handle {
        self.elementwise(Op::Cast, &[Input::Scalar(value)], shape, Some(order), value.dtype)
    }

    /// `0..n` as `i64`.
    pub(crate) fn indices(&self, n: usize) -> Result<Handle> {
        if checked_len("make", &[n], DType::I64)? < 2 {
            return self.constant(&[n], &[0], Scalar::integer(DType::I64, 0));
        }
        Ok(self.engine().with(|Scheduler { graph, .. }| {
            let node = graph.add_pending(self, (Shape::filled(n, 1), DType::I64), Kind::Indices, |_, _| None);
            Handle::new(graph, self, node, Layout::dense(&[n]), PendingChecks::default())
        }))
    }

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
        self.engine().with(|scheduler| {
            scheduler.make_room(self, op as u8);
            let graph = &mut scheduler.graph;
            let layouts = inputs.iter().filter_map(|input| Some(&graph[input.handle()?.id()].layout));
            let mut full = layouts.filter(|layout| layout.shape == *shape && !layout.repeats());
            let order = match order {
                Some(order) => long_axes(shape, order),
                None => long_axes(shape, &full.next().map_or_else(|| c_order(shape.len()), Layout::axis_order)),
            };
            let node = graph.add_pending(self, (permute(shape, &order), dtype), Kind::Map(op), |graph, k| {
                Some(operand(graph, inputs.get(k)?, shape, |layout| layout.permuted(&order)))
            });
            Handle::new(graph, self, node, Layout::dense_in(shape, &order), checks_of(inputs))
        })
    }
}

impl Handle {
    pub(super) fn input(&self) -> Input<'_> {
        Input::Array(Cow::Borrowed(self))
    }

    /// A dense copy whose axes lie in memory in the given order.
    pub(crate) fn copied(&self, order: &[usize]) -> Self {
        self.stream().elementwise(Op::Cast, &[self.input()], self.shape(), Some(order), self.dtype())
    }

    /// Folds one axis, or all.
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
        let positions: Strides = match axis {
            Some(_) => (0..shape.len()).map(|axis| is_folded(axis).into()).collect(),
            None => Layout::dense(shape).strides,
        };
        Ok(self.with(|scheduler| {
            scheduler.make_room(stream, REDUCE);
            let graph = &mut scheduler.graph;
            let order = long_axes(shape, &graph[self.id()].layout.axis_order());
            let axes = (0..).zip(&order).map(|(bit, &axis)| AxisSet::from(is_folded(axis)) << bit).sum();
            let kept_order: AxisOrder = order.iter().copied().filter(|&axis| !is_folded(axis)).collect();
            let kind = Kind::Reduce(Box::new(Fold { reducer, axes, positions: permute(&positions, &order) }));
            let node = graph.add_pending(stream, (permute(shape, &kept_order), dtype), kind, |graph, k| {
                (k == 0).then(|| operand(graph, &self.input(), shape, |layout| layout.permuted(&order)))
            });
            Self::new(graph, stream, node, Layout::dense_in(shape, &kept_order).permuted(&kept), self.checks().clone())
        }))
    }

    /// This array with `source` at `selection`, a slice of its elements as numbered in logical C order.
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
        let updated = self.with(|scheduler| {
            scheduler.make_room(stream, UPDATE);
            if selection.len() < self.len() / 4 {
                scheduler.start_gathers(self.id());
            }
            let graph = &mut scheduler.graph;
            let target = &graph[self.id()];
            let order = long_axes(shape, &target.layout.axis_order());
            let (base, layout) = (target.node, target.layout.permuted(&order));
            if !layout.is_contiguous() || layout.len() != graph[base].len() {
                return Err(target.layout.axis_order());
            }
            let spans = Region::covering(selection, shape).0;
            let kind = Kind::Update(Box::new(Region(order.iter().map(|&axis| spans[axis]).collect())));
            let node = graph.add_pending(stream, (layout.shape.clone(), dtype), kind, |graph, k| match k {
                0 => Some(Source::View(base, layout.clone())),
                1 => {
                    Some(operand(graph, source, &selection.shape, |source| aligned(source).permuted(&order).squeezed()))
                }
                _ => None,
            });
            let mut checks = checks_of(std::slice::from_ref(source));
            checks.add(self.checks());
            Ok(Self::new(graph, stream, node, Layout::dense_in(shape, &order), checks))
        });
        // A write needs a target that is all of its node, so any other is copied first.
        updated.or_else(|order| self.copied(&order).updated(selection, source))
    }
}
