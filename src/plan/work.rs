//! The planner's own copy of some pending work, which it changes as the steps would change the graph.
//! Invariant: a node lives exactly as long as it has a view, as in the graph.

use std::cell::OnceCell;
use std::ops::Index;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::outline::{Cause, Entry, Input, Remedies, Slot, Status, ViewSlot};
use super::program::{Parameter, Program, Step};
use super::survey::Arguments;
use super::terms::{Size, Term, Terms};
use crate::backend::Specs;
use crate::dtype::DType;
use crate::graph::Kind;
use crate::ir::Op;
use crate::layout::{Layout, Region, Shape};

/// Below so many elements, it matters little what is stored.
pub(super) const LARGE: usize = 1 << 15;

#[derive(Clone, Copy)]
pub(super) enum Operand {
    View(ViewSlot),
    Scalar(DType),
}

pub(super) struct Node {
    /// `None` once it has no view.
    pub status: Option<Status>,
    pub dtype: DType,
    pub shape: Term<Shape>,
    pub len: Size,
    pub operands: SmallVec<[Operand; 3]>,
    /// Of an update.
    pub region: Option<Term<Region>>,
    /// Of a reducer that locates, and of an indexed update.
    pub positions: Option<Term<Layout>>,
    pub stream: u32,
    pub is_target: bool,
    pub has_destination: bool,
    pub is_used: bool,
    pub computed: u8,
    pub remedies: Remedies,
    /// The views that the outline lists. Then how many others there are, and how many of both are the user's arrays.
    pub views: SmallVec<[ViewSlot; 4]>,
    pub unlisted: u32,
    pub names: u32,
    /// The step that has taken its last view, if one has.
    last_step: usize,
    is_large: OnceCell<bool>,
}

impl Node {
    /// What it does, if it is pending.
    pub fn kind(&self) -> Option<Kind> {
        if let Some(Status::Pending(kind)) = self.status { Some(kind) } else { None }
    }

    pub fn is_pending(&self) -> bool {
        self.kind().is_some()
    }

    pub fn is_indexed_write(&self) -> bool {
        self.region.is_some() && self.positions.is_some()
    }

    pub fn view(&self, operand: usize) -> Option<ViewSlot> {
        if let Operand::View(view) = self.operands[operand] { Some(view) } else { None }
    }

    pub fn operand_views(&self) -> impl Iterator<Item = ViewSlot> + '_ {
        (0..self.operands.len()).filter_map(|operand| self.view(operand))
    }

    /// The number of operands that it is, in this work or any other.
    pub fn consumers(&self) -> usize {
        self.views.len() + self.unlisted as usize - self.names as usize
    }

    fn is_orphan(&self) -> bool {
        matches!(self.status, Some(Status::Stored { .. })) && self.names == 0
    }
}

/// Whose view it is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Holder {
    User,
    OtherWork,
    Consumer(Slot),
}

pub(super) struct View {
    pub node: Slot,
    pub layout: Term<Layout>,
    pub holder: Holder,
    /// Its place in the node's list.
    place: usize,
    distinct_len: OnceCell<Size>,
}

/// The stored nodes that only pending work keeps alive: their number and memory, and the largest since there was last none.
#[derive(Clone, Copy, Default)]
pub(super) struct Orphans {
    pub count: usize,
    pub bytes: Size,
    pub largest: Size,
}

pub(super) struct Work<'a> {
    pub specs: &'a Specs,
    pub cause: Cause,
    pub room: usize,
    /// Whether some step of it has failed before.
    pub has_remedies: bool,
    pub terms: Terms,
    pub orphans: Orphans,
    /// The number of the step that is being planned.
    pub step: usize,
    parameters: Vec<Parameter>,
    nodes: Vec<Node>,
    views: Vec<View>,
}

impl Index<Slot> for Work<'_> {
    type Output = Node;

    fn index(&self, slot: Slot) -> &Node {
        &self.nodes[slot.index()]
    }
}

impl Index<ViewSlot> for Work<'_> {
    type Output = View;

    fn index(&self, view: ViewSlot) -> &View {
        &self.views[view.index()]
    }
}

impl<'a> Work<'a> {
    pub fn new(arguments: Arguments<'_>, specs: &'a Specs) -> Self {
        let outline = &arguments.survey.outline;
        let mut work = Self {
            specs,
            cause: outline.cause,
            room: outline.room,
            has_remedies: outline.entries.iter().any(|entry| entry.remedies != Remedies::default()),
            terms: Terms::for_nodes(outline.entries.len()),
            orphans: Orphans::default(),
            step: 0,
            parameters: Vec::new(),
            nodes: Vec::with_capacity(outline.entries.len()),
            views: Vec::with_capacity(arguments.survey.views.len()),
        };
        outline.entries.iter().for_each(|&entry| work.add_surveyed_node(arguments, entry));
        let mut inputs = outline.inputs.iter();
        for (slot, entry) in (0..).map(Slot).zip(&outline.entries) {
            for &input in inputs.by_ref().take(entry.operands.into()) {
                let operand = match input {
                    Input::View(node) => Operand::View(work.add_surveyed_view(arguments, node, Holder::Consumer(slot))),
                    Input::Scalar(dtype) => Operand::Scalar(dtype),
                };
                work.nodes[slot.index()].operands.push(operand);
            }
        }
        for onlooker in &outline.onlookers {
            work.add_surveyed_view(
                arguments,
                onlooker.node,
                if onlooker.is_named { Holder::User } else { Holder::OtherWork },
            );
        }
        work
    }

