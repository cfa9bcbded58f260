//! Reductions over blocks. Sums are trees: within a block, and over blocks by a binary counter.

use std::any::Any;

use num_complex::{Complex32, Complex64};
use smallvec::SmallVec;

use super::block::Walk;
use super::locate::locator;
use super::loops::{Source, with_bits, with_real};
use super::simd::{settled, vectorised, with_short};
use crate::dtype::{DType, exact_types};
use crate::host::memory::prefetch;
use crate::ir::Reducer;

/// Independent partial results within a row, so that the loop vectorises.
const STRIPES: usize = 32;
/// Blocks that are folded one after another before their result enters the counter.
const RUN: usize = 16;

/// Rows that stay where they are join the result so many at a time, which spares loading and storing that.
const BUNDLE: usize = 4;

/// How many bytes ahead a row is asked for. The hardware does not look beyond a page.
const AHEAD: usize = 4096;

/// How a block of `rows` × `columns` values maps to outputs.
#[derive(Clone, Copy)]
pub(super) enum Along {
    /// One output a row.
    Rows { rows: usize, columns: usize },
    /// One output a column.
    Columns { rows: usize, columns: usize },
}

/// How a reducer that locates numbers the points of a block, whose rows have so many columns.
#[derive(Clone, Copy)]
pub(super) struct Positions {
    pub walk: Walk,
    pub columns: usize,
}

/// Folds blocks into one row of outputs.
pub(super) trait Folder: Any + Send {
    /// # Safety
    /// The values must hold the block. With `is_lasting`, they must stay as they are until the folder is sealed or finished.
    unsafe fn add(&mut self, values: Source, positions: Positions, block: Along, is_lasting: bool);
    /// Adds a block with one output a row, which is the only one, and finishes.
    ///
    /// # Safety
    /// As for both.
    unsafe fn fold_rows(&mut self, values: Source, positions: Positions, size: [usize; 2], output: *mut u8);
    /// Folds what it has seen into one row, and lets go of all else.
    fn seal(&mut self);
    /// Takes in the blocks that a sealed folder of the same kind has seen, as if they came next.
    fn merge(&mut self, other: Box<dyn Folder>);
    /// Writes the outputs and starts afresh.
    ///
    /// # Safety
    /// `output` must be aligned and have room for them.
    unsafe fn finish(&mut self, output: *mut u8);
}

/// What a reduction folds.
trait Partial: Copy + Send + 'static {}
impl<T: Copy + Send + 'static> Partial for T {}

struct Tree<P, F> {
    fold: F,
    /// The fold of the latest `run` blocks.
    current: Vec<P>,
    run: usize,
    /// Entry k is empty, or the fold of 2^k runs.
    counter: Vec<Vec<P>>,
    /// The address and the length of each row that waits for a full bundle.
    waiting: SmallVec<[(usize, usize); BUNDLE]>,
    input: Vec<P>,
    work: Vec<P>,
}

#[inline(always)]
fn fold_into<P: Copy>(target: &mut [P], other: &[P], fold: impl Fn(P, P) -> P) {
    for (a, &b) in target.iter_mut().zip(other) {
        *a = fold(*a, b);
    }
}

/// The same for `N` operands, folded in pairs, that may come from memory. No store straddles two cache lines.
#[inline(always)]
fn fold_streams<P: Copy, const N: usize>(target: &mut [P], rows: [&[P]; N], fold: impl Fn(P, P) -> P + Copy) {
    let head = target.as_ptr().align_offset(64).min(target.len());
    let tail = target.len() - (target.len() - head) % STRIPES;
    for at in (0..head).chain(tail..target.len()) {
        let mut column = rows.map(|row| row[at]);
        halve(&mut column, 1, fold);
        target[at] = fold(target[at], column[0]);
    }
    for (group, target) in target[head..].as_chunks_mut::<STRIPES>().0.iter_mut().enumerate() {
        let mut groups = [*target; N];
        for (own, row) in groups.iter_mut().zip(rows) {
            let stripes = row[head + group * STRIPES..].first_chunk().expect("the rows are as long as the target");
            prefetch_beyond(stripes);
            *own = *stripes;
        }
        halve(groups.as_flattened_mut(), STRIPES, fold);
        fold_into(target, &groups[0], fold);
    }
}

