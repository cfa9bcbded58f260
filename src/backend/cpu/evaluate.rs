//! Runs a program over all blocks of a launch.
//! Invariant: how a reduction is cut into parts depends on sizes alone, so its result is the same on any number of threads.

use std::cell::OnceCell;
use std::ops::Range;

use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};

use super::Task;
use super::block::{Blocks, Walk};
use super::dot::{DEPTH, Dot, LONG_ROW};
use super::fold::{Folder, Positions, folder};
use super::loops::{GROUP, Source};
use super::program::{Action, BlockProgram, LOCATING_CAPACITY, Pass};
use super::scratch::Scratch;
use super::sweeps::{Footprint, SWEEP_POINTS, Touch};
use crate::host::memory::end_streaming;
use crate::host::threads::{in_shares, parallel, tasks_for};
use crate::ir::{Expr, Guard, Nest, Stride, header};
use crate::layout::share;

/// With fewer blocks of outputs than this, each is cut into parts that threads can share.
const ENOUGH_TASKS: usize = 128;
/// One thread folds the parts' results, so beyond a few parts each has at least so many terms of an output.
const PART_TERMS: usize = 128;
const FEW_PARTS: usize = 8;
/// A search for an extreme is so quick that a part of it needs so many blocks.
const LOCATING_BLOCKS: usize = 8;
const CONSTANT_BYTES: usize = GROUP * 16;
/// An output of this size would only push other things out of the cache, so it is written past that.
const STREAMED_BYTES: usize = 32 << 20;
/// A smaller operand is likely to be in the cache already.
const PREFETCHED_BYTES: usize = 8 << 20;
/// A kernel that is worth more additions for two bytes of its buffers waits for no memory, so a pass would only unbalance the threads.
const COST_OF_TWO_BYTES: usize = 3;
pub(super) const MAX_STREAMS: usize = 8;

/// What goes to and from memory, if the arrays are large.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Traffic {
    Whole,
    /// The operands come from there, and the results are about to be read.
    Inward,
    Cached,
}

pub(super) type Folders = SmallVec<[Box<dyn Folder>; 2]>;

/// What one task has folded of a block of outputs.
#[derive(Default)]
pub(super) struct FoldedPart(Mutex<Folders>);

impl FoldedPart {
    pub fn leave(&self, mut folders: Folders) {
        folders.iter_mut().for_each(|folder| folder.seal());
        *self.0.lock() = folders;
    }
}

impl BlockProgram {
    #[inline(always)]
    pub(super) fn blocks<'a>(&'a self, words: &'a [u64]) -> Blocks<'a> {
        // A sum of products takes several rows at once, and needs registers only for its sums.
        let is_deep = || {
            self.kernel.nest == Nest::Columns
                || words[self.kernel.axis_words(self.kernel.rank - 1).len] as usize >= LONG_ROW
        };
        let depth = if self.dot.is_some() && is_deep() { DEPTH } else { 1 };
        Blocks::new(&self.kernel, words, self.capacity, depth)
    }

    /// How many parts the points of each block of outputs are cut into. Below 2 they are not cut.
    pub(super) fn parts(&self, words: &[u64], blocks: &Blocks<'_>) -> usize {
        let (outputs, points) = (blocks.count(0..self.kernel.kept), blocks.count(self.kernel.kept..self.kernel.rank));
        let worthwhile = (words[header::REDUCED] as usize / PART_TERMS).max(FEW_PARTS);
        let least_blocks = if self.capacity == LOCATING_CAPACITY { LOCATING_BLOCKS } else { 1 };
        (tasks_for(self.work(words)).min(ENOUGH_TASKS) / outputs).min(points / least_blocks).min(worthwhile)
    }

    #[inline(always)]
    pub(super) fn folders(&self) -> Folders {
        let mut folders = SmallVec::new();
        if !self.reductions.is_empty() {
            folders.extend(self.kernel.reductions().map(|(_, reducer, dtype)| folder(reducer, dtype)));
        }
        folders
    }

