//! LU and Cholesky factors and substitution, each by halves, so that nearly all their work is matrix products.
//! Portable kernels do the smallest blocks.

use ndarray::{Axis, s};
use num_traits::Zero;

use crate::array::{Element, Inexact, OffloadArray, concatenate};
use crate::backend::with_fitting_group;
use crate::error::Result;
use crate::ir::Op;
use crate::kernel::Launch;
use crate::kernel::portable::{Buf, BufMut, Val};
use crate::ops::support::kernel;

/// The most columns that a kernel eliminates.
const BLOCK: usize = 32;
/// The most work-items that share a panel's rows.
const PANEL_ITEMS: usize = 512;

/// Where to halve so many columns: at a multiple of the block.
fn middle(len: usize) -> usize {
    (len / 2).next_multiple_of(BLOCK)
}

fn square<T: Inexact>(blocks: [[&OffloadArray<T>; 2]; 2]) -> Result<OffloadArray<T>> {
    let [top, bottom] = blocks.map(|row| concatenate(Axis(1), &row));
    stored(concatenate(Axis(0), &[top?, bottom?])?)
}

/// Left pending, the blocks of all levels would fuse into kernels that each serve once.
fn stored<T: Inexact>(array: OffloadArray<T>) -> Result<OffloadArray<T>> {
    array.eval().map(|()| array)
}

impl<T: Inexact> OffloadArray<T> {
    /// The conjugate transpose of a matrix.
    fn adjoint(&self) -> Self {
        if T::DTYPE.is_complex() { self.t().unary("conj", Op::Conj) } else { self.t() }
    }

    /// Solves `self · x = right` with the lower triangle alone, and with `is_unit` ones on its diagonal.
    pub(super) fn substitute(&self, right: &Self, is_unit: bool) -> Result<Self> {
        let (len, half) = (self.shape()[0], middle(self.shape()[0]));
        if len > BLOCK {
            let top = self.slice(s![..half, ..half]).substitute(&right.span(0, 0, half), is_unit)?;
            let rest = stored(right.span(0, half, len) - self.slice(s![half.., ..half]).dot(&top))?;
            let bottom = self.slice(s![half.., half..]).substitute(&rest, is_unit)?;
            return stored(concatenate(Axis(0), &[top, bottom])?);
        }
        let substitute = kernel("substitute", |k, (x, lower, is_unit): (BufMut<T>, Buf<T>, Val<bool>)| {
            let column = k.global_id(0);
            k.for_range(0, lower.len_of(Axis(0)), |row| {
                let mut rest = k.var(x.get([row, column]));
                k.for_range(0, row, |j| rest -= lower.get([row, j]) * x.get([j, column]));
                x.set([row, column], is_unit.if_else(rest, rest / lower.get([row, row])));
            });
        });
        let mut x = right.clone();
        self.stream().run(&substitute, Launch::global([x.shape()[1]]), (&mut x, self, is_unit)).map(|()| x)
    }

    /// The lower factor, from the lower triangle alone. Its diagonal is not all positive if there is none.
    pub(super) fn lower_root(&self) -> Result<Self> {
        let (len, half, stream) = (self.shape()[0], middle(self.shape()[0]), self.stream());
        if len > BLOCK {
            let first = self.slice(s![..half, ..half]).lower_root()?;
            let across = first.substitute(&self.slice(s![half.., ..half]).adjoint(), false)?;
            let below = across.adjoint();
            let second = stored(self.slice(s![half.., half..]) - below.dot(&across))?.lower_root()?;
            return square([[&first, &stream.zeros([half, len - half])?], [&below, &second]]);
        }
        let factor = kernel("cholesky", |k, (a,): (BufMut<T>,)| {
            let (row, [len, _]) = (k.local_id(0), a.shape());
            let conjugate = |z: Val<T>| if T::DTYPE.is_complex() { z.unary("conj", Op::Conj) } else { z };
            k.for_range(0, len, |column| {
                let is_below = row.greater_equal(column) & row.less(len);
                let (mut rest, pivot) = (k.var(T::zero()), k.var(T::Magnitude::zero()));
                k.when(is_below, || {
                    rest.set(a.get([row, column]));
                    k.for_range(0, column, |j| rest -= a.get([row, j]) * conjugate(a.get([column, j])));
                    a.set([row, column], rest);
                });
                k.local_barrier();
                pivot.set(a.get([column, column]).cast::<T::Magnitude>().unary::<T::Magnitude>("sqrt", Op::Sqrt));
                k.local_barrier();
                let (pivot, zero) = (pivot.get().cast::<T>(), T::zero());
                k.when(row.less(len), || {
                    a.set([row, column], row.equal(column).if_else(pivot, is_below.if_else(rest / pivot, zero)))
                });
                k.local_barrier();
            });
        });
        let mut factored = self.clone();
        stream.run(&factor, Launch::grid([1]).block([BLOCK]), (&mut factored,)).map(|()| factored)
    }