#[inline(always)]
pub(super) fn prefetch_beyond<P, const N: usize>(group: &[P; N]) {
    for line in 0..size_of_val(group).div_ceil(64) {
        prefetch(group.as_ptr().cast::<u8>().wrapping_add(AHEAD + 64 * line));
    }
}

/// Folds the rows of `work` in pairs until the first holds the result.
#[inline(always)]
fn halve<P: Copy>(work: &mut [P], columns: usize, fold: impl Fn(P, P) -> P + Copy) {
    let mut rows = work.len() / columns;
    while rows > 1 {
        let (low, high) = work[..rows * columns].split_at_mut(rows.div_ceil(2) * columns);
        fold_into(low, high, fold);
        rows = rows.div_ceil(2);
    }
}

#[inline(always)]
fn fold_row<P: Copy>(row: &[P], fold: impl Fn(P, P) -> P + Copy) -> P {
    let (groups, rest) = row.as_chunks::<STRIPES>();
    let Some((&(mut stripes), groups)) = groups.split_first() else {
        return row[1..].iter().fold(row[0], |a, &b| fold(a, b));
    };
    for group in groups {
        prefetch_beyond(group);
        fold_into(&mut stripes, group, fold);
    }
    let mut stripes = settled(stripes);
    fold_into(&mut stripes, rest, fold);
    halve(&mut stripes, 1, fold);
    stripes[0]
}

/// # Safety
/// `output` must be aligned, and have room for the fold of each row.
#[inline(always)]
unsafe fn write_rows<P: Partial>(input: &[P], columns: usize, fold: impl Fn(P, P) -> P + Copy, output: *mut u8) {
    for (index, row) in input.chunks_exact(columns).enumerate() {
        // SAFETY: the caller vouches for the room.
        unsafe { output.cast::<P>().add(index).write(fold_row(row, fold)) };
    }
}

impl<P: Partial, F: Fn(P, P) -> P + Copy> Tree<P, F> {
    /// Moves `current` into the counter.
    fn carry(&mut self) {
        self.run = 0;
        for level in &mut self.counter {
            if level.is_empty() {
                return std::mem::swap(level, &mut self.current);
            }
            fold_into(&mut self.current, level, self.fold);
            level.clear();
        }
        self.counter.push(std::mem::take(&mut self.current));
    }

    /// Folds the rows that wait into `current`.
    fn take_waiting(&mut self) {
        if self.waiting.is_empty() {
            return;
        }
        // SAFETY: the caller of `add` has vouched that they last.
        let row = |(start, len): (usize, usize)| unsafe { std::slice::from_raw_parts(start as *const P, len) };
        let (rows, fold, current) = (std::mem::take(&mut self.waiting), self.fold, &mut self.current);
        match <[_; BUNDLE]>::try_from(&rows[..]) {
            Ok(bundle) => vectorised(
                #[inline(always)]
                || fold_streams(current, bundle.map(row), fold),
            ),
            Err(_) => rows.into_iter().for_each(|own| {
                vectorised(
                    #[inline(always)]
                    || fold_into(current, row(own), fold),
                )
            }),
        }
    }

    /// Counts one more addition to `current`.
    fn advance(&mut self) {
        self.run += 1;
        if self.run == RUN {
            self.carry();
        }
    }

    /// Moves everything into `current`.
    fn collapse(&mut self) {
        self.take_waiting();
        for level in self.counter.iter_mut().filter(|level| !level.is_empty()) {
            if self.current.is_empty() {
                self.current.extend(&*level)
            } else {
                fold_into(&mut self.current, level, self.fold)
            }
            level.clear();
        }
    }
}

