//! Lists the work that some pending nodes need: its outline, and which node and view of the graph each slot stands for.
//! Invariant: an outside view that is no onlooker lies apart from every narrow write of the work to its buffer.

use rustc_hash::{FxHashMap, FxHashSet};

use super::outline::{Cause, Entry, Input, Onlooker, Outline, Remedies, Slot, Status, ViewSlot};
use crate::graph::{FEW_VIEWS, Graph, Kind, NodeId, Operand, Stamp, State, ViewId, Written, list_routines_above};
use crate::layout::{Layout, Region, Shape};

/// No rule tells more consumers of a pending node from so many.
pub(super) const MANY_CONSUMERS: u32 = 65;

/// Some work to start.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    /// They are pending. One may be listed twice.
    pub targets: &'a [Stamp],
    pub cause: Cause,
    /// The memory that no named array takes.
    pub room: usize,
    /// By a node's birth.
    pub remedies: &'a FxHashMap<u64, Remedies>,
}

#[derive(Default)]
pub(crate) struct Survey {
    pub outline: Outline,
    /// By slot.
    pub nodes: Vec<NodeId>,
    pub views: Vec<ViewId>,
    /// Each node's slot, by the node's index. Other entries are left over from earlier work.
    slots: Vec<u32>,
    /// Those of the pending nodes' streams, in the order in which they appear.
    timelines: Vec<usize>,
    /// For a narrow write, the nearest of the earlier values of its buffer that has outside views.
    watched: Vec<Option<Slot>>,
    onlookers: FxHashSet<ViewId>,
    /// The routines of other work that large onlookers lead to.
    routines: Vec<Stamp>,
}

impl Survey {
    pub fn node(&self, slot: Slot) -> NodeId {
        self.nodes[slot.index()]
    }

    fn slot_of(&self, node: NodeId) -> Option<Slot> {
        let slot = Slot(self.slots[node.index()]);
        (self.nodes.get(slot.index()) == Some(&node)).then_some(slot)
    }

    /// Gives a node the next slot.
    fn add(&mut self, node: NodeId) -> Slot {
        self.slots[node.index()] = self.nodes.len() as u32;
        self.nodes.push(node);
        Slot(self.slots[node.index()])
    }

    /// Lists the targets and all that they depend on. The graph changes only in how it finds views.
    ///
    /// A routine that reads what the work overwrites becomes a target too, since that spares a copy. After a failure it does not,
    /// nor if either is traced.
    pub fn take(&mut self, graph: &mut Graph, request: Request<'_>) {
        self.list(graph, request);
        self.routines.retain(|routine| graph[routine.node].trace.or(graph[request.targets[0].node].trace).is_none());
        if !self.routines.is_empty() && request.remedies.is_empty() {
            let targets = [request.targets, &self.routines].concat();
            self.list(graph, Request { targets: &targets, ..request });
        }
    }

    fn list(&mut self, graph: &mut Graph, request: Request<'_>) {
        self.routines.clear();
        self.list_pending(graph, request.targets);
        let Outline { cause, room, entries, inputs, onlookers } = &mut self.outline;
        (*cause, *room) = (request.cause, 1 << request.room.max(1).ilog2());
        entries.clear();
        inputs.clear();
        onlookers.clear();
        self.views.clear();
        self.timelines.clear();
        for &node in &self.nodes {
            let timeline = graph.recipe(node).stream.index();
            let stream = self.timelines.iter().position(|&known| known == timeline).unwrap_or_else(|| {
                self.timelines.push(timeline);
                self.timelines.len() - 1
            });
            entries.push(Entry { stream: stream as u32, ..entry(graph, node) });
        }
        let (pending, mut has_writes) = (self.nodes.len(), false);
        for slot in 0..pending {
            let recipe = graph.recipe(self.nodes[slot]);
            has_writes |= matches!(recipe.kind, Kind::Update { is_wide: false } | Kind::Call(_));
            recipe.operands.iter().for_each(|&operand| self.add_operand(graph, operand));
        }
        for target in request.targets {
            self.outline.entries[self.slots[target.node.index()] as usize].is_target = true;
        }
        if has_writes {
            self.add_onlookers(graph, pending);
        }
        for (slot, entry) in self.outline.entries.iter_mut().enumerate() {
            entry.names = entry.names.min(1);
            entry.outsiders = entry.outsiders.min(if slot < pending { MANY_CONSUMERS } else { 1 });
            if !request.remedies.is_empty() && slot < pending {
                entry.remedies = request.remedies.get(&graph[self.nodes[slot]].birth).copied().unwrap_or_default();
            }
        }
    }

    /// Gives the pending nodes their slots, from the oldest on.
    fn list_pending(&mut self, graph: &Graph, targets: &[Stamp]) {
        self.nodes.clear();
        self.slots.resize(graph.places(), 0);
        for target in targets.iter().rev() {
            if self.slot_of(target.node).is_none() {
                self.add(target.node);
            }
        }
        let mut next = 0;
        while let Some(&node) = self.nodes.get(next) {
            for operand in graph.recipe(node).views().map(|view| graph[view].node) {
                if graph[operand].recipe().is_some() && self.slot_of(operand).is_none() {
                    self.add(operand);
                }
            }
            next += 1;
        }
        if self.nodes.len() > 1 {
            self.nodes.sort_unstable_by_key(|&node| graph[node].birth);
            (0..).zip(&self.nodes).for_each(|(slot, node)| self.slots[node.index()] = slot);
        }
    }

