//! Keeps programs by their outlines, so that a loop plans its step once.

use rustc_hash::FxHashMap;

use super::run::Executable;
use crate::plan::{Arguments, plan};
use crate::runtime::{Activity, Runtime};

/// So many programs of one outline are kept. They differ in their facts.
const MAX_VARIANTS: usize = 16;

#[derive(Default)]
pub(super) struct Programs {
    /// Each outline's place in `variants`, by its key. Then the latest key.
    places: FxHashMap<Box<[u64]>, usize>,
    key: Vec<u64>,
    /// From the latest used to the earliest.
    variants: Vec<Vec<Executable>>,
    /// Roughly the host memory that they hold.
    pub bytes: usize,
}

impl Programs {
    /// The program of some surveyed work, bound to that. It is planned only if none that is kept will do.
    pub fn find(&mut self, arguments: Arguments<'_>, runtime: &Runtime) -> &mut Executable {
        arguments.survey.outline.write_key(&mut self.key);
        let place = self.places.get(&self.key[..]).copied().unwrap_or_else(|| {
            self.bytes += size_of_val(&self.key[..]);
            self.places.insert(self.key[..].into(), self.variants.len());
            self.variants.push(Vec::new());
            self.variants.len() - 1
        });
        let variants = &mut self.variants[place];
        let known = variants.iter_mut().position(|variant| variant.program.bind(arguments));
        runtime.note(Activity::Plan { nodes: arguments.survey.nodes.len(), is_reused: known.is_some() }, None);
        if let Some(known) = known {
            if known > 0 {
                variants[..=known].rotate_right(1);
            }
            #[cfg(test)]
            variants[0].program.assert_equals(&plan(arguments, &runtime.specs));
        } else {
            let program = plan(arguments, &runtime.specs);
            self.bytes += program.bytes();
            if variants.len() == MAX_VARIANTS {
                self.bytes -= variants.pop().map_or(0, |oldest| oldest.program.bytes());
            }
            variants.insert(0, Executable::new(program));
        }
        let found = &mut variants[0];
        found.passes.renew(&found.program, arguments, runtime);
        if known.is_none() {
            found.compile(runtime);
        }
        found
    }
}
