//! Records reads and writes of a block whose place is known only on the device. Its starts are folded into one index, by which
//! a gather or an indexed update moves all of its elements.

use std::sync::Arc;

use super::array::{Handle, Input};
use super::record::Recorder;
use super::tape::{Kept, KeptList, Rule};
use crate::dtype::{DType, Scalar};
use crate::error::OrPanic;
use crate::exec::Scheduler;
use crate::graph::{Detail, Kind, Operation, Source, WORTH_SPARING, long_axes};
use crate::ir::Op;
use crate::layout::{Layout, Region, Shape, c_order, permute};

/// An axis, and where a block starts on it: a 0-d `i64` array that has been [checked](Handle::checked).
pub(crate) type Start<'a> = (usize, &'a Handle);

fn axes_of(starts: &[Start<'_>]) -> Arc<[usize]> {
    starts.iter().map(|start| start.0).collect()
}

fn kept(starts: &[Start<'_>]) -> KeptList {
    starts.iter().map(|start| Kept::array(start.1)).collect()
}

/// Where a block lies among an array's elements.
struct Place {
    index: Handle,
    /// The block at index 0, with the array's axes.
    block: Layout,
    /// The number of indices, and how far each moves the block.
    jump: (usize, isize),
}

impl Place {
    /// The block with its axes in some order, and then the axis that the index moves along.
    fn layout(&self, order: &[usize]) -> Layout {
        let mut layout = self.block.permuted(order);
        layout.shape.push(self.jump.0);
        layout.strides.push(self.jump.1);
        layout
    }
}

impl Handle {
    /// For its elements in some layout. There is a start, and the block is not empty.
    #[track_caller]
    fn place(&self, layout: &Layout, starts: &[Start<'_>], shape: &[usize]) -> Place {
        let (mut block, last) = (Layout { shape: Shape::from_slice(shape), ..layout.clone() }, |axis: usize| {
            layout.shape[axis] - shape[axis]
        });
        if let [(axis, start)] = *starts {
            return Place { index: start.clone(), block, jump: (last(axis) + 1, layout.strides[axis]) };
        }
        let apply = |op: Op, left: &Handle, right: Input<'_>| {
            self.stream().map("index", op, &[left.input(), right], DType::I64).or_panic()
        };
        let number = |number: isize| Input::Scalar(Scalar::integer(DType::I64, number as i128));
        let (mut index, mut ahead, mut behind) = (None, 0, 0);
        for &(axis, start) in starts {
            let stride = layout.strides[axis];
            *(if stride < 0 { &mut behind } else { &mut ahead }) += last(axis) * stride.unsigned_abs();
            let term = if stride == 1 { start.clone() } else { apply(Op::Mul, start, number(stride)) };
            index = Some(index.map_or_else(|| term.clone(), |sum| apply(Op::Add, &sum, term.input())));
        }
        let index = index.expect("there is a start");
        // An index has no sign, so it counts from the block that lies first in memory.
        block.offset -= behind;
        let index = if behind == 0 { index } else { apply(Op::Add, &index, number(behind as isize)) };
        Place { index, block, jump: (behind + ahead + 1, 1) }
    }

    fn is_a_large_expression(&self) -> bool {
        self.with(|Scheduler { graph, .. }| {
            let node = &graph[graph[self.id()].node];
            node.len >= WORTH_SPARING && node.recipe().is_some_and(|recipe| recipe.kind.is_inlined())
        })
    }

    /// The block of some shape, which is not empty. It starts at 0 on the axes that have no start.
    #[track_caller]
    pub(crate) fn block(&self, starts: &[Start<'_>], shape: &[usize]) -> Self {
        // One index for several axes cannot reach through a broadcast, so a large expression is narrowed an axis at a time.
        if let [first @ (axis, _), rest @ ..] = starts
            && !rest.is_empty()
            && self.is_a_large_expression()
        {
            let mut slab = self.dims().clone();
            slab[*axis] = shape[*axis];
            return self.block(&[*first], &slab).block(rest, shape);
        }
        let (layout, order) = (self.layout(), long_axes(shape, &c_order(shape.len())));
        let place = self.place(&layout, starts, shape);
        let add = |recorder: &mut Recorder<'_>| {
            let own = Some(&recorder.graph[self.id()]).filter(|own| own.layout == layout)?.node;
            let (operation, points) =
                (Operation::plain(Kind::Gather, permute(shape, &order), self.dtype()), permute(shape, &order));
            Some(recorder.add(operation, Layout::dense(shape), |graph, k| match (k, &graph[place.index.id()]) {
                (0, index) => Some(Source::View(index.node, index.layout.broadcast(&points))),
                (1, _) => Some(Source::View(own, place.layout(&order))),
                _ => None,
            }))
        };
        // Work that has started meanwhile may have moved the elements.
        let Some(mut block) = self.stream().try_record(|_| (), add) else { return self.block(starts, shape) };
        [self, &place.index].into_iter().for_each(|array| block.depend_on(array.checks()));
        block.noted([self], || (Rule::Block(axes_of(starts)), kept(starts)))
    }

    /// This array with a block replaced by `values`, which have its rank and are not empty.
    #[track_caller]
    pub(crate) fn with_block(&self, starts: &[Start<'_>], values: &Self) -> Self {
        let (shape, in_memory) = (self.shape(), self.layout().axis_order());
        let order = long_axes(shape, &in_memory);
        let (dense, own_order) = (Layout::dense_in(shape, &order), long_axes(values.shape(), &order));
        let (place, points) = (self.place(&dense, starts, values.shape()), permute(values.shape(), &own_order));
        let add = |recorder: &mut Recorder<'_>| {
            let target = &recorder.graph[self.id()];
            let (base, frame) = (target.node, target.layout.permuted(&order));
            if self.len() != recorder.graph[base].len || !frame.is_contiguous() {
                return None;
            }
            let detail = Detail::Indexed(Box::new((Region::whole(&frame.shape), place.layout(&own_order))));
            let kind = Kind::Update { is_wide: false };
            let operation = Operation { kind, detail, shape: frame.shape.clone(), dtype: self.dtype() };
            Some(recorder.add(operation, dense.clone(), |graph, k| {
                let (values, index) = (&graph[values.id()], &graph[place.index.id()]);
                match k {
                    0 => Some(Source::View(base, frame.clone())),
                    1 => Some(Source::View(values.node, values.layout.permuted(&own_order))),
                    2 => Some(Source::View(index.node, index.layout.broadcast(&points))),
                    _ => None,
                }
            }))
        };
        // A write needs a target that is all of its node, so any other is copied first.
        let Some(mut updated) = self.stream().try_record(|scheduler| scheduler.start_gathers(self.id()), add) else {
            return self.copied(&in_memory).with_block(starts, values);
        };
        [self, values, &place.index].into_iter().for_each(|array| updated.depend_on(array.checks()));
        let rule = || Rule::WriteBlock { axes: axes_of(starts), block: values.shape().into() };
        updated.noted([self, values], || (rule(), kept(starts)))
    }
}
