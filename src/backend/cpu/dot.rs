//! Sums of the products of two stored operands, as in `dot` with a vector. A block's terms are added as they are made, and its
//! operands are read where they lie. Each product still rounds by itself.

use num_traits::Float;

use super::block::Walk;
use super::fold::Along;
use super::program::Pass;
use super::simd::{settled, vectorised, with_short};
use crate::dtype::DType;
use crate::host::memory::prefetch;
use crate::ir::{Expr, Guard, Kernel, Op, Reducer, Value};

/// Down a column, so many terms are added one after another.
pub(super) const DEPTH: usize = 8;
/// Rows of so many terms are read `ABREAST` at a time. One core gets half as much again from memory that way.
pub(super) const LONG_ROW: usize = 128;
const ABREAST: usize = 4;
/// Independent sums, so that a loop vectorises: as many as there are terms for.
const MANY: usize = 32;
const FEW: usize = 8;
/// How many bytes of a single row are asked for ahead. Rows that are read side by side keep memory busy as it is.
const AHEAD: usize = 4096;

#[derive(Clone, Copy)]
pub(super) struct Dot {
    pub accesses: [usize; 2],
    dtype: DType,
}

/// A buffer, and where a block lies in it.
type Factor<T> = (*const T, Walk);

impl Dot {
    /// That of a kernel's passes over its points, if they do nothing else.
    pub fn of(kernel: &Kernel, passes: &[Pass], reductions: &[Value]) -> Option<Self> {
        let ([pass], &[sum]) = (passes, reductions) else { return None };
        let Expr::Reduce(Reducer::Sum, [term, _]) = kernel.insts[sum].expr else { return None };
        let Expr::Apply(Op::Mul, [a, b, _]) = kernel.insts[term].expr else { return None };
        let access = |value: Value| match kernel.insts[value].expr {
            Expr::Load(own) if kernel.accesses[own].is_affine() && kernel.accesses[own].guard == Guard::Always => {
                Some(own)
            }
            _ => None,
        };
        let (accesses, dtype) = ([access(a)?, access(b)?], kernel.insts[term].dtype);
        (pass.only_folds() && matches!(dtype, DType::F32 | DType::F64)).then_some(Self { accesses, dtype })
    }

    /// Writes some partial sums of a block's terms, and tells how those map to outputs. `has_rows` is whether the launch has several.
    ///
    /// # Safety
    /// Both walks must stay in their buffers. The output must hold a sum for each row, or if columns are summed, a row of sums
    /// for each [`DEPTH`] rows.
    pub unsafe fn run(
        self,
        factors: [Factor<u8>; 2],
        size: [usize; 2],
        has_rows: bool,
        along: Along,
        output: *mut u8,
    ) -> Along {
        let [rows, columns] = size;
        let is_across = matches!(along, Along::Columns { .. });
        vectorised(
            #[inline(always)]
            // SAFETY: the caller vouches for all three.
            || unsafe {
                match self.dtype {
                    DType::F32 => block::<f32>(factors, size, [is_across, has_rows], output.cast()),
                    _ => block::<f64>(factors, size, [is_across, has_rows], output.cast()),
                }
            },
        );
        match along {
            Along::Columns { .. } => Along::Columns { rows: rows.div_ceil(DEPTH), columns },
            Along::Rows { rows: outputs, .. } => Along::Rows { rows: outputs, columns: rows / outputs },
        }
    }
}

/// # Safety
/// As for [`Dot::run`].
#[inline(always)]
unsafe fn block<T: Float>(
    factors: [Factor<u8>; 2],
    size: [usize; 2],
    [is_across, has_rows]: [bool; 2],
    output: *mut T,
) {
    let [mut a, mut b] = factors.map(|(buffer, walk)| (buffer.cast::<T>(), walk));
    if a.1.column == 1 {
        std::mem::swap(&mut a, &mut b);
    }
    let [rows, columns] = size;
    let with = |(buffer, walk): Factor<T>, column| (buffer, Walk { column, ..walk });
    // SAFETY: the caller vouches for all three. Constant steps let the common cases vectorise.
    unsafe {
        match (is_across, a.1.column, b.1.column) {
            (true, 0, 1) => sum_columns([with(a, 0), with(b, 1)], size, output),
            (true, 1, 1) => sum_columns([with(a, 1), with(b, 1)], size, output),
            (true, ..) => sum_columns([a, b], size, output),
            (false, 1, 1) if has_rows && columns >= LONG_ROW && size_of::<T>() == 4 => {
                sum_abreast::<T, 16>([a, b], size, output)
            }
            (false, 1, 1) if has_rows && columns >= LONG_ROW => sum_abreast::<T, 8>([a, b], size, output),
            (false, 1, 1) => with_short!(columns => sum_rows([with(a, 1), with(b, 1)], [rows, columns], output)),
            (false, -1, 1) => sum_rows([with(a, -1), with(b, 1)], size, output),
            (false, ..) => sum_rows([a, b], size, output),
        }
    }
}

