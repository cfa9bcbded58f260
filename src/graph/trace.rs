//! A *trace* is the body of a loop while it is recorded. Its nodes stand for every step, so they are never computed: they are
//! planned once, and then fail. They are its *placeholders*, its index, and all that depends on those.
//! Invariant: no node outside a trace depends on one inside.

use std::num::NonZeroU64;
use std::panic::Location;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::id::{NodeId, Stamp, TraceId, ViewId};
use super::node::{Kind, State};
use super::store::Graph;
use super::stream::StreamRef;
use super::write::{WORTH_SPARING, copied_out};
use crate::backend::Foreign;
use crate::dtype::DType;
use crate::error::Error;
use crate::failure::PendingChecks;
use crate::layout::{Layout, Shape};
use crate::runtime::Runtime;

/// A constant that loads nothing, and has at most so many cheap nodes, is computed again at each step.
const FEW_NODES: usize = 16;

/// A trace that needs nothing from outside any more.
pub(crate) struct Closed {
    /// The pending nodes that each step must store or run.
    pub targets: Vec<Stamp>,
    /// All pending nodes that those need, with themselves.
    pub nodes: Vec<NodeId>,
    /// For each node outside that they have read: a new view of all of it, and the placeholder that has taken its place.
    pub constants: Vec<(ViewId, Stamp)>,
    /// A new view of each outer loop's index that they use as it is.
    pub indices: Vec<ViewId>,
}

/// Stands for memory that a step may overwrite, or else one that it may not.
fn placeholder(runtime: &'static Runtime, is_lent: bool) -> State {
    State::Stored(Arc::new(if is_lent { runtime.borrowed(Arc::new(Foreign(0)), 0) } else { runtime.placeholder(0) }))
}

impl Graph {
    pub fn begin_trace(&mut self) -> TraceId {
        self.births += 1;
        TraceId(NonZeroU64::new(self.births).expect("it has been counted up"))
    }

    /// Adds a node that stands for any stored elements. The caller must give it a view.
    pub fn add_placeholder(&mut self, trace: TraceId, runtime: &'static Runtime, len: usize, dtype: DType) -> Stamp {
        let node = self.add_node(&Shape::filled(len, 1), dtype);
        self.set_state(node, placeholder(runtime, false));
        self.enter(node, trace);
        self.stamp(node)
    }

    /// Keeps the steps from overwriting a placeholder, if it is still there.
    pub fn protect(&mut self, stamp: Stamp, runtime: &'static Runtime) {
        if self.is_alive(stamp) {
            self.set_state(stamp.node, placeholder(runtime, true));
        }
    }

    /// Adds a pending node to a trace, and a view of all of it. Its elements are those of another view, in C order.
    pub fn add_traced_copy(
        &mut self,
        trace: TraceId,
        origin: (&StreamRef, &'static Location<'static>),
        view: ViewId,
    ) -> ViewId {
        let copy = self.add_copy(origin, self[view].node, &self[view].layout.squeezed());
        self.enter(self[copy].node, trace);
        copy
    }

    /// Makes a pending node that has no consumer differ between the steps.
    pub fn add_to_trace(&mut self, node: NodeId, trace: TraceId) {
        debug_assert!(self[node].recipe().is_some() && self[node].views.len() == self[node].names as usize);
        self.enter(node, trace);
    }

    /// Has each step run a node even if no result needs it, provided that it is traced. The loop's results get its checks.
    pub fn add_effect(&mut self, node: NodeId, checks: &PendingChecks) {
        if self[node].trace.is_some() {
            let view = self.add_view(node, Layout::dense(&[self[node].len]), None);
            self.effects.push((view, checks.clone()));
        }
    }

    pub fn effect_checks(&self, trace: TraceId) -> PendingChecks {
        let mut checks = PendingChecks::default();
        let own = self.effects.iter().filter(|(view, _)| self[self[*view].node].trace == Some(trace));
        own.for_each(|effect| checks.add(&effect.1));
        checks
    }

    pub fn is_alive(&self, stamp: Stamp) -> bool {
        self[stamp.node].birth == stamp.birth && !self[stamp.node].views.is_empty()
    }

    /// Leaves the nodes that can be computed.
    #[inline]
    pub fn skip_traced(&self, nodes: &mut Vec<Stamp>) {
        if !self.traced.is_empty() {
            nodes.retain(|stamp| self[stamp.node].trace.is_none());
        }
    }

    /// The trace whose index a node is.
    pub fn index_of(&self, node: NodeId) -> Option<TraceId> {
        self[node].trace.filter(|_| self[node].recipe().is_some_and(|recipe| recipe.views().next().is_none()))
    }

    /// A node's whole expression, if that is not worth storing: an unnamed generator such as `zeros`, or arithmetic on indices
    /// and its checks.
    fn recomputed(&self, node: NodeId) -> Option<Vec<NodeId>> {
        let (mut nodes, mut next) = (vec![node], 0);
        while let Some(&id) = nodes.get(next) {
            let (node, recipe) = (&self[id], self[id].recipe()?);
            let is_cheap = match recipe.kind {
                Kind::Map(_) | Kind::Check if node.len == 1 && node.dtype == DType::I64 => true,
                Kind::Map(op) => op.cost() <= 1 && node.names == 0,
                kind => kind == Kind::Indices && node.names == 0,
            };
            if !is_cheap || nodes.len() > FEW_NODES {
                return None;
            }
            nodes.extend(recipe.views().map(|view| self[view].node));
            next += 1;
        }
        Some(nodes)
    }

