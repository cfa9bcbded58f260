//! Runs the host's twin of a kernel on each matrix of some blocks.

use std::mem::MaybeUninit;
use std::ops::{Neg, Range};

use num_complex::Complex;
use num_traits::{Float, NumAssign, NumCast, ToPrimitive, Zero};
use smallvec::SmallVec;

use super::block::{Block, Place};
use crate::dtype::DType;
use crate::error::Result;
use crate::host::threads::{self, parallel, tasks_for};
use crate::layout::share;
use crate::runtime::LaunchContext;

/// Plain loops are the fastest on the host for matrices of up to so many rows.
pub(super) const HOST_LEAF: usize = 32;

/// A real or a complex float, with the arithmetic of `matrices.h`.
pub(super) trait Entry: Copy + NumAssign + Neg<Output = Self> + 'static {
    type Part: Float + NumAssign;

    fn real(part: Self::Part) -> Self;
    fn parts(self) -> [Self::Part; 2];
    fn conjugate(self) -> Self;
    #[cfg_attr(not(feature = "linalg"), allow(dead_code))]
    fn scaled(self, factor: Self::Part) -> Self;
    fn divided(self, divisor: Self::Part) -> Self;
    fn size(self) -> Self::Part;
    fn squared(self) -> Self::Part;
    fn over(self, divisor: Self) -> Self;

    #[inline(always)]
    fn part_of(number: impl ToPrimitive) -> Self::Part {
        NumCast::from(number).expect("any number has a nearest float")
    }

    fn nan() -> Self {
        Self::real(Self::Part::nan())
    }

    /// The number that it holds exactly.
    #[inline(always)]
    fn index(self) -> usize {
        self.parts()[0].to_usize().expect("it is the number of a row")
    }

    #[inline(always)]
    fn is_nothing(self) -> bool {
        self.size().is_zero()
    }
}

macro_rules! entries {
    (@methods $(fn $name:ident $parameters:tt -> $result:ty = $body:expr;)*) => {
        $(#[inline(always)] fn $name $parameters -> $result { $body })*
    };
    ($($part:ty),*) => {$(
        impl Entry for $part {
            type Part = Self;
            entries! { @methods
                fn real(part: Self) -> Self = part;
                fn parts(self) -> [Self; 2] = [self, 0.0];
                fn conjugate(self) -> Self = self;
                fn scaled(self, factor: Self) -> Self = self * factor;
                fn divided(self, divisor: Self) -> Self = self / divisor;
                fn size(self) -> Self = self.abs();
                fn squared(self) -> Self = self * self;
                fn over(self, divisor: Self) -> Self = self / divisor;
            }
        }

        impl Entry for Complex<$part> {
            type Part = $part;
            entries! { @methods
                fn real(part: $part) -> Self = part.into();
                fn parts(self) -> [$part; 2] = [self.re, self.im];
                fn conjugate(self) -> Self = self.conj();
                fn scaled(self, factor: $part) -> Self = self * factor;
                fn divided(self, divisor: $part) -> Self = self / divisor;
                fn size(self) -> $part = self.re.abs() + self.im.abs();
                fn squared(self) -> $part = self.norm_sqr();
                fn over(self, divisor: Self) -> Self = {
                    let is_steep = divisor.re.abs() < divisor.im.abs();
                    let [a, b] = [self, divisor].map(|z| if is_steep { Self::new(z.im, -z.re) } else { z });
                    let ratio = b.im / b.re;
                    Self::new(a.re + a.im * ratio, a.im - a.re * ratio) / (b.re + b.im * ratio)
                };
            }
        }
    )*};
}
entries!(f32, f64);

/// A generic function of [`Entry`], for the type that a [`DType`] names.
macro_rules! for_dtype {
    ($dtype:expr, $($function:ident)::+) => {
        match $dtype {
            $crate::dtype::DType::F32 => $($function)::+::<f32>,
            $crate::dtype::DType::F64 => $($function)::+::<f64>,
            $crate::dtype::DType::Complex32 => $($function)::+::<num_complex::Complex32>,
            $crate::dtype::DType::Complex64 => $($function)::+::<num_complex::Complex64>,
            other => unreachable!("linear algebra takes no {other}"),
        }
    };
}
pub(super) use for_dtype;

/// One matrix of a block, in the host's memory. Only its task touches the elements that it writes.
#[derive(Clone, Copy)]
pub(super) struct Matrix<T> {
    pub start: *mut T,
    pub rows: usize,
    pub columns: usize,
    pub strides: [isize; 2],
}

impl<T: Copy> Matrix<T> {
    #[inline(always)]
    fn at(self, i: usize, j: usize) -> *mut T {
        self.start.wrapping_offset(i as isize * self.strides[0] + j as isize * self.strides[1])
    }

    #[inline(always)]
    pub fn get(self, i: usize, j: usize) -> T {
        assert!(i < self.rows && j < self.columns);
        // SAFETY: the element is one of a block's.
        unsafe { *self.at(i, j) }
    }

    #[inline(always)]
    pub fn set(self, i: usize, j: usize, value: T) {
        assert!(i < self.rows && j < self.columns);
        // SAFETY: as above.
        unsafe { *self.at(i, j) = value };
    }

    #[inline(always)]
    pub fn t(self) -> Self {
        Self { rows: self.columns, columns: self.rows, strides: [self.strides[1], self.strides[0]], ..self }
    }

    #[inline(always)]
    pub fn columns_in(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.columns);
        Self { start: self.at(0, range.start), columns: range.len(), ..self }
    }

    /// With the rows in reverse order.
    #[inline(always)]
    pub fn flipped(self) -> Self {
        Self { start: self.at(self.rows - 1, 0), strides: [-self.strides[0], self.strides[1]], ..self }
    }

    /// A column that has no gaps.
    ///
    /// # Safety
    /// Nothing else may touch it while the slice lives.
    #[inline(always)]
    pub unsafe fn column<'a>(self, j: usize) -> &'a mut [T] {
        assert!(j < self.columns && self.strides[0] == 1);
        // SAFETY: the elements are a block's, and the caller vouches for the rest.
        unsafe { std::slice::from_raw_parts_mut(self.at(0, j), self.rows) }
    }
}

