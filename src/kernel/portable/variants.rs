//! Compiles a sub-kernel at its first launch, and again only if a later one cannot prove as much of it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::lower::Part;
use crate::backend::{Backend, Function};
use crate::dtype::DType;
use crate::error::Result;
use crate::ir::procedure::{Formula, Statement};
use crate::ir::{Premises, Procedure, Proof, Word};
use crate::runtime::Runtime;

/// The last of so many compilations assumes nothing.
const MAX_COMPILES: usize = 4;

/// A sub-kernel on one device, with one size of group.
pub(super) struct Variant {
    procedure: Procedure,
    arguments: Vec<(Word, DType)>,
    compiled: Mutex<Option<Compiled>>,
}

struct Compiled {
    function: Arc<dyn Function>,
    /// What it assumes, and some launches for which that is known to hold. `None` if it assumes nothing.
    assumed: Option<(Proof, Premises)>,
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
        parts.iter().flat_map(|part| &part.procedure.types).try_for_each(|&dtype| runtime.check_type(dtype))?;
        let procedures =
            parts.iter().map(|part| Procedure { group, finds_races: self.finds_races, ..part.procedure.clone() });
        let variants: Arc<[_]> = procedures.map(Variant::new).collect();
        known.push(((runtime, group), variants.clone()));
        Ok(variants)
    }
}

impl Variant {
    fn new(procedure: Procedure) -> Self {
        let argument = |statement: &Statement| match *statement {
            Statement::Let(value, Formula::Argument(word)) => Some((word, procedure.types[value])),
            _ => None,
        };
        Self { arguments: procedure.body.iter().filter_map(argument).collect(), procedure, compiled: Mutex::default() }
    }

    /// A function that is safe to launch with these words.
    pub fn function(&self, runtime: &Runtime, words: &[u64]) -> Result<Arc<dyn Function>> {
        let (mut compiled, procedure, launch) =
            (self.compiled.lock(), &self.procedure, || Premises::of(&self.arguments, words));
        let (proof, compiles) = match &mut *compiled {
            // The CPU device bounds its indices a block at a time.
            None => ((runtime.specs.backend != Backend::Cpu).then(|| Proof::of(procedure, &launch())), 1),
            Some(Compiled { function, assumed: None, .. }) => return Ok(function.clone()),
            Some(Compiled { function, assumed: Some((proof, premises)), compiles }) => {
                let Some(weaker) = renew(procedure, proof, premises, launch()) else { return Ok(function.clone()) };
                ((*compiles + 1 < MAX_COMPILES).then_some(weaker), *compiles + 1)
            }
        };
        let function =
            runtime.function(&proof.as_ref().map_or_else(|| procedure.clone(), |proof| proof.applied_to(procedure)))?;
        *compiled =
            Some(Compiled { function: function.clone(), assumed: proof.map(|proof| (proof, launch())), compiles });
        Ok(function)
    }
}

/// Makes a proof's premises hold a launch, or else gives what is left of the proof.
fn renew(procedure: &Procedure, proof: &Proof, premises: &mut Premises, launch: Premises) -> Option<Proof> {
    if premises.hold(&launch) {
        return None;
    }
    let mut weaker = None;
    for candidate in [premises.widened_by(&launch), launch] {
        weaker = proof.weakened_by(&Proof::of(procedure, &candidate));
        if weaker.is_none() {
            *premises = candidate;
            break;
        }
    }
    weaker
}
