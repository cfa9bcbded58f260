//! Matrix products on the host: by the `gemm` crate, a tile to a task, or for small and flat matrices by loops of our own.

use std::ops::Range;

use num_complex::ComplexFloat;
use num_traits::Float;

use super::direct::Direct;
use crate::backend::cpu::with_short;
use crate::backend::{Matrices, Product};
use crate::host::threads::{in_shares, tasks_for};

/// The host cuts a result into about so many tiles, with sides in this range.
const HOST_TILES: usize = 64;
const HOST_SIDES: (usize, usize) = (96, 768);
/// A small result that is worth several tasks gets up to so many tiles, with sides of at least so much.
const FEW_HOST_TILES: usize = 16;
const NARROW_SIDE: usize = 32;
/// A symmetric result has at least so many tiles each way, if they are not too narrow.
const SYMMETRIC_TILES: usize = 6;
/// Up to this width and depth, a call of `gemm` costs more than its product.
const TINY: usize = 6;
/// Up to so many rows, or columns and depth, copying the right operand does not pay.
const FLAT: usize = 16;
const NARROW: usize = 8;
/// A long side of such a product is cut into pieces of this length.
const PIECE: usize = 512;

/// Roughly how many additions the host's product is worth.
pub(super) fn work(product: &Product) -> usize {
    (product.batch * product.rows * product.columns).saturating_mul(product.depth.div_ceil(4))
}

/// The height and width of the host's tiles. They depend on the sizes alone, so the result is the same on any number of threads.
fn host_tile(product: &Product) -> [usize; 2] {
    let &Product { batch, rows, columns, .. } = product;
    let side =
        (batch * rows * columns / HOST_TILES).isqrt().next_multiple_of(HOST_SIDES.0).clamp(HOST_SIDES.0, HOST_SIDES.1);
    let (mut tile, wanted) =
        ([side.min(rows), side.min(columns)], (4 * (tasks_for(work(product)) - 1)).min(FEW_HOST_TILES));
    while batch * rows.div_ceil(tile[0]) * columns.div_ceil(tile[1]) < wanted {
        let longer = usize::from(tile[1] > tile[0]);
        if tile[longer] < 2 * NARROW_SIDE {
            break;
        }
        tile[longer] = tile[longer].div_ceil(2);
    }
    tile
}

/// As [`twin`], for real floats.
pub(super) unsafe fn real_twin<T: ComplexFloat + Float + 'static>(product: &Product, buffers: &[usize]) {
    let &Product { batch, rows, columns, depth, operands: [left, right], result, subtracts, .. } = product;
    let is_flat = rows <= FLAT || columns.max(depth) <= NARROW;
    if !is_flat || right.strides[2] != 1 || depth == 0 || rows.max(columns).max(depth) < 4 {
        // SAFETY: the caller's promise is passed on.
        return unsafe { twin::<T>(product, buffers) };
    }
    let (down, across) = (rows.div_ceil(PIECE), columns.div_ceil(PIECE / 2));
    // Pieces of whole matrices follow one another in a single call.
    let run = |matrices: Range<usize>, top: usize, start: usize| {
        let ([c, a, b], first) = ([result, left, right].map(|own| own.strides), matrices.start);
        let direct = Direct {
            sizes: [matrices.len(), PIECE.min(rows - top), (PIECE / 2).min(columns - start), depth],
            result: (corner::<T>(buffers[0], result, [first, top, start]), [c[0], c[1]]),
            left: (corner(buffers[1], left, [first, top, 0]), a),
            right: (corner(buffers[2], right, [first, 0, start]), [b[0], b[1]]),
            subtracts,
        };
        // SAFETY: the pieces lie in all three, and no other thread has them.
        unsafe { direct.run() };
    };
    in_shares(batch * down * across, tasks_for(2 * work(product)), &|numbers| match down * across {
        1 => run(numbers, 0, 0),
        each => numbers
            .for_each(|own| run(own / each..own / each + 1, own / across % down * PIECE, own % across * (PIECE / 2))),
    });
}

/// The address of an element: of a matrix, a row and a column.
fn corner<T>(buffer: usize, Matrices { offset, strides }: Matrices, [matrix, row, column]: [usize; 3]) -> *mut T {
    (buffer as *mut T).wrapping_add(offset + matrix * strides[0] + row * strides[1] + column * strides[2])
}

