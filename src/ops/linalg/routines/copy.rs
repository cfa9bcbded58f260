//! Copies blocks, from any layout to any other.

use super::block::Block;
use super::kernel::{parameters, text};
use super::twin::{Cost, Entry, Matrix, Task, for_dtype};
use crate::error::Result;
use crate::runtime::LaunchContext;

/// The host copies strips of so many columns, so that it uses all of a cache line even if it transposes.
const STRIP: usize = 16;

/// What a copy keeps. The rest becomes 0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::ops::linalg) enum Part {
    All,
    Lower,
    Upper,
    /// Nothing is read.
    Identity,
}

impl LaunchContext<'_> {
    /// The two have one shape. They share no element, or all.
    pub(in crate::ops::linalg) fn copy(&self, to: Block<'_>, from: Block<'_>, part: Part) -> Result<()> {
        self.copy_rows(to, from, part, None)
    }

    /// Row `i` of the copy is row `order[i]`.
    pub(in crate::ops::linalg) fn copy_rows(
        &self,
        to: Block<'_>,
        from: Block<'_>,
        part: Part,
        order: Option<Block<'_>>,
    ) -> Result<()> {
        assert!([to.batch, to.rows, to.columns] == [from.batch, from.rows, from.columns]);
        let (is_ordered, order, len) = (order.is_some(), order.unwrap_or(from), to.rows * to.columns);
        if self.is_host() {
            let (twin, across) =
                (for_dtype!(to.dtype, twin), if is_by_rows(&to.strides) { to.rows } else { to.columns });
            let cost = Cost::of(2 * len).by_columns(across, STRIP);
            return self.for_each_matrix("matrix_copy", (&[to, from, order], 1), cost, move |task| {
                twin(task, part, is_ordered)
            });
        }
        let arguments =
            [("rows", to.rows), ("columns", to.columns), ("part", part as usize), ("is_ordered", is_ordered.into())];
        let text = self.in_items(text!("matrix_copy"), to.batch * len);
        // SAFETY: an order holds numbers of rows.
        unsafe { self.launch_on(text, &parameters![mut { to: to }, from: from, order: order], &arguments) }
    }
}

fn is_by_rows<S: PartialEq + From<u8>>(strides: &[S]) -> bool {
    strides[strides.len() - 2] != 1.into()
}

fn twin<T: Entry>(task: &mut Task<'_>, part: Part, is_ordered: bool) {
    let [to, from, order] = [0, 1, 2].map(|block| task.matrix::<T>(block));
    match part {
        Part::All if is_ordered => fill(task, to, |i, j| from.get(order.get(i, 0).index(), j)),
        Part::All => fill(task, to, |i, j| from.get(i, j)),
        Part::Lower => fill(task, to, |i, j| if j <= i { from.get(i, j) } else { T::zero() }),
        Part::Upper => fill(task, to, |i, j| if i <= j { from.get(i, j) } else { T::zero() }),
        Part::Identity => fill(task, to, |i, j| if i == j { T::one() } else { T::zero() }),
    }
}

#[inline(always)]
fn fill<T: Entry>(task: &Task<'_>, to: Matrix<T>, element: impl Fn(usize, usize) -> T) {
    if is_by_rows(&to.strides) {
        fill_columns(task, to.t(), |i, j| element(j, i))
    } else {
        fill_columns(task, to, element)
    }
}

#[inline(always)]
fn fill_columns<T: Entry>(task: &Task<'_>, to: Matrix<T>, element: impl Fn(usize, usize) -> T) {
    const HEIGHT: usize = 256;
    let (own, mut top) = (task.share(to.columns), 0);
    while top < to.rows {
        let bottom = to.rows.min(top + HEIGHT);
        for j in own.clone() {
            (top..bottom).for_each(|i| to.set(i, j, element(i, j)));
        }
        top = bottom;
    }
}
