//! Adds up the cotangent of one array from those of its uses.
//! Invariant: a use that has read a part of the array costs what that part holds.

use std::sync::Arc;

use super::value::Value;
use crate::error::OrPanic;
use crate::handle::Handle;
use crate::layout::{AxisOrder, Layout, Shape};

/// Overlapping windows are taken apart into at most so many slices.
const MAX_TAPS: usize = 64;

/// Which of an array's elements a use has read.
pub(super) enum Reach {
    All,
    /// A view, by the numbers of its elements.
    View(Arc<Layout>),
    /// Those at some indices of an axis.
    Rows(usize, Value),
    /// The same, for indices that have the array's axes.
    Along(usize, Value),
    /// Those at some numbers in the C order of so many leading axes.
    Points(usize, Value),
    /// A block, with its start on some axes.
    Block(Arc<[usize]>, Vec<Value>),
    /// Those that have these numbers.
    Numbers(Value),
}

pub(super) fn starts_of<'a>(axes: &[usize], starts: &'a [Value]) -> Vec<(usize, &'a Handle)> {
    axes.iter().zip(starts).map(|(&axis, start)| (axis, &start.0)).collect()
}

impl Reach {
    /// What it is in an array of `len` elements, if it is this in a view of that.
    pub fn through(self, view: Option<&Arc<Layout>>, len: usize, g: &Value) -> Self {
        match (self, view) {
            (reach, None) => reach,
            (Self::All, Some(view)) => Self::View(view.clone()),
            (reach, Some(view)) => Self::Numbers(reach.numbers(view, len, g)),
        }
    }

    /// The number in such an array of each element that is reached.
    fn numbers(self, view: &Layout, len: usize, g: &Value) -> Value {
        let all = || g.counting(len).rearranged(|layout| layout.clone_from(view));
        match self {
            Self::All => all(),
            Self::Rows(axis, indices) => all().select(axis, &indices),
            Self::Along(axis, indices) => Value(all().0.gathered_along("differentiate", axis, &indices.0).or_panic()),
            Self::Points(axes, points) => all().of::<i64>().pick_points(axes, &points.of()).into(),
            Self::Block(axes, starts) => Value(all().0.block(&starts_of(&axes, &starts), g.shape())),
            Self::Numbers(numbers) => numbers,
            Self::View(_) => unreachable!("no rule reaches a view of a view"),
        }
    }
}

pub(super) struct Total {
    shape: Shape,
    sum: Option<Value>,
    /// Parts wait for a cotangent of the whole, into which they can be added in place.
    parts: Vec<(Reach, Value)>,
    parts_len: usize,
}

impl Total {
    pub fn new(shape: &Shape) -> Self {
        Self { shape: shape.clone(), sum: None, parts: Vec::new(), parts_len: 0 }
    }

    pub fn add(&mut self, reach: Reach, g: Value) {
        if let Reach::All = reach {
            self.add_whole(g);
        } else {
            self.parts_len += g.len();
            self.parts.push((reach, g));
        }
        if self.sum.is_some() || 2 * self.parts_len >= self.shape.product() {
            self.add_parts();
        }
    }

    pub fn finish(&mut self) -> Option<Value> {
        self.add_parts();
        self.sum.take()
    }

    fn add_whole(&mut self, g: Value) {
        let g = if g.shape() == &self.shape[..] { g } else { g.reshape(&self.shape) };
        self.sum = Some(if let Some(sum) = self.sum.take() { sum + g } else { g });
    }

    /// Replaces the sum, seen in some shape, with what `change` makes of it.
    fn change(&mut self, frame: &[usize], g: &Value, change: impl FnOnce(Value) -> Value) {
        let sum = self.sum.take().map_or_else(|| g.filled(frame, 0.0), |sum| sum.reshape(frame));
        self.sum = Some(change(sum).reshape(&self.shape));
    }

    fn add_parts(&mut self) {
        if self.parts.is_empty() {
            return;
        }
        let (shape, len) = (self.shape.clone(), self.shape.product());
        for (reach, g) in std::mem::take(&mut self.parts) {
            match reach {
                Reach::All => self.add_whole(g),
                Reach::View(view) => self.add_view(&view, g),
                Reach::Rows(axis, index) if index.len() == 1 => {
                    let block = [&shape[..axis], &[1], &shape[axis + 1..]].concat();
                    self.add_block(&[axis], &[index.reshape(&[])], g.reshape(&block));
                }
                Reach::Rows(axis, indices) => self.change(&shape, &g, |sum| sum.scatter_add(axis, &indices, &g)),
                Reach::Block(axes, starts) => self.add_block(&axes, &starts, g),
                Reach::Along(..) | Reach::Points(..) | Reach::Numbers(_) => {
                    let numbers = reach.numbers(&Layout::dense(&shape), len, &g);
                    self.change(&[len], &g, |sum| sum.scatter_add(0, &numbers, &g));
                }
            }
        }
        self.parts_len = 0;
    }