    fn add_operand(&mut self, graph: &Graph, operand: Operand) {
        let input = match operand {
            Operand::Scalar(scalar) => Input::Scalar(scalar.dtype),
            Operand::View(view) => {
                let node = graph[view].node;
                let slot = self.slot_of(node).unwrap_or_else(|| {
                    self.outline.entries.push(entry(graph, node));
                    self.add(node)
                });
                self.outline.entries[slot.index()].outsiders -= 1;
                self.views.push(view);
                Input::View(slot)
            }
        };
        self.outline.inputs.push(input);
    }

    /// Lists the outside views that some write in place may overwrite. Each narrow write to an array runs in the buffer of
    /// the one before, so it may meet the views of all those earlier values.
    fn add_onlookers(&mut self, graph: &mut Graph, pending: usize) {
        self.watched.clear();
        self.watched.resize(self.nodes.len(), None);
        self.onlookers.clear();
        for slot in 0..pending {
            let node = self.nodes[slot];
            let (overwritten, is_narrow) = match graph.recipe(node).kind {
                Kind::Update { is_wide: false } => (1, true),
                Kind::Call(overwrites) => (overwrites.operands.into(), false),
                _ => continue,
            };
            for operand in 0..overwritten {
                let base = graph[graph.recipe(node).view(operand).expect("only an array is overwritten")].node;
                let base = self.slot_of(base).expect("an operand has a slot");
                let Entry { names, outsiders, .. } = self.outline.entries[base.index()];
                let mut next = if names + outsiders > 0 { Some(base) } else { self.watched[base.index()] };
                self.watched[slot] = next.filter(|_| is_narrow);
                while let Some(earlier) = next {
                    self.add_onlookers_of(graph, earlier, is_narrow.then_some(node));
                    next = self.watched[earlier.index()];
                }
            }
        }
    }

    /// Lists a node's outside views that a narrow write may meet. A routine may write anywhere. It gets all of them if they
    /// are few, and else a copy of its operand.
    fn add_onlookers_of(&mut self, graph: &mut Graph, slot: Slot, write: Option<NodeId>) {
        let (node, Entry { names, outsiders, .. }) = (self.node(slot), self.outline.entries[slot.index()]);
        let views = match write {
            _ if names + outsiders == 0 => return,
            Some(write) if graph[node].views.len() > FEW_VIEWS => {
                let target = graph.recipe(write).region().layout(&graph[write].shape);
                graph.views_near(node, &target)
            }
            None if (names + outsiders) as usize > FEW_VIEWS => return,
            _ => graph[node].views[..].into(),
        };
        let written = write.map(|write| Written::new(graph.recipe(write).region(), &graph[write].shape));
        for view in views {
            let consumer = graph[view].consumer;
            if consumer.is_none_or(|consumer| self.slot_of(consumer).is_none())
                && written.as_ref().is_none_or(|written| written.may_meet(&graph[view].layout))
                && self.onlookers.insert(view)
            {
                let entry = &mut self.outline.entries[slot.index()];
                *(if consumer.is_none() { &mut entry.names } else { &mut entry.outsiders }) -= 1;
                self.outline.onlookers.push(Onlooker { node: slot, is_named: consumer.is_none() });
                self.views.push(view);
                list_routines_above(graph, view, &mut self.routines);
            }
        }
    }
}

/// A node's entry, with all its views counted as not listed.
#[inline(always)]
fn entry(graph: &Graph, id: NodeId) -> Entry {
    let node = &graph[id];
    let (names, outsiders) = (node.names, node.views.len() as u32 - node.names);
    let other = |status| Entry { names, outsiders, ..Entry::new(status, node.dtype) };
    match &node.state {
        State::Pending(recipe) => Entry {
            operands: u16::try_from(recipe.operands.len()).expect("a node has few operands"),
            has_destination: graph.destination_of(id).is_some(),
            is_used: node.is_used,
            computed: node.computed,
            ..other(Status::Pending(recipe.kind))
        },
        State::Stored(allocation) => other(Status::Stored { is_lent: !allocation.can_be_overwritten() }),
        State::Failed(_) => other(Status::Failed),
        State::Empty => unreachable!("no operand is empty"),
    }
}

/// The lengths, strides and offsets of surveyed work: the values of its program's parameters.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a> {
    pub graph: &'a Graph,
    pub survey: &'a Survey,
}

impl<'a> Arguments<'a> {
    pub(super) fn shape(self, slot: Slot) -> &'a Shape {
        &self.graph[self.survey.node(slot)].shape
    }

    pub(super) fn layout(self, view: ViewSlot) -> &'a Layout {
        &self.graph[self.survey.views[view.index()]].layout
    }

    pub(super) fn region(self, slot: Slot) -> &'a Region {
        self.graph.recipe(self.survey.node(slot)).region()
    }

    pub(super) fn positions(self, slot: Slot) -> &'a Layout {
        self.graph.recipe(self.survey.node(slot)).positions()
    }
}
