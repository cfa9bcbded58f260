//! Writes at indices as a plain loop, for the CPU device. Its few threads need none of a GPU's ways to keep order.

use std::cmp::Ordering;
use std::num::Wrapping;
use std::ops::Add;
use std::slice;

use num_complex::Complex64;
use num_traits::ToPrimitive;
use smallvec::{SmallVec, smallvec};

use crate::backend::cpu;
use crate::dtype::{DType, exact_types};
use crate::error::Result;
use crate::host::threads::{in_shares, tasks_for};
use crate::layout::Layout;
use crate::runtime::{Allocation, LaunchContext};

#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum Update {
    Put,
    /// Parts of `f32` are summed as `f64`, since a running sum would lose too many digits. They need fewer than 2³² indices.
    Add,
    Min,
    Max,
}

/// The target's slabs are `[outer, len, inner]`, and the values are `[outer, count, inner]`.
#[derive(Clone, Copy)]
struct Sizes {
    outer: usize,
    inner: usize,
    count: usize,
    offset: usize,
    strides: [isize; 3],
}

impl Sizes {
    fn values(self) -> usize {
        self.outer * self.count * self.inner
    }

    fn work(self) -> usize {
        4 * self.values()
    }
}

impl LaunchContext<'_> {
    /// Updates the target's `slabs`, which repeat no element, at `count` indices of their middle axis, in order. The
    /// indices are `i64` in range, and the values `[outer, count, inner]`. Both are dense.
    pub fn scatter(
        &self,
        (update, dtype): (Update, DType),
        (slabs, count): (&Layout, usize),
        [target, indices, values]: [&Allocation; 3],
    ) -> Result<()> {
        let (outer, inner, strides) = (slabs.shape[0], slabs.shape[2], [0, 1, 2].map(|axis| slabs.strides[axis]));
        let (sizes, mut sums) = (Sizes { outer, inner, count, offset: slabs.offset, strides }, None);
        let twin = match (update, dtype) {
            (Update::Put, _) => cpu::with_bits!(dtype.size(), T => put::<T>),
            (Update::Add, DType::F64) => add::<f64>,
            (Update::Add, DType::Complex64) => add::<Complex64>,
            (Update::Add, DType::F32 | DType::Complex32) => {
                sums = Some(self.buffer(sizes.values() * dtype.size() / size_of::<f32>(), DType::F64)?);
                if dtype.is_complex() { add_widely::<2> } else { add_widely::<1> }
            }
            (Update::Add, exact_types!()) => cpu::with_bits!(dtype.size(), T => add::<Wrapping<T>>),
            (Update::Add, DType::F16 | DType::Bf16) => unreachable!("half floats are added as `f32`"),
            (Update::Min, _) => cpu::with_real!(dtype, T => extreme::<T, true>),
            (Update::Max, _) => cpu::with_real!(dtype, T => extreme::<T, false>),
        };
        let mut uses: SmallVec<[_; 4]> = smallvec![(target, true), (indices, false), (values, false)];
        uses.extend(sums.as_ref().map(|sums| (sums, true)));
        let name = format!("scatter_{update:?}_{dtype}").to_lowercase();
        // SAFETY: these are the buffers, in that order.
        self.on_host(&name, sizes.work(), &uses, move |buffers| unsafe { twin(sizes, buffers) })
    }
}

/// One index of the outer axis. Its indices are in range, and no other thread has its part of the target.
struct Slab<'a, T> {
    number: usize,
    target: *mut T,
    /// Of an index, and of the inner axis.
    strides: [isize; 2],
    indices: &'a [i64],
    values: &'a [T],
    inner: usize,
}