    /// What an access touches. The buffer is the kernel's own.
    fn touch(&self, blocks: &Blocks<'_>, access: usize, size: usize) -> Option<Touch> {
        let ((first, stride), (least, greatest), size) = (blocks.span(access), blocks.reach(access), size as isize);
        Some(Touch {
            buffer: self.kernel.accesses[access].buffer?,
            is_written: self.kernel.stores.iter().any(|store| store.access == access),
            first: first.start * size..first.end * size,
            stride: stride * size,
            reach: least * size..(greatest + 1) * size,
        })
    }

    /// That of a launch which can be cut into bands, and might gain from that. `buffers` numbers the kernel's among all.
    pub(super) fn footprint(&self, buffers: &[usize], words: &[u64]) -> Option<Footprint> {
        let kernel = &self.kernel;
        if kernel.nest != Nest::Map || kernel.checks > 0 || kernel.accesses.iter().any(|access| access.jump.is_some()) {
            return None;
        }
        let bytes = kernel.buffers.iter().map(|buffer| buffer.dtype.size()).sum::<usize>();
        if 2 * self.cost > COST_OF_TWO_BYTES * bytes && words[header::KEPT] >= SWEEP_POINTS {
            return None;
        }
        let blocks = Blocks::new(kernel, words, self.capacity, 1);
        let touches =
            (0..kernel.accesses.len()).filter_map(|access| self.touch(&blocks, access, kernel.dtype_of(access).size()));
        let touches = touches.map(|touch| Touch { buffer: buffers[touch.buffer], ..touch });
        Some(Footprint::new(blocks.len_of(0), words[header::KEPT] as usize, touches))
    }

    /// Runs some rows of a launch that has a [footprint](Self::footprint). It touches nothing but what that says of them.
    ///
    /// # Safety
    /// As for [`Task::run`], but others may use the rest of the buffers.
    pub(super) unsafe fn run_rows(&self, buffers: &[usize], words: &[u64], mut rows: Range<usize>, traffic: Traffic) {
        let (kernel, blocks) = (&self.kernel, Blocks::new(&self.kernel, words, self.capacity, 1));
        let reach = |access| self.touch(&blocks, access, 1).map_or(0..0, |touch| touch.bytes(&rows));
        let reaches = SmallVec::from_iter((0..kernel.accesses.len()).map(reach).map(|own| (own.start, own.end - 1)));
        let (count, mut evaluator) =
            (blocks.count(1..kernel.rank), Evaluator::new(self, buffers, words, blocks, traffic));
        // A load may read ahead of its block, as far as it is known to reach.
        evaluator.reaches = OnceCell::from(reaches);
        while !rows.is_empty() {
            let mut taken = 0;
            for number in 0..count {
                taken = evaluator.blocks.seek_within(rows.clone(), number);
                evaluator.run(&self.output_pass);
            }
            rows.start += taken;
        }
    }
}

impl Task for BlockProgram {
    fn as_fused(&self) -> Option<&BlockProgram> {
        Some(self)
    }

    fn work(&self, words: &[u64]) -> usize {
        (words[header::KEPT].saturating_mul(words[header::REDUCED]) as usize).saturating_mul(self.cost)
    }

    unsafe fn run(&self, buffers: &[usize], words: &[u64]) {
        let (kernel, blocks) = (&self.kernel, self.blocks(words));
        let (outputs, points) = (blocks.count(0..kernel.kept), blocks.count(kernel.kept..kernel.rank));
        let tasks = tasks_for(self.work(words));
        if tasks == 1 {
            return Evaluator::new(self, buffers, words, blocks, Traffic::Whole).complete(0..outputs, points);
        }
        let evaluator = || Evaluator::new(self, buffers, words, blocks.clone(), Traffic::Whole);
        let parts = self.parts(words, &blocks);
        if parts < 2 || self.point_passes.len() != 1 {
            return in_shares(outputs, tasks, &|outputs| evaluator().complete(outputs, points));
        }
        let partials = Vec::from_iter((0..outputs * parts).map(|_| FoldedPart::default()));
        parallel(partials.len(), &|task| {
            let mut evaluator = evaluator();
            evaluator.visit(&self.point_passes[0], task / parts, share(points, task % parts, parts));
            partials[task].leave(std::mem::take(&mut evaluator.folders));
        });
        evaluator().merge(&partials, parts);
    }
}

