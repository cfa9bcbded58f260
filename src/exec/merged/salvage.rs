//! Launches the rest of a batch step by step after a mishap, so that only what must fail does.
//! Invariant: a result fails if it cannot be computed on its own, or if it is made of one that has failed.

use super::batch::Entry;
use super::launch::{Merger, Mishap, Records};
use super::table::Part;
use crate::error::Error;
use crate::graph::StreamRef;
use crate::plan::Merging;

impl Merger {
    /// Gives each buffer's failure. With `no_records`, the steps that check indices fail for that reason.
    #[cold]
    pub(super) fn salvage(
        &mut self,
        stream: &StreamRef,
        merging: &Merging,
        (records, no_records): (Records<'_>, Option<Error>),
        mishap: Option<Mishap>,
    ) -> Vec<Option<Error>> {
        let mut failures = vec![None::<Error>; self.batch.buffers.len()];
        let mut rest = Vec::from_iter((mishap.as_ref().map_or(0, |own| own.parts.start)..self.parts.len()).rev());
        while let Some(number) = rest.pop() {
            let Part { step, is_finishing, .. } = self.parts[number];
            let entry = self.batch.steps[step].clone();
            let (kernel, fresh) = (self.kinds[entry.kind].kernel.clone(), if is_finishing { 0 } else { entry.fresh });
            let places = self.batch.places[entry.places].to_vec();
            let is_written = |buffer: usize| kernel.buffers[buffer].written;
            let is_needed = |&buffer: &usize| kernel.reads(buffer) || (is_written(buffer) && fresh >> buffer & 1 == 0);
            let inherited = (0..places.len()).filter(is_needed).find_map(|buffer| failures[places[buffer]].clone());
            let hindrance = inherited.or(no_records.clone().filter(|_| kernel.check_values().next().is_some()));
            let (error, is_clean) = match (&mishap, hindrance) {
                (Some(own), earlier) if !own.is_clean && own.parts.contains(&number) => {
                    (earlier.or(Some(own.error.clone())), false)
                }
                (_, Some(error)) => (Some(error), true),
                (_, None) => match self.launch_parts(stream, merging, records, number..number + 1) {
                    Ok(()) => (None, false),
                    Err(own) => (Some(own.error), own.is_clean),
                },
            };
            let known = self.parts.len();
            if is_clean && !is_finishing && self.split(number, stream) {
                rest.pop_if(|next| self.parts[*next].step == step);
                rest.extend((known..self.parts.len()).rev());
            } else {
                (0..places.len())
                    .filter(|&buffer| is_written(buffer))
                    .for_each(|buffer| failures[places[buffer]] = error.clone());
            }
        }
        failures
    }

    /// If a part's step has several results, adds a step and its parts for each. Those that overwrite an input stay together, and come last.
    fn split(&mut self, number: usize, stream: &StreamRef) -> bool {
        let part = self.parts[number];
        let entry = self.batch.steps[part.step].clone();
        let kernel = self.kinds[entry.kind].kernel.clone();
        let written = (0..).zip(&kernel.buffers).map(|(number, buffer)| u64::from(buffer.written) << number);
        let fresh = written.clone().map(|bit| bit & entry.fresh);
        let results = Vec::from_iter(fresh.chain([written.sum::<u64>() & !entry.fresh]).filter(|&bits| bits != 0));
        if results.len() < 2 {
            return false;
        }
        let kinds = results.into_iter().map(|bits| self.kinds.find(&kernel.part_writing(bits), stream.runtime()));
        let Ok(kinds) = kinds.collect::<Result<Vec<_>, _>>() else { return false };
        for kind in kinds {
            self.batch.steps.push(Entry { kind, ..entry.clone() });
            self.add_parts(self.batch.steps.len() - 1, part.division);
        }
        true
    }
}