    /// Factors a matrix with at least as many rows as columns. Gives `L` without its ones and `U` in one matrix, and for
    /// each row of their product the row of this one that it is.
    pub(super) fn lu(&self) -> Result<(Self, OffloadArray<i64>)> {
        let (rows, columns, half) = (self.shape()[0], self.shape()[1], middle(self.shape()[1]));
        if columns <= BLOCK {
            return self.panel();
        }
        let (left, first_order) = self.span(1, 0, half).lu()?;
        let right = stored(self.span(1, half, columns).pick(0, &first_order))?;
        let (corner, below) = (left.span(0, 0, half), left.span(0, half, rows));
        let across = corner.substitute(&right.span(0, 0, half), true)?;
        let (rest, second_order) = stored(right.span(0, half, rows) - below.dot(&across))?.lu()?;
        let order = concatenate(
            Axis(0),
            &[first_order.span(0, 0, half), first_order.span(0, half, rows).pick(0, &second_order)],
        )?;
        Ok((square([[&corner, &across], [&below.pick(0, &second_order), &rest]])?, order))
    }

    /// One group eliminates the columns one by one. It has them as rows, so that its work-items read side by side.
    fn panel(&self) -> Result<(Self, OffloadArray<i64>)> {
        let eliminate = kernel("lu_panel", |k, (a, order): (BufMut<T>, BufMut<i64>)| {
            let (own, items, [columns, rows]) = (k.local_id(0), k.local_size(0), a.shape());
            let (sizes, places) = (k.local::<T::Magnitude>(PANEL_ITEMS), k.local::<i64>(PANEL_ITEMS));
            k.for_steps(own, rows, items, |row| order.set(row, row));
            k.for_range(0, columns, |column| {
                let (size, place) = (k.var(T::Magnitude::zero()), k.var(column));
                let consider = |other_size: Val<T::Magnitude>, other_place: Val<i64>| {
                    place.set(other_size.greater(size).if_else(other_place, place));
                    size.set(other_size.greater(size).if_else(other_size, size));
                };
                k.for_steps(column + own, rows, items, |row| consider(a.get([column, row]).abs(), row));
                let sharers = k.var(items);
                let publish = || {
                    k.when(own.less(sharers), || _ = (sizes.set(own, size), places.set(own, place)));
                    k.local_barrier();
                    sharers.get().greater(1)
                };
                k.while_loop(publish, || {
                    let (all, fewer) = (sharers.get(), (sharers >> 3).maximum(1));
                    k.when(own.less(fewer), || {
                        k.for_steps(own + fewer, all, fewer, |other| consider(sizes.get(other), places.get(other)))
                    });
                    sharers.set(fewer);
                });
                let chosen = places.get(0);
                k.for_steps(own, columns, items, |j| swap(a, [j, column], [j, chosen]));
                k.when(own.equal(0), || swap(order, [column], [chosen]));
                k.local_barrier();
                let pivot = a.get([column, column]);
                k.for_steps(column + 1 + own, rows, items, |row| {
                    let factor = pivot.equal(T::zero()).if_else(T::zero(), a.get([column, row]) / pivot);
                    a.set([column, row], factor);
                    k.for_range(column + 1, columns, |j| {
                        a.set([j, row], a.get([j, row]) - factor * a.get([j, column]))
                    });
                });
                k.local_barrier();
            });
        });
        let (stream, rows) = (self.stream(), self.shape()[0]);
        let (mut transposed, mut order) = (self.t(), stream.empty(rows)?);
        with_fitting_group(if rows > 2 * BLOCK { PANEL_ITEMS } else { BLOCK }, |items| {
            stream.run(&eliminate, Launch::grid([1]).block([items]), (&mut transposed, &mut order))
        })?;
        Ok((transposed.t(), order))
    }
}

fn swap<T: Element, const N: usize>(array: BufMut<T>, first: [Val<i64>; N], second: [Val<i64>; N]) {
    let (one, other) = (array.get(first), array.get(second));
    array.set(first, other);
    array.set(second, one);
}
