//! Turns the roots of some work into steps, from the oldest on. Each kernel takes in the later roots that can share it.

use super::builder::{KernelBuilder, Obstacle};
use super::notes::{Notes, SHALLOW};
use super::orphans::{are_too_many, holders_of_temporaries};
use super::outline::{Remedies, Slot, Status, ViewSlot};
use super::program::{Fused, Goal, Program, Reason, Step};
use super::roots::choose_roots;
use super::survey::Arguments;
use super::terms::Size;
use super::work::Work;
use super::writes::{Clearance, clear_for_call, clear_for_write, gathers_first};
use crate::backend::Specs;
use crate::graph::{Kind, copied_out};
use crate::runtime::Overwrites;

const MAX_ROOTS: usize = 16;
/// A kernel stops looking for more roots after this many that do not fit.
const MAX_MISSES: usize = 4;
/// An unnamed root of fewer bytes joins a kernel however short memory is.
const SMALL_BYTES: usize = 1 << 16;

/// The program of some surveyed work, on a device with these facts.
pub(crate) fn plan(arguments: Arguments<'_>, specs: &Specs) -> Program {
    let work = Work::new(arguments, specs);
    let mut notes = Notes::new(&work);
    let roots = choose_roots(&work, &mut notes);
    let mut planner = Planner { work, notes, roots, steps: Vec::new() };
    while let Some(&root) = planner.roots.last() {
        planner.work.step = planner.steps.len();
        planner.advance(root);
    }
    planner.work.finish(planner.steps)
}

struct Planner<'a> {
    work: Work<'a>,
    notes: Notes,
    /// From the youngest to the oldest.
    roots: Vec<Slot>,
    steps: Vec<Step>,
}