    fn add_block(&mut self, axes: &[usize], starts: &[Value], g: Value) {
        let starts = starts_of(axes, starts);
        self.change(&self.shape.clone(), &g, |sum| {
            Value(sum.0.with_block(&starts, &(Value(sum.0.block(&starts, g.shape())) + &g).0))
        });
    }

    fn add_view(&mut self, view: &Layout, g: Value) {
        // A view that repeats nothing, has no axis of length 1, and runs forward from its slowest axis on.
        let repeated = (0..view.rank()).filter(|&axis| view.strides[axis] == 0 && view.shape[axis] > 1);
        let (g, mut view) = (g.sum(repeated.fold(0, |set, axis| set | 1 << axis)), view.distinct());
        let flipped = AxisOrder::from_iter((0..view.rank()).filter(|&axis| view.strides[axis] < 0));
        let mut order = AxisOrder::from_iter((0..view.rank()).filter(|&axis| view.shape[axis] > 1));
        order.sort_by_key(|&axis| std::cmp::Reverse(view.strides[axis].abs()));
        let arrange = |layout: &mut Layout| {
            flipped.iter().for_each(|&axis| layout.flip(axis));
            *layout = layout.permuted(&order);
        };
        arrange(&mut view);
        let (g, len) = (g.rearranged(arrange), self.shape.product());
        if view.len() == len && view.is_contiguous() {
            return self.add_whole(g);
        }
        let merged = view.merged();
        let as_slice = |view, frame: Shape| Some((slice_of(view, &frame)?, frame));
        if let Some((slice, frame)) =
            as_slice(&view, self.shape.clone()).or_else(|| as_slice(&merged, frame_for(&merged, len)))
        {
            return self.add_slice(&frame, &slice, g.reshape(&slice.shape));
        }
        match (0..view.rank()).min_by_key(|&axis| view.shape[axis]) {
            Some(axis) if view.len() > len && view.len() / len < MAX_TAPS && view.shape[axis] <= MAX_TAPS => {
                for index in 0..view.shape[axis] {
                    let mut tap = view.clone();
                    tap.index_axis(axis, index);
                    self.add_view(&tap, g.rearranged(|layout| layout.index_axis(axis, index)));
                }
            }
            _ => {
                let numbers = Reach::All.numbers(&view, len, &g);
                self.change(&[len], &g, |sum| sum.scatter_add(0, &numbers, &g));
            }
        }
    }

    /// A large slice is padded, so that all those of a stencil fuse into one kernel. A small one is added in place.
    fn add_slice(&mut self, frame: &Shape, slice: &Layout, g: Value) {
        let dense = Layout::dense(frame);
        if 2 * slice.len() < dense.len() || slice.strides != dense.strides {
            return self.change(frame, &g, |sum| {
                let part = Value(sum.0.part(slice)) + &g;
                sum.updated(slice, part)
            });
        }
        let pad = |g: Value, axis: usize| {
            let start = slice.offset / dense.strides[axis] as usize % frame[axis];
            g.padded(axis, [start, frame[axis] - start - slice.shape[axis]], 0.0)
        };
        self.add_whole((0..frame.len()).rev().fold(g, pad));
    }
}

/// A view whose strides fall, as a slice of a dense frame with one axis for each of that's.
fn slice_of(view: &Layout, frame: &[usize]) -> Option<Layout> {
    let (mut slice, mut axes) = (Layout { offset: view.offset, ..Layout::dense(frame) }, view.axes().peekable());
    for (axis, &frame_len) in frame.iter().enumerate() {
        let unit = slice.strides[axis];
        let (len, stride) = axes.next_if(|own| own.1 >= unit && frame_len > 1).unwrap_or((1, unit));
        let last = view.offset / unit as usize % frame_len + (len - 1) * (stride / unit) as usize;
        if stride % unit != 0 || last >= frame_len {
            return None;
        }
        (slice.shape[axis], slice.strides[axis]) = (len, stride);
    }
    axes.next().is_none().then_some(slice)
}

/// A shape for `len` elements that such a view may be a slice of: it has an axis for each stride that divides the one before.
fn frame_for(view: &Layout, mut len: usize) -> Shape {
    let mut frame = Shape::new();
    for stride in view.strides.iter().map(|&stride| stride as usize) {
        if stride > 1 && len.is_multiple_of(stride) {
            frame.push(len / stride);
            len = stride;
        }
    }
    frame.push(len);
    frame
}
