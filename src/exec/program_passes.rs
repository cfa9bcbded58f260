//! Finds the steps of a program that share a pass, and runs those on the graph.

use std::collections::VecDeque;

use super::kernel::{Site, scalars};
use super::pass::{CompiledPass, Shared};
use crate::backend::Specs;
use crate::graph::State;
use crate::plan::{Arguments, Chain, Fused, PlannedPass, Program, Step, Sweep, large_points, least_points};
use crate::runtime::Runtime;

/// A pass takes long to plan, and its distances are compiled in. So a program compiles passes only for its first few lengths and
/// offsets, and for those that stay for some runs.
const FEW_VERSIONS: usize = 2;
const SOME_RUNS: usize = 32;

/// The passes of a program that is bound to some work, each with its first step. Their buffers are numbered by slots, and their
/// sweeps have more than `least` points.
pub(super) fn plan_passes(
    (program, work): (&Program, Arguments<'_>),
    least: Option<usize>,
    specs: &Specs,
) -> Vec<(usize, PlannedPass)> {
    let Some(least) = least.filter(|&least| program.has_sweeps(2, least)) else { return Vec::new() };
    let sweep = |step: &Step| match step {
        Step::Kernel(_, kernel) => Sweep::new(kernel, program.bindings.values(), work),
        _ => None,
    };
    let sweeps = Vec::from_iter(program.steps.iter().map(sweep));
    let stream = |kernel: &Fused| work.graph.stream_of(work.survey.node(kernel.outputs[0].node));
    let pass_at = |first: usize| {
        let steps = (first..sweeps.len()).filter(|&step| !matches!(program.steps[step], Step::Rebind { .. }));
        let steps = steps.map_while(|step| Some((step, sweeps[step].as_ref()?, program.steps[step].kernel()?)));
        let (mut chain, leader) =
            (Chain::new(steps.clone().map(|own| own.1), least, specs)?, program.steps[first].kernel()?);
        let mut last_steps = Vec::new();
        for (step, sweep, kernel) in steps.take_while(|own| stream(own.2) == stream(leader)) {
            let buffers = Vec::from_iter(kernel.buffers.iter().map(|buffer| buffer.node.index()));
            if !chain.add(sweep, &buffers) {
                break;
            }
            kernel.outputs.iter().for_each(|own| chain.set(own.node.index(), chain.content(buffers[own.buffer])));
            chain.forget(|slot| program.last_steps[slot] <= step);
            last_steps.push(step);
            if !chain.weigh(true) {
                break;
            }
        }
        chain.finish().map(|planned| (last_steps[planned.sweeps.len() - 1], planned))
    };
    let (mut passes, mut step) = (Vec::new(), 0);
    while step < sweeps.len() {
        if let Some((last, planned)) = sweeps[step].as_ref().and_then(|_| pass_at(step)) {
            passes.push((std::mem::replace(&mut step, last), planned));
        }
        step += 1;
    }
    passes
}

/// The passes of one version of a program's bindings.
#[derive(Default)]
pub(super) struct Passes {
    version: Option<u64>,
    /// How many versions there have been, and how often the present one has been run again.
    versions: usize,
    reruns: usize,
    /// The elements of each node, which the bindings need not hold.
    lens: Vec<usize>,
    /// With their first steps, in order.
    passes: Vec<(usize, CompiledPass)>,
}

impl Passes {
    #[inline]
    pub fn renew(&mut self, program: &Program, work: Arguments<'_>, runtime: &Runtime) {
        let (version, lens) =
            (Some(program.bindings.version()), || work.survey.nodes.iter().map(|&own| work.graph[own].len));
        if program.steps.len() < 2 {
            return;
        }
        let is_same = self.version == version && (self.passes.is_empty() || lens().eq(self.lens.iter().copied()));
        (self.versions, self.reruns) = if is_same { (self.versions, self.reruns + 1) } else { (self.versions + 1, 0) };
        let (is_early, specs) = (self.versions <= FEW_VERSIONS, &runtime.specs);
        let (least, may_compile) = match (self.reruns, is_early) {
            (0, false) => (least_points(specs).map(|_| large_points(specs)), false),
            (0, true) | (SOME_RUNS, false) => (least_points(specs), true),
            _ => return,
        };
        let mut planned = plan_passes((program, work), least, specs);
        planned.retain(|own| may_compile || runtime.is_compiled(&own.1.pass));
        runtime.compile_ahead(planned.iter().map(|own| &own.1.pass));
        let compile = |(step, planned)| Some((step, CompiledPass::new(planned, runtime)?));
        (self.version, self.passes) = (version, planned.into_iter().filter_map(compile).collect());
        self.lens = if self.passes.is_empty() { Vec::new() } else { lens().collect() };
    }

    /// The kernels of the steps that are in no pass.
    pub fn others<'a>(&self, steps: &'a [Step]) -> impl Iterator<Item = &'a Fused> {
        let mut covered = 0_usize;
        steps.iter().enumerate().filter_map(move |(number, step)| {
            covered += self.place_of(number).map_or(0, |place| self.passes[place].1.planned.sweeps.len());
            step.kernel().filter(|_| (covered == 0, covered = covered.saturating_sub(1)).0)
        })
    }

    #[inline]
    fn place_of(&self, step: usize) -> Option<usize> {
        self.passes.binary_search_by_key(&step, |pass| pass.0).ok()
    }

    /// The pass that begins with a step.
    #[inline]
    pub fn at(&mut self, step: usize) -> Option<&mut CompiledPass> {
        self.place_of(step).map(|place| &mut self.passes[place].1)
    }
}

impl Site<'_> {
    /// Queues the pass of the first of some steps, and gives their results, unless they must run one by one. The batch is empty.
    pub fn launch_pass(&mut self, pass: &mut CompiledPass, steps: &[Step]) -> Option<VecDeque<Shared>> {
        let (graph, survey) = (&*self.graph, &*self.survey);
        let kernels = steps.iter().filter_map(Step::kernel).take(pass.planned.sweeps.len());
        for (sweep, kernel) in kernels.enumerate() {
            if kernel.outputs.iter().any(|output| graph.destination_of(survey.node(output.node)).is_some()) {
                return None;
            }
            let words = scalars((graph, survey), kernel).flat_map(|own| own.1.into_words());
            pass.scalars(sweep).iter_mut().zip(words).for_each(|(word, bits)| *word = bits);
        }
        let stream = self.stream(steps[0].kernel()?);
        let results =
            pass.launch(stream, |slot| graph[survey.nodes[slot]].allocation().expect("an input is stored"))?;
        self.started.add(stream.timeline());
        Some(results)
    }

    /// Changes the graph as a kernel would that a pass has stood for.
    pub fn take_shared(&mut self, kernel: &Fused, results: Shared) {
        self.note_passed(kernel);
        let state = |result: &Option<_>| result.clone().map_or(State::Empty, State::Stored);
        for (output, result) in kernel.outputs.iter().zip(&results) {
            let owner = kernel.buffers[output.buffer].node;
            if owner != output.node {
                self.graph.set_state(self.survey.node(owner), state(result));
            }
        }
        for (output, result) in kernel.outputs.iter().zip(&results) {
            self.graph.set_state(self.survey.node(output.node), state(result));
        }
    }
}