/// `y -= factor x`
#[inline(always)]
pub(super) fn subtract_multiple<T: Entry>(y: &mut [T], factor: T, x: &[T]) {
    y.iter_mut().zip(x).for_each(|(y, &x)| *y -= factor * x);
}

/// What a twin is called with.
pub(super) struct Task<'a> {
    places: &'a [Place],
    buffers: &'a [usize],
    matrix: usize,
    /// Which of the matrix's [parts](Cost::parts) it is to do, and of how many.
    part: [usize; 2],
    #[cfg_attr(not(feature = "linalg"), allow(dead_code))]
    pub bytes: &'a mut [MaybeUninit<u8>],
}

impl Task<'_> {
    /// Of the block with this number.
    #[inline(always)]
    pub fn matrix<T>(&self, block: usize) -> Matrix<T> {
        let Place { dtype, rows, columns, offset, strides: [matrix, row, column], .. } = self.places[block];
        debug_assert_eq!(dtype.size(), size_of::<T>());
        let start = (self.buffers[block] as *mut T).wrapping_add(offset.wrapping_add(self.matrix.wrapping_mul(matrix)));
        Matrix { start, rows, columns, strides: [row as isize, column as isize] }
    }

    /// Its share of so many rows or columns.
    #[inline(always)]
    pub fn share(&self, len: usize) -> Range<usize> {
        if self.part[1] == 1 { 0..len } else { share(len, self.part[0], self.part[1]) }
    }

    /// So many elements of its scratch memory.
    pub fn scratch<T: Copy>(&mut self, len: usize, value: T) -> &mut [T] {
        assert!(len * size_of::<T>() <= self.bytes.len());
        let start = self.bytes.as_mut_ptr().cast::<T>();
        // SAFETY: scratch memory is aligned for any element, and has room for these.
        unsafe {
            (0..len).for_each(|k| start.add(k).write(value));
            std::slice::from_raw_parts_mut(start, len)
        }
    }
}

/// What one matrix takes.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    /// Roughly how many additions it is worth.
    pub work: usize,
    /// Into how many independent tasks it is cut.
    pub parts: usize,
    /// For each task.
    pub scratch_bytes: usize,
}

impl Cost {
    /// What a call of a twin is worth, beside its loops.
    const CALL: usize = 64;

    pub fn of(work: usize) -> Self {
        Self { work: work.saturating_add(Self::CALL), parts: 1, scratch_bytes: 0 }
    }

    /// With so many columns, of which a task takes at least `fewest`.
    pub fn by_columns(self, columns: usize, fewest: usize) -> Self {
        Self { parts: (columns / fewest).clamp(1, tasks_for(self.work)), ..self }
    }
}

impl LaunchContext<'_> {
    /// Calls `twin` for each part of each matrix. The first `written` blocks are those that it writes.
    pub(super) fn for_each_matrix(
        &self,
        name: &str,
        (blocks, written): (&[Block<'_>], usize),
        Cost { work, parts, scratch_bytes }: Cost,
        twin: impl Fn(&mut Task<'_>) + Send + Sync + 'static,
    ) -> Result<()> {
        let (all, work) = (blocks[0].batch * parts, blocks[0].batch.saturating_mul(work));
        let (scratch_bytes, most) =
            (scratch_bytes.next_multiple_of(128), if scratch_bytes > 0 { threads::count() } else { all });
        let shares = tasks_for(work).min(all).min(most);
        let scratch =
            (scratch_bytes > 0).then(|| self.buffer(shares.saturating_mul(scratch_bytes), DType::U8)).transpose()?;
        let uses = blocks.iter().enumerate().map(|(number, block)| (block.buffer, number < written));
        let uses: SmallVec<[_; 6]> = uses.chain(scratch.iter().map(|memory| (memory, true))).collect();
        let places = Vec::from_iter(blocks.iter().map(|block| block.place));
        let name = format!("{name}_{}", blocks[0].dtype).to_lowercase();
        self.on_host(&name, work, &uses, move |buffers| {
            parallel(shares, &|number| {
                let bytes = buffers.get(places.len()).map_or(&mut [][..], |&start| {
                    // SAFETY: the scratch memory has so many bytes for each share.
                    unsafe { std::slice::from_raw_parts_mut((start + number * scratch_bytes) as _, scratch_bytes) }
                });
                let own = share(all, number, shares);
                let mut task = Task {
                    places: &places,
                    buffers,
                    matrix: own.start / parts,
                    part: [own.start % parts, parts],
                    bytes,
                };
                for _ in own {
                    twin(&mut task);
                    (task.matrix, task.part[0]) =
                        if task.part[0] + 1 == parts { (task.matrix + 1, 0) } else { (task.matrix, task.part[0] + 1) };
                }
            });
        })
    }

    /// Whether faer is there to do a matrix of so many rows, and is worth its overhead.
    pub(super) fn uses_faer(&self, len: usize) -> bool {
        cfg!(feature = "linalg") && self.is_host() && len > HOST_LEAF
    }
}
