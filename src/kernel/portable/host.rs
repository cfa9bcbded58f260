//! The host's side of one run: it follows the control flow around the global barriers, and queues the sub-kernels.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Plan;
use super::faults::LaunchFaults;
use super::lower::{Memory, Part};
use super::split::Stage;
use super::trace::Given;
use super::variants::{Variant, Variants};
use crate::backend::{Arg, Backend, Function, Grid, cpu};
use crate::dtype::{DType, Scalar};
use crate::error::{Error, Result};
use crate::failure::{CheckResult, RunsOn};
use crate::ir::procedure::{Formula, Id, Statement, preamble};
use crate::ir::{Procedure, Value};
use crate::kernel::Launch;
use crate::layout::{Shape, checked_len};
use crate::runtime::{Activity, Allocation, FaultHandler, LaunchContext, Runtime, dialect};

/// A host loop hands its launches to the device, and lets that catch up, after so many.
const BATCH: usize = 64;

fn index(number: usize) -> Scalar {
    Scalar::integer(DType::I64, number as i128)
}

/// A launch that fits its kernel and its device.
pub(super) struct Run<'a> {
    plan: &'a Arc<Plan>,
    variants: &'a Variants,
    launch: Launch,
    shapes: Vec<Shape>,
    global: [usize; 3],
    grid: Grid,
    fitted: Arc<[Variant]>,
}

/// By argument: the memory of those that have elements, and the scalars. Then all of them as a log shows them.
pub(super) struct Passed<'a> {
    pub memories: &'a [Option<&'a Allocation>],
    pub scalars: &'a [Option<Scalar>],
    pub describe: &'a dyn Fn() -> String,
}

impl<'a> Run<'a> {
    /// Checks a launch on arguments of these shapes. `None` if it has no work-items.
    pub fn prepare(
        (plan, variants): (&'a Arc<Plan>, &'a Variants),
        runtime: &'static Runtime,
        launch: Launch,
        shapes: Vec<Shape>,
    ) -> Result<Option<Self>> {
        let (specs, refusal) = (&runtime.specs, |reason| Error::Launch { kernel: plan.name.clone(), reason });
        if variants.finds_races && specs.backend != Backend::Cpu {
            return Err(refusal(format!("only the CPU device checks for races, and not {specs}")));
        }
        plan.check_shapes(&shapes).map_err(refusal)?;
        let (global, grid) = plan.grid(launch, specs, specs.max_items).map_err(refusal)?;
        if global.contains(&0) {
            return Ok(None);
        }
        let fitted = variants.of(&plan.parts, (runtime, grid.items))?;
        Ok(Some(Self { plan, variants, launch, shapes, global, grid, fitted }))
    }

    /// Queues the sub-kernels. `check` learns of a stray index.
    pub fn queue(self, context: &LaunchContext<'_>, passed: Passed<'_>, check: Arc<CheckResult>) -> Result<()> {
        let Self { plan, variants, launch, shapes, global, grid, fitted } = self;
        let shelves = plan.saving.shelves.iter().map(|shelf| {
            let owners = if shelf.per_group { grid.groups } else { global }.iter().product();
            context.buffer(checked_len("save", &[owners, shelf.slots], shelf.dtype)?, shelf.dtype)
        });
        let shelves = shelves.collect::<Result<Vec<_>>>()?;
        let mut values = vec![Scalar::integer(DType::Bool, 0); plan.trace.types.len()];
        for &(value, source) in &plan.trace.givens {
            values[value] = match source {
                Given::Scalar(number) => passed.scalars[number].expect("the arguments have the parameters' types"),
                Given::Len(number) => index(shapes[number].iter().product()),
                Given::AxisLen(number, axis) => index(shapes[number][axis]),
            };
        }
        let faults =
            Arc::new(LaunchFaults { check, plan: plan.clone(), shapes, global, local: grid.items, rank: grid.rank });
        Host { context, faults, launch, grid, variants, fitted, passed, shelves, values, launches: 0 }
            .follow(&plan.stages)
    }
}

struct Host<'a> {
    context: &'a LaunchContext<'a>,
    faults: Arc<LaunchFaults>,
    launch: Launch,
    grid: Grid,
    variants: &'a Variants,
    /// The sub-kernels for the grid's groups.
    fitted: Arc<[Variant]>,
    passed: Passed<'a>,
    shelves: Vec<Allocation>,
    /// By value; only those that the host keeps are set.
    values: Vec<Scalar>,
    launches: usize,
}

