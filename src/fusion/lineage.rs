//! Passes on the failure of an operand whose elements a result does not need, and so would never compute.

use rustc_hash::FxHashSet;

use super::graph::{Graph, Kind, NodeId, State};
use super::plan::Cause;
use super::{Doubts, Handle, Lane};
use crate::dtype::{DType, Scalar};
use crate::error::Result;
use crate::layout::{Layout, c_order};

impl Graph {
    /// The wanted ones among a node and all that it depends on. It does not look below those.
    pub fn find_below(&self, node: NodeId, is_wanted: impl Fn(NodeId) -> bool) -> Vec<NodeId> {
        let (mut found, mut seen, mut stack) = (Vec::new(), FxHashSet::default(), vec![node]);
        while let Some(node) = stack.pop() {
            if is_wanted(node) {
                found.push(node);
            } else if let Some(recipe) = self[node].recipe() {
                stack.extend(recipe.views().map(|view| self[view].node).filter(|&node| seen.insert(node)));
            }
        }
        found
    }

    /// The failed nodes and the pending checks among a node and all that it depends on.
    pub fn risks(&self, node: NodeId) -> Vec<NodeId> {
        self.find_below(node, |node| match &self[node].state {
            State::Pending(recipe) => matches!(recipe.kind, Kind::Check(_)),
            state => matches!(state, State::Failed(_)),
        })
    }
}

impl Handle {
    /// Starts the checks that it depends on, so that its doubts get their verdicts, and returns a failure that is known.
    pub(super) fn probe(&self) -> Result<()> {
        self.with(|scheduler| {
            let risks = |graph: &Graph| graph.risks(graph[self.id()].node).into_iter();
            scheduler.evaluate(Cause::Read, |graph, targets| {
                targets.extend(risks(graph).map(|node| graph.stamp(node)).filter(|&stamp| graph.is_pending(stamp)));
            });
            risks(&scheduler.graph).try_for_each(|node| match &scheduler.graph[node].state {
                State::Failed(error) => Err((**error).clone()),
                _ => Ok(()),
            })
        })
    }
}

impl Lane {
    /// The array that `make` gives, as if it were computed from some inputs too.
    pub(super) fn descended<'a>(
        &self,
        inputs: impl IntoIterator<Item = &'a Handle>,
        (shape, dtype): (&[usize], DType),
        make: impl FnOnce() -> Handle,
    ) -> Handle {
        let mut doubts = Doubts::default();
        let probed = inputs.into_iter().inspect(|input| doubts.add(input.doubts())).try_for_each(Handle::probe);
        let mut result = match probed {
            Ok(()) => make(),
            Err(error) => self.adopt(Layout::dense(shape), dtype, State::Failed(Box::new(error))),
        };
        doubts.add(result.doubts());
        result.set_doubts(&doubts);
        result
    }

    /// The result of an operation that reads no element of its inputs. Its shape must be one that can exist.
    pub(crate) fn filled_after<'a>(
        &self,
        inputs: impl IntoIterator<Item = &'a Handle>,
        shape: &[usize],
        value: Scalar,
    ) -> Handle {
        self.descended(inputs, (shape, value.dtype), || self.filled(shape, &c_order(shape.len()), value))
    }
}
