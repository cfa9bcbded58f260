//! A loop's body with its part of the tape, as a function that a gradient can use after the loop has ended.
//! Invariant: a [`TapedBody`] holds no array. What it needs from outside are its *constants*, which its loop's entry keeps.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::Location;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::array::Handle;
use super::origin::{Entry, Listening, Origin, Tape, Tapes};
use super::replay::{Inputs, Replay};
use super::stream::StreamState;
use super::tape::{Kept, KeptList, Note, Rule, note};
use crate::dtype::DType;
use crate::exec::Steps;
use crate::graph::NodeId;
use crate::layout::{Layout, Shape};

/// An origin inside the body. The *inputs* are the state, and then the constants.
#[derive(Clone)]
enum Link {
    Input(usize, Option<Arc<Layout>>),
    /// An output of one of the operations.
    Output(usize, usize, Option<Arc<Layout>>),
}

/// What a rule reads.
enum Read {
    /// It is no array.
    Plain(Kept),
    Constant(usize),
    Residual(usize),
}

struct Operation {
    rule: Rule,
    place: &'static Location<'static>,
    parents: Vec<Option<Link>>,
    reads: Vec<Read>,
    outputs: SmallVec<[(Shape, DType); 1]>,
}

/// Its *outputs* are the next state, and then the *residuals*: the values that differ from step to step, and that the rules read.
pub(crate) struct TapedBody {
    replay: Replay,
    operations: Vec<Operation>,
    links: Vec<Option<Link>>,
    /// For each output, the inputs that it has a derivative by.
    pub sources: Vec<BTreeSet<usize>>,
    /// Of the inputs.
    pub outlines: Vec<(Shape, DType)>,
    /// For each residual, its shape without the axes along which it repeats, its whole shape, and its type.
    pub residuals: Vec<(Shape, Shape, DType)>,
}

/// The rule of a whole loop. It has the body's inputs, and keeps those and then the first array of its last state.
pub(crate) struct TapedLoop {
    pub body: Arc<TapedBody>,
    pub steps: Steps,
}

/// The rule of one step that has been [recorded again](TapedBody::step). It keeps the constants and the residuals.
pub(crate) struct TapedStep(pub Arc<TapedBody>);

/// Listens while a body is traced.
pub(super) struct Capture {
    listening: Listening,
    inputs: Inputs,
}

impl Capture {
    /// Makes the placeholders tracked, since it is not yet known which of them come to depend on a gradient's inputs.
    #[track_caller]
    pub fn begin(mut inputs: Inputs) -> (Self, Vec<Handle>) {
        let listening = Listening::begin();
        inputs.state.iter_mut().for_each(|array| *array = array.tracked_on(&listening.tape));
        let placeholders = inputs.state.clone();
        (Self { listening, inputs }, placeholders)
    }

