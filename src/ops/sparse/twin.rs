//! The sparse product on the CPU device. Its tiles depend on the matrix alone, so the number of threads changes no bit.

use std::ops::{Add, Mul, Range};
use std::slice;

use num_complex::{Complex32, Complex64};
use num_traits::Zero;

use super::routine::Product;
use crate::backend::cpu::vectorised;
use crate::dtype::DType;
use crate::error::Result;
use crate::host::memory::prefetch;
use crate::host::threads::{in_shares, tasks_for};
use crate::runtime::{LaunchContext, Use};

/// The dense rows of so many entries are asked for ahead of their use.
const AHEAD: usize = 12;
/// The same for the elements of a vector that is read all over, and for the entries themselves.
const ELEMENTS_AHEAD: usize = 48;
const ENTRIES_AHEAD: usize = 256;
/// A vector of more bytes does not stay in a core's own cache.
const CACHED_BYTES: usize = 1 << 20;
/// A strip of columns is summed in registers, and has at most so many bytes.
const STRIP_BYTES: usize = 256;

trait Term: Copy + Zero + Add<Output = Self> + Mul<Output = Self> {}
impl<T: Copy + Zero + Mul<Output = Self>> Term for T {}

fn work(own: &Product) -> usize {
    (own.shape[0] + own.entries) * (own.columns + 4)
}

impl LaunchContext<'_> {
    /// The buffers are the result, the carries, and the product's inputs.
    pub(super) fn sparse_product_on_host(&self, own: Product, uses: &[Use<'_>]) -> Result<()> {
        let twin = match own.dtype {
            DType::F32 => multiply::<f32>,
            DType::F64 => multiply::<f64>,
            DType::Complex32 => multiply::<Complex32>,
            _ => multiply::<Complex64>,
        };
        // SAFETY: these are the buffers, in that order.
        self.on_host(&own.name("product"), work(&own), uses, move |buffers| unsafe { twin(&own, buffers) })
    }
}

/// # Safety
/// The buffers must be those of the product.
unsafe fn multiply<T: Term>(own: &Product, buffers: &[usize]) {
    let &[result, carries, bounds, starts, indices, values, dense] = buffers else { unreachable!("it has seven") };
    let (tiles, columns) = (own.tiles(), own.columns);
    // SAFETY: the caller vouches for the buffers.
    let (bounds, starts) = unsafe {
        (
            slice::from_raw_parts(bounds as *const [i64; 2], tiles + 1),
            slice::from_raw_parts(starts as *const i64, own.shape[0] + 1),
        )
    };
    let row_of = |buffer: usize, row: usize| (buffer as *mut T).wrapping_add(row * columns);
    in_shares(tiles, tasks_for(work(own)), &|share| {
        let (indices, values, dense) = (indices as *const u32, values as *const T, dense as *const T);
        let entries = Entries { indices, values, len: own.entries, dense, rows: own.shape[1], columns };
        for tile in share {
            let [[top, first], [bottom, end]] = [bounds[tile], bounds[tile + 1]].map(|own| own.map(|own| own as usize));
            let ends = &starts[top + 1..=bottom];
            // SAFETY: the tile's entries are the matrix's, and its rows and its carry are no other tile's.
            unsafe {
                entries.sum_rows(first, ends, row_of(result, top));
                if own.tiling.has_long_rows {
                    entries.sum_rows(first.max(starts[bottom] as usize), &[end as i64], row_of(carries, tile));
                }
            }
        }
    });
    for tile in (1..tiles).filter(|_| own.tiling.has_long_rows) {
        let [row, first] = bounds[tile];
        if starts[row as usize] < first {
            let (sums, terms) = (row_of(result, row as usize), row_of(carries, tile - 1));
            // SAFETY: both rows have been written, and all threads have ended.
            (0..columns).for_each(|k| unsafe { *sums.add(k) = *sums.add(k) + *terms.add(k) });
        }
    }
}

/// A matrix's entries, whose indices are rows of the dense operand.
struct Entries<T> {
    indices: *const u32,
    values: *const T,
    len: usize,
    dense: *const T,
    /// Of the dense operand.
    rows: usize,
    columns: usize,
}

