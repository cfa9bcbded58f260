//! What a node is, and a view of one.

use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::id::{NodeId, ViewId};
use super::spans::Spans;
use super::stream::StreamRef;
use crate::dtype::{DType, Scalar};
use crate::error::Error;
use crate::failure::IndexCheck;
use crate::ir::{Op, Reducer};
use crate::layout::{Layout, Region, Shape, Strides};
use crate::runtime::Allocation;

/// One bit for each axis of a shape.
pub(crate) type AxisSet = u32;

/// Folds `axes` of an operand. `positions` number its elements for a reducer that locates.
#[derive(Clone)]
pub(crate) struct Fold {
    pub reducer: Reducer,
    pub axes: AxisSet,
    pub positions: Strides,
}

#[derive(Clone, Copy)]
pub(crate) struct Join {
    pub axis: usize,
    /// Whether it is a stage of a larger join, and so never inlined.
    pub is_stored: bool,
}

#[derive(Clone)]
pub(crate) enum Kind {
    /// The operands have the node's shape.
    Map(Op),
    /// Each element's own number.
    Indices,
    Reduce(Box<Fold>),
    /// The first operand, which is all of a node, with a region replaced by the second.
    Update(Box<Region>),
    /// The operands end to end along an axis. On that one they may have length 1.
    Join(Join),
    /// The first operand's indices, with 0 for those that are not below the second, a scalar. Only one kernel reports a
    /// stray index, so whichever computes this node first must compute all of it. That one takes the check out.
    Check(Arc<Mutex<Option<Arc<IndexCheck>>>>),
    /// The second operand at the first one's indices. It broadcasts to the node's shape, but for the indexed axis, which is its last.
    Gather,
}

impl Kind {
    /// Whether it can be computed inside its consumers.
    pub fn is_inlined(&self) -> bool {
        !matches!(self, Self::Reduce(_) | Self::Update(_) | Self::Join(Join { is_stored: true, .. }))
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Operand {
    View(ViewId),
    Scalar(Scalar),
}

/// How a pending node is computed.
pub(crate) struct Recipe {
    pub kind: Kind,
    pub operands: SmallVec<[Operand; 3]>,
    /// The stream that has recorded it.
    pub stream: StreamRef,
}

impl Recipe {
    pub fn view(&self, operand: usize) -> Option<ViewId> {
        if let Operand::View(view) = self.operands[operand] { Some(view) } else { None }
    }

    pub fn views(&self) -> impl Iterator<Item = ViewId> + '_ {
        self.operands.iter().filter_map(|operand| if let Operand::View(view) = operand { Some(*view) } else { None })
    }
}

pub(crate) enum State {
    Pending(Recipe),
    Stored(Arc<Allocation>),
    Failed(Box<Error>),
    /// It has no elements, or its place is free.
    Empty,
}

/// A dense value in C order. A pending one has no axis of length 1.
pub(crate) struct Node {
    pub shape: Shape,
    pub dtype: DType,
    /// Its number in the order of recording.
    pub birth: u64,
    pub state: State,
    pub views: SmallVec<[ViewId; 4]>,
    /// The same views by their offsets, once a write has had to search more than `FEW_VIEWS`.
    pub(super) spans: Option<Box<Spans>>,
    /// How many of its views are arrays of the user's.
    pub names: u32,
    /// Whether a kernel has computed it on its way without storing it; and how often, if it could have been stored.
    pub is_used: bool,
    pub computed: u8,
}

impl Node {
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size of its elements, whether or not they are stored.
    pub fn bytes(&self) -> usize {
        self.len() * self.dtype.size()
    }

    pub fn recipe(&self) -> Option<&Recipe> {
        if let State::Pending(recipe) = &self.state { Some(recipe) } else { None }
    }

    /// Its memory, if only pending work keeps that alive.
    pub(super) fn orphaned_bytes(&self) -> usize {
        match &self.state {
            State::Stored(allocation) if self.names == 0 => allocation.bytes,
            _ => 0,
        }
    }
}

/// Some elements of a node: an array of the user's, or an operand of a pending node.
pub(crate) struct View {
    pub node: NodeId,
    pub layout: Layout,
    /// The node whose operand it is; `None` for an array of the user's.
    pub consumer: Option<NodeId>,
    /// Its place in the node's list.
    pub(super) place: usize,
}
