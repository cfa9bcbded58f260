//! The host's side of one run: it follows the control flow around the global barriers, and queues the sub-kernels.

use std::sync::Arc;

use smallvec::SmallVec;

use super::faults::LaunchFaults;
use super::lower::{Memory, Part};
use super::split::Stage;
use super::variants::{Variant, Variants};
use crate::backend::{Arg, Function, Grid, cpu};
use crate::dtype::{DType, Scalar};
use crate::error::{Error, Result};
use crate::failure::RunsOn;
use crate::handle::StreamState;
use crate::ir::Value;
use crate::ir::procedure::{Formula, Id, Statement, preamble};
use crate::kernel::Launch;
use crate::kernel::argument::Bound;
use crate::kernel::loan::Loans;
use crate::runtime::{Activity, Allocation, FaultHandler, dialect};

/// A host loop hands its launches to the device, and lets that catch up, after so many.
const BATCH: usize = 64;

pub(super) fn index(number: usize) -> Scalar {
    Scalar::integer(DType::I64, number as i128)
}

pub(super) struct Host<'a, 'b> {
    pub state: &'a StreamState,
    pub faults: Arc<LaunchFaults>,
    pub launch: Launch,
    pub grid: Grid,
    pub variants: &'a Variants,
    /// The sub-kernels for the grid's groups.
    pub fitted: Arc<[Variant]>,
    pub bound: &'a [Bound<'b>],
    pub loans: &'a Loans,
    pub shelves: Vec<Allocation>,
    /// By value; only those that the host keeps are set.
    pub values: Vec<Scalar>,
    pub launches: usize,
}

impl Host<'_, '_> {
    fn holds(&self, condition: Value) -> bool {
        self.values[condition].bytes() != [0]
    }

    pub fn follow(&mut self, stages: &[Stage]) -> Result<()> {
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
        let (runtime, plan) = (&self.state.engine().runtime, &self.faults.plan);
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
        let (runtime, timeline) = (&self.state.engine().runtime, self.state.timeline());
        let mut words: SmallVec<[u64; 24]> = SmallVec::new();
        [0].iter().chain(&self.faults.global).for_each(|&size| words.push(size as u64));
        self.faults.plan.parts[number]
            .passed
            .iter()
            .for_each(|&value| words.extend_from_slice(self.values[value].words()));
        let function = self.function(number, &words)?;
        let Part { procedure, buffers, .. } = &self.faults.plan.parts[number];
        let allocation = |memory: Memory| match memory {
            Memory::Parameter(number) => self.loans.of(number),
            Memory::Shelf(shelf) => Some(&self.shelves[shelf]),
        };
        let dialect = dialect(runtime.specs.backend);
        let grid =
            Grid { local_bytes: dialect.map_or(0, |dialect| dialect.dynamic_local_bytes(procedure)), ..self.grid };
        let arguments = || self.bound.iter().map(Bound::to_string).collect::<Vec<_>>().join(", ");
        let activity = Activity::Launch { name: &procedure.name, grid: Some(&grid), arguments: &arguments };
        let uses = buffers.iter().filter_map(|&(memory, written)| Some((allocation(memory)?, written)));
        timeline.enqueue(uses, |queue| {
            let handler = [Some(self.faults.clone() as Arc<dyn FaultHandler>)].into_iter();
            let receipt = runtime.with_fault_records(timeline, handler, |page, record| {
                words[preamble::RECORD] = record as u64;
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