impl<P: Partial, F: Fn(P, P) -> P + Copy + Send + 'static> Folder for Tree<P, F> {
    unsafe fn add(&mut self, values: Source, _: Positions, block: Along, is_lasting: bool) {
        let (Along::Rows { rows, columns } | Along::Columns { rows, columns }) = block;
        // SAFETY: the caller vouches for the values.
        let input = unsafe { values.elements(rows * columns, &mut self.input) };
        let is_borrowed = input.as_ptr().cast() == values.start;
        if is_lasting && is_borrowed && matches!(block, Along::Columns { rows: 1, .. }) && !self.current.is_empty() {
            self.waiting.push((values.start as usize, columns));
            if self.waiting.len() == BUNDLE {
                self.take_waiting();
                self.advance();
            }
            return;
        }
        let (fold, work, current) = (self.fold, &mut self.work, &mut self.current);
        vectorised(
            #[inline(always)]
            || {
                work.clear();
                let folded = match block {
                    Along::Columns { rows: 1, .. } => input,
                    Along::Columns { .. } => {
                        work.extend_from_slice(input);
                        halve(work, columns, fold);
                        &work[..columns]
                    }
                    Along::Rows { .. } => {
                        for row in input.chunks_exact(columns) {
                            work.push(fold_row(row, fold));
                        }
                        &work[..]
                    }
                };
                if current.is_empty() {
                    current.extend_from_slice(folded)
                } else {
                    fold_streams(current, [folded], fold)
                }
            },
        );
        self.take_waiting();
        self.advance();
    }

    unsafe fn fold_rows(&mut self, values: Source, _: Positions, [rows, columns]: [usize; 2], output: *mut u8) {
        // SAFETY: the caller vouches for the values.
        let (input, fold) = (unsafe { values.elements(rows * columns, &mut self.input) }, self.fold);
        vectorised(
            #[inline(always)]
            || match size_of::<P>() {
                // SAFETY: the caller vouches for the room.
                4 | 8 => with_short!(columns => unsafe { write_rows(input, columns, fold, output) }),
                // SAFETY: as above. The rarer types are not worth the code of unrolled loops.
                _ => unsafe { write_rows(input, columns, fold, output) },
            },
        );
    }

    fn seal(&mut self) {
        self.collapse();
        (self.counter, self.input, self.work) = Default::default();
    }

    fn merge(&mut self, other: Box<dyn Folder>) {
        let other = (other as Box<dyn Any>).downcast::<Self>().expect("both fold the same reduction");
        if !self.current.is_empty() {
            self.carry();
        }
        self.current = other.current;
    }

    unsafe fn finish(&mut self, output: *mut u8) {
        self.collapse();
        self.run = 0;
        // SAFETY: the caller vouches for the room.
        unsafe { output.cast::<P>().copy_from_nonoverlapping(self.current.as_ptr(), self.current.len()) };
        self.current.clear();
    }
}

fn tree<P: Partial>(fold: impl Fn(P, P) -> P + Copy + Send + 'static) -> Box<dyn Folder> {
    Box::new(Tree {
        fold,
        current: Vec::new(),
        run: 0,
        counter: Vec::new(),
        waiting: SmallVec::new(),
        input: Vec::new(),
        work: Vec::new(),
    })
}

fn arithmetic<T: num_traits::Num + Copy + Send + 'static>(reducer: Reducer) -> Box<dyn Folder> {
    if reducer == Reducer::Sum { tree(|a: T, b| a + b) } else { tree(|a: T, b| a * b) }
}

/// `holds(a, b)` is whether `a` is at least as extreme as `b`. A NaN is more extreme than any number.
fn extreme<T: PartialOrd + Partial>(holds: impl Fn(&T, &T) -> bool + Copy + Send + 'static) -> Box<dyn Folder> {
    tree(move |a: T, b: T| if holds(&a, &b) | a.partial_cmp(&a).is_none() { a } else { b })
}

pub(super) fn folder(reducer: Reducer, dtype: DType) -> Box<dyn Folder> {
    match (reducer, dtype) {
        (Reducer::ArgMin | Reducer::ArgMax, _) => locator(reducer, dtype),
        (Reducer::Min, _) => with_real!(dtype, T => extreme(T::le)),
        (Reducer::Max, _) => with_real!(dtype, T => extreme(T::ge)),
        (_, DType::F32) => arithmetic::<f32>(reducer),
        (_, DType::F64) => arithmetic::<f64>(reducer),
        (_, DType::Complex32) => arithmetic::<Complex32>(reducer),
        (_, DType::Complex64) => arithmetic::<Complex64>(reducer),
        (_, DType::F16 | DType::Bf16) => unreachable!("half floats are folded as `f32`"),
        (_, exact_types!()) => with_bits!(dtype.size(), T => arithmetic::<std::num::Wrapping<T>>(reducer)),
    }
}
