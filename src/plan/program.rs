//! A plan as data: steps over numbered slots, with lengths, strides and offsets as parameters.

use std::fmt;

use super::outline::{Slot, ViewSlot};
use super::survey::Arguments;
use super::terms::{Bindings, Term, TermId};
use crate::dtype::DType;
use crate::graph::AxisSet;
use crate::ir::{Guard, Inst, Store};
use crate::layout::{Layout, Region, Shape};

/// Why a node is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    Asked,
    Reduced,
    Written,
    Called,
    Operand,
    Unreachable,
    Overwritten,
    Shared,
    Spread,
    Gathered,
    Joined,
    NeededLater,
    FreesMemory,
}

/// How far a node must be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// It is asked for, or its consumers cannot compute it.
    Required,
    /// Its consumers would compute it several times. They do if no memory can be found for it.
    Preferred,
    /// Storing it may help later work, and is given up at the first failure.
    Optional,
}

impl Reason {
    pub fn need(self) -> Need {
        match self {
            Self::Shared | Self::Spread | Self::Gathered | Self::Joined => Need::Preferred,
            Self::NeededLater | Self::FreesMemory => Need::Optional,
            _ => Need::Required,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Asked => "is asked for",
            Self::Reduced => "is a reduction",
            Self::Written => "is a write",
            Self::Called => "is a routine's result",
            Self::Operand => "is a routine's operand",
            Self::Unreachable => "cannot be computed inside its consumer",
            Self::Overwritten => "keeps values that are about to be overwritten",
            Self::Shared => "is read through several views",
            Self::Spread => "is costly and broadcast",
            Self::Gathered => "is gathered from widely",
            Self::Joined => "is a join that is read many times",
            Self::NeededLater => "is needed later",
            Self::FreesMemory => "frees temporaries",
        })
    }
}

/// The node that a step is run for, and what else could be tried if the step fails.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Goal {
    pub node: Slot,
    pub need: Need,
    /// Whether the step stores nothing else.
    pub is_alone: bool,
    /// Whether its expression is short, and so not that of a loop which has gone on for long.
    pub is_shallow: bool,
}

/// The memory of a stored node, or new memory for a pending one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Buffer {
    pub node: Slot,
    pub dtype: DType,
    pub written: bool,
}

/// How a kernel's points reach a buffer, or only count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Access {
    pub buffer: Option<usize>,
    /// Of the points that the guard lets through. That of a gather has its indexed axis last.
    pub layout: Term<Layout>,
    pub guard: Guard,
    pub is_gather: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Output {
    pub node: Slot,
    pub buffer: usize,
    pub reason: Reason,
}

/// A fused kernel. How its points are looped over is chosen for each run's lengths, by a [`Lowering`](super::Lowering).
#[derive(Debug, PartialEq)]
pub(crate) struct Fused {
    pub(super) insts: Vec<Inst>,
    pub(super) stores: Vec<Store>,
    /// Its points, without axes of length 1, and the axes that reductions fold.
    pub(super) points: Term<Layout>,
    pub(super) reduced: AxisSet,
    /// Whether some point is needed again after a reduction over it, so that the points must stay in registers.
    pub(super) is_resident: bool,
    pub(super) windows: Vec<Term<Region>>,
    pub(super) accesses: Vec<Access>,
    pub buffers: Vec<Buffer>,
    /// The node and the operand of each scalar argument, and the number of their words.
    pub scalars: Vec<(Slot, usize)>,
    pub(super) scalar_words: usize,
    /// From the oldest on.
    pub outputs: Vec<Output>,
    /// The nodes that it computes and leaves pending, and whether each could have been stored.
    pub passed: Vec<(Slot, bool)>,
    /// The nodes that check indices, in the order of their fault records.
    pub checks: Vec<Slot>,
}

impl Fused {
    /// The nodes whose stored elements it loads.
    pub fn inputs(&self) -> impl Iterator<Item = Slot> {
        let loads = &self.accesses[..self.accesses.len() - self.stores.len()];
        let is_loaded = |buffer: usize| loads.iter().any(|access| access.buffer == Some(buffer));
        (0..self.buffers.len()).filter(move |&buffer| is_loaded(buffer)).map(|buffer| self.buffers[buffer].node)
    }

    pub fn is_map(&self) -> bool {
        self.reduced == 0
    }