/// One thread's state. It exists only inside a run of its program, whose caller vouches for every access of the kernel.
pub(super) struct Evaluator<'a> {
    pub program: &'a BlockProgram,
    pub buffers: &'a [usize],
    pub words: &'a [u64],
    pub blocks: Blocks<'a>,
    /// The registers, then each reduction's results, then the constants.
    scratch: Scratch,
    pub sources: SmallVec<[Source; 16]>,
    pub folders: Folders,
    /// Whether each output's points lie in a row of one block. They are then folded straight into the results.
    pub is_direct: bool,
    reaches: OnceCell<SmallVec<[(isize, isize); 8]>>,
    /// The accesses that run ahead through each buffer, whose next block is asked for early.
    pub streams: SmallVec<[usize; MAX_STREAMS]>,
    /// A bit for each buffer that is written past the cache.
    streamed: u64,
}

impl Drop for Evaluator<'_> {
    fn drop(&mut self) {
        if self.streamed != 0 {
            end_streaming();
        }
    }
}

impl<'a> Evaluator<'a> {
    #[inline(always)]
    pub fn new(
        program: &'a BlockProgram,
        buffers: &'a [usize],
        words: &'a [u64],
        blocks: Blocks<'a>,
        traffic: Traffic,
    ) -> Self {
        let (kernel, registers) = (&program.kernel, program.registers + program.reductions.len());
        let scratch = Scratch::new(registers * program.register_bytes + program.constants.len() * CONSTANT_BYTES);
        let sources = smallvec![Source { start: scratch.start, mask: 0 }; kernel.insts.len()];
        let folders = program.folders();
        let is_direct =
            kernel.nest == Nest::Rows && kernel.rank == kernel.kept + 1 && blocks.count(kernel.kept..kernel.rank) == 1;
        let (reaches, streams) = (OnceCell::new(), SmallVec::new());
        let mut evaluator = Self {
            program,
            buffers,
            words,
            blocks,
            scratch,
            sources,
            folders,
            is_direct,
            reaches,
            streams,
            streamed: 0,
        };
        for step in &program.constants {
            let register = evaluator.register(registers).wrapping_add(step.register * CONSTANT_BYTES);
            evaluator.sources[step.value] = match step.action {
                Action::Apply(apply, operands) => {
                    // SAFETY: the operands and the register hold one group.
                    unsafe {
                        apply(GROUP, &operands.map(|operand| evaluator.sources[operand]), register, std::ptr::null())
                    };
                    Source { start: register, mask: 0 }
                }
                _ => evaluator.compute(step, register),
            };
        }
        let points = (words[header::KEPT] * words[header::REDUCED]) as usize;
        if points >= PREFETCHED_BYTES / size_of::<f64>() && kernel.nest != Nest::Tiles && traffic != Traffic::Cached {
            evaluator.find_streams(traffic);
        }
        evaluator
    }

