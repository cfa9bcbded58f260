//! Records the calls of routines.

use std::sync::Arc;

use super::array::Handle;
use super::caller::Caller;
use super::record::checks_of;
use super::stream::StreamState;
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Detail, Graph, Kind, Operation, Source, State};
use crate::layout::Layout;
use crate::runtime::{Allocation, Held, LaunchContext, Overwrites, Routine};

/// A routine that is a closure on so many operands.
struct Closure<F, const N: usize>(&'static str, Overwrites, F);

impl<F, const N: usize> Routine for Closure<F, N>
where
    F: Fn(&LaunchContext<'_>, &[Held; N]) -> Result<Arc<Allocation>> + Send + Sync,
{
    fn name(&self) -> &str {
        self.0
    }

    fn overwrites(&self) -> Overwrites {
        self.1
    }

    fn run(&self, context: &LaunchContext<'_>, operands: &[Held]) -> Result<Arc<Allocation>> {
        self.2(context, operands.try_into().expect("no operand is empty"))
    }
}

impl StreamState {
    /// The deferred result of a routine, whose memory has a layout without gaps. The routine gets the inputs that are not empty,
    /// and is never run for an empty result. An input keeps its order of axes, but may move to a dense copy before then.
    #[track_caller]
    pub(crate) fn call(&self, routine: impl Routine + 'static, inputs: &[&Handle], result: (Layout, DType)) -> Handle {
        self.call_shared(Arc::new(routine), inputs, result)
    }

    #[track_caller]
    fn call_shared(&self, routine: Arc<dyn Routine>, inputs: &[&Handle], (layout, dtype): (Layout, DType)) -> Handle {
        let (_caller, shape) = (Caller::pin(), layout.shape.clone());
        if layout.len() == 0 {
            return self.descended(inputs.iter().copied(), (&shape, dtype), || self.adopt(layout, dtype, State::Empty));
        }
        let (kind, detail) = (Kind::Call(routine.overwrites()), Detail::Routine(routine.clone()));
        let sources = |_: &Graph, k| Some(Source::Like(inputs.iter().filter(|input| input.len() > 0).nth(k)?.id()));
        let operation = Operation { kind, detail, shape: Layout::dense(&[layout.len()]).squeezed().shape, dtype };
        let mut result =
            self.descended(inputs.iter().copied().filter(|input| input.len() == 0), (&shape, dtype), || {
                self.record(checks_of(inputs.iter().copied()), |_| (operation, layout, sources))
            });
        // A caller that has a rule replaces this.
        if inputs.iter().any(|input| input.is_tracked()) {
            result.note_no_rule(routine.name(), inputs);
        }
        result
    }

    /// As [`call`](Self::call), for a closure. Unless the result is empty, no input may be.
    #[track_caller]
    pub(crate) fn call_closure<const N: usize>(
        &self,
        (name, overwrites): (&'static str, Overwrites),
        inputs: [&Handle; N],
        result: (Layout, DType),
        routine: impl Fn(&LaunchContext<'_>, &[Held; N]) -> Result<Arc<Allocation>> + Send + Sync + 'static,
    ) -> Handle {
        self.call(Closure::<_, N>(name, overwrites, routine), &inputs, result)
    }

    /// Unspecified elements for a routine to overwrite, which take no memory until then.
    #[track_caller]
    pub(crate) fn blank(&self, shape: &[usize], dtype: DType) -> Handle {
        let len = shape.iter().product();
        let allocate = move |context: &LaunchContext<'_>, _: &[Held; 0]| context.buffer(len, dtype).map(Arc::new);
        self.call_closure(("empty", Overwrites::default()), [], (Layout::dense(shape), dtype), allocate)
    }
}