    fn add_surveyed_node(&mut self, arguments: Arguments<'_>, entry: Entry) {
        let Self { terms, parameters, nodes, .. } = self;
        let slot = Slot(nodes.len() as u32);
        let shape = terms.parameter(arguments.shape(slot));
        let is_update = matches!(entry.status, Status::Pending(Kind::Update { .. }));
        let region = is_update.then(|| terms.parameter(arguments.region(slot)));
        let locates = matches!(entry.status, Status::Pending(Kind::Reduce(reducer, _)) if reducer.locates());
        let positions =
            (locates || (is_update && entry.operands == 3)).then(|| terms.parameter(arguments.positions(slot)));
        parameters.push(Parameter::Shape(slot, shape));
        parameters.extend(region.map(|region| Parameter::Region(slot, region)));
        parameters.extend(positions.map(|positions| Parameter::Positions(slot, positions)));
        self.add_node(entry, shape);
        self.change(slot, |node| (node.status, node.region, node.positions) = (Some(entry.status), region, positions));
    }

    fn add_surveyed_view(&mut self, arguments: Arguments<'_>, node: Slot, holder: Holder) -> ViewSlot {
        let view = ViewSlot(self.views.len() as u32);
        let layout = self.terms.parameter(arguments.layout(view));
        self.parameters.push(Parameter::Layout(view, layout));
        self.add_view(node, layout, holder)
    }

    /// Its status is still to be set.
    fn add_node(&mut self, entry: Entry, shape: Term<Shape>) -> Slot {
        self.nodes.push(Node {
            status: None,
            dtype: entry.dtype,
            shape,
            len: self.terms.derive(shape, |shape| shape.iter().product()),
            operands: SmallVec::new(),
            region: None,
            positions: None,
            stream: entry.stream,
            is_target: entry.is_target,
            has_destination: entry.has_destination,
            is_used: entry.is_used,
            computed: entry.computed,
            remedies: entry.remedies,
            views: SmallVec::new(),
            unlisted: entry.names + entry.outsiders,
            names: entry.names,
            last_step: usize::MAX,
            is_large: OnceCell::new(),
        });
        Slot(self.nodes.len() as u32 - 1)
    }

    fn add_view(&mut self, node: Slot, layout: Term<Layout>, holder: Holder) -> ViewSlot {
        let view = ViewSlot(self.views.len() as u32);
        self.views.push(View { node, layout, holder, place: 0, distinct_len: OnceCell::new() });
        self.attach(view, node);
        view
    }

    /// The program of some steps, with all the facts that have been asked for.
    pub fn finish(self, steps: Vec<Step>) -> Program {
        let (mut used, mut parameters) = (Vec::new(), self.parameters);
        steps.iter().for_each(|step| step.list_terms(&mut used));
        let bindings = self.terms.finish(used);
        parameters.retain(|parameter| bindings.is_live(parameter.id()));
        Program { steps, bindings, last_steps: self.nodes.iter().map(|node| node.last_step).collect(), parameters }
    }

    /// Every slot is below this.
    pub fn slots(&self) -> usize {
        self.nodes.len()
    }