    /// Gives the body and its constants, unless the loop depends on nothing that is tracked.
    pub fn end(self, stream: &StreamState, first: &[Handle], results: &[Handle]) -> Option<(TapedBody, Vec<Handle>)> {
        let Self { listening, inputs } = self;
        let is_inside = |origin: &Origin| origin.entry.trace == Some(inputs.trace);
        let mut notes = BTreeMap::new();
        let mut found = Vec::from_iter(results.iter().filter_map(Handle::origin).cloned());
        let states =
            inputs.state.iter().enumerate().filter_map(|(number, own)| Some((own.origin()?.entry.serial, number)));
        let states = BTreeMap::from_iter(states);
        while let Some(origin) = found.pop() {
            let entry = &origin.entry;
            if is_inside(&origin) && !states.contains_key(&entry.serial) && !notes.contains_key(&entry.serial) {
                let own = entry.note().expect("its tape is open");
                // What it keeps would else be stored at each step.
                entry.contents.lock().take();
                found.extend(own.parents.iter().flatten().cloned());
                notes.insert(entry.serial, (own, entry.outputs.clone()));
            }
        }

        let numbers = BTreeMap::from_iter(notes.keys().enumerate().map(|(number, &serial)| (serial, number)));
        let link = |origin: &Origin| match states.get(&origin.entry.serial) {
            Some(&number) => Some(Link::Input(number, origin.selection.clone())),
            None => Some(Link::Output(*numbers.get(&origin.entry.serial)?, origin.output, origin.selection.clone())),
        };
        let (mut constants, mut residuals) = (Distinct::default(), Distinct::default());
        let mut operations = Vec::new();
        for (Note { rule, place, parents, kept, constants: outside }, outputs) in notes.into_values() {
            let mut parents = Vec::from_iter(parents.iter().map(|parent| parent.as_ref().and_then(link)));
            for (number, array) in outside {
                parents[number] = Some(Link::Input(first.len() + constants.number(array), None));
            }
            let reads = kept.into_iter().map(|kept| match kept {
                Kept::Array(array) if array.trace() == Some(inputs.trace) || array.origin().is_some_and(is_inside) => {
                    Read::Residual(residuals.number(array))
                }
                Kept::Array(array) => Read::Constant(constants.number(array)),
                plain => Read::Plain(plain),
            });
            operations.push(Operation { rule, place, parents, reads: reads.collect(), outputs });
        }
        let outputs = [results, &residuals.0].concat();
        let links = outputs.iter().map(|output| match output.origin()? {
            origin if is_inside(origin) => link(origin),
            _ => Some(Link::Input(first.len() + constants.number(output.clone()), None)),
        });
        let links = Vec::from_iter(links);
        drop(listening);
        if !first.iter().chain(&constants.0).any(Handle::is_tracked) {
            return None;
        }

        let (replay, whole) = Replay::of(stream, &inputs, &outputs);
        let outline = |array: &Handle| (array.dims().clone(), array.dtype());
        let residual = |array: &Handle| (array.layout().distinct().shape, array.dims().clone(), array.dtype());
        let mut body = TapedBody {
            replay,
            operations,
            links,
            sources: Vec::new(),
            outlines: first.iter().chain(&constants.0).chain(&whole).map(outline).collect(),
            residuals: residuals.0.iter().map(residual).collect(),
        };
        body.sources = body.links.iter().map(|link| body.sources_of(link.as_ref())).collect();
        Some((body, [constants.0, whole].concat()))
    }
}

/// Numbers arrays. Those that hold the same elements, and have the same origin, get one number.
#[derive(Default)]
struct Distinct(Vec<Handle>, FxHashMap<NodeId, Vec<usize>>);

impl Distinct {
    fn number(&mut self, array: Handle) -> usize {
        let name = |own: &Handle| own.origin().map(|own| (own.entry.serial, own.output, own.selection.clone()));
        let alike = self.1.entry(array.with(|scheduler| scheduler.graph[array.id()].node)).or_default();
        let is_same =
            |&number: &usize| self.0[number].layout() == array.layout() && name(&self.0[number]) == name(&array);
        alike.iter().copied().find(is_same).unwrap_or_else(|| {
            alike.push(self.0.len());
            self.0.push(array);
            self.0.len() - 1
        })
    }
}

impl TapedBody {
    pub fn state_len(&self) -> usize {
        self.links.len() - self.residuals.len()
    }

    fn sources_of(&self, link: Option<&Link>) -> BTreeSet<usize> {
        let (mut sources, mut found, mut is_seen) =
            (BTreeSet::new(), Vec::from_iter(link), vec![false; self.operations.len()]);
        while let Some(link) = found.pop() {
            match *link {
                Link::Input(number, _) => _ = sources.insert(number),
                Link::Output(number, ..) if !std::mem::replace(&mut is_seen[number], true) => {
                    found.extend(self.operations[number].parents.iter().flatten());
                }
                Link::Output(..) => (),
            }
        }
        sources
    }

    /// Which arrays of the state come to depend on some of the inputs, in a step or more.
    pub fn dependents(&self, inputs: &[bool]) -> Vec<bool> {
        let mut state = vec![false; self.state_len()];
        let is_reached = |state: &[bool], number: usize| {
            !state[number] && self.sources[number].iter().any(|&own| inputs[own] || state.get(own) == Some(&true))
        };
        while let Some(number) = (0..state.len()).find(|&number| is_reached(&state, number)) {
            state[number] = true;
        }
        state
    }

