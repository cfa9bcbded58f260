//! Finds the actions of a loop that share a pass, which may go on through several of its steps.

use std::collections::VecDeque;
use std::sync::Arc;

use super::body::{Action, Kernel, Work};
use super::pass::{CompiledPass, Shared};
use crate::graph::{StreamRef, TraceId};
use crate::ir::header;
use crate::plan::{Chain, Content, large_points, least_points};
use crate::runtime::{Allocation, Runtime};

/// A loop of small sweeps compiles a pass only if it takes so many steps.
const MANY_STEPS: usize = 64;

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

/// For sweeps of more than `least` points.
fn plan(round: Round<'_>, first: usize, steps: usize, least: usize, runtime: &Runtime) -> Option<CompiledPass> {
    let (actions, results) = round;
    let sweeps =
        kernels(actions, first, steps).filter_map(|(action, _, kernel)| Some((action, kernel.sweep.as_ref()?)));
    let mut chain = Chain::new(sweeps.clone().map(|own| own.1), least, &runtime.specs)?;
    // Passes of whole steps are all alike, and so share a kernel.
    let takes_steps = sweeps.clone().nth(actions.len()).is_some();
    for (count, (action, sweep)) in (1_usize..).zip(sweeps) {
        if !chain.add(sweep, &actions[action].buffers) {
            break;
        }
        actions[action].freed.iter().for_each(|&buffer| chain.set(buffer, Content::Nothing));
        if action + 1 == actions.len() {
            let state = Vec::from_iter(results.iter().map(|&buffer| chain.content(buffer)));
            results.iter().for_each(|&buffer| chain.set(buffer, Content::Nothing));
            state.into_iter().enumerate().for_each(|(buffer, content)| chain.set(buffer, content));
        }
        let is_whole = count.is_multiple_of(actions.len());
        let may_end = is_whole || !takes_steps || count < actions.len();
        if may_end && !chain.weigh(!is_whole) {
            break;
        }
    }
    CompiledPass::new(chain.finish()?, runtime)
}

/// The passes of one loop.
#[derive(Default)]
pub(super) struct LoopPasses {
    /// By the action that they begin with: those that have been planned, each with the most steps that it was allowed.
    known: Vec<Vec<(usize, Option<CompiledPass>)>>,
    /// The steps that the loop is known to take, in all its runs so far.
    steps: usize,
}

impl LoopPasses {
    /// The pass that begins with an action, where so many steps are sure to be taken, the present one among them. Only large sweeps
    /// get a shorter one for the loop's last steps.
    pub fn at(
        &mut self,
        round: Round<'_>,
        action: usize,
        steps: usize,
        runtime: &Runtime,
    ) -> Option<&mut CompiledPass> {
        let steps = steps.min((action + Chain::MAX_SWEEPS).div_ceil(round.0.len()));
        let is_long = self.steps >= MANY_STEPS;
        self.known.resize_with(round.0.len(), Vec::new);
        let known = &mut self.known[action];
        let serves = |(allowed, pass): &(usize, Option<CompiledPass>)| {
            let fits = |pass: &CompiledPass| action + pass.planned.sweeps.len() <= steps * round.0.len();
            *allowed >= steps && pass.as_ref().is_none_or(fits)
        };
        let place = known.iter().position(serves).unwrap_or_else(|| {
            let is_tail = known.iter().any(|own| own.0 > steps);
            let least = match (is_tail, is_long) {
                (true, _) => Some(large_points(&runtime.specs)),
                (false, true) => Some(0),
                (false, false) => least_points(&runtime.specs),
            };
            known.push((steps, least.and_then(|least| plan(round, action, steps, least, runtime))));
            known.len() - 1
        });
        known[place].1.as_mut()
    }

    /// Notes that the loop is about to take so many more steps.
    pub fn expect(&mut self, steps: usize) {
        let before = self.steps;
        self.steps = before.saturating_add(steps);
        if before < MANY_STEPS && self.steps >= MANY_STEPS {
            self.known.clear();
        }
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