    /// The pending nodes, from the oldest on.
    pub fn pending(&self) -> impl DoubleEndedIterator<Item = Slot> + '_ {
        (0..self.nodes.len() as u32).map(Slot).filter(|&slot| self[slot].is_pending())
    }

    /// What a node that is known to be pending does.
    pub fn kind(&self, slot: Slot) -> Kind {
        self[slot].kind().expect("the node is pending")
    }

    pub fn is_large(&self, slot: Slot) -> bool {
        let ask = || self.terms.holds("is an array large", self[slot].len, |&len| len >= LARGE);
        *self[slot].is_large.get_or_init(ask)
    }

    pub fn bytes(&self, slot: Slot) -> Size {
        let size = self[slot].dtype.size();
        self.terms.derive(self[slot].len, move |len| len * size)
    }

    /// The number of a view's elements, without repeats.
    pub fn distinct_len(&self, view: ViewSlot) -> Size {
        *self[view].distinct_len.get_or_init(|| self.terms.derive(self[view].layout, |layout| layout.distinct().len()))
    }

    /// A failed node, or a pending one that may fail, among a node and all that it depends on.
    pub fn risk_below(&self, slot: Slot) -> Option<Slot> {
        let (mut seen, mut stack) = (FxHashSet::default(), vec![slot]);
        while let Some(slot) = stack.pop() {
            if self[slot].status == Some(Status::Failed) || self[slot].kind().is_some_and(Kind::is_risk) {
                return Some(slot);
            }
            stack.extend(self[slot].operand_views().map(|view| self[view].node).filter(|&node| seen.insert(node)));
        }
        None
    }

    /// Adds a pending copy of some of a node's elements, on the stream of another. It lives until a view is moved to it.
    pub fn add_copy(&mut self, node: Slot, source: Term<Layout>, like: Slot) -> Slot {
        let status = Status::Pending(Kind::Map(Op::Cast));
        let entry = Entry { names: 1, stream: self[like].stream, ..Entry::new(status, self[node].dtype) };
        let copy = self.add_node(entry, self.terms.derive(source, |source| source.shape.clone()));
        let operand = Operand::View(self.add_view(node, source, Holder::Consumer(copy)));
        self.change(copy, |node| (node.status, node.operands) = (Some(status), [operand].into_iter().collect()));
        copy
    }

    /// Points a view at the same elements in a copy.
    pub fn move_to_copy(&mut self, view: ViewSlot, copy: Slot, layout: Term<Layout>) {
        self.detach(view);
        self.views[view.index()].layout = layout;
        self.attach(view, copy);
        self.change(copy, |node| (node.names, node.unlisted) = (node.names - 1, node.unlisted - 1));
    }

    /// Points all views of one stored node at another.
    pub fn move_views(&mut self, from: Slot, to: Slot) {
        while let Some(&view) = self[from].views.last() {
            self.detach(view);
            self.attach(view, to);
        }
        let Node { names, unlisted, .. } = self[from];
        self.change(to, |node| (node.names, node.unlisted) = (node.names + names, node.unlisted + unlisted));
        self.change(from, |node| (node.status, node.names, node.unlisted) = (None, 0, 0));
    }

    /// Notes that a kernel has computed a node without storing it.
    pub fn note_computed(&mut self, slot: Slot, could_be_stored: bool) {
        let node = &mut self.nodes[slot.index()];
        (node.is_used, node.computed) = (true, node.computed.saturating_add(could_be_stored.into()));
    }

    pub fn store(&mut self, slot: Slot) {
        self.settle(slot, Status::Stored { is_lent: self[slot].has_destination });
    }

    /// Gives a pending node another status, and lets go of all that only its operands kept alive.
    pub fn settle(&mut self, slot: Slot, status: Status) {
        debug_assert!(self[slot].is_pending(), "a node is computed once");
        self.change(slot, |node| node.status = Some(status));
        let mut released = vec![slot];
        while let Some(slot) = released.pop() {
            for operand in std::mem::take(&mut self.nodes[slot.index()].operands) {
                if let Operand::View(view) = operand {
                    self.detach(view);
                    released.extend(Some(self[view].node).filter(|&node| self[node].status.is_none()));
                }
            }
        }
    }

    fn attach(&mut self, view: ViewSlot, node: Slot) {
        let place = self[node].views.len();
        let own = &mut self.views[view.index()];
        (own.node, own.place) = (node, place);
        let named = u32::from(own.holder == Holder::User);
        self.change(node, |node| {
            node.views.push(view);
            node.names += named;
        });
    }

    fn detach(&mut self, view: ViewSlot) {
        let View { node, holder, place, .. } = self[view];
        self.change(node, |node| {
            node.views.swap_remove(place);
            node.names -= u32::from(holder == Holder::User);
            node.status.take_if(|_| node.views.is_empty() && node.unlisted == 0);
        });
        if let Some(&moved) = self[node].views.get(place) {
            self.views[moved.index()].place = place;
        }
    }

    /// Changes a node, and keeps the count of orphans.
    fn change(&mut self, slot: Slot, change: impl FnOnce(&mut Node)) {
        let node = &mut self.nodes[slot.index()];
        let (was_orphan, was_alive) = (node.is_orphan(), node.status.is_some());
        change(node);
        if was_alive && node.status.is_none() {
            node.last_step = self.step;
        }
        let Orphans { count, bytes, largest } = self.orphans;
        self.orphans = match (was_orphan, self[slot].is_orphan()) {
            (false, true) => {
                let own = self.bytes(slot);
                Orphans { count: count + 1, bytes: self.terms.sum(bytes, own), largest: self.terms.max(largest, own) }
            }
            (true, false) if count == 1 => Orphans::default(),
            (true, false) => {
                let bytes = self.terms.derive((bytes, self.bytes(slot)), |(all, &own)| all.saturating_sub(own));
                Orphans { count: count - 1, bytes, largest }
            }
            _ => return,
        };
    }
}
