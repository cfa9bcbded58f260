//! Decides which nodes of a kernel are stored, and which of them take over the memory of an input.

use super::kernel::{KernelBuilder, Obstacle, Visit, kept_axes};
use crate::ir::{Guard, Store};
use crate::plan::notes::Notes;
use crate::plan::outline::{Slot, Status, ViewSlot};
use crate::plan::program::{Fused, Output, Reason};
use crate::plan::work::Holder;

impl KernelBuilder<'_> {
    /// Decides for every node whether it is stored, stays pending or goes. Returns the visits to store, youngest first.
    /// A kernel that `is_alone` stores only its roots.
    pub fn choose_outputs(&mut self, notes: &mut Notes, is_alone: bool) -> Result<Vec<Visit>, Obstacle> {
        let (work, mut chosen, mut is_weighed) = (self.work, Vec::new(), false);
        for index in (0..self.visits.len()).rev() {
            let visit @ Visit { node, earlier: None, .. } = self.visits[index] else { continue };
            let is_needed = work[node].unlisted > 0 || work[node].views.iter().any(|&view| self.outlives(view));
            let output = if !is_needed || !work[node].is_pending() {
                None
            } else if notes[node].root.is_some() {
                Some(visit)
            } else if !is_alone && self.has_room(self.roots.len() + chosen.len() + 1) {
                if !std::mem::replace(&mut is_weighed, true) {
                    self.weigh(notes);
                }
                self.extra_output(notes, node)?
            } else {
                None
            };
            self.visits[index].stays = is_needed && output.is_none();
            chosen.extend(output);
        }
        Ok(chosen)
    }

    /// The first visit of each pending node, with operands before their consumers.
    fn computed(&self) -> impl Iterator<Item = &Visit> {
        self.visits.iter().filter(|visit| visit.earlier.is_none() && self.work[visit.node].is_pending())
    }

    fn weigh(&self, notes: &mut Notes) {
        self.computed().for_each(|visit| notes.weigh(self.work, visit.node));
    }

    /// The visit from which an inlined node that is needed afterwards is stored, if it should be.
    fn extra_output(&self, notes: &Notes, id: Slot) -> Result<Option<Visit>, Obstacle> {
        let (work, node, reduced) = (self.work, &self.work[id], self.reduced);
        let is_foreign = |&view: &ViewSlot| !matches!(work[view].holder, Holder::Consumer(consumer) if self.first_visit(consumer).is_some());
        let is_seen = node.unlisted > 0 || node.views.iter().any(is_foreign);
        if node.stream != work[self.roots[0]].stream || !is_seen || !notes.is_worth_storing(work, id) {
            return Ok(None);
        }
        let is_per_output = || {
            work.terms.holds(
                "has a value an element for each output",
                (node.len, self.dense.layout),
                move |(&len, dense)| len == dense.permuted(&kept_axes(&dense.shape, reduced)).len(),
            )
        };
        let whole = if self.is_full_size(id) {
            Some(self.dense)
        } else {
            (reduced != 0 && is_per_output()).then(|| self.output_walk())
        };
        match whole.and_then(|walk| Some(Visit { walk, ..self.visit_along(id, walk)? })) {
            None if node.names > 0 || node.computed > 1 => Err(Obstacle::Wants(id)),
            visit => Ok(visit),
        }
    }

    /// Adds the stores. Each goes to new memory, to that of an input which is not needed afterwards, or for the
    /// first root to `target`.
    pub fn finish(mut self, notes: &Notes, chosen: &[Visit], target: Option<Slot>) -> Fused {
        let (work, mut stores, mut outputs) = (self.work, Vec::new(), Vec::new());
        // No other output may take the target's memory.
        self.buffers.iter_mut().for_each(|buffer| buffer.written |= Some(buffer.node) == target);
        for &Visit { node, walk, value, .. } in chosen.iter().rev() {
            let target = target.filter(|_| node == self.roots[0]);
            let donor = || (0..self.buffers.len()).find(|&buffer| walk == self.dense && self.can_donate(buffer, node));
            let owner = target.or_else(|| donor().map(|buffer| self.buffers[buffer].node)).unwrap_or(node);
            let buffer = self.buffer_of(owner, work[node].dtype);
            self.buffers[buffer].written = true;
            stores.push(Store { access: self.access(Some(buffer), walk), value, index: walk.index });
            outputs.push(Output { node, buffer, reason: notes[node].root.unwrap_or(Reason::NeededLater) });
        }
        let largest = work.specs.buffer_bytes.min(work.specs.memory_bytes / 2);
        let fits =
            |node: Slot| work.terms.holds("would a value fit in memory", work.bytes(node), move |&own| own <= largest);
        let passed = self.computed().filter(|visit| visit.stays).map(|visit| (visit.node, fits(visit.node))).collect();
        let Self {
            insts, dense, reduced, is_resident, windows, accesses, buffers, scalars, scalar_words, checks, ..
        } = self;
        let points = dense.layout;
        Fused {
            insts,
            stores,
            points,
            reduced,
            is_resident,
            windows,
            accesses,
            buffers,
            scalars,
            scalar_words,
            outputs,
            passed,
            checks,
        }
    }

    /// Whether an output with an element for each point can overwrite a buffer: each element is read only by the point that
    /// then writes it.
    fn can_donate(&self, buffer: usize, output: Slot) -> bool {
        let (work, donor) = (self.work, self.buffers[buffer].node);
        let is_plain = |visit: usize| {
            let walk = self.visits[visit].walk;
            walk.index.is_none() && !matches!(walk.guard, Guard::Inside(_))
        };
        let is_aligned = || {
            let inputs = (self.layouts_of(donor), self.dense.layout, work[donor].len);
            work.terms.holds("is an input read as a result is written", inputs, |(mut loads, dense, &len)| {
                len == dense.len() && loads.all(|load| load == dense)
            })
        };
        !self.buffers[buffer].written
            && !work[output].has_destination
            && work[donor].status == Some(Status::Stored { is_lent: false })
            && work[donor].dtype == work[output].dtype
            && self.first_visit(donor).is_some_and(|visit| !visit.stays)
            && self.visits_of(donor).all(is_plain)
            && is_aligned()
    }
}
