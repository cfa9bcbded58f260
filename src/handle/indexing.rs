//! Records the nodes that move elements: joins, gathers, and the checks of their indices.

use std::sync::Arc;

use smallvec::smallvec;

use super::array::{Handle, Input};
use super::caller::Caller;
use super::record::{checks_of, operand};
use super::stream::StreamState;
use super::tape::{Kept, Rule, note};
use crate::dtype::{DType, Scalar};
use crate::error::{Error, Result};
use crate::failure::{Complaint, IndexCheck, PendingChecks};
use crate::graph::{Detail, Graph, Kind, Operation, Source, long_axes};
use crate::layout::{Layout, Shape, broadcast_shapes, c_order, checked_len, permute};

/// Each point of a join tests all its pieces, so more than this are joined in stages.
const MAX_PIECES: usize = 8;

impl StreamState {
    /// Pieces end to end along an axis. They agree on their other axes, and there is at least one.
    #[track_caller]
    pub(crate) fn joined(&self, name: &'static str, pieces: &[Handle], axis: usize) -> Result<Handle> {
        let (_caller, mut shape) = (Caller::pin(), Shape::from_slice(pieces[0].shape()));
        shape[axis] = pieces.iter().fold(0, |len: usize, piece| len.saturating_add(piece.shape()[axis]));
        checked_len(name, &shape, pieces[0].dtype())?;
        pieces.iter().try_for_each(|piece| self.check_device(name, piece.stream()))?;
        let checks = checks_of(pieces);
        let (mut filled, empty): (Vec<_>, Vec<_>) = pieces.iter().cloned().partition(|piece| piece.len() > 0);
        if filled.is_empty() {
            return Ok(self.filled_after(pieces, &shape, Scalar::integer(pieces[0].dtype(), 0)));
        }
        while filled.len() > MAX_PIECES {
            filled = filled.chunks(MAX_PIECES).map(|pieces| self.join(pieces, axis, true)).collect();
        }
        let mut joined = self
            .descended(&empty, (&shape, pieces[0].dtype()), || self.join(&filled, axis, false).reissued(self, checks));
        if pieces.iter().any(Handle::is_tracked) {
            let rule = Rule::Join(axis, pieces.iter().map(|piece| piece.shape()[axis]).collect());
            note(&mut [&mut joined], &Vec::from_iter(pieces.iter().map(Some)), rule, smallvec![]);
        }
        Ok(joined)
    }

    /// The caller gives the result its pieces' pending checks.
    fn join(&self, pieces: &[Handle], axis: usize, is_stored: bool) -> Handle {
        if let [only] = pieces {
            return only.clone();
        }
        let mut shape = Shape::from_slice(pieces[0].shape());
        shape[axis] = pieces.iter().map(|piece| piece.shape()[axis]).sum();
        self.record(PendingChecks::default(), |graph| {
            let largest = pieces.iter().max_by_key(|piece| piece.len()).expect("there are pieces");
            let order = long_axes(&shape, &graph[largest.id()].layout.axis_order());
            let kind = Kind::Join { axis: order.iter().take_while(|&&own| own != axis).count() as u8, is_stored };
            let operation = Operation::plain(kind, permute(&shape, &order), largest.dtype());
            (operation, Layout::dense_in(&shape, &order), move |graph: &Graph, k: usize| {
                let view = &graph[pieces.get(k)?.id()];
                Some(Source::View(view.node, view.layout.permuted(&order)))
            })
        })
    }
}

impl Handle {
    /// The elements from `cut` on along an axis, and then those before. Neither part is empty.
    #[track_caller]
    pub(crate) fn rotated(&self, axis: usize, cut: usize) -> Self {
        let rotated = self.stream().record_from([self], |recorder| {
            let (shape, len) = (self.shape(), self.shape()[axis]);
            let order = (!self.is_plain()).then(|| long_axes(shape, &recorder.graph[self.id()].layout.axis_order()));
            let own_axis = order.as_ref().map_or(axis, |order| order.iter().take_while(|&&own| own != axis).count());
            let (kind, own_shape) = (
                Kind::Join { axis: own_axis as u8, is_stored: false },
                order.as_ref().map(|order| permute(shape, order)),
            );
            let node = recorder.begin((kind, Detail::None), own_shape.as_ref().unwrap_or(self.dims()), self.dtype());
            for (start, len) in [(cut, len - cut), (0, cut)] {
                recorder.add_changed(node, self, |own, new| {
                    match &order {
                        None => new.clone_from(own),
                        Some(order) => *new = own.permuted(order),
                    }
                    new.narrow(own_axis, start, len);
                });
            }
            match &order {
                None => recorder.graph.add_whole_view(node),
                Some(order) => recorder.graph.add_view(node, Layout::dense_in(shape, order), None),
            }
        });
        rotated.noted([self], || (Rule::Rotate(axis, cut), smallvec![]))
    }

