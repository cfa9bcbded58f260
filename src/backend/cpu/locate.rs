//! `argmin` and `argmax` over blocks. The positions are worked out for the winners alone.

use std::any::Any;

use num_traits::{AsPrimitive, PrimInt};

use super::block::Walk;
use super::fold::{Along, Folder, Positions, prefetch_beyond};
use super::loops::{Source, with_real};
use super::simd::{settled, vectorised};
use crate::dtype::DType;
use crate::ir::Reducer;

/// Each output's extreme so far, and its position. Both are empty at first.
struct Locator<T, const IS_MAX: bool> {
    extremes: Vec<T>,
    positions: Vec<i64>,
    /// For a block that is one value throughout.
    copies: Vec<T>,
}

pub(super) fn locator(reducer: Reducer, dtype: DType) -> Box<dyn Folder> {
    fn new<T: Number, const IS_MAX: bool>() -> Box<dyn Folder> {
        Box::new(Locator::<T, IS_MAX> { extremes: Vec::new(), positions: Vec::new(), copies: Vec::new() })
    }
    with_real!(dtype, T => if reducer == Reducer::ArgMax { new::<T, true>() } else { new::<T, false>() })
}

trait Number: PartialOrd + Copy + Send + 'static {
    /// It holds any column of a block, and is as wide as the number if it can be, so that their vectors match.
    type Column: PrimInt + AsPrimitive<usize>;

    fn column(column: usize) -> Self::Column;

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

macro_rules! numbers {
    ($($Column:ty: $($T:ty),*;)*) => {$($(
        impl Number for $T {
            type Column = $Column;

            #[inline(always)]
            fn column(column: usize) -> $Column {
                column as $Column
            }
        }
    )*)*};
}

numbers! {
    i16: i8, u8, i16, u16;
    i32: i32, u32, f32;
    i64: i64, u64, f64;
}

impl<T: Number, const IS_MAX: bool> Locator<T, IS_MAX> {
    /// Whether `a` is more extreme, if both are numbers.
    #[inline(always)]
    fn passes(a: T, b: T) -> bool {
        if IS_MAX { a > b } else { a < b }
    }

    /// A NaN is more extreme than any number, and of equal ones the first wins.
    #[inline(always)]
    fn beats((a, at): (T, i64), (b, other_at): (T, i64)) -> bool {
        let is_tie = (a == b) | a.is_nan() & b.is_nan();
        Self::passes(a, b) | a.is_nan() & !b.is_nan() | is_tie & (at < other_at)
    }

    #[inline(always)]
    fn better(a: T, b: T) -> T {
        if Self::passes(a, b) { a } else { b }
    }

    #[inline(always)]
    fn extreme<const N: usize>(mut stripes: [T; N]) -> T {
        for level in (0..N.ilog2()).rev() {
            stripes = if level > 0 { settled(stripes) } else { stripes };
            for k in 0..1 << level {
                stripes[k] = Self::better(stripes[k], stripes[k + (1 << level)]);
            }
        }
        stripes[0]
    }

    /// The extreme of a short row and its first column, unless there is a NaN.
    #[inline(always)]
    fn in_a_loop(row: &[T]) -> Option<(T, usize)> {
        let (mut best, mut column, mut has_nan) = (row[0], 0, row[0].is_nan());
        for (k, &own) in row.iter().enumerate().skip(1) {
            column = std::hint::select_unpredictable(Self::passes(own, best), k, column);
            (best, has_nan) = (Self::better(own, best), has_nan | own.is_nan());
        }
        (!has_nan).then_some((best, column))
    }

    /// The same for `N` elements or more. Each of `N` stripes keeps its extreme, and the start of the group that had it.
    #[inline(always)]
    fn in_stripes<const N: usize>(row: &[T]) -> Option<(T, usize)> {
        debug_assert!(T::column(row.len()).as_() == row.len());
        let (mut stripes, mut starts) = (*row.first_chunk::<N>().expect("it is long enough"), [T::column(0); N]);
        let (mut start, mut has_nan) = (0, false);
        for k in 0..N / 2 {
            has_nan |= stripes[k].partial_cmp(&stripes[k + N / 2]).is_none();
        }
        while start + N < row.len() {
            // The last group overlaps the one before.
            start = (start + N).min(row.len() - N);
            let group = row[start..].first_chunk::<N>().expect("it lies in the row");
            prefetch_beyond(group);
            for k in 0..N {
                starts[k] = if Self::passes(group[k], stripes[k]) { T::column(start) } else { starts[k] };
                stripes[k] = Self::better(group[k], stripes[k]);
            }
            for k in 0..N / 2 {
                has_nan |= group[k].partial_cmp(&group[k + N / 2]).is_none();
            }
        }
        let (stripes, starts, last) = (settled(stripes), settled(starts), T::column(row.len()));
        let (best, mut first) = (Self::extreme(stripes), last);
        for k in 0..N {
            first = first.min(if stripes[k] == best { starts[k] + T::column(k) } else { last });
        }
        (!has_nan).then_some((best, first.as_()))
    }

