//! The names of nodes and views. A place is reused once its node or view is gone.

use std::num::NonZeroU64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeId(pub(super) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ViewId(pub(super) u32);

/// The number of a stream's timeline, which no other stream has while that one lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StreamId(pub(super) u32);

/// Names the tracing of one loop's body. One that has begun later is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TraceId(pub(super) NonZeroU64);

impl StreamId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Names a node even after its place has gone to another. Sorts from the oldest to the youngest.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    pub birth: u64,
    pub node: NodeId,
}
