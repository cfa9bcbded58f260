//! Writes at indices as a plain loop, for the CPU device. Its few threads need none of a GPU's ways to keep order.

use std::num::Wrapping;
use std::ops::Add;
use std::slice;

use num_complex::Complex64;
use smallvec::{SmallVec, smallvec};

use crate::backend::cpu;
use crate::dtype::DType;
use crate::error::Result;
use crate::exec::LaunchContext;
use crate::host::threads::{in_shares, tasks_for};
use crate::ops::scan::routine::Columns;
use crate::runtime::Allocation;

#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum Update {
    Put,
    /// Parts of `f32` are summed as `f64`, since a running sum would lose too many digits. They need fewer than 2³² indices.
    Add,
}

/// The target is `[outer, len, inner]`, and the values are `[outer, count, inner]`.
#[derive(Clone, Copy)]
struct Sizes {
    target: Columns,
    count: usize,
}

impl Sizes {
    fn values(self) -> usize {
        self.target.outer * self.count * self.target.inner
    }

    fn work(self) -> usize {
        4 * self.values()
    }
}

impl LaunchContext<'_> {
    /// Updates the target at `count` indices of its middle axis, in their order. All are dense: the target, indices as
    /// `i64` that are in range, and the values as `[outer, count, inner]`.
    pub fn scatter(
        &self,
        (update, dtype): (Update, DType),
        (shape, count): (Columns, usize),
        [target, indices, values]: [&Allocation; 3],
    ) -> Result<()> {
        let (mut sizes, mut sums) = (Sizes { target: shape, count }, None);
        let twin = match (update, dtype) {
            (Update::Put, _) => cpu::with_bits!(dtype.size(), T => put::<T>),
            (Update::Add, DType::F64) => add::<f64>,
            (Update::Add, DType::Complex64) => add::<Complex64>,
            (Update::Add, DType::F32 | DType::Complex32) => {
                sizes.target.inner *= dtype.size() / size_of::<f32>();
                sums = Some(self.buffer(sizes.values(), DType::F64)?);
                add_widely
            }
            (Update::Add, _) => cpu::with_bits!(dtype.size(), T => add::<Wrapping<T>>),
        };
        let mut uses: SmallVec<[_; 4]> = smallvec![(target, true), (indices, false), (values, false)];
        uses.extend(sums.as_ref().map(|sums| (sums, true)));
        let name = format!("scatter_{update:?}_{dtype}").to_lowercase();
        // SAFETY: these are the buffers, in that order.
        self.on_host(&name, sizes.work(), &uses, move |buffers| unsafe { twin(sizes, buffers) })
    }
}

/// One index of the outer axis.
struct Slab<'a, T> {
    number: usize,
    target: &'a mut [T],
    indices: &'a [i64],
    values: &'a [T],
    inner: usize,
}

impl<T: Copy> Slab<'_, T> {
    fn update(self, update: impl Fn(T, T) -> T) {
        let Self { target, indices, values, inner, .. } = self;
        for (index, row) in indices.iter().map(|&index| index as usize).zip(values.chunks_exact(inner)) {
            match *row {
                [value] => target[index] = update(target[index], value),
                _ => target[index * inner..].iter_mut().zip(row).for_each(|(at, &value)| *at = update(*at, value)),
            }
        }
    }
}

/// # Safety
/// The buffers must start with those of [`LaunchContext::scatter`], with elements of type `T`.
unsafe fn each_slab<T>(sizes: Sizes, buffers: &[usize], task: impl Fn(Slab<'_, T>) + Sync) {
    let Sizes { target: Columns { outer, len, inner }, count } = sizes;
    in_shares(outer, tasks_for(sizes.work()), &|numbers| {
        for number in numbers {
            let start = |buffer: usize, rows: usize| (buffers[buffer] as *mut T).wrapping_add(number * rows * inner);
            // SAFETY: the slab lies in each buffer, and no other thread has it. The target is none of the inputs.
            let (target, indices, values) = unsafe {
                (
                    slice::from_raw_parts_mut(start(0, len), len * inner),
                    slice::from_raw_parts(buffers[1] as *const i64, count),
                    slice::from_raw_parts(start(2, count), count * inner),
                )
            };
            task(Slab { number, target, indices, values, inner });
        }
    });
}

/// # Safety
/// As for [`each_slab`].
unsafe fn put<T: Copy>(sizes: Sizes, buffers: &[usize]) {
    // SAFETY: the caller's promise is passed on.
    unsafe { each_slab::<T>(sizes, buffers, |slab| slab.update(|_, value| value)) }
}

/// # Safety
/// As for [`each_slab`].
unsafe fn add<T: Copy + Add<Output = T>>(sizes: Sizes, buffers: &[usize]) {
    // SAFETY: the caller's promise is passed on.
    unsafe { each_slab(sizes, buffers, |slab| slab.update(T::add)) }
}

/// Adds `f32`, given as bits, through a row of `f64` for each index. Equal indices use the row of the last, whose
/// number the target holds meanwhile.
///
/// # Safety
/// As for [`each_slab`], and a fourth buffer must have an `f64` for each value.
unsafe fn add_widely(sizes: Sizes, buffers: &[usize]) {
    let widen = |bits: u32| f64::from(f32::from_bits(bits));
    let task = |Slab { number, target, indices, values, inner }: Slab<'_, u32>| {
        // SAFETY: this part of the buffer is this slab's alone.
        let sums =
            unsafe { slice::from_raw_parts_mut((buffers[3] as *mut f64).add(number * values.len()), values.len()) };
        let starts = || indices.iter().map(|&index| index as usize * inner);
        for (start, row) in starts().zip(sums.chunks_exact_mut(inner)) {
            row.iter_mut().zip(&target[start..]).for_each(|(sum, &old)| *sum = widen(old));
        }
        for (row, start) in starts().enumerate() {
            target[start] = u32::try_from(row).expect("there are fewer than 2³² indices");
        }
        for (start, row) in starts().zip(values.chunks_exact(inner)) {
            let sums = &mut sums[target[start] as usize * inner..];
            sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum += widen(value));
        }
        for (start, row) in starts().zip(sums.chunks_exact(inner)) {
            target[start..].iter_mut().zip(row).for_each(|(new, &sum)| *new = (sum as f32).to_bits());
        }
    };
    // SAFETY: the caller's promise is passed on.
    unsafe { each_slab(sizes, buffers, task) }
}