impl<T: Copy> Slab<'_, T> {
    /// The first element at the `j`th index.
    fn first(&mut self, j: usize) -> &mut T {
        // SAFETY: the index is in range, and the slab is borrowed for as long as the element.
        unsafe { &mut *self.target.offset(self.indices[j] as isize * self.strides[0]) }
    }

    /// Visits the elements at the `j`th index, each with one of `others`.
    fn zip<U>(&mut self, j: usize, others: impl IntoIterator<Item = U>, visit: impl Fn(&mut T, U)) {
        let first = self.target.wrapping_offset(self.indices[j] as isize * self.strides[0]);
        let others = (0..self.inner as isize).zip(others);
        // SAFETY: the index is in range, and so many elements follow it. The first loop can use SIMD.
        unsafe {
            match self.strides[1] {
                1 => others.for_each(|(k, other)| visit(&mut *first.offset(k), other)),
                stride => others.for_each(|(k, other)| visit(&mut *first.offset(k * stride), other)),
            }
        }
    }

    fn update(mut self, update: impl Fn(T, T) -> T) {
        let update = |old: &mut T, &value: &T| *old = update(*old, value);
        for (j, row) in self.values.chunks_exact(self.inner).enumerate() {
            match row {
                [value] => update(self.first(j), value),
                _ => self.zip(j, row, update),
            }
        }
    }
}

/// # Safety
/// The buffers must start with those of [`LaunchContext::scatter`], with elements of type `T`.
unsafe fn each_slab<T>(sizes: Sizes, buffers: &[usize], task: impl Fn(Slab<'_, T>) + Sync) {
    let Sizes { outer, inner, count, offset, strides: [slab, strides @ ..] } = sizes;
    in_shares(outer, tasks_for(sizes.work()), &|numbers| {
        for number in numbers {
            // SAFETY: the slab lies in each buffer, and no other thread has it. The target is none of the inputs.
            let (target, indices, values) = unsafe {
                (
                    (buffers[0] as *mut T).offset(offset as isize + number as isize * slab),
                    slice::from_raw_parts(buffers[1] as *const i64, count),
                    slice::from_raw_parts((buffers[2] as *const T).add(number * count * inner), count * inner),
                )
            };
            task(Slab { number, target, strides, indices, values, inner });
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

/// # Safety
/// As for [`each_slab`].
unsafe fn extreme<T: PartialOrd + ToPrimitive + Copy, const IS_LEAST: bool>(sizes: Sizes, buffers: &[usize]) {
    // NaN wins, and −0 is below +0.
    let holds = |old: T, new: T| match old.partial_cmp(&new) {
        Some(Ordering::Equal) => old.to_f64().is_some_and(f64::is_sign_negative) == IS_LEAST,
        Some(order) => order.is_lt() == IS_LEAST,
        None => old.partial_cmp(&old).is_none(),
    };
    // SAFETY: the caller's promise is passed on.
    unsafe { each_slab(sizes, buffers, |slab| slab.update(|old, new| if holds(old, new) { old } else { new })) }
}

/// Adds elements of so many `f32`, given as bits, through a row of `f64` for each index. Equal indices use the row of the
/// last, whose number the target holds meanwhile.
///
/// # Safety
/// As for [`each_slab`], and a fourth buffer must have an `f64` for each part of each value.
unsafe fn add_widely<const PARTS: usize>(sizes: Sizes, buffers: &[usize]) {
    let widen = |bits: u32| f64::from(f32::from_bits(bits));
    let task = |mut slab: Slab<'_, [u32; PARTS]>| {
        let Slab { number, values, inner, .. } = slab;
        // SAFETY: this part of the buffer is this slab's alone.
        let sums = unsafe {
            slice::from_raw_parts_mut((buffers[3] as *mut [f64; PARTS]).add(number * values.len()), values.len())
        };
        for (j, row) in sums.chunks_exact_mut(inner).enumerate() {
            slab.zip(j, row, |old, sum| *sum = old.map(widen));
        }
        for j in 0..sizes.count {
            slab.first(j)[0] = u32::try_from(j).expect("there are fewer than 2³² indices");
        }
        for (j, row) in values.chunks_exact(inner).enumerate() {
            let sums = sums[slab.first(j)[0] as usize * inner..].as_flattened_mut();
            sums.iter_mut().zip(row.as_flattened()).for_each(|(sum, &value)| *sum += widen(value));
        }
        for (j, row) in sums.chunks_exact(inner).enumerate() {
            slab.zip(j, row, |new, sum| *new = sum.map(|part| (part as f32).to_bits()));
        }
    };
    // SAFETY: the caller's promise is passed on.
    unsafe { each_slab(sizes, buffers, task) }
}
