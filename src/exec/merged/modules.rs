//! Chooses which kinds of step are compiled together, into a *module*. That changes how many launches a batch takes, and never
//! its results.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::kinds::{KindId, Kinds};
use crate::backend::Function;
use crate::error::Result;
use crate::ir::merged::Capacity;
use crate::ir::{Kernel, MAX_COMPILE_COST};
use crate::plan::Merging;
use crate::runtime::Runtime;

/// New kinds get a module without the known ones, if a batch then changes modules no more than so often.
const FEW_CHANGES: usize = 4;
/// Kinds that have cost so many launches for lacking a module of their own get one.
const PATIENCE: usize = 400;
/// A kind is looked for in so many of its latest modules.
const MAX_MODULES: usize = 8;

pub(super) struct Module {
    pub function: Arc<dyn Function>,
    pub capacity: Capacity,
}

#[derive(Default)]
pub(super) struct Modules {
    pub modules: Vec<Module>,
    /// By kind: the modules that have it, with its case there.
    cases: Vec<SmallVec<[(u32, u32); 2]>>,
    /// By the hash of a batch's kinds: the launches that a module of just those would have spared.
    losses: FxHashMap<u64, usize>,
    /// Roughly the memory that they hold.
    pub bytes: usize,
}

/// Each kind once, in the order of their numbers.
fn distinct(kinds: impl Iterator<Item = KindId>) -> Vec<KindId> {
    let mut kinds = Vec::from_iter(kinds);
    kinds.sort_unstable();
    kinds.dedup();
    kinds
}

impl Modules {
    pub fn case(&self, module: usize, kind: KindId) -> Option<u32> {
        self.cases[kind.index()].iter().find(|own| own.0 as usize == module).map(|own| own.1)
    }

    /// The module of at least some capacity that has the most of a sequence's first kinds, and their number.
    fn best(&self, sequence: &[KindId], capacity: Capacity) -> Option<(usize, usize)> {
        let modules = self.cases[sequence[0].index()].iter().map(|own| own.0 as usize);
        let reach = |module| sequence.iter().take_while(|&&kind| self.case(module, kind).is_some()).count();
        let fitting = modules.filter(|&module| self.modules[module].capacity.cells >= capacity.cells);
        fitting
            .map(|module| (module, reach(module)))
            .max_by_key(|&(module, len)| (len, Reverse(self.modules[module].capacity.cells)))
    }

    /// Cuts a sequence of steps into as few pieces as it can, and lists the module and the length of each. It compiles what is missing.
    pub fn cover(
        &mut self,
        (kinds, merging, runtime): (&Kinds, &Merging, &Runtime),
        sequence: &[KindId],
        capacity: Capacity,
    ) -> Result<SmallVec<[(usize, usize); 2]>> {
        self.cases.resize(kinds.len(), SmallVec::new());
        let whole = self.best(sequence, capacity).filter(|&(_, len)| len == sequence.len());
        if let Some(whole) = whole.filter(|&(module, _)| self.modules[module].capacity == capacity) {
            return Ok(SmallVec::from_slice(&[whole]));
        }
        let all = distinct(sequence.iter().copied());
        let is_new = |kind: &KindId| self.best(&[*kind], capacity).is_none();
        if all.iter().any(is_new) {
            let changes = sequence.windows(2).filter(|pair| is_new(&pair[0]) != is_new(&pair[1])).count();
            let chosen = Vec::from_iter(all.iter().copied().filter(|kind| changes > FEW_CHANGES || is_new(kind)));
            self.compile((kinds, merging, runtime), &chosen, capacity)?;
        }
        let (mut pieces, mut rest) = (SmallVec::<[_; 2]>::new(), sequence);
        while !rest.is_empty() {
            pieces.push(self.best(rest, capacity).expect("each kind has been compiled"));
            rest = &rest[pieces[pieces.len() - 1].1..];
        }
        let known = self.losses.len();
        let loss = self.losses.entry(FxBuildHasher.hash_one((&all, capacity))).or_default();
        let was_patient = *loss < PATIENCE;
        *loss += pieces.len() - 1 + usize::from(whole.is_some());
        let is_due = was_patient && *loss >= PATIENCE;
        self.bytes += (self.losses.len() - known) * 32;
        if is_due {
            // A compile pushes other modules off its kinds' lists, but these pieces need theirs.
            self.compile((kinds, merging, runtime), &all, capacity)?;
            return self.cover((kinds, merging, runtime), sequence, capacity);
        }
        Ok(pieces)
    }

    /// Compiles as few modules as hold some kinds, side by side.
    fn compile(
        &mut self,
        (kinds, merging, runtime): (&Kinds, &Merging, &Runtime),
        chosen: &[KindId],
        capacity: Capacity,
    ) -> Result<()> {
        let (mut groups, mut room) = (Vec::<Vec<KindId>>::new(), 0);
        for &kind in chosen {
            let cost = kinds[kind].kernel.compile_cost_as_kind();
            if cost > room || groups.is_empty() {
                groups.push(Vec::new());
                room = MAX_COMPILE_COST;
            }
            room = room.saturating_sub(cost);
            groups.last_mut().expect("there is a group").push(kind);
        }
        let merged = |group: &Vec<KindId>| {
            merging.merged(group.iter().map(|&kind| Kernel::clone(&kinds[kind].kernel)).collect(), capacity)
        };
        let sources = Vec::from_iter(groups.iter().map(merged));
        for ((group, function), source) in groups.iter().zip(runtime.functions(&sources)).zip(&sources) {
            let function = function?;
            function.profile().check_group(merging.items)?;
            for (case, kind) in (0..).zip(group) {
                let cases = &mut self.cases[kind.index()];
                cases.drain(..cases.len() / MAX_MODULES);
                cases.push((self.modules.len() as u32, case));
            }
            self.bytes += runtime.compiled_bytes(source);
            self.modules.push(Module { function, capacity });
        }
        Ok(())
    }
}
