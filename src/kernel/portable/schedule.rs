//! What a portable kernel has been cut into, for people to read.

use std::fmt;
use std::panic::Location;

use super::Plan;
use super::liveness::Holding;
use super::lower::Memory;
use super::split::Stage;
use crate::dtype::DType;

/// How a kernel runs. Made by [`Portable::schedule`](super::Portable::schedule). It prints as an outline.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Schedule {
    /// What the host does, in order.
    pub steps: Vec<Step>,
    /// What is kept in global memory across barriers.
    pub saved: Vec<Saved>,
}

/// One thing that the host does.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Step {
    /// It queues a sub-kernel.
    Launch(SubKernel),
    /// It runs a loop that holds a global barrier.
    #[non_exhaustive]
    Loop {
        /// The call that makes the loop.
        place: &'static Location<'static>,
        /// What comes before each test of its condition.
        head: Vec<Step>,
        /// One trip.
        body: Vec<Step>,
    },
    /// It decides a `when` that holds a global barrier.
    #[non_exhaustive]
    Branch {
        /// The call that makes it.
        place: &'static Location<'static>,
        /// What follows if its condition holds.
        then: Vec<Step>,
        /// What follows if not.
        otherwise: Vec<Step>,
    },
}

/// The code between two global barriers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SubKernel {
    /// The name that profilers show.
    pub name: String,
    /// The places, from 0, of the kernel's array arguments that it receives.
    pub arrays: Vec<usize>,
    /// How many scalars, lengths and values of the host's loops it receives.
    pub scalars: usize,
    /// What it loads first, as places in [`Schedule::saved`].
    pub restores: Vec<usize>,
    /// What it stores last.
    pub saves: Vec<usize>,
}

/// A value, a variable or an array that lives across a global barrier.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Saved {
    /// The call that makes it.
    pub place: &'static Location<'static>,
    /// The type of its elements.
    pub dtype: DType,
    /// Their number.
    pub len: usize,
    /// Whether each group has one, and not each work-item.
    pub per_group: bool,
}

impl Schedule {
    pub(super) fn of(plan: &Plan) -> Self {
        let saved = plan.saving.homes.iter().map(|(&holding, home)| {
            let place = match holding {
                Holding::Value(value) => plan.trace.origins[value].place,
                Holding::Array(array) => plan.trace.arrays[array].place,
            };
            let shelf = plan.saving.shelves[home.shelf];
            Saved { place, dtype: shelf.dtype, len: home.len, per_group: shelf.per_group }
        });
        Self { steps: steps(plan, &plan.stages), saved: saved.collect() }
    }

    /// Each sub-kernel once, in the order of the source.
    pub fn sub_kernels(&self) -> Vec<&SubKernel> {
        fn within(step: &Step) -> Vec<&SubKernel> {
            match step {
                Step::Launch(kernel) => vec![kernel],
                Step::Loop { head: first, body: second, .. } | Step::Branch { then: first, otherwise: second, .. } => {
                    first.iter().chain(second).flat_map(within).collect()
                }
            }
        }
        self.steps.iter().flat_map(within).collect()
    }
}

fn steps(plan: &Plan, stages: &[Stage]) -> Vec<Step> {
    let numbers =
        |holdings: &[Holding]| holdings.iter().map(|holding| plan.saving.homes.range(..holding).count()).collect();
    let step = |stage: &Stage| match stage {
        Stage::Run { part, .. } => part.map(|part| &plan.parts[part]).map(|part| {
            let parameter = |&(memory, _): &(Memory, bool)| {
                if let Memory::Parameter(number) = memory { Some(number) } else { None }
            };
            let mut arrays: Vec<usize> = part.buffers.iter().filter_map(parameter).collect();
            arrays.sort_unstable();
            let (name, scalars) = (part.procedure.name.clone(), part.passed.len());
            Step::Launch(SubKernel {
                name,
                arrays,
                scalars,
                restores: numbers(&part.restores),
                saves: numbers(&part.saves),
            })
        }),
        Stage::Branch { then, otherwise, place, .. } => {
            Some(Step::Branch { place, then: steps(plan, then), otherwise: steps(plan, otherwise) })
        }
        Stage::Repeat { head, body, place, .. } => {
            Some(Step::Loop { place, head: steps(plan, head), body: steps(plan, body) })
        }
    };
    stages.iter().filter_map(step).collect()
}

fn outline(steps: &[Step], depth: usize, lines: &mut Vec<String>) {
    let indent = "    ".repeat(depth);
    let list = |verb: &str, numbers: &[usize]| match numbers {
        [] => String::new(),
        _ => format!(", {verb}{}", numbers.iter().map(|number| format!(" s{number}")).collect::<String>()),
    };
    for step in steps {
        let sections = match step {
            Step::Launch(SubKernel { name, restores, saves, .. }) => {
                lines.push(format!("{indent}launch {name}{}{}", list("restoring", restores), list("saving", saves)));
                continue;
            }
            Step::Loop { place, head, body } if head.is_empty() => {
                [(format!("loop at {place}"), body), (String::new(), head)]
            }
            Step::Loop { place, head, body } => [(format!("loop at {place}"), head), ("while it goes on".into(), body)],
            Step::Branch { place, then, otherwise } => {
                [(format!("when at {place}"), then), ("otherwise".into(), otherwise)]
            }
        };
        for (_, (title, inner)) in
            sections.into_iter().enumerate().filter(|(k, section)| *k == 0 || !section.1.is_empty())
        {
            lines.push(format!("{indent}{title}"));
            outline(inner, depth + 1, lines);
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::new();
        outline(&self.steps, 0, &mut lines);
        for (number, Saved { place, dtype, len, per_group }) in self.saved.iter().enumerate() {
            let owner = if *per_group { "group" } else { "work-item" };
            lines.push(format!("s{number}: {len} {dtype} a {owner}, from {place}"));
        }
        f.write_str(&if lines.is_empty() { "nothing to launch".into() } else { lines.join("\n") })
    }
}
