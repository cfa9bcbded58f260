//! Notes the operations on tracked arrays: which rule each has, and the values that its rule reads. The rules are in `src/grad/`.
//! Invariant: a float that is computed from a tracked one is tracked, unless its derivative is 0 wherever it has one.

use std::any::Any;
use std::panic::Location;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::array::{Handle, Input};
use super::caller::Caller;
use super::origin::{Entry, Origin, Tape, tapes_of};
use super::stream::StreamState;
use crate::backend::Direction;
use crate::dtype::Scalar;
use crate::error::{Error, Result};
use crate::exec::Scheduler;
use crate::graph::{AxisSet, TraceId};
use crate::ir::{Op, Reducer};
use crate::layout::Layout;

/// What an operation was. Each variant tells the inputs, and after a semicolon what is kept.
#[derive(Clone)]
pub(crate) enum Rule {
    /// One input, or none for a gradient's own.
    Identity,
    /// The same on another device than this stream's.
    Moved(StreamState),
    /// An operation that has no rule, by its name.
    Missing(Arc<str>),
    /// The operands; those that are needed, and the result.
    Map(Op),
    /// The array; but for a sum, that and the result.
    Reduce(Reducer, AxisSet),
    /// The array; that and the result.
    Norm(AxisSet),
    /// The array; that and the result.
    LogSumExp(AxisSet),
    /// The old array, and the values for this slice of it.
    Update(Arc<Layout>),
    /// The pieces, with their lengths on an axis.
    Join(usize, Arc<[usize]>),
    /// The array, and its axis and cut.
    Rotate(usize, usize),
    /// The array; the indices.
    Gather { axis: usize, is_along: bool },
    /// The array; numbers in the C order of so many leading axes.
    Points(usize),
    /// The array; the start on each of these axes.
    Block(Arc<[usize]>),
    /// The old array and the block; the starts.
    WriteBlock { axes: Arc<[usize]>, block: Arc<[usize]> },
    /// The old array and the values; the indices, and for an extreme the values, and the indexed elements before and after.
    Scatter { fold: Option<Op>, selection: Arc<Layout>, axis: usize },
    /// The array; for a product, that and the result.
    Scan(Reducer, usize),
    /// Two stacks of matrices; both.
    Product,
    /// The array, with its axes and the first one's length in space.
    Transform(Direction, Arc<[usize]>, usize),
    /// The matrices and the right sides; the matrices, their LU factors and order, and the result.
    Solve { is_adjoint: bool },
    /// The matrices and the right sides; the matrices and the result.
    Substitute { is_lower: bool },
    /// The three bands and the right sides; the bands and the result.
    Tridiagonal(usize),
    /// The matrices; those and the results.
    Linalg(Function),
    /// One that a higher layer defines.
    Other(Arc<dyn Any + Send + Sync>),
}

/// A function of a stack of matrices.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "linalg"), allow(dead_code))]
pub(crate) enum Function {
    Det,
    SignAndLog,
    Cholesky,
    Qr,
    Eigh,
    Eig,
    Svd,
    Pinv,
}

/// What is kept for a rule.
#[derive(Clone)]
pub(crate) enum Kept {
    Nothing,
    Scalar(Scalar),
    Array(Handle),
    /// An output of this very entry. It is kept without its origin, which would keep the entry alive for ever.
    Output(usize, Option<Handle>),
}

impl Kept {
    pub const RESULT: Self = Self::Output(0, None);

    pub fn array(array: &Handle) -> Self {
        Self::Array(array.clone())
    }

    pub fn array_if(is_needed: bool, array: &Handle) -> Self {
        if is_needed { Self::array(array) } else { Self::Nothing }
    }
}

pub(crate) type KeptList = SmallVec<[Kept; 3]>;

/// What an entry holds.
#[derive(Clone)]
pub(crate) struct Note {
    pub rule: Rule,
    pub place: &'static Location<'static>,
    /// For each input that is tracked.
    pub parents: SmallVec<[Option<Origin>; 3]>,
    pub kept: KeptList,
    /// In a loop's body: the tracked inputs from outside it, by their numbers.
    pub(super) constants: Vec<(usize, Handle)>,
}

impl Entry {
    /// What it holds, with its own outputs as arrays. It lets go of that, unless an open tape may need it again.
    pub fn note(self: &Arc<Self>) -> Option<Note> {
        let (mut contents, is_open) = (self.contents.lock(), self.is_open());
        let mut note: Note =
            if is_open { contents.as_ref()?.downcast_ref().cloned()? } else { *contents.take()?.downcast().ok()? };
        for kept in &mut note.kept {
            if let Kept::Output(number, array) = kept {
                let mut array = array.take().expect("it has been filled in");
                array.set_origin(is_open.then(|| self.output(*number)));
                *kept = Kept::Array(array);
            }
        }
        Some(note)
    }
}

/// Gives an operation's outputs their origin. It replaces any that they have from the steps of that operation.
#[inline(never)]
#[track_caller]
pub(crate) fn note(outputs: &mut [&mut Handle], inputs: &[Option<&Handle>], rule: Rule, kept: KeptList) {
    note_on(None, outputs, inputs, (rule, kept));
}

