//! The values of one device: pending ones with their operands, and stored ones with their memory.
//! It knows nothing of kernels. An operation only adds a node here.

mod backlog;
mod id;
mod lineage;
mod node;
mod slab;
mod spans;
mod store;
mod stream;
mod trace;
mod write;

pub(crate) use id::{NodeId, Stamp, TraceId, ViewId};
pub(crate) use lineage::{dependents, find_below, list_routines_above, risks};
pub(crate) use node::{AxisSet, Detail, Kind, MAX_OPERANDS, Node, Operand, Recipe, State};
pub(crate) use slab::{Slab, is_divisible, points};
pub(crate) use store::{FEW_VIEWS, Graph, Operation, Source, long_axes};
pub(crate) use stream::StreamRef;
pub(crate) use trace::Closed;
pub(crate) use write::{WORTH_SPARING, Written, copied_out, is_spared, is_wide};