    fn list_terms(&self, ids: &mut Vec<TermId>) {
        ids.push(self.points.id());
        ids.extend(self.windows.iter().map(|window| window.id()));
        ids.extend(self.accesses.iter().map(|access| access.layout.id()));
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    Kernel(Goal, Fused),
    /// Copies the `source` elements of a view's node into a new node, which takes the next slot. The view then lies there,
    /// as `moved`.
    Copy {
        goal: Goal,
        view: ViewSlot,
        source: Term<Layout>,
        moved: Term<Layout>,
        kernel: Fused,
    },
    /// Runs the routine of the goal's node on its operands.
    Call(Goal, Reason, Vec<(Slot, Term<Layout>)>),
    /// Points all views of a node at another, whose memory it lies in.
    Rebind {
        from: Slot,
        to: Slot,
    },
    /// Fails a node with the error of one that it depends on.
    Inherit {
        node: Slot,
        from: Slot,
    },
}

impl Step {
    /// `None` for a step that cannot fail.
    pub fn goal(&self) -> Option<Goal> {
        match *self {
            Self::Kernel(goal, _) | Self::Copy { goal, .. } | Self::Call(goal, ..) => Some(goal),
            Self::Rebind { .. } | Self::Inherit { .. } => None,
        }
    }

    pub fn kernel(&self) -> Option<&Fused> {
        if let Self::Kernel(_, kernel) | Self::Copy { kernel, .. } = self { Some(kernel) } else { None }
    }

    pub(super) fn list_terms(&self, ids: &mut Vec<TermId>) {
        self.kernel().inspect(|kernel| kernel.list_terms(ids));
        match self {
            Self::Copy { source, moved, .. } => ids.extend([source.id(), moved.id()]),
            Self::Call(_, _, operands) => ids.extend(operands.iter().map(|(_, layout)| layout.id())),
            _ => (),
        }
    }
}

/// Where a term's value comes from.
#[derive(Clone, Copy)]
pub(super) enum Parameter {
    Shape(Slot, Term<Shape>),
    Layout(ViewSlot, Term<Layout>),
    Region(Slot, Term<Region>),
    Positions(Slot, Term<Layout>),
}

impl Parameter {
    pub fn id(self) -> TermId {
        match self {
            Self::Shape(_, term) => term.id(),
            Self::Region(_, term) => term.id(),
            Self::Layout(_, term) | Self::Positions(_, term) => term.id(),
        }
    }
}

/// It serves any work with the same outline for which its facts hold.
pub(crate) struct Program {
    pub steps: Vec<Step>,
    pub bindings: Bindings,
    /// By slot: the step after which its node is gone, or `usize::MAX`. A rebinding counts to the step before it.
    pub last_steps: Vec<usize>,
    pub(super) parameters: Vec<Parameter>,
}

impl Program {
    /// Takes the lengths and offsets of other work with the same outline. Tells whether it serves that, and may be run.
    pub fn bind(&mut self, arguments: Arguments<'_>) -> bool {
        for &parameter in &self.parameters {
            match parameter {
                Parameter::Shape(slot, term) => self.bindings.set(term, arguments.shape(slot)),
                Parameter::Layout(view, term) => self.bindings.set(term, arguments.layout(view)),
                Parameter::Region(slot, term) => self.bindings.set(term, arguments.region(slot)),
                Parameter::Positions(slot, term) => self.bindings.set(term, arguments.positions(slot)),
            }
        }
        self.bindings.update()
    }

    /// Whether it has `count` kernels without a reduction, and of more than so many points, which might share a pass over memory.
    pub fn has_sweeps(&self, count: usize, points: usize) -> bool {
        let is_sweep = |kernel: &&Fused| kernel.is_map() && self.bindings.values()[kernel.points].len() > points;
        self.steps.iter().filter_map(Step::kernel).filter(is_sweep).nth(count - 1).is_some()
    }

    /// Whether a step and one next to it are reductions of more than so many points that read one array, as `Ax` and `Aᵀy` do.
    pub fn reduces_with_a_neighbour(&self, step: usize, points: usize) -> bool {
        let is_large = |kernel: &&Fused| !kernel.is_map() && self.bindings.values()[kernel.points].len() > points;
        let reduction = |step: usize| self.steps.get(step).and_then(Step::kernel).filter(is_large);
        reduction(step).is_some_and(|own| {
            let neighbours = [step.wrapping_sub(1), step + 1].into_iter().filter_map(reduction);
            neighbours.flat_map(Fused::inputs).any(|input| own.inputs().any(|own| own == input))
        })
    }

    /// Checks that a program which has been bound is the one that planning gives.
    #[cfg(test)]
    pub fn assert_equals(&self, planned: &Self) {
        assert_eq!((&self.steps, &self.last_steps), (&planned.steps, &planned.last_steps));
        self.bindings.assert_equals(&planned.bindings);
    }

    /// Roughly the host memory that it holds, once its kernels have been lowered.
    pub fn bytes(&self) -> usize {
        let kernel_bytes = |kernel: &Fused| {
            3 * size_of_val(&kernel.insts[..]) + 2 * size_of::<Layout>() * kernel.accesses.len() + 4 * size_of::<Step>()
        };
        let kernels: usize = self.steps.iter().filter_map(Step::kernel).map(kernel_bytes).sum();
        kernels + size_of_val(&self.steps[..]) + size_of_val(&self.parameters[..]) + self.bindings.bytes()
    }
}