impl Planner<'_> {
    /// Plans the oldest root, or deals with what stands in its way.
    fn advance(&mut self, root: Slot) {
        let Remedies { needs_room, is_left, .. } = self.work[root].remedies;
        if !self.work[root].is_pending() || is_left {
            self.roots.pop();
            return;
        }
        if needs_room || are_too_many(&self.work, Size::default(), Size::default()) {
            let holders = holders_of_temporaries(&self.work, &mut self.notes, root);
            if !holders.is_empty() {
                return holders.into_iter().for_each(|holder| self.add_root(holder, Reason::FreesMemory));
            }
        }
        let outcome = match self.work.kind(root) {
            Kind::Update { is_wide: false } => self.write_in_place(root),
            Kind::Call(overwrites) => self.call(root, overwrites),
            _ => self.fuse(root),
        };
        match outcome {
            Ok(()) => (),
            Err(Obstacle::Needs(node)) if self.notes[node].is_postponed => self.add_root(node, self.reason(node)),
            // It needs an older root, which has been left pending. So this one is left too.
            Err(Obstacle::Needs(node)) if self.notes[node].root.is_some() => _ = self.roots.pop(),
            Err(Obstacle::Needs(node)) => self.add_root(node, Reason::Unreachable),
            Err(Obstacle::Wants(node)) => self.add_root(node, Reason::NeededLater),
            Err(Obstacle::Inherited(from)) => {
                self.steps.push(Step::Inherit { node: root, from });
                self.work.settle(root, Status::Failed);
            }
            Err(Obstacle::Unfit) => unreachable!("a kernel has the shape of its first root"),
        }
    }

    fn add_root(&mut self, node: Slot, reason: Reason) {
        (self.notes[node].root, self.notes[node].is_postponed) = (Some(reason), false);
        self.roots.insert(self.roots.partition_point(|&root| root > node), node);
    }

    fn reason(&self, root: Slot) -> Reason {
        self.notes[root].root.expect("it is a root")
    }

    fn goal(&self, node: Slot, is_alone: bool) -> Goal {
        Goal { node, need: self.reason(node).need(), is_alone, is_shallow: self.notes[node].weight.depth <= SHALLOW }
    }

    /// The node of a view, if that is stored.
    fn stored(&self, view: ViewSlot) -> Result<Slot, Obstacle> {
        let node = self.work[view].node;
        match self.work[node].status {
            Some(Status::Stored { .. }) => Ok(node),
            Some(Status::Failed) => Err(Obstacle::Inherited(node)),
            _ => Err(Obstacle::Needs(node)),
        }
    }

    /// Changes the work as a kernel will.
    fn apply(&mut self, kernel: &Fused) {
        kernel.passed.iter().for_each(|&(node, could_be_stored)| self.work.note_computed(node, could_be_stored));
        kernel.outputs.iter().for_each(|output| self.work.store(output.node));
    }

    fn add_kernel(&mut self, root: Slot, kernel: Fused) {
        let goal = self.goal(root, kernel.outputs.iter().all(|output| output.node == root));
        self.apply(&kernel);
        self.steps.push(Step::Kernel(goal, kernel));
    }

    fn fuse(&mut self, root: Slot) -> Result<(), Obstacle> {
        let (mut builder, is_alone) =
            (KernelBuilder::begin(&self.work, &self.notes, root)?, self.work[root].remedies.is_alone);
        if !is_alone {
            self.add_later_roots(&mut builder);
        }
        let chosen = builder.choose_outputs(&mut self.notes, is_alone)?;
        let kernel = builder.finish(&self.notes, &chosen, None);
        self.add_kernel(root, kernel);
        Ok(())
    }

    /// Adds the next roots that have the same points, and read something that the kernel has at hand.
    fn add_later_roots(&self, builder: &mut KernelBuilder<'_>) {
        let (work, first) = (&self.work, builder.roots[0]);
        let unnamed_bytes = |root: Slot| if work[root].names == 0 { work.bytes(root) } else { Size::default() };
        let is_small = |bytes: Size| {
            bytes == Size::default() || work.terms.holds("is a temporary small", bytes, |&bytes| bytes < SMALL_BYTES)
        };
        let (mut misses, mut temporaries) = (0, unnamed_bytes(first));
        for &root in self.roots.iter().rev().skip(1).take(2 * MAX_ROOTS).filter(|&&root| work[root].is_pending()) {
            let mark = builder.mark();
            let fits = work[root].stream == work[first].stream
                && work[root].remedies == Remedies::default()
                && builder.may_share(root)
                && builder.add_root(&self.notes, root).is_ok()
                && builder.shares_with(&mark)
                && builder.can_fold();
            let with_root = fits.then(|| unnamed_bytes(root)).and_then(|bytes| {
                Some(work.terms.sum(temporaries, bytes))
                    .filter(|&all| is_small(bytes) || !are_too_many(work, all, bytes))
            });
            if let Some(all) = with_root {
                temporaries = all;
            } else {
                builder.rewind(&mark);
                misses += 1;
            }
            if misses == MAX_MISSES || builder.roots.len() == MAX_ROOTS {
                break;
            }
        }
    }

    /// Plans a narrow write, or else moves something that stands in its way.
    fn write_in_place(&mut self, update: Slot) -> Result<(), Obstacle> {
        let owner = self.stored(self.work[update].view(0).expect("an array is written"))?;
        let mut builder = KernelBuilder::begin(&self.work, &self.notes, update)?;
        let chosen = builder.choose_outputs(&mut self.notes, self.work[update].remedies.is_alone)?;
        if let Clearance::After(copies) = clear_for_write(&self.work, &builder, update)? {
            drop(builder);
            self.copy_out(update, &copies);
            return Ok(());
        }
        let kernel = builder.finish(&self.notes, &chosen, Some(owner));
        self.add_kernel(update, kernel);
        // The result lies in the base's memory, and no two nodes may share that. So if views of other parts keep the base
        // alive, the result's views join them there.
        if self.work[owner].status.is_some() {
            self.steps.push(Step::Rebind { from: update, to: owner });
            self.work.move_views(update, owner);
        }
        Ok(())
    }

    /// Plans the call of a routine, or else moves something that stands in its way.
    fn call(&mut self, root: Slot, overwrites: Overwrites) -> Result<(), Obstacle> {
        let views: Vec<ViewSlot> = self.work[root].operand_views().collect();
        views.iter().try_for_each(|&view| self.stored(view).map(drop))?;
        for &view in &views[..overwrites.operands.into()] {
            gathers_first(&self.work, &self.work[self.work[view].node].views, root)?;
        }
        for &view in &views[..overwrites.operands.into()] {
            if let Clearance::After(copies) = clear_for_call(&self.work, view) {
                self.copy_out(root, &copies);
            }
        }
        let operands = views.iter().map(|&view| (self.work[view].node, self.work[view].layout)).collect();
        self.steps.push(Step::Call(self.goal(root, true), self.reason(root), operands));
        self.work.store(root);
        Ok(())
    }

    /// Points some views of stored nodes at copies of their elements, for the sake of a root that overwrites those.
    fn copy_out(&mut self, root: Slot, views: &[ViewSlot]) {
        for &view in views {
            let (terms, layout) = (&self.work.terms, self.work[view].layout);
            let (source, moved) =
                (terms.derive(layout, |own| copied_out(own).0), terms.derive(layout, |own| copied_out(own).1));
            let copy = self.work.add_copy(self.work[view].node, source, root);
            self.notes.add_root(Reason::Overwritten);
            let built = KernelBuilder::begin(&self.work, &self.notes, copy).and_then(|mut builder| {
                let chosen = builder.choose_outputs(&mut self.notes, true)?;
                Ok(builder.finish(&self.notes, &chosen, None))
            });
            let Ok(kernel) = built else { unreachable!("a copy loads one stored node") };
            self.apply(&kernel);
            self.work.move_to_copy(view, copy, moved);
            self.steps.push(Step::Copy { goal: self.goal(root, true), view, source, moved, kernel });
        }
    }
}