/// Adds `N` neighbouring terms of a row to `sums`.
///
/// # Safety
/// They must lie in the block.
#[inline(always)]
unsafe fn add_terms<T: Float, const N: usize>(
    sums: &mut [T; N],
    factors: [Factor<T>; 2],
    [row, column]: [usize; 2],
    ahead: usize,
) {
    let [(a, a_step), (b, b_step)] =
        factors.map(|(buffer, walk)| (buffer.wrapping_offset(walk.at(row, column)), walk.column));
    if N == MANY && b_step == 1 && ahead > 0 {
        for line in (0..size_of_val(sums)).step_by(64) {
            prefetch(b.cast::<u8>().wrapping_add(ahead + line));
            if a_step == 1 {
                prefetch(a.cast::<u8>().wrapping_add(ahead + line));
            }
        }
    }
    for (k, sum) in sums.iter_mut().enumerate() {
        // SAFETY: the caller vouches for the terms.
        *sum = *sum + unsafe { *a.offset(k as isize * a_step) * *b.offset(k as isize * b_step) };
    }
}

/// Adds the second half of some sums to the first, until one is left.
#[inline(always)]
fn total<T: Float, const N: usize>(mut sums: [T; N]) -> T {
    for level in (0..N.ilog2()).rev() {
        (0..1 << level).for_each(|k| sums[k] = sums[k] + sums[k + (1 << level)]);
    }
    sums[0]
}

/// # Safety
/// As for [`Dot::run`].
#[inline(always)]
unsafe fn sum_rows<T: Float>(factors: [Factor<T>; 2], [rows, columns]: [usize; 2], output: *mut T) {
    let (many_end, few_end) = (columns - columns % MANY, columns - columns % FEW);
    for row in 0..rows {
        // Adding to −0 changes nothing.
        let (mut many, mut few, mut one) = ([T::neg_zero(); MANY], [T::neg_zero(); FEW], [T::neg_zero()]);
        // SAFETY: the terms are the block's, and the caller vouches for the output.
        unsafe {
            for column in (0..many_end).step_by(MANY) {
                add_terms(&mut many, factors, [row, column], AHEAD);
            }
            for column in (many_end..few_end).step_by(FEW) {
                add_terms(&mut few, factors, [row, column], AHEAD);
            }
            for column in few_end..columns {
                add_terms(&mut one, factors, [row, column], AHEAD);
            }
            let rest = if few_end > many_end { total(few) + one[0] } else { one[0] };
            output.add(row).write(if many_end > 0 { total(settled(many)) + rest } else { rest });
        }
    }
}

/// Sums rows without gaps, with `N` sums for each. After the last row it takes that again, so that all rows round alike.
///
/// # Safety
/// As for [`Dot::run`].
#[inline(always)]
unsafe fn sum_abreast<T: Float, const N: usize>(factors: [Factor<T>; 2], [rows, columns]: [usize; 2], output: *mut T) {
    let (factors, end) = (factors.map(|(buffer, walk)| (buffer, Walk { column: 1, ..walk })), columns - columns % N);
    for first in (0..rows).step_by(ABREAST) {
        let mut sums = [[T::neg_zero(); N]; ABREAST];
        // SAFETY: the terms are the block's, and the caller vouches for the output.
        unsafe {
            for column in (0..end).step_by(N) {
                // As a loop, this is not unrolled.
                let ([a, b, c, d], at) = (&mut sums, |k: usize| [(first + k).min(rows - 1), column]);
                add_terms(a, factors, at(0), 0);
                add_terms(b, factors, at(1), 0);
                add_terms(c, factors, at(2), 0);
                add_terms(d, factors, at(3), 0);
            }
            for (row, sums) in (first..rows).zip(settled(sums)) {
                let mut rest = [T::neg_zero()];
                for column in end..columns {
                    add_terms(&mut rest, factors, [row, column], 0);
                }
                output.add(row).write(total(sums) + rest[0]);
            }
        }
    }
}

/// # Safety
/// As for [`Dot::run`].
#[inline(always)]
unsafe fn sum_columns<T: Float>(factors: [Factor<T>; 2], [rows, columns]: [usize; 2], output: *mut T) {
    let (many_end, few_end) = (columns - columns % MANY, columns - columns % FEW);
    for first in (0..rows).step_by(DEPTH) {
        let (run, output) = ([first, rows.min(first + DEPTH)], output.wrapping_add(first / DEPTH * columns));
        // SAFETY: the terms are the block's, and the caller vouches for the output.
        unsafe {
            sum_strips::<T, MANY>(factors, run, [0, many_end], output);
            sum_strips::<T, FEW>(factors, run, [many_end, few_end], output);
            sum_strips::<T, 1>(factors, run, [few_end, columns], output);
        }
    }
}

/// Sums a range of rows in a range of columns, `N` at a time.
///
/// # Safety
/// Both ranges must lie in the block, and the output must hold one of its rows.
#[inline(always)]
unsafe fn sum_strips<T: Float, const N: usize>(
    factors: [Factor<T>; 2],
    rows: [usize; 2],
    columns: [usize; 2],
    output: *mut T,
) {
    for column in (columns[0]..columns[1]).step_by(N) {
        let mut sums = [T::neg_zero(); N];
        // SAFETY: the caller vouches for all of it.
        unsafe {
            for row in rows[0]..rows[1] {
                add_terms(&mut sums, factors, [row, column], 0);
            }
            output.add(column).cast::<[T; N]>().write(sums);
        }
    }
}
