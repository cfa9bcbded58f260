//! Matrix products on the host: by the `gemm` crate, a tile to a task, or for tiny matrices by plain loops.

use std::ops::Range;

use num_complex::ComplexFloat;

use crate::backend::cpu::with_short;
use crate::backend::{Matrices, Product};
use crate::host::threads::{in_shares, tasks_for};

/// The host cuts a result into about so many tiles, with sides in this range.
const HOST_TILES: usize = 64;
const HOST_SIDES: (usize, usize) = (96, 768);
/// A small result that is worth several tasks gets up to so many tiles, with sides of at least so much.
const FEW_HOST_TILES: usize = 16;
const NARROW_SIDE: usize = 32;
/// Up to this width and depth, a call of `gemm` costs more than its product.
const TINY: usize = 6;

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

/// # Safety
/// The buffers must be the product's result and operands.
pub(super) unsafe fn twin<T: ComplexFloat + 'static>(product: &Product, buffers: &[usize]) {
    let &Product { batch, rows, columns, depth, operands: [left, right], conjugates, result, subtracts, .. } = product;
    let corner = |buffer: usize, Matrices { offset, strides }, [matrix, row, column]: [usize; 3]| {
        (buffers[buffer] as *mut T).wrapping_add(offset + matrix * strides[0] + row * strides[1] + column * strides[2])
    };
    if columns <= TINY && depth <= TINY {
        return in_shares(batch * rows, tasks_for(4 * work(product)), &|numbers| {
            // SAFETY: the caller vouches for the buffers, and no other thread has these rows.
            with_short!(depth => unsafe { tiny_rows(product, depth, numbers, corner) })
        });
    }
    let [tall, wide] = host_tile(product);
    let (down, across) = (rows.div_ceil(tall), columns.div_ceil(wide));
    in_shares(batch * down * across, tasks_for(work(product)), &|numbers| {
        for number in numbers {
            let (matrix, top, start) = (number / across / down, number / across % down * tall, number % across * wide);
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