    /// A pending copy of a view, and the view's layout in that, if it is a small part of a node which would else be stored or copied
    /// for its sake.
    fn small_copy(
        &mut self,
        view: ViewId,
        first: &FxHashSet<NodeId>,
        origin: (&StreamRef, &'static Location<'static>),
    ) -> Option<(ViewId, Layout)> {
        let (id, node) = (self[view].node, &self[self[view].node]);
        let is_costly = first.contains(&id) || node.recipe().is_some_and(|recipe| recipe.kind.is_inlined());
        (is_costly && node.len >= WORTH_SPARING && self[view].layout.distinct().len() < node.len / 4).then(|| {
            let (source, moved) = copied_out(&self[view].layout);
            (self.add_copy(origin, id, &source), moved)
        })
    }

    /// Puts placeholders for all that some results, and the trace's effects, read from outside it. `first` is the loop's first state.
    /// A loop that `may_move` into another's body reads the indices of the loops around it as constants.
    pub fn close_trace(
        &mut self,
        (trace, may_move): (TraceId, bool),
        (first, results): (&[ViewId], &[ViewId]),
        origin: (&StreamRef, &'static Location<'static>),
    ) -> Closed {
        let (runtime, first) = (origin.0.runtime(), FxHashSet::from_iter(first.iter().map(|&view| self[view].node)));
        let wanted = results.iter().chain(self.effects.iter().map(|effect| &effect.0)).map(|&view| self[view].node);
        let wanted = wanted.filter(|&node| self[node].trace == Some(trace) && self[node].recipe().is_some());
        let targets = Vec::from_iter(wanted.map(|node| self.stamp(node)));
        let mut seen = FxHashSet::default();
        let mut nodes = Vec::from_iter(targets.iter().map(|target| target.node).filter(|&node| seen.insert(node)));
        let (mut constants, mut outside, mut stand_ins, mut next) = (Vec::new(), Vec::new(), FxHashMap::default(), 0);
        while let Some(&node) = nodes.get(next) {
            for view in Vec::from_iter(self.recipe(node).views()) {
                let operand = self[view].node;
                if self[operand].trace == Some(trace) {
                    nodes.extend((self[operand].recipe().is_some() && seen.insert(operand)).then_some(operand));
                } else if let Some(below) =
                    self.recomputed(operand).filter(|_| !may_move || self[operand].trace.is_none())
                {
                    outside.extend(below.into_iter().filter(|&own| seen.insert(own)));
                } else if let Some((copy, layout)) = self.small_copy(view, &first, origin) {
                    let stand_in = self.add_placeholder(trace, runtime, self[copy].layout.len(), self[operand].dtype);
                    constants.push((copy, stand_in));
                    self.move_view(view, stand_in.node, Some(layout));
                } else {
                    let stand_in = *stand_ins.entry(operand).or_insert_with(|| {
                        let (len, dtype) = (self[operand].len, self[operand].dtype);
                        let stand_in = self.add_placeholder(trace, runtime, len, dtype);
                        constants.push((self.add_view(operand, Layout::dense(&[len]), None), stand_in));
                        stand_in.node
                    });
                    self.move_view(view, stand_in, Some(self[view].layout.clone()));
                }
            }
            next += 1;
        }
        constants.iter().for_each(|&(_, stand_in)| self.protect(stand_in, runtime));
        let indices = Vec::from_iter(outside.iter().copied().filter(|&node| self.index_of(node).is_some()));
        let indices = indices.into_iter().map(|index| self.add_view(index, Layout::dense(&[]), None)).collect();
        nodes.append(&mut outside);
        Closed { targets, nodes, constants, indices }
    }

    /// Fails the nodes of a trace that arrays still keep alive. `error` is told where each was made, if it was in the body.
    pub fn end_trace(&mut self, trace: TraceId, error: impl Fn(Option<&'static Location<'static>>) -> Error) {
        for (view, checks) in std::mem::take(&mut self.effects) {
            if self[self[view].node].trace == Some(trace) {
                self.remove_view(view)
            } else {
                self.effects.push((view, checks))
            }
        }
        // Each node is listed at its birth.
        let own = self.traced.split_off(self.traced.partition_point(|stamp| stamp.birth < trace.0.get()));
        let mut others = Vec::new();
        for &stamp in own.iter().rev() {
            if !self.is_alive(stamp) {
                continue;
            } else if self[stamp.node].trace == Some(trace) {
                let error = error(self[stamp.node].recipe().map(|recipe| recipe.caller));
                self[stamp.node].trace = None;
                self.set_state(stamp.node, State::Failed(Box::new(error)));
            } else {
                others.push(stamp);
            }
        }
        self.traced.extend(others.into_iter().rev());
    }
}
