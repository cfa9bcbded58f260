//! Finds the actions of a loop that share a pass, which may go on through several of its steps.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::body::{Action, Kernel, Work};
use super::pass::{CompiledPass, Shared};
use crate::graph::{StreamRef, TraceId};
use crate::ir::header;
use crate::plan::{Chain, Content, least_points};
use crate::runtime::{Allocation, Runtime};

/// A loop's actions, and for each array of its state the buffer that holds that after a step.
pub(super) type Round<'a> = (&'a [Action], &'a [usize]);

/// The kernels from some action on, through so many steps, each with its action's number and the steps that have ended before it.
fn kernels(actions: &[Action], first: usize, steps: usize) -> impl Iterator<Item = (usize, usize, &Kernel)> + Clone {
    (first..steps * actions.len()).map_while(|number| match &actions[number % actions.len()].work {
        Work::Kernel(kernel) if kernel.sweep.is_some() => {
            Some((number % actions.len(), number / actions.len(), &**kernel))
        }
        _ => None,
    })
}

fn plan((actions, results): Round<'_>, first: usize, steps: usize, runtime: &Runtime) -> Option<CompiledPass> {
    let least = least_points(&runtime.specs)?;
    let sweeps =
        kernels(actions, first, steps).filter_map(|(action, _, kernel)| Some((action, kernel.sweep.as_ref()?)));
    let (_, large) = sweeps.clone().take(Chain::MAX_SWEEPS).find(|own| own.1.points() > least)?;
    let mut chain = Chain::new(large, &runtime.specs);
    for (action, sweep) in sweeps {
        if !chain.add(sweep, &actions[action].buffers) {
            break;
        }
        actions[action].freed.iter().for_each(|&buffer| chain.set(buffer, Content::Nothing));
        if action + 1 == actions.len() {
            let state = Vec::from_iter(results.iter().map(|&buffer| chain.content(buffer)));
            results.iter().for_each(|&buffer| chain.set(buffer, Content::Nothing));
            state.into_iter().enumerate().for_each(|(buffer, content)| chain.set(buffer, content));
        }
        if !chain.weigh() {
            break;
        }
    }
    CompiledPass::new(chain.finish()?, runtime)
}

/// By the action that they begin with, and the most steps that they may reach into.
#[derive(Default)]
pub(super) struct LoopPasses(FxHashMap<(usize, usize), Option<CompiledPass>>);

impl LoopPasses {
    /// The pass that begins with an action, where so many steps are sure to be taken, the present one among them.
    pub fn at(
        &mut self,
        round: Round<'_>,
        action: usize,
        steps: usize,
        runtime: &Runtime,
    ) -> Option<&mut CompiledPass> {
        let steps = steps.min((action + Chain::MAX_SWEEPS).div_ceil(round.0.len()));
        self.0.entry((action, steps)).or_insert_with(|| plan(round, action, steps, runtime)).as_mut()
    }
}

impl CompiledPass {
    /// Queues it from an action on. `indices` are those of the loops that are under way, of which its own is the last.
    pub fn launch_in_loop(
        &mut self,
        (actions, first): (&[Action], usize),
        (stream, indices): (&StreamRef, &[(TraceId, i64)]),
        buffers: &[Option<Arc<Allocation>>],
    ) -> Option<VecDeque<Shared>> {
        let covered = kernels(actions, first, Chain::MAX_SWEEPS + 1).take(self.planned.sweeps.len());
        for (sweep, (_, later, kernel)) in covered.enumerate() {
            let words = self.scalars(sweep);
            words.copy_from_slice(&kernel.lowered.words[header::LEN..][..words.len()]);
            for &(word, trace) in &kernel.index_words {
                let place =
                    indices.iter().rposition(|own| own.0 == trace).expect("a loop runs inside those that it uses");
                let later = if place + 1 == indices.len() { later as i64 } else { 0 };
                words[word - header::LEN] = (indices[place].1 + later) as u64;
            }
        }
        self.launch(stream, |buffer| buffers[buffer].as_ref().expect("a buffer is kept until its last use"))
    }
}
