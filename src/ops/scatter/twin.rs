//! Writes at indices as a plain loop, for the CPU device. Its few threads need none of a GPU's ways to keep order.

use std::cmp::Ordering;
use std::num::Wrapping;
use std::ops::Add;
use std::slice;

use num_complex::{Complex32, Complex64};
use num_traits::ToPrimitive;
use smallvec::{SmallVec, smallvec};

use super::routine::{Update, Writing};
use crate::backend::cpu;
use crate::dtype::{DType, exact_types};
use crate::error::Result;
use crate::host::threads::{in_shares, tasks_for};
use crate::runtime::{Allocation, LaunchContext};

/// The target's slabs are `[outer, len, inner]`, and the values are `[outer, count, inner]`.
#[derive(Clone, Copy)]
struct Sizes {
    outer: usize,
    inner: usize,
    count: usize,
    offset: usize,
    strides: [isize; 3],
    has_narrow_indices: bool,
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
    /// Takes the indices in order. They are `u32` or `u64`.
    ///
    /// A running sum in `f32` would lose too many digits. So a target of `f64` may take values of `f32`, and else each index
    /// gets a sum of `f64` on the side, for which there must be fewer than 2³² of them.
    pub(super) fn scatter_in_a_loop(&self, own: &Writing, [target, indices, values]: [&Allocation; 3]) -> Result<()> {
        let (&Writing { update, dtype, value, index, count, .. }, slabs) = (own, &own.slabs);
        let (outer, inner, strides) = (slabs.shape[0], slabs.shape[2], [0, 1, 2].map(|axis| slabs.strides[axis]));
        let sizes =
            Sizes { outer, inner, count, offset: slabs.offset, strides, has_narrow_indices: index == DType::U32 };
        let mut sums = None;
        let twin = match (update, dtype) {
            (Update::Put, _) => cpu::with_bits!(dtype.size(), T => put::<T>),
            (Update::Add, _) if value != dtype => {
                if dtype.is_complex() {
                    add_narrow_complex
                } else {
                    add_narrow
                }
            }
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
        // SAFETY: these are the buffers, in that order.
        self.on_host(&own.kernel_name(), sizes.work(), &uses, move |buffers| unsafe { twin(sizes, buffers) })
    }
}

#[derive(Clone, Copy)]
enum Indices<'a> {
    Narrow(&'a [u32]),
    Wide(&'a [u64]),
}

/// One index of the outer axis. Its indices are in range, and no other thread has its part of the target.
struct Slab<'a, T, V = T> {
    number: usize,
    target: *mut T,
    /// Of an index, and of the inner axis.
    strides: [isize; 2],
    indices: Indices<'a>,
    values: &'a [V],
    inner: usize,
}

impl<T: Copy, V: Copy> Slab<'_, T, V> {
    /// Where the elements at the `j`th index start.
    fn place(&self, j: usize) -> *mut T {
        let index = match self.indices {
            Indices::Narrow(indices) => indices[j] as isize,
            Indices::Wide(indices) => indices[j] as isize,
        };
        self.target.wrapping_offset(index * self.strides[0])
    }

    /// The first element at the `j`th index.
    fn first(&mut self, j: usize) -> &mut T {
        // SAFETY: the index is in range, and the slab is borrowed for as long as the element.
        unsafe { &mut *self.place(j) }
    }

    /// Visits the elements at the `j`th index, each with one of `others`.
    fn zip<U>(&mut self, j: usize, others: impl IntoIterator<Item = U>, visit: impl Fn(&mut T, U)) {
        let first = self.place(j);
        let others = (0..self.inner as isize).zip(others);
        // SAFETY: the index is in range, and so many elements follow it. The first loop can use SIMD.
        unsafe {
            match self.strides[1] {
                1 => others.for_each(|(k, other)| visit(&mut *first.offset(k), other)),
                stride => others.for_each(|(k, other)| visit(&mut *first.offset(k * stride), other)),
            }
        }
    }

    fn update(mut self, update: impl Fn(T, V) -> T) {
        let update = |old: &mut T, &value: &V| *old = update(*old, value);
        if let (Indices::Narrow(indices), 1) = (self.indices, self.inner) {
            let (target, stride) = (self.target, self.strides[0]);
            for (&index, value) in indices.iter().zip(self.values) {
                // SAFETY: the index is in range.
                update(unsafe { &mut *target.offset(index as isize * stride) }, value);
            }
        } else {
            self.values.chunks_exact(self.inner).enumerate().for_each(|(j, row)| self.zip(j, row, update));
        }
    }
}

/// # Safety
/// The buffers must start with those of [`LaunchContext::scatter_in_a_loop`], with a target of `T` and values of `V`.
unsafe fn each_slab<T, V>(sizes: Sizes, buffers: &[usize], task: impl Fn(Slab<'_, T, V>) + Sync) {
    let Sizes { outer, inner, count, offset, strides: [slab, strides @ ..], has_narrow_indices } = sizes;
    in_shares(outer, tasks_for(sizes.work()), &|numbers| {
        for number in numbers {
            // SAFETY: the slab lies in each buffer, and no other thread has it. The target is none of the inputs.
            let (target, indices, values) = unsafe {
                (
                    (buffers[0] as *mut T).offset(offset as isize + number as isize * slab),
                    match has_narrow_indices {
                        true => Indices::Narrow(slice::from_raw_parts(buffers[1] as _, count)),
                        false => Indices::Wide(slice::from_raw_parts(buffers[1] as _, count)),
                    },
                    slice::from_raw_parts((buffers[2] as *const V).add(number * count * inner), count * inner),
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
    unsafe { each_slab::<T, T>(sizes, buffers, |slab| slab.update(|_, value| value)) }
}

/// # Safety
/// As for [`each_slab`].
unsafe fn add<T: Copy + Add<Output = T>>(sizes: Sizes, buffers: &[usize]) {
    // SAFETY: the caller's promise is passed on.
    unsafe { each_slab(sizes, buffers, |slab| slab.update(T::add)) }
}

/// # Safety
/// As for [`each_slab`].
unsafe fn add_narrow(sizes: Sizes, buffers: &[usize]) {
    // SAFETY: the caller's promise is passed on.
    unsafe { each_slab::<f64, f32>(sizes, buffers, |slab| slab.update(|sum, value| sum + f64::from(value))) }
}

/// # Safety
/// As for [`each_slab`].
unsafe fn add_narrow_complex(sizes: Sizes, buffers: &[usize]) {
    let add = |sum: Complex64, value: Complex32| sum + Complex64::new(value.re.into(), value.im.into());
    // SAFETY: the caller's promise is passed on.
    unsafe { each_slab(sizes, buffers, |slab| slab.update(add)) }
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
