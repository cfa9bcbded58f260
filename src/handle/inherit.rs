//! Passes on the failure of an operand whose elements a result does not need, and so would never compute.

use super::array::Handle;
use super::caller::Caller;
use super::stream::StreamState;
use crate::dtype::{DType, Scalar};
use crate::error::Result;
use crate::failure::PendingChecks;
use crate::graph::{Graph, State, risks};
use crate::layout::{Layout, c_order};
use crate::plan::Cause;

impl Handle {
    /// Starts the checks of indices and the routines that it depends on, and nothing else. Returns a failure that is known already.
    pub(super) fn probe(&self) -> Result<()> {
        self.with(|scheduler| {
            let risks = |graph: &Graph| risks(graph, graph[self.id()].node).into_iter();
            if scheduler.graph[scheduler.graph[self.id()].node].trace.is_some() {
                risks(&scheduler.graph).for_each(|node| scheduler.graph.add_effect(node, self.checks()));
            }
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

impl StreamState {
    /// The array that `make` gives, as if it were computed from some inputs too.
    pub(crate) fn descended<'a>(
        &self,
        inputs: impl IntoIterator<Item = &'a Handle>,
        (shape, dtype): (&[usize], DType),
        make: impl FnOnce() -> Handle,
    ) -> Handle {
        let mut checks = PendingChecks::default();
        let probed = inputs.into_iter().inspect(|input| checks.add(input.checks())).try_for_each(Handle::probe);
        let mut result = match probed {
            Ok(()) => make(),
            Err(error) => self.adopt(Layout::dense(shape), dtype, State::Failed(Box::new(error))),
        };
        checks.add(result.checks());
        result.set_checks(&checks);
        result
    }

    /// The result of an operation that reads no element of its inputs. Its shape must be one that can exist.
    #[track_caller]
    pub(crate) fn filled_after<'a>(
        &self,
        inputs: impl IntoIterator<Item = &'a Handle>,
        shape: &[usize],
        value: Scalar,
    ) -> Handle {
        let _caller = Caller::pin();
        self.descended(inputs, (shape, value.dtype), || self.filled(shape, &c_order(shape.len()), value))
    }
}
