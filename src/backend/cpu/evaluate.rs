//! Runs a program over all blocks of a launch.
//! Invariant: how a reduction is cut into parts depends on sizes alone, so its result is the same on any number of threads.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};

use super::Task;
use super::block::{Blocks, Walk, copy};
use super::fold::{Folder, folder};
use super::program::{Pass, Program, Step};
use super::routines::{GROUP, Source, splat, with_bits};
use super::scratch::Scratch;
use super::threads::{in_shares, parallel, share, tasks_for};
use crate::ir::{Expr, Fault, Guard, Value, header};

/// With fewer blocks of outputs than this, each is cut into parts that threads can share.
const ENOUGH_TASKS: usize = 128;
const CONSTANT_BYTES: usize = GROUP * 16;
const UNIFORM: Walk = Walk { first: 0, row: 0, column: 0 };

impl Task for Program {
    fn work(&self, words: &[u64]) -> usize {
        (words[header::KEPT].saturating_mul(words[header::REDUCED]) as usize).saturating_mul(self.cost)
    }

    unsafe fn run(&self, buffers: &[usize], words: &[u64]) {
        let (kernel, blocks) = (&self.kernel, Blocks::new(&self.kernel, words, self.capacity));
        let (outputs, points) = (blocks.count(0..kernel.kept), blocks.count(kernel.kept..kernel.rank));
        let tasks = tasks_for(self.work(words));
        let evaluator = || Evaluator::new(self, buffers, words, blocks.clone());
        let parts = (tasks.min(ENOUGH_TASKS) / outputs).min(points);
        if parts < 2 || self.point_passes.len() != 1 {
            return in_shares(outputs, tasks, &|outputs| {
                let mut evaluator = evaluator();
                for output in outputs {
                    for pass in &self.point_passes {
                        evaluator.visit(pass, output, 0..points);
                        evaluator.finish_folds(pass);
                    }
                    evaluator.store_outputs(output);
                }
            });
        }
        let pass = &self.point_passes[0];
        let partials: Vec<_> = (0..outputs * parts).map(|_| Mutex::new(Vec::new())).collect();
        parallel(partials.len(), usize::MAX, &|task| {
            let mut evaluator = evaluator();
            evaluator.visit(pass, task / parts, share(points, task % parts, parts));
            *partials[task].lock() = std::mem::take(&mut evaluator.folders);
        });
        let mut evaluator = evaluator();
        for (output, partials) in partials.chunks(parts).enumerate() {
            for partial in partials {
                evaluator.folders.iter_mut().zip(partial.lock().drain(..)).for_each(|(whole, part)| whole.merge(part));
            }
            evaluator.finish_folds(pass);
            evaluator.store_outputs(output);
        }
    }
}

/// One thread's state. It exists only inside [`Program::run`], whose caller vouches for every access of the kernel.
struct Evaluator<'a> {
    program: &'a Program,
    buffers: &'a [usize],
    words: &'a [u64],
    blocks: Blocks<'a>,
    /// The registers, then each reduction's results, then the constants.
    scratch: Scratch,
    sources: SmallVec<[Source; 16]>,
    folders: Vec<Box<dyn Folder>>,
}

impl<'a> Evaluator<'a> {
    fn new(program: &'a Program, buffers: &'a [usize], words: &'a [u64], blocks: Blocks<'a>) -> Self {
        let registers = program.registers + program.reductions.len();
        let bytes = registers * program.capacity * program.element_bytes + program.constants.len() * CONSTANT_BYTES;
        let scratch = Scratch::new(bytes);
        let sources = smallvec![Source { start: scratch.start, mask: 0 }; program.kernel.insts.len()];
        let folders = program.kernel.reductions().map(|(_, reducer, dtype)| folder(reducer, dtype)).collect();
        let mut evaluator = Self { program, buffers, words, blocks, scratch, sources, folders };
        for step in &program.constants {
            let register = evaluator.register(registers).wrapping_add(step.register * CONSTANT_BYTES);
            evaluator.sources[step.value] = evaluator.compute(step, register, false);
        }
        evaluator
    }

    fn register(&self, index: usize) -> *mut u8 {
        self.scratch.start.wrapping_add(index * self.program.capacity * self.program.element_bytes)
    }

    fn results(&self, reduction: usize) -> *mut u8 {
        self.register(self.program.registers + reduction)
    }

    fn buffer(&self, access: usize) -> *mut u8 {
        self.program.kernel.accesses[access].buffer.map_or(0, |buffer| self.buffers[buffer]) as _
    }

    /// Runs a pass over some of the blocks of points of one block of outputs.
    fn visit(&mut self, pass: &Pass, output: usize, points: Range<usize>) {
        let kernel = &self.program.kernel;
        self.blocks.seek(0..kernel.kept, output);
        for block in points {
            self.blocks.seek(kernel.kept..kernel.rank, block);
            self.run(pass);
        }
    }

