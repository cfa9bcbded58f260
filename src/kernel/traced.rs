//! Records a user's kernel as a node of a loop's body, so that each step launches it.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Kernel;
use super::argument::{Bound, BoundList};
use super::host::{self, Passed};
use super::library::Code;
use super::loan::{Loans, end_staging};
use crate::backend::cpu::CpuQueue;
use crate::backend::{Arg, Grid};
use crate::dtype::{DType, Scalar};
use crate::error::Result;
use crate::failure::{CheckResult, PendingChecks, RunsOn};
use crate::graph::Detail;
use crate::handle::{Caller, Handle, KeptList, Rule, StreamState};
use crate::runtime::{Allocation, Held, LaunchContext, Overwrites, Routine};

/// Whether the caller is in a loop's body, and some argument differs between its steps.
#[inline]
pub(super) fn is_traced(bound: &[Bound<'_>]) -> bool {
    Caller::is_in_a_body() && bound.iter().filter_map(Bound::handle).any(Handle::is_traced)
}

fn elements<'a>(argument: &'a Bound<'_>) -> Option<&'a Handle> {
    argument.handle().filter(|array| array.len() > 0)
}

/// Each argument's number among a node's operands, if it has elements. Then how many of those are written, which come first.
pub(super) fn operand_numbers(bound: &[Bound<'_>]) -> (Vec<Option<usize>>, u8) {
    let written = bound.iter().filter(|own| own.is_written() && elements(own).is_some()).count();
    let (mut first, mut rest) = (0.., written..);
    let number =
        |own: &Bound<'_>| elements(own).and_then(|_| if own.is_written() { first.next() } else { rest.next() });
    (bound.iter().map(number).collect(), written as u8)
}

/// What the kernel writes gets its own checks, and those of all arguments. The `bool`s among that are mended, unless it `is_safe`.
pub(super) fn record(
    state: &StreamState,
    (routine, mut checks): (impl Routine + 'static, PendingChecks),
    bound: &mut BoundList<'_>,
    is_safe: bool,
) -> Result<()> {
    checks.add(&Loans::checks(bound));
    let arrays = |is_written: bool| {
        Vec::from_iter(bound.iter().filter(|own| own.is_written() == is_written).filter_map(elements).cloned())
    };
    let outcomes = state.overwriting(Detail::Routine(Arc::new(routine)), &arrays(true), &arrays(false), &checks)?;
    for (array, outcome) in bound.iter_mut().filter_map(Bound::written).filter(|array| array.len() > 0).zip(outcomes) {
        *array = match array.dtype() {
            DType::Bool if !is_safe => outcome.reinterpreted(DType::Bool, outcome.layout())?,
            _ => outcome.noted([array], || (Rule::Identity, KeptList::new())),
        };
    }
    end_staging(bound)
}

/// An argument, without its array.
enum Parameter {
    Scalar(Scalar),
    Local(usize),
    Null,
    Array { operand: Option<usize>, dtype: Option<DType>, bytes: usize, is_written: bool },
}

struct Invocation {
    kernel: Kernel,
    grid: Grid,
    parameters: Vec<Parameter>,
    written: u8,
    /// Of a kernel on the CPU device, for all steps together.
    check: Arc<CheckResult>,
}

impl Routine for Invocation {
    fn name(&self) -> &str {
        self.kernel.name()
    }

    fn overwrites(&self) -> Overwrites {
        Overwrites { operands: self.written.into(), is_in_place: true }
    }

    fn is_users(&self) -> bool {
        true
    }

    fn run(&self, context: &LaunchContext<'_>, operands: &[Held]) -> Result<Arc<Allocation>> {
        let memory = |operand: Option<usize>| Some(&operands[operand?].allocation.memory);
        let uses = (0..).zip(operands).map(|(number, own)| (&*own.allocation, number < self.written));
        let uses = SmallVec::<[_; 8]>::from_iter(uses);
        match &self.kernel.0.code {
            Code::Compiled(function) => {
                let args = SmallVec::<[_; 8]>::from_iter(self.parameters.iter().map(|parameter| match *parameter {
                    Parameter::Scalar(ref scalar) => Arg::Bytes(scalar.bytes()),
                    Parameter::Local(bytes) => Arg::Local(bytes),
                    Parameter::Null => Arg::Null,
                    Parameter::Array { operand, .. } => memory(operand).map_or(Arg::Null, Arg::Buffer),
                }));
                // SAFETY: whoever has recorded it vouches for the kernel.
                context.queue(self.name(), Some(&self.grid), &uses, |queue| unsafe {
                    queue.launch(function, &self.grid, &args)
                })?;
            }
            Code::Host { function, .. } => {
                let passed = Vec::from_iter(self.parameters.iter().map(|parameter| match *parameter {
                    Parameter::Scalar(scalar) => Passed::Scalar(scalar),
                    Parameter::Local(_) | Parameter::Null => Passed::Null,
                    Parameter::Array { operand, dtype, bytes, is_written } => {
                        Passed::Array { memory: memory(operand).cloned(), dtype, bytes, is_written }
                    }
                }));
                let (kernel, function, check) = (self.kernel.clone(), function.clone(), self.check.clone());
                check.start(RunsOn::Host);
                // Once it has failed, its later steps would only fail again.
                let job = move || {
                    if check.checks().known().is_ok() {
                        host::run(kernel.name(), &function, &passed).unwrap_or_else(|error| check.fail(error));
                    }
                };
                context.queue(self.name(), None, &uses, |queue| CpuQueue::of(queue).push(job))?;
            }
        }
        Ok(operands[0].allocation.clone())
    }
}

/// # Safety
/// As for [`Stream::invoke`](crate::Stream::invoke), at every step.
pub(super) unsafe fn record_invocation(
    state: &StreamState,
    (kernel, grid): (&Kernel, Grid),
    bound: &mut BoundList<'_>,
) -> Result<()> {
    let (operands, written) = operand_numbers(bound);
    let parameter = |(argument, operand): (&Bound<'_>, Option<usize>)| match (argument, argument.handle()) {
        (&Bound::Scalar(scalar), _) => Parameter::Scalar(scalar),
        (&Bound::Local(bytes), _) => Parameter::Local(bytes),
        (_, None) => Parameter::Null,
        (_, Some(array)) => {
            let bytes = array.len() * array.dtype().size();
            Parameter::Array { operand, dtype: argument.dtype(), bytes, is_written: argument.is_written() }
        }
    };
    let (parameters, check) = (bound.iter().zip(operands).map(parameter).collect(), Arc::new(state.new_check()));
    let (checks, is_safe) = (check.checks(), matches!(kernel.0.code, Code::Host { is_rust: true, .. }));
    record(state, (Invocation { kernel: kernel.clone(), grid, parameters, written, check }, checks), bound, is_safe)
}