    /// These `i64` indices, on a stream of their device. If one is not in `0..len` it becomes 0, and the result fails
    /// with an error that names the axis and the call.
    #[track_caller]
    pub(crate) fn checked(&self, stream: &StreamState, len: usize, axis: usize) -> Self {
        self.checked_as(stream, ("axis", axis, len))
    }

    /// The same for numbers of the elements of a shape that has so many.
    #[track_caller]
    pub(crate) fn checked_number(&self, len: usize) -> Self {
        self.checked_as(self.stream(), ("the flattened shape's axis", 0, len))
    }

    /// The same for the start of a block, which has so many places on its axis.
    #[track_caller]
    pub(crate) fn checked_start(&self, stream: &StreamState, places: usize, axis: usize) -> Self {
        self.checked_as(stream, ("the starts of a block on axis", axis, places))
    }

    #[track_caller]
    fn checked_as(&self, stream: &StreamState, (subject, axis, len): (&'static str, usize, usize)) -> Self {
        self.checked_for(stream, len, Complaint::Index { subject, axis, len, place: Caller::location() })
    }

    /// This `i64` code, which fails with the error that `decode` makes of it unless it is 0.
    #[track_caller]
    pub(crate) fn checked_code(&self, decode: impl Fn(i64) -> Error + Send + Sync + 'static) -> Self {
        self.checked_for(self.stream(), 1, Complaint::Coded(Box::new(decode)))
    }

    #[track_caller]
    fn checked_for(&self, stream: &StreamState, len: usize, complaint: Complaint) -> Self {
        if self.len() == 0 {
            return self.clone();
        }
        let (result, mut checks) = (stream.new_check(), self.checks().clone());
        checks.add(&result.checks());
        let detail = Detail::Check(Arc::new(IndexCheck::new(result, complaint)));
        let (inputs, shape) = ([self.input(), Input::Scalar(Scalar::integer(DType::I64, len as i128))], self.shape());
        let order = long_axes(shape, &c_order(shape.len()));
        let operation = Operation { kind: Kind::Check, detail, shape: permute(shape, &order), dtype: DType::I64 };
        let sources = |graph: &Graph, k: usize| Some(operand(graph, inputs.get(k)?, shape, &order));
        stream.record(checks, |_| (operation, Layout::dense(shape), sources))
    }

    /// The elements at some `i64` indices of an axis, whose place the indices' axes take. They should be in range.
    #[track_caller]
    pub(crate) fn gathered(&self, name: &'static str, axis: usize, indices: &Self) -> Result<Self> {
        let (before, after) = (&self.shape()[..axis], &self.shape()[axis + 1..]);
        let shape = [before, indices.shape(), after].concat();
        let gathered = self.gather(name, (axis, indices.shape().len()), indices, &shape, after.len())?;
        Ok(gathered.noted([self], || (Rule::Gather { axis, is_along: false }, smallvec![Kept::array(indices)])))
    }

    /// As [`gathered`](Self::gathered), for indices of the same rank, which broadcast with it on the other axes.
    #[track_caller]
    pub(crate) fn gathered_along(&self, name: &'static str, axis: usize, indices: &Self) -> Result<Self> {
        let mut shape = Shape::from_slice(self.shape());
        shape[axis] = 1;
        let gathered = self.gather(name, (axis, 1), indices, &broadcast_shapes(name, &shape, indices.shape())?, 0)?;
        Ok(gathered.noted([self], || (Rule::Gather { axis, is_along: true }, smallvec![Kept::array(indices)])))
    }

    /// `axis` becomes `rank` axes of `shape`. The indices broadcast to all of that but its last `trailing` axes.
    #[track_caller]
    fn gather(
        &self,
        name: &'static str,
        (axis, rank): (usize, usize),
        indices: &Self,
        shape: &[usize],
        trailing: usize,
    ) -> Result<Self> {
        let stream = self.stream();
        if checked_len(name, shape, self.dtype())? == 0 || self.len() == 0 {
            return Ok(stream.filled_after([self, indices], shape, Scalar::integer(self.dtype(), 0)));
        }
        let order = long_axes(shape, &c_order(shape.len()));
        let sources = |graph: &Graph, k: usize| {
            let view = &graph[[indices, self].get(k)?.id()];
            let mut layout = view.layout.clone();
            if k == 0 {
                (0..trailing).for_each(|_| layout.insert_axis(layout.rank()));
                return Some(Source::View(view.node, layout.broadcast(shape).permuted(&order)));
            }
            layout.index_axis(axis, 0);
            (0..rank).for_each(|_| layout.insert_axis(axis));
            let mut layout = layout.permuted(&order);
            layout.shape.push(view.layout.shape[axis]);
            layout.strides.push(view.layout.strides[axis]);
            Some(Source::View(view.node, layout))
        };
        let operation = Operation::plain(Kind::Gather, permute(shape, &order), self.dtype());
        Ok(stream.record(checks_of([self, indices]), |_| (operation, Layout::dense(shape), sources)))
    }
}