    /// Notes a loop that has led from a first state to a last one.
    #[track_caller]
    pub(super) fn note_loop(self, steps: Steps, inputs: &[Handle], last: &mut [Handle]) {
        let is_tracked = self.dependents(&Vec::from_iter(inputs.iter().map(Handle::is_tracked)));
        let count = if matches!(steps, Steps::AtMost(_)) { Kept::array(&last[0]) } else { Kept::Nothing };
        let kept = inputs.iter().map(Kept::array).chain([count]).collect();
        note_some(last, &is_tracked, inputs, (Rule::Other(Arc::new(TapedLoop { body: Arc::new(self), steps })), kept));
    }

    /// Records a step in the body of another loop, and gives its outputs.
    #[track_caller]
    pub fn step(self: &Arc<Self>, index: &Handle, state: &[Handle], constants: &[Handle]) -> Vec<Handle> {
        let (mut outputs, inputs) = (self.replay.record(index, state, constants), [state, constants].concat());
        let is_tracked =
            Vec::from_iter(self.sources.iter().map(|own| own.iter().any(|&input| inputs[input].is_tracked())));
        let residual =
            |number| if is_tracked[number] { Kept::Output(number, None) } else { Kept::array(&outputs[number]) };
        let kept = constants.iter().map(Kept::array).chain((state.len()..outputs.len()).map(residual)).collect();
        note_some(&mut outputs, &is_tracked, &inputs, (Rule::Other(Arc::new(TapedStep(self.clone()))), kept));
        outputs
    }

    /// Puts one step on a closed tape of its own. Gives the origins of the inputs that are wanted, and of the outputs that depend on those.
    pub fn entries(
        &self,
        tape: &Arc<Tape>,
        is_wanted: &[bool],
        [constants, residuals]: [&[Handle]; 2],
    ) -> [Vec<Option<Origin>>; 2] {
        let tapes = Tapes::from([tape.clone()]);
        let input = |(outline, &is_wanted): (&(Shape, DType), &bool)| {
            is_wanted.then(|| Entry::new((tapes.clone(), None), [outline.clone()].into(), Box::new(())).output(0))
        };
        let (inputs, mut entries) = (Vec::from_iter(self.outlines.iter().zip(is_wanted).map(input)), Vec::new());
        let origin = |entries: &[Option<Arc<Entry>>], link: &Option<Link>| match link.clone()? {
            Link::Input(number, selection) => Some(Origin { selection, ..inputs[number].clone()? }),
            Link::Output(number, output, selection) => {
                Some(Origin { entry: entries[number].clone()?, output, selection })
            }
        };
        for Operation { rule, place, parents, reads, outputs } in &self.operations {
            let parents = SmallVec::<[_; 3]>::from_iter(parents.iter().map(|link| origin(&entries, link)));
            entries.push(parents.iter().any(Option::is_some).then(|| {
                let kept = reads.iter().map(|read| match *read {
                    Read::Plain(ref kept) => kept.clone(),
                    Read::Constant(number) => Kept::array(&constants[number]),
                    Read::Residual(number) => Kept::array(&residuals[number]),
                });
                let note = Note { rule: rule.clone(), place, parents, kept: kept.collect(), constants: Vec::new() };
                Entry::new((tapes.clone(), None), outputs.clone(), Box::new(note))
            }));
        }
        let outputs = self.links.iter().map(|link| origin(&entries, link)).collect();
        [inputs, outputs]
    }
}

/// As [`note`], where only some outputs become tracked.
#[track_caller]
fn note_some(outputs: &mut [Handle], is_tracked: &[bool], inputs: &[Handle], (rule, kept): (Rule, KeptList)) {
    if is_tracked.contains(&true) {
        note(&mut Vec::from_iter(&mut *outputs), &Vec::from_iter(inputs.iter().map(Some)), rule, kept);
        outputs.iter_mut().zip(is_tracked).filter(|own| !own.1).for_each(|own| own.0.set_origin(None));
    }
}
