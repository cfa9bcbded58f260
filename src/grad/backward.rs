//! Walks one tape from its latest entry back, and applies each one's rule.

use std::collections::BinaryHeap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::rules::{Call, apply};
use super::total::{Reach, Total};
use super::value::Value;
use crate::error::Result;
use crate::handle::{Caller, Entry, Origin, Tape};

type Totals = SmallVec<[Total; 1]>;

pub(super) struct Backward {
    tape: Arc<Tape>,
    /// The entries that have been reached and not yet passed, by their serial numbers.
    reached: FxHashMap<u64, (Arc<Entry>, Totals)>,
    serials: BinaryHeap<u64>,
}

impl Backward {
    /// The tape must be closed. What is computed here is thus noted only on those around it.
    pub fn new(tape: Arc<Tape>) -> Self {
        Self { tape, reached: FxHashMap::default(), serials: BinaryHeap::new() }
    }

    pub fn wants(&self, origin: &Origin) -> bool {
        origin.entry.is_on(&self.tape)
    }

    /// Adds to an array's cotangent. For all of it, `g` may have any shape that it broadcasts to. Of a real array's, the real part counts.
    pub fn add(&mut self, origin: &Origin, reach: Reach, mut g: Value) {
        if !self.wants(origin) || g.len() == 0 {
            return;
        }
        if g.is_complex() && !origin.dtype().is_complex() {
            g = g.re();
        }
        if matches!(reach, Reach::All) && g.shape() != &origin.shape()[..] {
            g = g.summed_to(origin.shape());
        }
        if g.dtype() != origin.dtype() {
            g = g.cast(origin.dtype());
        }
        let (entry, view) = (&origin.entry, origin.selection.as_ref());
        // Indices into a view are added up in the view's shape, if that costs no more than they do.
        if view.is_some_and(|view| view.len() <= 4 * g.len()) && !matches!(reach, Reach::All) {
            let mut total = Total::new(origin.shape());
            total.add(reach, g);
            return self.add(origin, Reach::All, total.finish().expect("it has a part"));
        }
        let new = || {
            self.serials.push(entry.serial);
            let totals = match &entry.outputs[..] {
                [only] => Totals::from_buf([Total::new(&only.0)]),
                all => all.iter().map(|output| Total::new(&output.0)).collect(),
            };
            (entry.clone(), totals)
        };
        let reach = reach.through(view, entry.outputs[origin.output].0.product(), &g);
        self.reached.entry(entry.serial).or_insert_with(new).1[origin.output].add(reach, g);
    }

    /// Gives the cotangent of each of the tape's inputs that has been reached.
    pub fn run(mut self, inputs: &[Option<Origin>]) -> Result<Vec<Option<Value>>> {
        let last_input = inputs.iter().flatten().map(|input| input.entry.serial).max().unwrap_or(0);
        while let Some(latest) = self.serials.pop().filter(|&latest| latest > last_input) {
            let (entry, mut totals) = self.reached.remove(&latest).expect("it has been reached");
            let note = entry.note().expect("an entry keeps its note while it is on an open tape");
            let _caller = Caller::pin_at(Some(note.place));
            let cotangents = match &mut totals[..] {
                [only] => SmallVec::from_buf([only.finish()]),
                all => all.iter_mut().map(Total::finish).collect(),
            };
            apply(&note.rule, Call { backward: &mut self, parents: &note.parents, kept: &note.kept, cotangents })?;
        }
        let mut total = |input: &Origin| self.reached.remove(&input.entry.serial)?.1[0].finish();
        Ok(inputs.iter().map(|input| input.as_ref().and_then(&mut total)).collect())
    }
}