#[track_caller]
fn note_on(
    tape: Option<&Arc<Tape>>,
    outputs: &mut [&mut Handle],
    inputs: &[Option<&Handle>],
    (rule, mut kept): (Rule, KeptList),
) {
    let mut parents = SmallVec::<[_; 3]>::new();
    inputs.iter().for_each(|input| parents.push(input.and_then(Handle::origin).cloned()));
    if tape.is_none() && parents.iter().all(Option::is_none) {
        return;
    }
    for kept in &mut kept {
        if let Kept::Output(number, array) = kept {
            *array = Some(outputs[*number].with_origin(None));
        }
    }
    let traces = parents.iter().flatten().map(|parent| parent.entry.trace);
    let trace = traces.chain(outputs.iter().map(|output| output.trace())).max().flatten();
    let (mut constants, mut outlines) = (Vec::new(), SmallVec::new());
    for (number, (parent, input)) in parents.iter().zip(inputs).enumerate() {
        if let (Some(parent), Some(input)) = (parent, input)
            && parent.entry.trace < trace
        {
            constants.push((number, Handle::clone(input)));
        }
    }
    outputs.iter().for_each(|output| outlines.push((output.dims().clone(), output.dtype())));
    let tapes = tapes_of(parents.iter().flatten(), tape);
    let entry = Entry::new(
        (tapes, trace),
        outlines,
        Box::new(Note { rule, place: Caller::location(), parents, kept, constants }),
    );
    for (number, output) in outputs.iter_mut().enumerate().filter(|(_, output)| output.can_be_tracked()) {
        output.set_origin(Some(entry.output(number)));
    }
}

/// Whether the derivative of a real operation is 0 wherever it has one.
fn is_flat(op: Op) -> bool {
    use Op::*;
    matches!(op, Floor | Ceil | Trunc | Round | RoundTiesEven | DivFloor | DivEuclid | Signum)
}

/// The same for an elementwise operation.
#[inline(never)]
#[track_caller]
pub(super) fn note_map(result: &mut Handle, op: Op, inputs: &[Input<'_>]) {
    use Op::*;
    if !result.can_be_tracked() || is_flat(op) && !result.dtype().is_complex() {
        return;
    }
    let is_tracked = |number: usize| inputs[number].handle().is_some_and(Handle::is_tracked);
    let (needs_operands, needs_result) = match op {
        Cast | Neg | Re | Im | Conj | Add | Sub | Complex | NextAfter => ([false; 3], false),
        Mul | Scale | MulAdd => ([is_tracked(1), is_tracked(0), false], false),
        Div => ([false, true, false], is_tracked(1)),
        Select => ([true, false, false], false),
        Sqrt | Recip | Cbrt | Exp | Exp2 | Tan | Tanh | Expit | ErfInv => ([false; 3], true),
        _ => ([true; 3], false),
    };
    let (mut kept, mut arrays) = (KeptList::new(), [None; 3]);
    for (number, input) in inputs.iter().enumerate() {
        arrays[number] = input.handle();
        kept.push(match input {
            Input::Scalar(scalar) => Kept::Scalar(*scalar),
            Input::Array(array) => Kept::array_if(needs_operands[number], array),
        });
    }
    if needs_result {
        kept.push(Kept::RESULT);
    }
    note(&mut [result], &arrays[..inputs.len()], Rule::Map(op), kept);
}

impl Handle {
    pub(super) fn can_be_tracked(&self) -> bool {
        self.len() > 0 && self.dtype().real().is_float()
    }

    pub(super) fn trace(&self) -> Option<TraceId> {
        self.with(|Scheduler { graph, .. }| graph[graph[self.id()].node].trace)
    }

    /// This result, with an operation noted if any of its inputs is tracked.
    #[inline]
    #[track_caller]
    pub(crate) fn noted<const N: usize>(
        mut self,
        inputs: [&Self; N],
        describe: impl FnOnce() -> (Rule, KeptList),
    ) -> Self {
        if inputs.iter().any(|input| input.is_tracked()) && self.can_be_tracked() {
            let (rule, kept) = describe();
            note(&mut [&mut self], &inputs.map(Some), rule, kept);
        }
        self
    }

    /// The same for an operation that has no rule. A gradient that reaches it fails.
    #[track_caller]
    pub(crate) fn note_no_rule(&mut self, name: &str, inputs: &[&Self]) {
        note(&mut [self], &Vec::from_iter(inputs.iter().copied().map(Some)), Rule::Missing(name.into()), smallvec![]);
    }

    /// The same elements as an input of a gradient. What depends on them is on its tape, and on any that they are on.
    #[track_caller]
    pub(crate) fn tracked_on(&self, tape: &Arc<Tape>) -> Self {
        let mut input = self.clone();
        note_on(Some(tape), &mut [&mut input], &[Some(self)], (Rule::Identity, smallvec![]));
        input
    }

    /// The same elements, and if they are tracked, as a whole output.
    #[track_caller]
    pub(crate) fn rooted(&self) -> Self {
        self.clone().noted([self], || (Rule::Identity, smallvec![]))
    }

    /// Refuses to let values reach the host unless they are detached.
    #[track_caller]
    pub(crate) fn check_untracked(&self, action: &str) -> Result<()> {
        if !self.is_tracked() {
            return Ok(());
        }
        let reason = format!(
            "this call {action} an array that depends on the inputs; if it is meant as a constant, `detach` it first"
        );
        Err(Error::Gradient { place: Caller::location(), reason })
    }
}