    fn finish_folds(&mut self, pass: &Pass) {
        for &reduction in &pass.folds {
            let results = self.results(reduction);
            // SAFETY: a register holds a block, and a block has at least as many points as outputs.
            unsafe { self.folders[reduction].finish(results) };
        }
    }

    fn store_outputs(&mut self, output: usize) {
        self.blocks.seek(0..self.program.kernel.kept, output);
        self.blocks.keep_outputs();
        self.run(&self.program.output_pass);
    }

    fn run(&mut self, pass: &Pass) {
        let (kernel, (rows, columns)) = (&self.program.kernel, (self.blocks.rows, self.blocks.columns));
        // A load may stay in its buffer only if no store can change it before its last use.
        let borrow = pass.stores.is_empty()
            || pass.stores.iter().all(|store| !matches!(kernel.insts[store.value].expr, Expr::Load(_)));
        for (index, step) in pass.steps.iter().enumerate() {
            if let ([store], [], Some(routine)) = (&pass.stores[..], &pass.folds[..], step.routine)
                && index + 1 == pass.steps.len()
                && let walk = self.blocks.walk(store.access)
                && self.blocks.is_dense(walk)
                && (rows * columns).is_multiple_of(GROUP)
            {
                let target = self
                    .buffer(store.access)
                    .wrapping_offset(walk.first * kernel.dtype_of(store.access).size() as isize);
                // SAFETY: the block is whole groups, dense in its buffer, which operands read only at the same index.
                return unsafe { routine(rows * columns, self.operands(step.value), target) };
            }
            self.sources[step.value] = self.compute(step, self.register(step.register), borrow);
        }
        for &reduction in &pass.folds {
            let [values, positions, _] = self.operands(self.program.reductions[reduction]);
            // SAFETY: both were just computed for this block.
            unsafe { self.folders[reduction].add(values, positions, self.blocks.reduction().0) };
        }
        for store in &pass.stores {
            let Source { start, mask } = self.sources[store.value];
            let from = (start, if mask == 0 { UNIFORM } else { Walk::dense(columns) });
            let to = (self.buffer(store.access), self.blocks.walk(store.access));
            // SAFETY: the value is in a register, and the store is in bounds.
            unsafe { copy(kernel.dtype_of(store.access).size(), from, to, 0..rows, 0..columns) };
        }
    }

    fn operands(&self, value: Value) -> [Source; 3] {
        let operands = self.program.kernel.insts[value].expr.operands();
        std::array::from_fn(|k| self.sources[operands[k.min(operands.len() - 1)]])
    }

    /// Computes a value for the present block. For a constant the block is one point.
    fn compute(&self, step: &Step, register: *mut u8, borrow: bool) -> Source {
        let (kernel, (rows, columns)) = (&self.program.kernel, (self.blocks.rows, self.blocks.columns));
        let (inst, dense) = (&kernel.insts[step.value], Source { start: register, mask: usize::MAX });
        let size = inst.dtype.size();
        if let Some(routine) = step.routine {
            let operands = self.operands(step.value);
            let mask = operands.iter().fold(0, |mask, operand| mask | operand.mask);
            // SAFETY: every source and the register hold the block, rounded up to whole groups.
            unsafe { routine(if mask == 0 { GROUP } else { rows * columns }, operands, register) };
            return Source { start: register, mask };
        }
        match &inst.expr {
            Expr::Argument(word) => splat(size, self.words[*word..].as_ptr().cast(), register),
            Expr::Literal(scalar) => splat(size, scalar.words().as_ptr().cast(), register),
            &Expr::Load(access) => self.load(access, register, borrow),
            &Expr::Gather(access, [index]) => self.look_up(access, self.sources[index], register, borrow),
            &Expr::Check(number, _) => self.check(number, self.operands(step.value), register),
            Expr::Reduce(..) => {
                let reduction = self.program.reductions.partition_point(|&value| value < step.value);
                self.gather(size, (self.results(reduction), self.blocks.reduction().1), register, true)
            }
            &Expr::Offset(access) => {
                let walk = self.blocks.walk(access);
                if self.blocks.is_uniform(walk) {
                    return splat(size, (walk.first as i64).to_ne_bytes().as_ptr(), register);
                }
                // SAFETY: the register holds the block.
                let offsets = unsafe { std::slice::from_raw_parts_mut(register.cast::<i64>(), rows * columns) };
                for (row, offsets) in offsets.chunks_exact_mut(columns).enumerate() {
                    offsets.iter_mut().enumerate().for_each(|(column, offset)| *offset = walk.at(row, column) as i64);
                }
                dense
            }
            &Expr::Inside(window) => {
                let (inner_rows, inner_columns) = self.blocks.inside(window);
                // SAFETY: the register holds the block.
                let flags = unsafe { std::slice::from_raw_parts_mut(register, rows * columns) };
                flags.fill(0);
                inner_rows.for_each(|row| flags[row * columns..][inner_columns.clone()].fill(1));
                dense
            }
            Expr::Apply(..) => unreachable!("an operation has a routine"),
        }
    }