    fn find_streams(&mut self, traffic: Traffic) {
        let kernel = &self.program.kernel;
        let is_run = |access: usize| {
            let (own, strides) = (kernel.accesses[access], kernel.strides_of(access));
            own.is_affine() && !matches!(own.guard, Guard::Outside(_)) && strides[kernel.lane_axis()] == Stride::Forward
        };
        for buffer in 0..kernel.buffers.len() {
            let is_own_run = |access: usize| kernel.accesses[access].buffer == Some(buffer) && is_run(access);
            let runs = (0..kernel.accesses.len()).filter(|&access| is_own_run(access));
            let Some(leader) = runs.max_by_key(|&access| self.words[kernel.accesses[access].offset] as isize) else {
                continue;
            };
            let is_loaded =
                kernel.insts.iter().any(|inst| matches!(inst.expr, Expr::Load(access) if is_own_run(access)));
            let bytes = (self.reach(leader).1 - self.reach(leader).0) as usize * kernel.dtype_of(leader).size();
            if !is_loaded && bytes >= STREAMED_BYTES && traffic == Traffic::Whole {
                self.streamed |= 1 << buffer;
            } else if bytes >= PREFETCHED_BYTES && self.streams.len() < MAX_STREAMS {
                self.streams.push(leader);
            }
        }
    }

    /// The least and the greatest offset of an access.
    pub fn reach(&self, access: usize) -> (isize, isize) {
        let accesses = 0..self.program.kernel.accesses.len();
        self.reaches.get_or_init(|| accesses.map(|access| self.blocks.reach(access)).collect())[access]
    }

    pub fn is_streamed(&self, access: usize) -> bool {
        self.program.kernel.accesses[access].buffer.is_some_and(|buffer| self.streamed >> buffer & 1 != 0)
    }

    pub fn register(&self, index: usize) -> *mut u8 {
        self.scratch.start.wrapping_add(index * self.program.register_bytes)
    }

    pub fn results(&self, reduction: usize) -> *mut u8 {
        self.register(self.program.registers + reduction)
    }

    pub fn buffer(&self, access: usize) -> *mut u8 {
        self.program.kernel.accesses[access].buffer.map_or(0, |buffer| self.buffers[buffer]) as _
    }

    /// Runs all passes for some blocks of outputs, each of which has so many blocks of points.
    pub fn complete(&mut self, outputs: Range<usize>, points: usize) {
        for output in outputs {
            for pass in &self.program.point_passes {
                self.visit(pass, output, 0..points);
                self.finish_folds(pass);
            }
            self.store_outputs(output);
        }
    }

    /// Runs a pass over some of the blocks of points of one block of outputs.
    pub fn visit(&mut self, pass: &Pass, output: usize, points: Range<usize>) {
        let kernel = &self.program.kernel;
        self.blocks.seek(0..kernel.kept, output);
        for block in points {
            self.blocks.seek(kernel.kept..kernel.rank, block);
            match self.program.dot {
                Some(dot) => self.fold_products(dot),
                None => self.run(pass),
            }
        }
    }

    /// Ends a reduction of one pass, each of whose blocks of outputs has been folded in so many parts.
    pub fn merge(&mut self, partials: &[FoldedPart], parts: usize) {
        for (output, partials) in partials.chunks(parts).enumerate() {
            for partial in partials {
                self.folders.iter_mut().zip(partial.0.lock().drain(..)).for_each(|(whole, part)| whole.merge(part));
            }
            self.finish_folds(&self.program.point_passes[0]);
            self.store_outputs(output);
        }
    }

    fn fold_products(&mut self, dot: Dot) {
        let factors = dot.accesses.map(|access| (self.buffer(access).cast_const(), self.blocks.walk(access)));
        let sums = Source { start: self.register(0), mask: usize::MAX };
        // SAFETY: the loads have no guard, and a block is no larger than its sums' register allows.
        unsafe {
            let output = if self.is_direct { self.results(0) } else { self.register(0) };
            let has_rows = self.words[header::KEPT] > 1;
            let along =
                dot.run(factors, [self.blocks.rows, self.blocks.columns], has_rows, self.blocks.reduction().0, output);
            if !self.is_direct {
                self.folders[0].add(sums, Positions { walk: Walk::dense(1), columns: 1 }, along, false);
            }
        }
    }

    fn finish_folds(&mut self, pass: &Pass) {
        for &reduction in pass.folds.iter().filter(|_| !self.is_direct) {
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
}
