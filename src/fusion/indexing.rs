//! Records the nodes that move elements: joins, gathers, and the checks of their indices.

use std::panic::Location;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::graph::{Join, Kind};
use super::lane::Failure;
use super::record::{Source, long_axes};
use super::{Doubts, Handle, Input, Lane, Venue, Verdict};
use crate::dtype::{DType, Scalar};
use crate::error::{Error, Result};
use crate::ir::Fault;
use crate::layout::{Layout, Shape, c_order, checked_len, permute};
use crate::runtime::{Judge, Receipt};

/// Each point of a join tests all its pieces, so more than this are joined in stages.
const MAX_PIECES: usize = 8;

/// The codes that tell these operations apart in a backlog's history.
const JOIN: u8 = 0xf2;
const CHECK: u8 = 0xf3;
const GATHER: u8 = 0xf4;

/// What becomes of an index that is out of range.
pub(super) struct Stray {
    verdict: Verdict,
    axis: usize,
    place: &'static Location<'static>,
    len: usize,
    /// The stream that has run the check, if that is not the verdict's. Its work fails too.
    runner: OnceLock<Arc<Failure>>,
}

impl Stray {
    /// Notes who is about to launch the check.
    pub fn assign_to(&self, lane: &Lane) {
        if !Arc::ptr_eq(lane.failure(), self.verdict.stream()) {
            self.runner.get_or_init(|| lane.failure().clone());
        }
    }

    pub fn start(&self, receipt: Receipt) {
        self.verdict.start(Venue::Device(receipt));
        if self.runner.get().is_some() {
            self.verdict.stream().expect_from(receipt);
        }
    }
}

impl Judge for Stray {
    fn hear(&self, fault: Result<&Fault>) {
        let stray = |fault: &Fault| Error::OutOfRange {
            target: format!("axis {} at {}", self.axis, self.place),
            index: fault.index,
            len: self.len,
        };
        let error = fault.map_or_else(|error| error, stray);
        self.runner.get().inspect(|runner| runner.report(&error));
        self.verdict.fail(error);
    }
}

impl Lane {
    /// Pieces end to end along an axis. They agree on their other axes, and there is at least one.
    pub(crate) fn joined(&self, name: &'static str, pieces: &[Handle], axis: usize) -> Result<Handle> {
        let (mut shape, mut doubts) = (Shape::from_slice(pieces[0].shape()), Doubts::default());
        shape[axis] = pieces.iter().fold(0, |len: usize, piece| len.saturating_add(piece.shape()[axis]));
        checked_len(name, &shape, pieces[0].dtype())?;
        for piece in pieces {
            self.check_device(name, piece.lane())?;
            doubts.add(piece.doubts());
        }
        let (mut filled, empty): (Vec<_>, Vec<_>) = pieces.iter().cloned().partition(|piece| piece.len() > 0);
        if filled.is_empty() {
            return Ok(self.filled_after(pieces, &shape, Scalar::integer(pieces[0].dtype(), 0)));
        }
        while filled.len() > MAX_PIECES {
            filled = filled.chunks(MAX_PIECES).map(|pieces| self.join(pieces, axis, true)).collect();
        }
        Ok(self
            .descended(&empty, (&shape, pieces[0].dtype()), || self.join(&filled, axis, false).reissued(self, doubts)))
    }

    /// Without doubts.
    fn join(&self, pieces: &[Handle], axis: usize, is_stored: bool) -> Handle {
        if let [only] = pieces {
            return only.clone();
        }
        let mut shape = Shape::from_slice(pieces[0].shape());
        shape[axis] = pieces.iter().map(|piece| piece.shape()[axis]).sum();
        self.engine().with(|scheduler| {
            scheduler.make_room(self, JOIN);
            let graph = &mut scheduler.graph;
            let largest = pieces.iter().max_by_key(|piece| piece.len()).expect("there are pieces");
            let order = long_axes(&shape, &graph[largest.id()].layout.axis_order());
            let kind = Kind::Join(Join { axis: order.iter().take_while(|&&own| own != axis).count(), is_stored });
            let node = graph.add_pending(self, (permute(&shape, &order), largest.dtype()), kind, |graph, k| {
                let view = &graph[pieces.get(k)?.id()];
                Some(Source::View(view.node, view.layout.permuted(&order)))
            });
            Handle::new(graph, self, node, Layout::dense_in(&shape, &order), Doubts::default())
        })
    }
}

impl Handle {
    /// These `i64` indices, on a lane of their device. If one is not in `0..len` it becomes 0, and the result fails
    /// with an error that names the axis and the call.
    pub(crate) fn checked(&self, lane: &Lane, len: usize, (axis, place): (usize, &'static Location<'static>)) -> Self {
        if self.len() == 0 {
            return self.clone();
        }
        let (stray, mut doubts) =
            (Stray { verdict: lane.verdict(), axis, place, len, runner: OnceLock::new() }, self.doubts().clone());
        doubts.add(&stray.verdict.doubts());
        let (inputs, shape) = ([self.input(), Input::Scalar(Scalar::integer(DType::I64, len as i128))], self.shape());
        self.with(|scheduler| {
            scheduler.make_room(lane, CHECK);
            let (graph, order) = (&mut scheduler.graph, long_axes(shape, &c_order(shape.len())));
            let kind = Kind::Check(Arc::new(Mutex::new(Some(Arc::new(stray)))));
            let node = graph.add_pending(lane, (permute(shape, &order), DType::I64), kind, |graph, k| {
                Some(graph.source(inputs.get(k)?, shape, |layout| layout.permuted(&order)))
            });
            Self::new(graph, lane, node, Layout::dense(shape), doubts)
        })
    }

    /// The elements at some `i64` indices of an axis, whose place the indices' axes take. They should be in range.
    pub(crate) fn gathered(&self, name: &'static str, axis: usize, indices: &Self) -> Result<Self> {
        let (lane, (before, after)) = (self.lane(), (&self.shape()[..axis], &self.shape()[axis + 1..]));
        let (shape, mut doubts) = ([before, indices.shape(), after].concat(), self.doubts().clone());
        doubts.add(indices.doubts());
        if checked_len(name, &shape, self.dtype())? == 0 || self.len() == 0 {
            return Ok(lane.filled_after([self, indices], &shape, Scalar::integer(self.dtype(), 0)));
        }
        Ok(self.with(|scheduler| {
            scheduler.make_room(lane, GATHER);
            let (graph, order) = (&mut scheduler.graph, long_axes(&shape, &c_order(shape.len())));
            let node = graph.add_pending(lane, (permute(&shape, &order), self.dtype()), Kind::Gather, |graph, k| {
                let view = &graph[[indices, self].get(k)?.id()];
                let mut layout = view.layout.clone();
                if k == 0 {
                    after.iter().for_each(|_| layout.insert_axis(layout.rank()));
                    return Some(Source::View(view.node, layout.broadcast(&shape).permuted(&order)));
                }
                layout.index_axis(axis, 0);
                indices.shape().iter().for_each(|_| layout.insert_axis(axis));
                let mut layout = layout.permuted(&order);
                layout.shape.push(view.layout.shape[axis]);
                layout.strides.push(view.layout.strides[axis]);
                Some(Source::View(view.node, layout))
            });
            Self::new(graph, lane, node, Layout::dense(&shape), doubts)
        }))
    }
}
