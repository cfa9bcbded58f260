//! Real matrix products on the host that read their operands where they lie. The `gemm` crate first copies them, which does not pay
//! if the matrices are small, or if the result has few rows.

use num_traits::Float;
use pulp::Simd;

/// The rows of a result that are held in registers at once.
const ROWS: usize = 4;
/// A deeper product is taken in slices, so that what several rows read of the right operand stays cached. Its rows are read side by
/// side, and memory serves only a few long ones at once.
const SLICE: usize = 128;
const LONG_ROW: usize = 256;
const LONG_ROWS: usize = 8;

/// A batch of products. The rows of the result and of the right operand have no gaps. Strides are of a matrix and of a row.
#[derive(Clone, Copy)]
pub(super) struct Direct<T> {
    /// The batch, rows, columns and depth.
    pub sizes: [usize; 4],
    pub result: (*mut T, [usize; 2]),
    /// It has a stride of a column too.
    pub left: (*const T, [usize; 3]),
    pub right: (*const T, [usize; 2]),
    pub subtracts: bool,
}

impl<T: Float> Direct<T> {
    /// # Safety
    /// All elements must be valid, and no other thread may use the result's.
    pub unsafe fn run(self) {
        pulp::Arch::new().dispatch(Vouched(self));
    }
}

/// It exists only inside [`Direct::run`].
struct Vouched<T>(Direct<T>);

impl<T: Float> pulp::WithSimd for Vouched<T> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let [batch, _, columns, depth] = self.0.sizes;
        let slice = if columns >= LONG_ROW { LONG_ROWS } else { SLICE };
        for matrix in 0..batch {
            let mut first = 0;
            while first < depth {
                let (steps, mut column) = ([first, depth.min(first + slice)], 0);
                self.strips::<S, 32>(matrix, steps, &mut column);
                self.strips::<S, 16>(matrix, steps, &mut column);
                self.strips::<S, 8>(matrix, steps, &mut column);
                self.strips::<S, 4>(matrix, steps, &mut column);
                self.strips::<S, 2>(matrix, steps, &mut column);
                self.strips::<S, 1>(matrix, steps, &mut column);
                first += slice;
            }
        }
    }
}

impl<T: Float> Vouched<T> {
    /// Takes columns `WIDTH` at a time while so many are left, if two vectors hold that many.
    #[inline(always)]
    fn strips<S: Simd, const WIDTH: usize>(&self, matrix: usize, steps: [usize; 2], column: &mut usize) {
        let [_, rows, columns, _] = self.0.sizes;
        if const { WIDTH * size_of::<T>() <= 32 || WIDTH * size_of::<T>() <= 2 * size_of::<S::f32s>() } {
            while *column + WIDTH <= columns {
                for block in 0..rows / ROWS {
                    self.block::<S, ROWS, WIDTH>([matrix, block * ROWS, *column], steps);
                }
                for row in rows - rows % ROWS..rows {
                    self.block::<S, 1, WIDTH>([matrix, row, *column], steps);
                }
                *column += WIDTH;
            }
        }
    }

    #[inline(always)]
    fn block<S: Simd, const HEIGHT: usize, const WIDTH: usize>(
        &self,
        [matrix, top, column]: [usize; 3],
        [first, end]: [usize; 2],
    ) {
        let Direct {
            result: (c, [c_matrix, c_row]),
            left: (a, [a_matrix, a_row, a_column]),
            right: (b, [b_matrix, b_row]),
            subtracts,
            ..
        } = self.0;
        let mut sums = [[T::zero(); WIDTH]; HEIGHT];
        // SAFETY: the block and the steps lie in the product, which the caller of `run` vouches for.
        unsafe {
            let (a, b) = (a.add(matrix * a_matrix + top * a_row), b.add(matrix * b_matrix + column));
            for step in first..end {
                let rights = b.add(step * b_row).cast::<[T; WIDTH]>().read();
                for (row, sums) in sums.iter_mut().enumerate() {
                    let left = a.add(row * a_row + step * a_column).read();
                    for (sum, right) in sums.iter_mut().zip(rights) {
                        // Each level that has vectors has the instruction too.
                        *sum = if size_of::<S::f32s>() > 4 { left.mul_add(right, *sum) } else { left * right + *sum };
                    }
                }
            }
            for (row, sums) in sums.into_iter().enumerate() {
                let results = &mut *c.add(matrix * c_matrix + (top + row) * c_row + column).cast::<[T; WIDTH]>();
                if first == 0 && !subtracts {
                    *results = sums;
                } else {
                    let sign = if subtracts { -T::one() } else { T::one() };
                    results.iter_mut().zip(sums).for_each(|(result, sum)| *result = *result + sign * sum);
                }
            }
        }
    }
}