impl<T: Term> Entries<T> {
    /// Writes a row of sums for each of `ends`. The first row begins at entry `first`.
    ///
    /// # Safety
    /// The entries must exist, and no other thread may use those rows of `sums`.
    #[inline(never)]
    unsafe fn sum_rows(&self, mut first: usize, ends: &[i64], sums: *mut T) {
        // SAFETY: the caller vouches for all of it.
        unsafe {
            if self.columns == 1 {
                let sum_rows =
                    if self.is_scattered(first) { Self::sum_terms::<true> } else { Self::sum_terms::<false> };
                return sum_rows(self, first, ends, sums);
            }
            vectorised(
                #[inline(always)]
                || {
                    for (row, &end) in ends.iter().enumerate() {
                        let (entries, sums, mut column) = (first..end as usize, sums.add(row * self.columns), 0);
                        self.strips::<64>(&entries, sums, &mut column);
                        self.strips::<32>(&entries, sums, &mut column);
                        self.strips::<16>(&entries, sums, &mut column);
                        self.strips::<8>(&entries, sums, &mut column);
                        self.strips::<4>(&entries, sums, &mut column);
                        self.strips::<2>(&entries, sums, &mut column);
                        self.strips::<1>(&entries, sums, &mut column);
                        first = end as usize;
                    }
                },
            );
        }
    }

    /// Whether the entries from `first` on seem to read a large vector all over.
    fn is_scattered(&self, first: usize) -> bool {
        // SAFETY: the matrix has so many entries.
        let later = unsafe { &slice::from_raw_parts(self.indices, self.len)[first..] };
        self.rows * size_of::<T>() > CACHED_BYTES && later.windows(2).take(8).all(|pair| pair[0].abs_diff(pair[1]) > 1)
    }

    /// [`sum_rows`](Self::sum_rows) for one column. A row keeps two sums, so that an addition need not wait for the one before.
    unsafe fn sum_terms<const IS_SCATTERED: bool>(&self, mut entry: usize, ends: &[i64], sums: *mut T) {
        let &Self { indices, values, len, dense, .. } = self;
        // SAFETY: the entry exists, and its index is in range.
        let term = |entry: usize| unsafe {
            if IS_SCATTERED {
                prefetch(dense.add(*indices.add((entry + ELEMENTS_AHEAD).min(len - 1)) as usize).cast());
            }
            *values.add(entry) * *dense.add(*indices.add(entry) as usize)
        };
        for (row, &end) in ends.iter().enumerate() {
            let (end, mut pair) = (end as usize, [T::zero(); 2]);
            loop {
                prefetch(values.wrapping_add(entry + ENTRIES_AHEAD).cast());
                prefetch(indices.wrapping_add(entry + ENTRIES_AHEAD).cast());
                if entry + 4 > end {
                    break;
                }
                pair = [pair[0] + (term(entry) + term(entry + 1)), pair[1] + (term(entry + 2) + term(entry + 3))];
                entry += 4;
            }
            let sum = (entry..end).fold(pair[0] + pair[1], |sum, entry| sum + term(entry));
            // SAFETY: the caller vouches for the row.
            unsafe { sums.add(row).write(sum) };
            entry = end;
        }
    }

    /// Takes columns `WIDTH` at a time while so many are left.
    #[inline(always)]
    unsafe fn strips<const WIDTH: usize>(&self, entries: &Range<usize>, sums: *mut T, column: &mut usize) {
        if const { WIDTH * size_of::<T>() <= STRIP_BYTES } {
            while *column + WIDTH <= self.columns {
                let mut strip = [T::zero(); WIDTH];
                // SAFETY: the entries exist, their indices are in range, and the strip lies in a row.
                unsafe {
                    let terms =
                        |entry: usize| self.dense.add(*self.indices.add(entry) as usize * self.columns + *column);
                    for entry in entries.clone() {
                        let later = terms((entry + AHEAD).min(self.len - 1)).cast::<u8>();
                        (0..size_of_val(&strip)).step_by(64).for_each(|line| prefetch(later.add(line)));
                        let (value, terms) = (*self.values.add(entry), &*terms(entry).cast::<[T; WIDTH]>());
                        for k in 0..WIDTH {
                            strip[k] = strip[k] + value * terms[k];
                        }
                    }
                    sums.add(*column).cast::<[T; WIDTH]>().write(strip);
                }
                *column += WIDTH;
            }
        }
    }
}
