//! Compiles a sub-kernel at its first launch, and again only if a later one cannot prove as much of it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::lower::Part;
use crate::backend::{Backend, Function};
use crate::error::Result;
use crate::ir::procedure::preamble;
use crate::ir::{Procedure, Proof};
use crate::runtime::Runtime;

/// The last of so many compilations assumes nothing.
const MAX_COMPILES: usize = 4;

/// A sub-kernel on one device, with one size of group.
pub(super) struct Variant {
    procedure: Procedure,
    compiled: Mutex<Option<Compiled>>,
}

struct Compiled {
    function: Arc<dyn Function>,
    /// What it assumes, and the words of the last launch that has proved that.
    proof: Proof,
    words: Vec<u64>,
    compiles: usize,
}

/// The runtime and the group that some variants are for.
type Setting = (&'static Runtime, [usize; 3]);

#[derive(Default)]
pub(super) struct Variants {
    pub finds_races: bool,
    known: Mutex<Vec<(Setting, Arc<[Variant]>)>>,
}

impl Variants {
    pub fn finding_races() -> Self {
        Self { finds_races: true, ..Self::default() }
    }

    pub fn of(&self, parts: &[Part], (runtime, group): Setting) -> Result<Arc<[Variant]>> {
        let mut known = self.known.lock();
        if let Some((_, variants)) = known.iter().find(|(own, _)| std::ptr::eq(own.0, runtime) && own.1 == group) {
            return Ok(variants.clone());
        }
        parts
            .iter()
            .take(1)
            .flat_map(|part| &*part.procedure.types)
            .try_for_each(|&dtype| runtime.check_type(dtype))?;
        let procedures =
            parts.iter().map(|part| Procedure { group, finds_races: self.finds_races, ..part.procedure.clone() });
        let variants: Arc<[_]> =
            procedures.map(|procedure| Variant { procedure, compiled: Mutex::default() }).collect();
        known.push(((runtime, group), variants.clone()));
        Ok(variants)
    }
}

impl Variant {
    /// A function that is safe to launch with these words.
    pub fn function(&self, runtime: &Runtime, words: &[u64]) -> Result<Arc<dyn Function>> {
        let (mut compiled, procedure) = (self.compiled.lock(), &self.procedure);
        // The CPU device bounds its indices a block at a time.
        let is_cpu = runtime.specs.backend == Backend::Cpu;
        let (proof, compiles) = match &mut *compiled {
            None => (if is_cpu { Proof::none(procedure) } else { Proof::of(procedure, words) }, 1),
            Some(known) => {
                let is_same = known.words[preamble::GLOBAL..] == words[preamble::GLOBAL..];
                let proof = (!is_same && !is_cpu).then(|| Proof::of(procedure, words));
                let Some(common) = proof.and_then(|proof| known.proof.weakened_by(&proof)) else {
                    known.words.copy_from_slice(words);
                    return Ok(known.function.clone());
                };
                (if known.compiles + 1 < MAX_COMPILES { common } else { Proof::none(procedure) }, known.compiles + 1)
            }
        };
        let function = runtime.function(&proof.applied_to(procedure))?;
        *compiled = Some(Compiled { function: function.clone(), proof, words: words.into(), compiles });
        Ok(function)
    }
}
