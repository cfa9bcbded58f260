//! Runs a routine on arrays, and makes an array of its result.

use std::sync::Arc;

use super::access::Held;
use super::array::Handle;
use super::stream::StreamState;
use crate::backend::with_fitting_group;
use crate::dtype::DType;
use crate::error::Result;
use crate::exec::{ITEMS, LaunchContext};
use crate::failure::PendingChecks;
use crate::graph::State;
use crate::layout::Layout;
use crate::runtime::Allocation;

impl StreamState {
    /// The array that `work` makes from some inputs. Like any array it keeps their failures, and that of the work,
    /// for its read.
    pub(crate) fn attempt(
        &self,
        inputs: &[&Handle],
        result: (&[usize], DType),
        work: impl FnOnce() -> Result<Handle>,
    ) -> Handle {
        self.attempt_after(Ok(()), inputs, result, work)
    }

    /// As [`attempt`](Self::attempt), with one more input that the work owns, and that may have failed.
    pub(crate) fn attempt_after(
        &self,
        ready: Result<()>,
        inputs: &[&Handle],
        (shape, dtype): (&[usize], DType),
        work: impl FnOnce() -> Result<Handle>,
    ) -> Handle {
        let mut checks = PendingChecks::default();
        inputs.iter().for_each(|input| checks.add(input.checks()));
        let ready = ready
            .and_then(|()| inputs.iter().try_for_each(|input| input.hold().map(drop)))
            .and_then(|()| checks.known());
        let mut result = ready
            .and_then(|()| work().inspect_err(|error| self.report(error)))
            .unwrap_or_else(|error| self.adopt(Layout::dense(shape), dtype, State::Failed(Box::new(error))));
        checks.add(result.checks());
        result.set_checks(&checks);
        result
    }

    /// As [`attempt`](Self::attempt), for a routine whose buffer has a layout without gaps. It is not called for an
    /// empty result, and else no input may be empty.
    pub(crate) fn produce<const N: usize>(
        &self,
        inputs: [&Handle; N],
        (layout, dtype): (Layout, DType),
        routine: impl Fn(&LaunchContext<'_>, &[Held; N]) -> Result<Allocation>,
    ) -> Handle {
        self.attempt(&inputs, (&layout.shape, dtype), || {
            if layout.len() == 0 {
                return Ok(self.adopt(layout.clone(), dtype, State::Empty));
            }
            let result = self.call(inputs, routine)?;
            Ok(self.adopt(layout.clone(), dtype, State::Stored(Arc::new(result))))
        })
    }

    /// Runs a routine on inputs that are not empty. The caller passes on their pending checks.
    /// One that is refused a launch starts again with smaller groups, so its kernels must write only new buffers.
    pub(crate) fn call<const N: usize, R>(
        &self,
        inputs: [&Handle; N],
        routine: impl Fn(&LaunchContext<'_>, &[Held; N]) -> Result<R>,
    ) -> Result<R> {
        let held: Vec<Held> = inputs.iter().filter_map(|input| input.hold().transpose()).collect::<Result<_>>()?;
        let Ok(held) = held.try_into() else { unreachable!("no input is empty") };
        let (runtime, timeline) = (&self.engine().runtime, self.timeline());
        let result = with_fitting_group(runtime.specs.max_items.min(ITEMS), |max_items| {
            routine(&LaunchContext { runtime, timeline, allocate: &|bytes| self.allocate(bytes), max_items }, &held)
        });
        runtime.submit(timeline);
        result
    }
}