impl Host<'_> {
    fn holds(&self, condition: Value) -> bool {
        self.values[condition].bytes() != [0]
    }

    fn follow(&mut self, stages: &[Stage]) -> Result<()> {
        for stage in stages {
            match stage {
                Stage::Run { part, host } => {
                    part.map_or(Ok(()), |part| self.launch(part))?;
                    self.compute(host);
                }
                Stage::Branch { condition, then, otherwise, .. } => {
                    self.follow(if self.holds(*condition) { then } else { otherwise })?;
                }
                Stage::Repeat { head, condition, body, .. } => {
                    while self.follow(head).map(|()| self.holds(*condition))? {
                        self.follow(body)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn compute(&mut self, block: &[Statement]) {
        for statement in block {
            match *statement {
                Statement::Let(value, formula) => self.values[value] = self.evaluate(formula, value),
                Statement::Assign(variable, value) => self.values[variable] = self.values[value],
                Statement::If { condition, ref then, ref otherwise } => {
                    self.compute(if self.holds(condition) { then } else { otherwise });
                }
                Statement::Loop { ref head, condition, ref body, .. } => loop {
                    self.compute(head);
                    if !self.holds(condition) {
                        break;
                    }
                    self.compute(body);
                },
                _ => unreachable!("the host keeps no array"),
            }
        }
    }

    fn evaluate(&self, formula: Formula, value: Value) -> Scalar {
        match formula {
            Formula::Apply(op, operands) => {
                cpu::apply(op, operands.map(|operand| self.values[operand]), self.faults.plan.trace.types[value])
            }
            Formula::Literal(scalar) => scalar,
            Formula::Copy(original) => self.values[original],
            Formula::Id(Id::GlobalSize, axis) => index(self.faults.global[axis]),
            Formula::Id(Id::LocalSize, axis) => index(self.grid.items[axis]),
            Formula::Id(Id::GroupCount, axis) => index(self.grid.groups[axis]),
            _ => unreachable!("the host keeps only what it can compute"),
        }
    }

    /// A sub-kernel that can be launched with these words. Where it allows fewer work-items than the library has put in
    /// a group, and cannot tell the difference, the groups shrink.
    fn function(&mut self, number: usize, words: &[u64]) -> Result<Arc<dyn Function>> {
        let (runtime, plan) = (self.context.runtime, &self.faults.plan);
        loop {
            let function = self.fitted[number].function(runtime, words)?;
            match function.profile().check_group(self.grid.items.iter().product()) {
                Err(_) if self.launch.group().is_none() && !plan.trace.sees_groups => {
                    let fitted = plan.grid(self.launch, &runtime.specs, function.profile().max_items);
                    (_, self.grid) = fitted.map_err(|reason| Error::Launch { kernel: plan.name.clone(), reason })?;
                    self.fitted = self.variants.of(&plan.parts, (runtime, self.grid.items))?;
                }
                checked => return checked.map(|()| function),
            }
        }
    }

    fn launch(&mut self, number: usize) -> Result<()> {
        let (runtime, timeline) = (self.context.runtime, self.context.timeline);
        let mut words: SmallVec<[u64; 24]> = SmallVec::new();
        [0].iter().chain(&self.faults.global).for_each(|&size| words.push(size as u64));
        self.faults.plan.parts[number]
            .passed
            .iter()
            .for_each(|&value| words.extend_from_slice(self.values[value].words()));
        let function = self.context.rehearsal.is_none().then(|| self.function(number, &words)).transpose()?;
        let Part { procedure, buffers, .. } = &self.faults.plan.parts[number];
        let allocation = |memory: Memory| match memory {
            Memory::Parameter(number) => self.passed.memories[number],
            Memory::Shelf(shelf) => Some(&self.shelves[shelf]),
        };
        let dialect = dialect(runtime.specs.backend);
        let grid =
            Grid { local_bytes: dialect.map_or(0, |dialect| dialect.dynamic_local_bytes(procedure)), ..self.grid };
        let activity = Activity::Launch { name: &procedure.name, grid: Some(&grid), arguments: self.passed.describe };
        let uses = buffers.iter().filter_map(|&(memory, written)| Some((allocation(memory)?, written)));
        let Some(function) = function else {
            let source = runtime.source(&Procedure { group: grid.items, ..procedure.clone() });
            self.context.rehearsal.inspect(|rehearse| rehearse(&procedure.name, &Vec::from_iter(uses), source));
            return Ok(());
        };
        timeline.enqueue(uses, |queue| {
            let handler = [Some(self.faults.clone() as Arc<dyn FaultHandler>)].into_iter();
            let receipt = runtime.with_fault_records(timeline, handler, |page, record| {
                words[preamble::RECORD] = record as u64;
                self.context.has_queued.set(true);
                let mut args: SmallVec<[Arg<'_>; 10]> = SmallVec::new();
                for &(memory, _) in buffers {
                    args.push(allocation(memory).map_or(Arg::Null, |allocation| Arg::Buffer(&allocation.memory)));
                }
                args.push(Arg::Buffer(page));
                args.push(Arg::Bytes(bytemuck::cast_slice(&words)));
                // SAFETY: these are the procedure's parameters. Each index is checked or proved against the length
                // that it is passed, and the shelves have a slot for each work-item or group.
                runtime.observe(timeline, activity, || unsafe { queue.launch(&function, &grid, &args) })
            })?;
            self.faults.check.start(RunsOn::Device(receipt));
            Ok(())
        })?;
        self.launches += 1;
        if self.launches.is_multiple_of(BATCH) {
            runtime.submit(timeline);
        }
        Ok(())
    }
}
