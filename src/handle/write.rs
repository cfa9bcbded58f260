//! Records writes to a part of an array.

use std::borrow::Cow;

use super::array::{Handle, Input};
use super::record::Recorder;
use super::tape::{KeptList, Rule, note};
use crate::error::Result;
use crate::graph::{Detail, Kind, Operation, Source, ViewId, is_wide, long_axes};
use crate::ir::Op;
use crate::layout::{Layout, Region};

impl Handle {
    /// This array with `source` at `selection`, a slice of its elements as numbered in logical C order.
    #[track_caller]
    pub(crate) fn updated(&self, selection: &Layout, source: &Input<'_>) -> Result<Self> {
        let mut updated = self.untracked_update(selection, source)?;
        let inputs = [Some(self).filter(|own| selection.len() < own.len()), source.handle()];
        if selection.len() > 0 && inputs.iter().flatten().any(|input| input.is_tracked()) {
            note(&mut [&mut updated], &inputs, Rule::Update(selection.clone().into()), KeptList::new());
        }
        Ok(updated)
    }

    #[track_caller]
    #[inline]
    fn untracked_update(&self, selection: &Layout, source: &Input<'_>) -> Result<Self> {
        let (stream, len) = (self.stream(), selection.len());
        source.handle().map_or(Ok(()), |source| stream.check_device("assign", source.stream()))?;
        if len == self.len() {
            return Ok(self.replaced(selection, source));
        } else if len == 0 {
            return Ok(self.clone());
        }
        let updated = stream.try_record(
            |scheduler| {
                if len < self.len() / 4 {
                    scheduler.start_gathers(self.id());
                }
            },
            |recorder| {
                self.add_plain_update(recorder, selection, source)
                    .or_else(|| self.add_update(recorder, selection, source))
            },
        );
        // A write needs a target that is all of its node, so any other is copied first.
        let Some(mut updated) = updated else {
            return self.copied(&self.layout().axis_order()).untracked_update(selection, source);
        };
        source.handle().into_iter().chain([self]).for_each(|array| updated.depend_on(array.checks()));
        Ok(updated)
    }

    /// The same where the selection has all elements.
    #[track_caller]
    fn replaced(&self, selection: &Layout, source: &Input<'_>) -> Self {
        let aligned = |layout: &mut Layout| {
            *layout = match self.len() {
                0 => Layout::dense(self.shape()),
                _ => Region::align(&layout.broadcast(&selection.shape), selection, self.shape()),
            };
        };
        let source = match source {
            Input::Array(handle) => Input::Array(Cow::Owned(handle.rearranged(aligned))),
            Input::Scalar(scalar) => Input::Scalar(*scalar),
        };
        self.stream().elementwise(Op::Cast, &[source], self.dims(), Some(&self.layout().axis_order()), self.dtype())
    }

    /// The usual case: the array lies in C order and has no axis of length 1, and the selection runs forward.
    #[inline]
    fn add_plain_update(&self, recorder: &mut Recorder<'_>, selection: &Layout, source: &Input<'_>) -> Option<ViewId> {
        let target = &recorder.graph[self.id()];
        if !(target.is_whole
            || self.is_plain() && self.len() == recorder.graph[target.node].len && target.layout.is_contiguous())
        {
            return None;
        }
        let region = Region::of_slice(selection, self.shape())?;
        let kind = Kind::Update { is_wide: is_wide(&region, self.len()) };
        let node = recorder.begin((kind, Detail::Region(Box::new(region))), self.dims(), self.dtype());
        recorder.add_input(node, &self.input());
        match source.handle().filter(|array| *array.dims() != selection.shape || selection.shape.shortest() < 2) {
            Some(array) => {
                recorder.add_changed(node, array, |own, new| *new = own.broadcast(&selection.shape).squeezed())
            }
            None => recorder.add_input(node, source),
        }
        Some(recorder.graph.add_whole_view(node))
    }

    /// `None` if the array is not all of its node.
    fn add_update(&self, recorder: &mut Recorder<'_>, selection: &Layout, source: &Input<'_>) -> Option<ViewId> {
        let (shape, target) = (self.shape(), &recorder.graph[self.id()]);
        let order = long_axes(shape, &target.layout.axis_order());
        let (base, layout) = (target.node, target.layout.permuted(&order));
        if self.len() != recorder.graph[base].len || !layout.is_contiguous() {
            return None;
        }
        let spans = Region::covering(selection, shape).0;
        let region = Region(order.iter().map(|&axis| spans[axis]).collect());
        let (kind, dtype) = (Kind::Update { is_wide: is_wide(&region, self.len()) }, self.dtype());
        let operation =
            Operation { kind, detail: Detail::Region(Box::new(region)), shape: layout.shape.clone(), dtype };
        Some(recorder.add(operation, Layout::dense_in(shape, &order), |graph, k| match (k, source) {
            (0, _) => Some(Source::View(base, layout.clone())),
            (1, Input::Array(handle)) => {
                let values = Region::align(&graph[handle.id()].layout.broadcast(&selection.shape), selection, shape);
                Some(Source::View(graph[handle.id()].node, values.permuted(&order).squeezed()))
            }
            (1, Input::Scalar(scalar)) => Some(Source::Scalar(*scalar)),
            _ => None,
        }))
    }
}
