//! Runs a procedure: each statement for a block of work-items, its *lanes*, before the next.
//! A block is a group if the work-items cooperate, and else any box of them. A barrier thus needs no work.

mod affine;
mod memory;
mod packing;
mod races;
mod registers;
mod runner;

use std::sync::OnceLock;

use super::loops::{GROUP, Loop, loop_for};
use super::{CpuFunction, Task};
use crate::dtype::DType;
use crate::host::threads::{in_shares, tasks_for};
use crate::ir::procedure::{Formula, Space, Statement, preamble, visit};
use crate::ir::{Fault, Op, Procedure};
use packing::{Loops, find_loops};
use registers::Registers;
use runner::Runner;

/// The registers of a block should fit the second-level cache with room to spare. Few of them are ever filled.
const CACHE_BYTES: usize = 96 << 10;
const MAX_LANES: usize = 1024;
/// Lanes leave a loop one by one, so a kernel with one gets so many times more of both, to keep its statements busy.
const LOOP_SCALE: usize = 8;

pub(crate) struct Lockstep {
    procedure: Procedure,
    registers: Registers,
    loops: Loops,
    /// By value: what computes it, if it is an operation's result, and what chooses between its old and new lanes, if it is a variable.
    operations: Vec<Option<Loop>>,
    choices: Vec<Option<Loop>>,
    /// The most lanes in a block, in whole groups of the loops, and the size of the widest value.
    capacity: usize,
    element_bytes: usize,
    /// Roughly how many additions a work-item is worth; `None` if it loops.
    cost: Option<usize>,
}

impl Lockstep {
    pub fn compile(procedure: &Procedure) -> CpuFunction {
        let (registers, mut cost, mut element_bytes) = (Registers::assign(procedure), Some(1), size_of::<i64>());
        let (types, mut operations) = (&procedure.types, vec![None; procedure.types.len()]);
        let mut choices = operations.clone();
        visit(&procedure.body, &mut |statement| {
            match *statement {
                Statement::Let(value, Formula::Apply(op, [first, ..])) => {
                    operations[value] = Some(loop_for(op, types[first], types[value]))
                }
                Statement::Assign(value, _) => choices[value] = Some(loop_for(Op::Select, DType::Bool, types[value])),
                _ => (),
            }
            if let Statement::Let(value, _) | Statement::Assign(value, _) = statement {
                element_bytes = element_bytes.max(procedure.types[*value].size());
            }
            cost = match statement {
                Statement::Loop { .. } => None,
                Statement::Let(_, Formula::Apply(op, _)) => cost.map(|cost| cost + op.cost() as usize),
                _ => cost.map(|cost| cost + 1),
            };
        });
        let private = procedure.arrays.iter().map(|array| match array.space {
            Space::Private(len) => len * array.dtype.size(),
            _ => 0,
        });
        let lane_bytes = registers.count * element_bytes + private.sum::<usize>();
        let scale = if cost.is_none() { LOOP_SCALE } else { 1 };
        let fitting = 1 << (scale * CACHE_BYTES / lane_bytes.max(1)).clamp(4 * GROUP, scale * MAX_LANES).ilog2();
        let capacity = if procedure.cooperates {
            procedure.group.iter().product::<usize>().next_multiple_of(GROUP)
        } else {
            fitting
        };
        let (name, procedure) = (procedure.name.clone(), procedure.clone());
        let loops = find_loops(&procedure.body);
        CpuFunction::new(name, Self { procedure, registers, loops, operations, choices, capacity, element_bytes, cost })
    }

    /// The size of a whole block.
    fn block(&self, global: [usize; 3]) -> [usize; 3] {
        if self.procedure.cooperates {
            return self.procedure.group;
        }
        // Work-items that loop may be few and slow, so that all threads are wanted.
        let spread = global.iter().product::<usize>() / (4 * crate::host::threads::count());
        let mut room = if self.cost.is_some() { self.capacity } else { self.capacity.min(spread.max(GROUP)) };
        global.map(|len| {
            let extent = len.min(room);
            room /= extent;
            extent
        })
    }
}

fn global(words: &[u64]) -> [usize; 3] {
    std::array::from_fn(|axis| words[preamble::GLOBAL + axis] as usize)
}

impl Task for Lockstep {
    fn work(&self, words: &[u64]) -> usize {
        global(words).into_iter().fold(self.cost.unwrap_or(usize::MAX), usize::saturating_mul)
    }

    unsafe fn run(&self, buffers: &[usize], words: &[u64]) {
        let global = global(words);
        let block = self.block(global);
        let counts: [usize; 3] = std::array::from_fn(|axis| global[axis].div_ceil(block[axis]));
        let tasks = if self.procedure.finds_races { 1 } else { tasks_for(self.work(words)) };
        let (&records, buffers) = buffers.split_last().expect("the last parameter is a page of records");
        let fault = OnceLock::new();
        in_shares(counts.iter().product(), tasks, &|numbers| {
            // SAFETY: the caller vouches for the arguments.
            let mut runner = unsafe { Runner::new(self, buffers, words) };
            for number in numbers {
                let place = [number % counts[0], number / counts[0] % counts[1], number / counts[0] / counts[1]];
                let origin: [usize; 3] = std::array::from_fn(|axis| place[axis] * block[axis]);
                let extents = std::array::from_fn(|axis| block[axis].min(global[axis] - origin[axis]));
                runner.run_block(origin, extents).map(|found| fault.set(found));
            }
        });
        if let Some(fault) = fault.into_inner() {
            // SAFETY: the record is this launch's own.
            unsafe { (records as *mut Fault).add(words[preamble::RECORD] as usize).write(fault) };
        }
    }
}