    /// The same for bytes, which are too narrow for starts. It looks for the extreme in a second pass, unless that `loses` anyway.
    #[inline(always)]
    fn in_two_passes<const N: usize>(row: &[T], loses: impl Fn(T) -> bool) -> (T, usize) {
        let (mut best, mut start, mut first) = (row[0], row.len() - N, u8::MAX);
        for &own in row {
            best = Self::better(own, best);
        }
        if loses(best) {
            return (best, 0);
        }
        for (number, group) in row.as_chunks::<N>().0.iter().enumerate() {
            let mut holds = false;
            for &own in group {
                holds |= own == best;
            }
            if holds {
                start = number * N;
                break;
            }
        }
        for (k, &own) in row[start..].first_chunk::<N>().expect("it lies in the row").iter().enumerate() {
            first = first.min(if own == best { k as u8 } else { u8::MAX });
        }
        (best, start + usize::from(first))
    }

    /// The winner of a row whose positions start at `first`, and of an earlier one.
    #[inline(always)]
    fn winner(row: &[T], first: i64, step: i64, earlier: Option<(T, i64)>) -> (T, i64) {
        let found = match (size_of::<T>(), row.len()) {
            _ if step <= 0 => None,
            (1, 64..) => {
                Some(Self::in_two_passes::<64>(row, |best| earlier.is_some_and(|own| !Self::beats((best, first), own))))
            }
            (2, 32..) => Self::in_stripes::<32>(row),
            (4.., 16..) => Self::in_stripes::<16>(row),
            _ => Self::in_a_loop(row),
        };
        let found = match found {
            Some((best, column)) => (best, first + column as i64 * step),
            None => Self::plain_winner(row, first, step),
        };
        earlier.filter(|&own| !Self::beats(found, own)).unwrap_or(found)
    }

    /// For a row that has a NaN, or whose positions fall.
    #[inline(never)]
    fn plain_winner(row: &[T], first: i64, step: i64) -> (T, i64) {
        let all = (0..).zip(row).map(|(column, &own)| (own, first + column * step));
        all.reduce(|best, own| if Self::beats(own, best) { own } else { best }).expect("a row is not empty")
    }

    /// Takes in a candidate for each output.
    #[inline(always)]
    fn take(extremes: &mut [T], positions: &mut [i64], values: &[T], position: impl Fn(usize) -> i64) {
        for (k, ((extreme, at), &own)) in extremes.iter_mut().zip(positions).zip(values).enumerate() {
            let wins = Self::beats((own, position(k)), (*extreme, *at));
            (*extreme, *at) = std::hint::select_unpredictable(wins, (own, position(k)), (*extreme, *at));
        }
    }

    fn add_rows(&mut self, input: &[T], Positions { walk, columns }: Positions, outputs: usize) {
        let (rows, Self { extremes, positions, .. }) = (input.len() / columns, self);
        // Growing step by step would have the threads wait for the allocator's lock.
        extremes.reserve(outputs - extremes.len());
        positions.reserve(outputs - positions.len());
        vectorised(
            #[inline(always)]
            || {
                for (number, row) in input.chunks_exact(columns).enumerate() {
                    let output = if outputs == rows { number } else { 0 };
                    let earlier = extremes.get(output).map(|&extreme| (extreme, positions[output]));
                    let (extreme, at) = Self::winner(row, walk.at(number, 0) as i64, walk.column as i64, earlier);
                    if earlier.is_some() {
                        (extremes[output], positions[output]) = (extreme, at);
                    } else {
                        extremes.push(extreme);
                        positions.push(at);
                    }
                }
            },
        );
    }

    /// All of a row has one position.
    fn add_columns(&mut self, input: &[T], columns: usize, walk: Walk) {
        let Self { extremes, positions, .. } = self;
        if extremes.is_empty() {
            extremes.extend(&input[..columns]);
            positions.resize(columns, walk.first as i64);
        }
        vectorised(
            #[inline(always)]
            || {
                for (number, row) in input.chunks_exact(columns).enumerate() {
                    Self::take(extremes, positions, row, |_| walk.at(number, 0) as i64);
                }
            },
        );
    }
}

impl<T: Number, const IS_MAX: bool> Folder for Locator<T, IS_MAX> {
    unsafe fn add(&mut self, values: Source, positions: Positions, block: Along, _: bool) {
        let (Along::Rows { rows, columns } | Along::Columns { rows, columns }) = block;
        let mut copies = std::mem::take(&mut self.copies);
        // SAFETY: the caller vouches for the source.
        let input = unsafe { values.elements(rows * columns, &mut copies) };
        match block {
            Along::Rows { .. } => self.add_rows(input, positions, rows),
            Along::Columns { .. } => self.add_columns(input, columns, positions.walk),
        }
        self.copies = copies;
    }

    unsafe fn fold_rows(&mut self, values: Source, positions: Positions, [rows, columns]: [usize; 2], output: *mut u8) {
        // SAFETY: the caller vouches for both.
        unsafe {
            self.add(values, positions, Along::Rows { rows, columns }, false);
            self.finish(output);
        }
    }

    fn seal(&mut self) {
        self.copies = Vec::new();
    }

    fn merge(&mut self, other: Box<dyn Folder>) {
        let other = (other as Box<dyn Any>).downcast::<Self>().expect("both fold the same reduction");
        if self.extremes.is_empty() {
            *self = *other;
        } else {
            Self::take(&mut self.extremes, &mut self.positions, &other.extremes, |k| other.positions[k]);
        }
    }

    unsafe fn finish(&mut self, output: *mut u8) {
        // SAFETY: the caller vouches for the room.
        unsafe { output.cast::<i64>().copy_from_nonoverlapping(self.positions.as_ptr(), self.positions.len()) };
        self.extremes.clear();
        self.positions.clear();
    }
}