/// # Safety
/// The buffers must be the product's result and operands.
pub(super) unsafe fn twin<T: ComplexFloat + 'static>(product: &Product, buffers: &[usize]) {
    let &Product { batch, rows, columns, depth, operands: [left, right], conjugates, result, subtracts, .. } = product;
    let corner = |buffer: usize, own: Matrices, place: [usize; 3]| corner::<T>(buffers[buffer], own, place);
    if columns <= TINY && depth <= TINY {
        return in_shares(batch * rows, tasks_for(4 * work(product)), &|numbers| {
            // SAFETY: the caller vouches for the buffers, and no other thread has these rows.
            with_short!(depth => unsafe { tiny_rows(product, depth, numbers, corner) })
        });
    }
    // Of `AᵀA`, the tiles below the diagonal are copies of those above.
    let [of_matrix, of_row, of_column] = left.strides;
    let is_symmetric = (buffers[1], left.offset, [of_matrix, of_column, of_row])
        == (buffers[2], right.offset, right.strides)
        && (rows, conjugates, subtracts) == (columns, [false; 2], false)
        && rows > 2 * NARROW_SIDE;
    let [tall, wide] = match host_tile(product) {
        [side, _] if is_symmetric => [side.min(rows.div_ceil(SYMMETRIC_TILES).next_multiple_of(NARROW_SIDE)); 2],
        tile => tile,
    };
    let (down, across) = (rows.div_ceil(tall), columns.div_ceil(wide));
    in_shares(batch * down * across, tasks_for(work(product)), &|numbers| {
        for number in numbers {
            let (matrix, top, start) = (number / across / down, number / across % down * tall, number % across * wide);
            if is_symmetric && start < top {
                continue;
            }
            let [[_, a_row, a_column], [_, b_row, b_column], [_, c_row, _]] =
                [left, right, result].map(|own| own.strides.map(|stride| stride as isize));
            let c = corner(0, result, [matrix, top, start]);
            let (a, b) = (corner(1, left, [matrix, top, 0]), corner(2, right, [matrix, 0, start]));
            let (height, width, alone) = (tall.min(rows - top), wide.min(columns - start), gemm::Parallelism::None);
            let [of_result, of_product] = if subtracts { [T::one(), -T::one()] } else { [T::zero(), T::one()] };
            // SAFETY: the tile lies in all three, and no other thread has it.
            #[rustfmt::skip]
            unsafe {
                gemm::gemm(
                    height, width, depth, c, 1, c_row, subtracts, a, a_column, a_row, b, b_column, b_row,
                    of_result, of_product, false, conjugates[0], conjugates[1], alone,
                );
            };
            for column in 0..if is_symmetric && start > top { width } else { 0 } {
                let mirrored = corner(0, result, [matrix, start + column, top]);
                // SAFETY: both tiles lie in the result, and the second has been left to this task.
                (0..height).for_each(|row| unsafe { *mirrored.add(row) = *c.offset(row as isize * c_row).add(column) });
            }
        }
    });
}

/// Some rows of the results, counted through the batch. `corner` gives the address of an element in one of the three buffers.
///
/// # Safety
/// As for [`twin`].
#[inline(always)]
unsafe fn tiny_rows<T: ComplexFloat>(
    &Product { rows, columns, operands: [left, right], conjugates, result, subtracts, .. }: &Product,
    depth: usize,
    numbers: Range<usize>,
    corner: impl Fn(usize, Matrices, [usize; 3]) -> *mut T,
) {
    let (mut matrix, mut row) = (numbers.start / rows, numbers.start % rows);
    let factor = |operand: usize, own: Matrices, place: [usize; 3]| {
        // SAFETY: the element is one of the operand's.
        let element = unsafe { *corner(1 + operand, own, place) };
        if conjugates[operand] { element.conj() } else { element }
    };
    for _ in numbers {
        let mut lefts = [T::zero(); TINY];
        (0..depth).for_each(|k| lefts[k] = factor(0, left, [matrix, row, k]));
        for column in 0..columns {
            let sum = (0..depth).fold(T::zero(), |sum, k| sum + lefts[k] * factor(1, right, [matrix, k, column]));
            let place = corner(0, result, [matrix, row, column]);
            // SAFETY: the element is one of the result's.
            unsafe { *place = if subtracts { *place - sum } else { sum } };
        }
        (matrix, row) = if row + 1 == rows { (matrix + 1, 0) } else { (matrix, row + 1) };
    }
}
