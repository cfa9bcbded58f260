//! Runs the steps of a pass for one block. A value lies in its register, or where it is loaded from or stored to.
//! Every access is one that the caller of the program's `run` vouches for.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use super::block::{Walk, copy};
use super::evaluate::{Evaluator, MAX_STREAMS};
use super::fold::Positions;
use super::loops::{GROUP, Source, splat, with_bits};
use super::memory::stream_copies;
use super::program::{Action, Pass, Step};
use super::simd::vectorised;
use crate::host::memory::{prefetch, stream};
use crate::ir::{Expr, Fault, Guard, Value, header};

const UNIFORM: Walk = Walk { first: 0, row: 0, column: 0 };

/// A shorter run of bytes is mostly parts of cache lines, which cannot be written past the cache.
const STREAMED_RUN: usize = 1024;

fn in_a_row(start: *const u8) -> Source {
    Source { start, mask: usize::MAX }
}

fn is_filled((rows, columns): &(Range<usize>, Range<usize>)) -> bool {
    !rows.is_empty() && !columns.is_empty()
}

impl Evaluator<'_> {
    pub fn run(&mut self, pass: &Pass) {
        let len = self.blocks.len();
        let mut ahead = [std::ptr::null(); MAX_STREAMS];
        ahead.iter_mut().zip(&self.streams).for_each(|(start, &access)| *start = self.ahead(access));
        let mut ahead = &ahead[..self.streams.len()];
        for step in &pass.steps {
            self.sources[step.value] = match &step.action {
                Action::Chain(chain) => {
                    let mask = chain.operands.iter().fold(0, |mask, &own| mask | self.sources[own].mask);
                    let ahead = ahead.split_off(..ahead.len().min(chain.operands.len())).unwrap_or_default();
                    // SAFETY: see `produce`.
                    self.produce(step, mask, len, |len, output| unsafe { chain.run(len, &self.sources, output, ahead) })
                }
                Action::Apply(apply, operands) => {
                    let operands = operands.map(|operand| self.sources[operand]);
                    let mask = operands[0].mask | operands[1].mask | operands[2].mask;
                    let ahead = ahead.split_off_first().map_or(std::ptr::null(), |&start| start);
                    // SAFETY: see `produce`.
                    self.produce(step, mask, len, |len, output| unsafe { apply(len, &operands, output, ahead) })
                }
                Action::Patch(window, operands) => self.patch(step, *window, operands.map(|own| self.sources[own])),
                Action::Other => self.compute(step, self.register(step.register)),
            };
        }
        for &reduction in &pass.folds {
            let operands = self.program.kernel.insts[self.program.reductions[reduction]].expr.operands();
            let walk = operands.get(1).map_or(UNIFORM, |&own| match self.program.kernel.insts[own].expr {
                Expr::Offset(access) => self.blocks.walk(access),
                _ => unreachable!("positions are the offsets of an access"),
            });
            let (values, positions) = (self.sources[operands[0]], Positions { walk, columns: self.blocks.columns });
            let is_lasting = self.is_in_an_input(operands[0]);
            let (size, results) = ([self.blocks.rows, self.blocks.columns], self.results(reduction));
            // SAFETY: the values were just computed for this block, and nothing writes an input during the launch. The results have
            // room for a block.
            unsafe {
                match self.is_direct {
                    true => self.folders[reduction].fold_rows(values, positions, size, results),
                    false => self.folders[reduction].add(values, positions, self.blocks.reduction().0, is_lasting),
                }
            }
        }
        for store in &pass.stores {
            // SAFETY: the index has been computed for this block.
            let index = store.index.map(|index| unsafe { self.sources[index].element(0) });
            self.store_at(store.access, index.map_or(0, self.distance(store.access)), self.sources[store.value]);
        }
    }

    /// Has `work` compute a step from operands whose masks add up to `mask`, and makes the step's store.
    ///
    /// The sources and the output hold the length that `work` gets, in whole groups. An operand that lies in the
    /// target has the same index there.
    #[inline]
    fn produce(&self, step: &Step, mask: usize, len: usize, work: impl FnOnce(usize, *mut u8)) -> Source {
        let direct = self.dense_target(step);
        let (output, mask) = direct.map_or((self.register(step.register), mask), |target| (target, usize::MAX));
        work(if mask == 0 { GROUP } else { len }, output);
        let result = Source { start: output, mask };
        step.target.filter(|_| direct.is_none()).inspect(|&access| self.store(access, result));
        result
    }

    /// Whether a value lies in a buffer that the kernel does not write.
    fn is_in_an_input(&self, value: Value) -> bool {
        let kernel = &self.program.kernel;
        let Expr::Load(access) = kernel.insts[value].expr else { return false };
        kernel.accesses[access].buffer.is_some_and(|buffer| !kernel.buffers[buffer].written)
            && self.sources[value].start == self.place(access, self.blocks.walk(access).first)
    }

    fn size(&self, access: usize) -> usize {
        self.program.kernel.dtype_of(access).size()
    }

    fn place(&self, access: usize, offset: isize) -> *mut u8 {
        self.buffer(access).wrapping_offset(offset.wrapping_mul(self.size(access) as isize))
    }

    /// Where the next block of a stream is likely to start.
    fn ahead(&self, access: usize) -> *const u8 {
        self.place(access, self.blocks.walk(access).first + self.blocks.len() as isize)
    }

    /// Where the block of a step's store starts, if it is whole groups without gaps and is to go through the cache.
    fn dense_target(&self, step: &Step) -> Option<*mut u8> {
        let access = step.target.or(step.shared_target).filter(|_| self.blocks.len().is_multiple_of(GROUP))?;
        let walk = self.blocks.walk(access);
        (self.blocks.is_dense(walk) && !self.is_streamed(access)).then(|| self.place(access, walk.first))
    }

    fn walk_of(&self, source: Source) -> (*const u8, Walk) {
        (source.start, if source.mask == 0 { UNIFORM } else { Walk::dense(self.blocks.columns) })
    }

    /// How far an index moves an access. One that is out of range does not.
    #[inline]
    fn distance(&self, access: usize) -> impl Fn(u64) -> isize + use<> {
        let jump = self.program.kernel.accesses[access].jump;
        let (stride, len) = jump.map_or((0, 0), |jump| (self.words[jump] as isize, self.words[jump + 1]));
        move |index| if index < len { index as isize * stride } else { 0 }
    }

    fn store(&self, access: usize, source: Source) {
        self.store_at(access, 0, source);
    }

    /// Stores the block so many elements beyond where an access points.
    fn store_at(&self, access: usize, distance: isize, source: Source) {
        let (mut walk, size, rows, columns) =
            (self.blocks.walk(access), self.size(access), self.blocks.rows, self.blocks.columns);
        walk.first += distance;
        let (runs, run) = if self.blocks.is_dense(walk) { (1, rows * columns * size) } else { (rows, columns * size) };
        // SAFETY: the source holds the block, and the store is in bounds. The two overlap only if they are the same.
        unsafe {
            if self.is_streamed(access) && walk.column == 1 && run >= STREAMED_RUN {
                for (row, target) in (0..runs).map(|row| (row, self.place(access, walk.at(row, 0)))) {
                    match source.mask {
                        0 => stream_copies(source.start, size, target, run),
                        _ => stream(source.start.add(row * run), target, run),
                    }
                }
            } else if source.start != self.place(access, walk.first) {
                copy(size, self.walk_of(source), (self.buffer(access), walk), 0..rows, 0..columns);
            }
        }
    }

    /// The parts of the block around some of its rows and columns.
    fn around(&self, (rows, columns): (Range<usize>, Range<usize>)) -> [(Range<usize>, Range<usize>); 4] {
        let (height, width) = (self.blocks.rows, self.blocks.columns);
        [
            (0..rows.start, 0..width),
            (rows.end..height, 0..width),
            (rows.clone(), 0..columns.start),
            (rows, columns.end..width),
        ]
    }

    fn patch(&self, step: &Step, window: usize, [inner, outer]: [Source; 2]) -> Source {
        let (size, inside) = (self.program.kernel.insts[step.value].dtype.size(), self.blocks.inside(window));
        let inside_len = inside.0.len() * inside.1.len();
        if let Some(access) = step.target.filter(|_| step.is_last && inside_len == self.blocks.len()) {
            self.store(access, inner);
            return inner;
        }
        let direct = self.dense_target(step);
        let output = direct.unwrap_or(self.register(step.register));
        let fill = |source: Source, (rows, columns): (Range<usize>, Range<usize>)| {
            if source.start != output {
                // SAFETY: both hold the block, and they overlap only as a whole.
                unsafe { copy(size, self.walk_of(source), (output, Walk::dense(self.blocks.columns)), rows, columns) };
            }
        };
        // One long copy is faster than one for each row.
        let is_most = outer.start != output && 2 * inside_len > self.blocks.len();
        fill(inner, if is_most { (inside.0.clone(), 0..self.blocks.columns) } else { inside.clone() });
        self.around(inside).into_iter().filter(is_filled).for_each(|part| fill(outer, part));
        step.target.filter(|_| direct.is_none()).inspect(|&access| self.store(access, in_a_row(output)));
        in_a_row(output)
    }

    /// Computes a value that is no operation. For a constant the block is one point.
    pub fn compute(&self, step: &Step, register: *mut u8) -> Source {
        let (inst, (rows, columns)) = (&self.program.kernel.insts[step.value], (self.blocks.rows, self.blocks.columns));
        let size = inst.dtype.size();
        match &inst.expr {
            Expr::Argument(word) => splat(size, self.words[*word..].as_ptr().cast(), register),
            Expr::Literal(scalar) => splat(size, scalar.words().as_ptr().cast(), register),
            &Expr::Load(access) => self.load(access, register),
            &Expr::Gather(access, [index]) => self.look_up(access, self.sources[index], register),
            &Expr::Check(number, operands) => self.check(number, operands.map(|own| self.sources[own]), register),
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
                vectorised(
                    #[inline(always)]
                    || {
                        for (row, offsets) in offsets.chunks_exact_mut(columns).enumerate() {
                            let (first, step) = (walk.at(row, 0) as i64, walk.column as i64);
                            (0..).zip(offsets).for_each(|(column, offset)| *offset = first + column * step);
                        }
                    },
                );
                in_a_row(register)
            }
            Expr::Inside(_) | Expr::Apply(..) => unreachable!("these have actions of their own"),
        }
    }

    fn check(&self, number: usize, [indices, len]: [Source; 2], register: *mut u8) -> Source {
        let count = if indices.mask == 0 { GROUP } else { self.blocks.len() };
        // SAFETY: the sources hold so many `i64`s, and the register has room for them.
        let (len, given, checked) = unsafe {
            let given = std::slice::from_raw_parts(indices.start.cast::<u64>(), count);
            (len.element::<u64>(0), given, std::slice::from_raw_parts_mut(register.cast::<u64>(), count))
        };
        let mut strays = 0;
        vectorised(
            #[inline(always)]
            || {
                // The highest bit is set if an index is negative or too large.
                let (last, mut any) = (len.wrapping_sub(1), 0);
                for (checked, &index) in checked.iter_mut().zip(given) {
                    (*checked, any) = (index, any | index | last.wrapping_sub(index));
                }
                strays = any;
            },
        );
        if strays >> 63 != 0 {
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

    fn look_up(&self, access: usize, indices: Source, register: *mut u8) -> Source {
        let (size, buffer, walk) = (self.size(access), self.buffer(access), self.blocks.walk(access));
        let (distance_of, columns) = (self.distance(access), self.blocks.columns);
        // SAFETY: the source holds an index for each point.
        let distance = |at: usize| distance_of(unsafe { indices.element(at) });
        if indices.mask == 0 {
            let can_stay = self.blocks.len().is_multiple_of(GROUP);
            return self.gather(size, (buffer, Walk { first: walk.first + distance(0), ..walk }), register, can_stay);
        }
        with_bits!(size, T => for row in 0..self.blocks.rows {
            for (column, at) in (row * columns..).take(columns).enumerate() {
                let element = buffer.cast::<T>().wrapping_offset(walk.at(row, column) + distance(at));
                // SAFETY: the walk is in bounds at every index of its axis, and the register holds the block.
                unsafe { register.cast::<T>().add(at).write(element.read()) };
            }
        });
        in_a_row(register)
    }

    fn load(&self, access: usize, register: *mut u8) -> Source {
        let (own, walk, size) = (self.program.kernel.accesses[access], self.blocks.walk(access), self.size(access));
        let (buffer, len) = (own.buffer.expect("a load has a buffer"), self.blocks.len());
        let (from, is_written) =
            ((self.buffer(access).cast_const(), walk), self.program.kernel.buffers[buffer].written);
        let can_stay = len.is_multiple_of(GROUP) && self.program.can_borrow[buffer];
        let part = |(rows, columns): (Range<usize>, Range<usize>)| {
            // SAFETY: the guard holds on these rows and columns, so they are in bounds; the register holds the block.
            unsafe { copy(size, from, (register, Walk::dense(self.blocks.columns)), rows, columns) };
        };
        // Between the least and the greatest offset of an access all is in bounds, so a guard or a ragged end is no bar.
        let is_within = || {
            let (least, greatest) = self.reach(access);
            least <= walk.first && walk.first + len.next_multiple_of(GROUP) as isize <= greatest + 1
        };
        match own.guard {
            Guard::Always if can_stay => return self.gather(size, from, register, true),
            Guard::Outside(window) => {
                let (rows, columns) = self.blocks.inside(window);
                self.around((rows.clone(), columns.clone())).into_iter().filter(is_filled).for_each(part);
                // The hardware foresees no rim, and each of its elements would wait for memory.
                if !self.streams.is_empty() && columns.len() < self.blocks.columns {
                    for row in rows {
                        prefetch(self.place(access, walk.at(row + self.blocks.rows, 0)));
                        prefetch(self.place(access, walk.at(row + self.blocks.rows, self.blocks.columns - 1)));
                    }
                }
            }
            _ if !is_written && self.blocks.is_dense(walk) && is_within() => {
                return in_a_row(self.place(access, walk.first));
            }
            Guard::Always => return self.gather(size, from, register, false),
            Guard::Inside(window) => part(self.blocks.inside(window)),
        }
        in_a_row(register)
    }

    /// The whole block of a walk that is in bounds: where it lies, if it can stay and is dense, else in the register.
    fn gather(&self, size: usize, from: (*const u8, Walk), register: *mut u8, can_stay: bool) -> Source {
        let first = from.0.wrapping_offset(from.1.first * size as isize);
        if self.blocks.is_uniform(from.1) {
            return splat(size, first, register);
        }
        if can_stay && self.blocks.is_dense(from.1) {
            return in_a_row(first);
        }
        // SAFETY: the walk is in bounds, and the register holds the block.
        unsafe {
            copy(size, from, (register, Walk::dense(self.blocks.columns)), 0..self.blocks.rows, 0..self.blocks.columns)
        };
        in_a_row(register)
    }
}
