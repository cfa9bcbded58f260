//! Tridiagonal systems, by elimination with partial pivoting. Each column of a block is a system.

use num_traits::{Float, Zero};

use super::block::{Block, Order};
use super::kernel::{Text, bits, parameters, team_for, text};
use super::twin::{Cost, Entry, Matrix, Task, for_dtype};
use crate::backend::cpu::vectorised;
use crate::error::Result;
use crate::runtime::{LaunchContext, MIN_ITEMS};

/// A work-item holds so many bytes of each band in its registers. Along rows it takes a whole cache line.
const CHUNK_BYTES: usize = 64;
const LINE_BYTES: usize = 128;
const ITEMS: usize = 64;
/// The host takes so many systems side by side, which fills its vectors and hides the time of a division.
const LANES: usize = 16;

impl LaunchContext<'_> {
    /// The operands are the three bands, from below, and the right sides. `unfit` gets a row: for each system, the number of its
    /// first pivot that is not finite or is within `noise` times its terms, or else -1.
    pub(in crate::ops::linalg) fn solve_tridiagonal(
        &self,
        [x, unfit]: [Block<'_>; 2],
        operands: [Block<'_>; 4],
        noise: f32,
    ) -> Result<()> {
        let (len, size, [below, diagonal, above, right]) = (x.rows, x.dtype.size(), operands);
        if self.is_host() {
            let blocks = [x, unfit, below, diagonal, above, right];
            let blocks = if x.columns == 1 { blocks.map(Block::matrices_as_columns) } else { blocks };
            let (columns, twin) = (blocks[0].columns, for_dtype!(x.dtype, twin));
            let scratch_bytes = 3 * len * if columns == 1 { 1 } else { LANES } * size;
            let cost = Cost { scratch_bytes, ..Cost::of(16 * len * columns).by_columns(columns, 4 * LANES) };
            return self.for_each_matrix("tridiagonal", (&blocks, 2), cost, move |task| twin(task, noise));
        }
        let (systems, chunk_of) = (x.batch * x.columns, |bytes: usize| (bytes / size).min(team_for(len)));
        let fits = |items: usize| 4 * items * (chunk_of(LINE_BYTES) + 1) * size <= self.local_bytes();
        let is_staged = x.columns == 1 && fits(MIN_ITEMS);
        let items = if is_staged && !fits(ITEMS) { MIN_ITEMS } else { self.items().min(ITEMS) };
        let chunk = chunk_of(if is_staged { LINE_BYTES } else { CHUNK_BYTES });
        let kept = self.scratch(x.dtype, [len.div_ceil(chunk), 3, systems], Order::ByRows)?;
        let text = Text::in_groups(text!("tridiagonal"), systems.div_ceil(items), items);
        let parameters = parameters![
            mut { x: x, unfit: unfit, kept: kept.block() }, below: below, diagonal: diagonal, above: above, right: right
        ];
        let arguments = [("len", len), ("columns", x.columns), ("noise", bits(noise))];
        // SAFETY: the operands have the shape of `x`.
        unsafe { self.launch_on(text.define("CHUNK", chunk).flag("IS_STAGED", is_staged), &parameters, &arguments) }
    }
}

fn twin<T: Entry>(task: &mut Task<'_>, noise: f32) {
    let blocks = [0, 1, 2, 3, 4, 5].map(|block| task.matrix::<T>(block));
    let (own, len) = (task.share(blocks[0].columns), blocks[0].rows);
    let rows = task.scratch(3 * len * if own.len() == 1 { 1 } else { LANES }, T::zero());
    for first in own.clone().step_by(LANES) {
        let blocks = blocks.map(|block| block.columns_in(first..own.end.min(first + LANES)));
        match blocks[0].columns {
            1 => solve::<T, 1>(blocks, rows, T::part_of(noise)),
            _ => vectorised(
                #[inline(always)]
                || solve::<T, LANES>(blocks, rows, T::part_of(noise)),
            ),
        }
    }
}

/// A row of up to `N` systems. Lanes beyond the last repeat it.
#[inline(always)]
fn load<T: Entry, const N: usize>(band: Matrix<T>, i: usize) -> [T; N] {
    let mut row = [band.get(i, 0); N];
    match band.strides[1] {
        0 => (),
        1 if band.columns == N => {
            (0..N).for_each(|lane| row[lane] = Matrix { strides: [band.strides[0], 1], ..band }.get(i, lane))
        }
        _ => (1..band.columns.min(N)).for_each(|lane| row[lane] = band.get(i, lane)),
    }
    row
}

/// `rows` is where the eliminated rows are kept, each divided by its pivot.
#[inline(always)]
fn solve<T: Entry, const N: usize>(
    [x, unfit, below, diagonal, above, right]: [Matrix<T>; 6],
    rows: &mut [T],
    noise: T::Part,
) {
    let (len, zeros) = (x.rows, [T::zero(); N]);
    let rows = &mut rows.as_chunks_mut::<N>().0.as_chunks_mut::<3>().0[..len];
    // The row that is left after those before it: p x[i] + q x[i + 1] = r.
    let [mut p, mut q, mut r] = [load(diagonal, 0), if len > 1 { load(above, 0) } else { zeros }, load(right, 0)];
    let (mut errors, mut failures) = ([T::Part::zero(); N], [T::part_of(-1); N]);
    for (i, [first, second, value]) in rows.iter_mut().enumerate() {
        let next = |band, rows_left| if i + rows_left < len { load(band, i + 1) } else { zeros };
        let [l, d, u, b] = [next(below, 1), next(diagonal, 1), next(above, 2), next(right, 1)];
        for k in 0..N {
            let swaps = l[k].size() > p[k].size();
            let pick = |swapped: T, kept: T| if swaps { swapped } else { kept };
            let (pivot, other) = (pick(l[k], p[k]), pick(p[k], l[k]));
            let is_fit = (swaps | (pivot.size() > errors[k])) & (pivot.size() < T::Part::infinity());
            failures[k] = if is_fit | (failures[k] >= T::Part::zero()) { failures[k] } else { T::part_of(i) };
            let (inverse, rest) = (T::one().over(pivot), [pick(q[k], d[k]), pick(T::zero(), u[k]), pick(r[k], b[k])]);
            (first[k], second[k], value[k]) =
                (pick(d[k], q[k]) * inverse, pick(u[k], T::zero()) * inverse, pick(b[k], r[k]) * inverse);
            (p[k], q[k], r[k]) = (rest[0] - other * first[k], rest[1] - other * second[k], rest[2] - other * value[k]);
            errors[k] = noise * other.size() * first[k].size();
        }
    }
    (0..x.columns).for_each(|lane| unfit.set(0, lane, T::real(failures[lane])));
    let (mut next, mut after) = (zeros, zeros);
    for (i, [first, second, value]) in rows.iter().enumerate().rev() {
        for k in 0..N {
            (next[k], after[k]) = (value[k] - second[k] * after[k] - first[k] * next[k], next[k]);
        }
        (0..x.columns.min(N)).for_each(|lane| x.set(i, lane, next[lane]));
    }
}
