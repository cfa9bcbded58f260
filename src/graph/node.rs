//! What a node is, and a view of one.

use std::any::Any;
use std::panic::Location;
use std::sync::Arc;

use smallvec::SmallVec;

use super::id::{NodeId, StreamId, TraceId, ViewId};
use super::spans::Spans;

use crate::dtype::{DType, Scalar};
use crate::error::Error;
use crate::failure::IndexCheck;
use crate::ir::{Op, Reducer};
use crate::layout::{Layout, Region, Shape};
use crate::runtime::{Allocation, Overwrites, Routine};

/// The most operands of a node. An outline has 14 bits for their number.
pub(crate) const MAX_OPERANDS: usize = 10_000;

/// One bit for each axis of a shape.
pub(crate) type AxisSet = u32;

/// What a pending node does. It holds no length or offset, so it is the same in each step of a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The operands have the node's shape.
    Map(Op),
    /// Each element's own number.
    Indices,
    /// Folds some axes of its operand.
    Reduce(Reducer, AxisSet),
    /// The first operand, which is all of a node, with a region replaced by the second. An *indexed* one is narrow, and has a
    /// third operand: one index, broadcast to the second's shape, which says where in the region those values go.
    Update { is_wide: bool },
    /// The operands end to end along an axis. On that one they may have length 1. A stage of a larger join `is_stored`.
    Join { axis: u8, is_stored: bool },
    /// The first operand's indices, with 0 for those that are not below the second, a scalar.
    Check,
    /// The second operand at the first one's indices. It broadcasts to the node's shape, but for the indexed axis, which is its last.
    Gather,
    /// What a [`Routine`] makes of the operands, once they are stored.
    Call(Overwrites),
}

impl Kind {
    /// A number below 2⁴⁴ that no other kind has.
    #[inline]
    pub fn code(self) -> u64 {
        let (variant, fields) = match self {
            Self::Map(op) => (0, op as u64),
            Self::Indices => (1, 0),
            Self::Reduce(reducer, axes) => (2, u64::from(axes) << 8 | reducer as u64),
            Self::Update { is_wide } => (3, is_wide.into()),
            Self::Join { axis, is_stored } => (4, u64::from(axis) << 1 | u64::from(is_stored)),
            Self::Check => (5, 0),
            Self::Gather => (6, 0),
            Self::Call(Overwrites { operands, is_in_place }) => (7, u64::from(operands) << 1 | u64::from(is_in_place)),
        };
        fields << 3 | variant
    }

    /// Whether it can be computed inside its consumers.
    pub fn is_inlined(self) -> bool {
        !matches!(self, Self::Reduce(..) | Self::Update { .. } | Self::Join { is_stored: true, .. } | Self::Call(_))
    }

    /// Whether it may fail of itself. A result that needs none of its elements still waits for that.
    pub fn is_risk(self) -> bool {
        matches!(self, Self::Check | Self::Call(_))
    }
}

/// What some kinds need beside their operands.
pub(crate) enum Detail {
    None,
    /// How a reducer that locates numbers its operand's elements.
    Positions(Box<Layout>),
    /// What an update replaces.
    Region(Box<Region>),
    /// The region of an indexed update, and the elements that it replaces at index 0. The index moves those along their last axis.
    Indexed(Box<(Region, Layout)>),
    /// Only one kernel reports a stray index, so whichever computes the node first must compute all of it. That one takes
    /// the check, and leaves `None`.
    Check(Arc<IndexCheck>),
    Routine(Arc<dyn Routine>),
    /// Of a traced call, in place of a routine: an inner loop, ready to run.
    Loop(Arc<dyn Any + Send + Sync>),
    /// Of a traced call on another, which has overwritten several operands: it is the one of this number afterwards.
    Outcome(usize),
}

impl Detail {
    /// For a node that computes the same again. A stray index has been reported by then.
    pub fn repeated(&self) -> Self {
        match self {
            Self::None | Self::Check(_) => Self::None,
            Self::Positions(positions) => Self::Positions(positions.clone()),
            Self::Region(region) => Self::Region(region.clone()),
            Self::Indexed(indexed) => Self::Indexed(indexed.clone()),
            Self::Routine(routine) => Self::Routine(routine.clone()),
            Self::Loop(inner) => Self::Loop(inner.clone()),
            Self::Outcome(number) => Self::Outcome(*number),
        }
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
    pub detail: Detail,
    pub operands: SmallVec<[Operand; 3]>,
    /// The stream that has recorded it, and the user's call.
    pub stream: StreamId,
    pub caller: &'static Location<'static>,
}

impl Recipe {
    pub fn region(&self) -> &Region {
        match &self.detail {
            Detail::Region(region) => region,
            Detail::Indexed(indexed) => &indexed.0,
            _ => unreachable!("the node is an update"),
        }
    }

    pub fn positions(&self) -> &Layout {
        match &self.detail {
            Detail::Positions(positions) => positions,
            Detail::Indexed(indexed) => &indexed.1,
            _ => unreachable!("the node is a reducer that locates, or an indexed update"),
        }
    }

    #[inline]
    pub fn is_indexed_write(&self) -> bool {
        matches!(self.detail, Detail::Indexed(_))
    }

    pub fn routine(&self) -> &dyn Routine {
        if let Detail::Routine(routine) = &self.detail { &**routine } else { unreachable!("the node is a call") }
    }

    #[inline]
    pub fn view(&self, operand: usize) -> Option<ViewId> {
        if let Operand::View(view) = self.operands[operand] { Some(view) } else { None }
    }

    #[inline]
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
    pub len: usize,
    pub dtype: DType,
    /// Its number in the order of recording.
    pub birth: u64,
    pub state: State,
    /// The innermost [trace](super::trace) whose steps it differs between.
    pub trace: Option<TraceId>,
    /// Its memory stays with the node's place, unless it has grown large.
    pub views: Vec<ViewId>,
    /// The same views by their offsets, once a write has had to search more than `FEW_VIEWS`.
    pub(super) spans: Option<Box<Spans>>,
    /// How many of its views are arrays of the user's.
    pub names: u32,
    /// Whether a kernel has computed it on its way without storing it; and how often, if it could have been stored.
    pub is_used: bool,
    pub computed: u8,
}

impl Node {
    /// The size of its elements, whether or not they are stored.
    pub fn bytes(&self) -> usize {
        self.len * self.dtype.size()
    }

    #[inline]
    pub fn recipe(&self) -> Option<&Recipe> {
        if let State::Pending(recipe) = &self.state { Some(recipe) } else { None }
    }

    #[inline]
    pub fn allocation(&self) -> Option<&Arc<Allocation>> {
        if let State::Stored(allocation) = &self.state { Some(allocation) } else { None }
    }

    pub fn failure(&self) -> Option<&Error> {
        if let State::Failed(error) = &self.state { Some(error) } else { None }
    }

    /// Its memory, if only pending work keeps that alive.
    #[inline]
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
    /// Whether it is known to be all of a pending node, in that one's shape and order.
    pub is_whole: bool,
    /// Its place in the node's list.
    pub(super) place: usize,
}