    fn check(&self, number: usize, [indices, len, _]: [Source; 3], register: *mut u8) -> Source {
        let count = if indices.mask == 0 { GROUP } else { self.blocks.rows * self.blocks.columns };
        // SAFETY: the sources hold so many `i64`s, and the register has room for them.
        let (len, given, checked) = unsafe {
            let given = std::slice::from_raw_parts(indices.start.cast::<u64>(), count);
            (len.element::<u64>(0), given, std::slice::from_raw_parts_mut(register.cast::<u64>(), count))
        };
        checked.copy_from_slice(given);
        if given.iter().fold(false, |any, &index| any | (index >= len)) {
            let stray = checked.iter_mut().filter(|index| **index >= len).map(std::mem::take).last();
            let records = self.buffers[self.buffers.len() - 1] as *mut Fault;
            // SAFETY: the record is this launch's own, and only the thread that claims its site writes the rest.
            unsafe {
                let record = records.add(self.words[header::RECORD] as usize + number);
                if AtomicU32::from_ptr(&raw mut (*record).site).swap(1, Ordering::Relaxed) == 0 {
                    (*record).index = stray.unwrap_or(0) as i64;
                }
            }
        }
        Source { start: register, mask: indices.mask }
    }

    fn look_up(&self, access: usize, indices: Source, register: *mut u8, borrow: bool) -> Source {
        let (kernel, (rows, columns)) = (&self.program.kernel, (self.blocks.rows, self.blocks.columns));
        let (size, buffer, walk) = (kernel.dtype_of(access).size(), self.buffer(access), self.blocks.walk(access));
        let jump = kernel.accesses[access].jump.expect("a gather jumps");
        let (stride, len) = (self.words[jump] as isize, self.words[jump + 1]);
        let distance = |at: usize| {
            // SAFETY: the source holds an index for each point.
            let index = unsafe { indices.element::<u64>(at) };
            if index < len { index as isize * stride } else { 0 }
        };
        if indices.mask == 0 {
            return self.gather(size, (buffer, Walk { first: walk.first + distance(0), ..walk }), register, borrow);
        }
        with_bits!(size, T => for row in 0..rows {
            for (column, at) in (row * columns..).take(columns).enumerate() {
                // SAFETY: the walk is in bounds at every index of its axis, and the register holds the block.
                unsafe { register.cast::<T>().add(at).write(buffer.cast::<T>().offset(walk.at(row, column) + distance(at)).read()) };
            }
        });
        Source { start: register, mask: usize::MAX }
    }

    fn load(&self, access: usize, register: *mut u8, borrow: bool) -> Source {
        let (kernel, (rows, columns)) = (&self.program.kernel, (self.blocks.rows, self.blocks.columns));
        let (size, from) =
            (kernel.dtype_of(access).size(), (self.buffer(access).cast_const(), self.blocks.walk(access)));
        let part = |rows: Range<usize>, part_columns: Range<usize>| {
            // SAFETY: the guard holds on these rows and columns, so they are in bounds; the register holds the block.
            unsafe { copy(size, from, (register, Walk::dense(columns)), rows, part_columns) };
        };
        match kernel.accesses[access].guard {
            Guard::Always => return self.gather(size, from, register, borrow),
            Guard::Inside(window) => match self.blocks.inside(window) {
                inside if inside == (0..rows, 0..columns) => return self.gather(size, from, register, borrow),
                (rows, columns) => part(rows, columns),
            },
            Guard::Outside(window) => {
                let (inner_rows, inner_columns) = self.blocks.inside(window);
                part(0..inner_rows.start, 0..columns);
                part(inner_rows.end..rows, 0..columns);
                part(inner_rows.clone(), 0..inner_columns.start);
                part(inner_rows, inner_columns.end..columns);
            }
        }
        Source { start: register, mask: usize::MAX }
    }

    /// The whole block of a walk that is in bounds: where it lies, if that is dense, else copied to the register.
    fn gather(&self, size: usize, from: (*const u8, Walk), register: *mut u8, borrow: bool) -> Source {
        let (rows, columns) = (self.blocks.rows, self.blocks.columns);
        let first = from.0.wrapping_offset(from.1.first * size as isize);
        if self.blocks.is_uniform(from.1) {
            return splat(size, first, register);
        }
        if borrow && self.blocks.is_dense(from.1) && (rows * columns).is_multiple_of(GROUP) {
            return Source { start: first, mask: usize::MAX };
        }
        // SAFETY: the walk is in bounds, and the register holds the block.
        unsafe { copy(size, from, (register, Walk::dense(columns)), 0..rows, 0..columns) };
        Source { start: register, mask: usize::MAX }
    }
}
