//! Writes at indices as a plain loop, for the CPU device. Its few threads need none of a GPU's ways to keep order.

use std::num::Wrapping;
use std::ops::Add;
use std::slice;

use num_complex::Complex64;

use super::{Columns, Workshop};
use crate::backend::cpu;
use crate::dtype::DType;
use crate::error::Result;
use crate::host::threads::{in_shares, tasks_for};
use crate::runtime::Allocation;

#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum Update {
    Put,
    /// Of integers, `f64` or `Complex64`. A running sum of `f32` would lose too many digits.
    Add,
}

impl Workshop<'_> {
    /// A copy of the target, updated at `count` indices of its middle axis, in their order. The inputs are dense: the
    /// target, indices as `i64` that are in range, and the values as `[outer, count, inner]`.
    pub fn scatter(
        &self,
        (update, dtype): (Update, DType),
        (shape, count): (Columns, usize),
        [target, indices, values]: [&Allocation; 3],
    ) -> Result<Allocation> {
        let twin = match (update, dtype) {
            (Update::Put, _) => cpu::with_bits!(dtype.size(), T => put::<T>),
            (Update::Add, DType::F64) => add::<f64>,
            (Update::Add, DType::Complex64) => add::<Complex64>,
            (Update::Add, _) if dtype.is_integer() => cpu::with_bits!(dtype.size(), T => add::<Wrapping<T>>),
            (Update::Add, _) => unreachable!("{dtype} is widened first"),
        };
        let output = self.buffer(shape.outer * shape.len * shape.inner, dtype)?;
        let uses = [(&output, true), (target, false), (indices, false), (values, false)];
        let name = format!("scatter_{update:?}_{dtype}").to_lowercase();
        // SAFETY: these are the buffers, in that order.
        self.on_host(&name, work(shape, count), &uses, move |buffers| unsafe { twin(shape, count, buffers) })?;
        Ok(output)
    }
}

fn work(shape: Columns, count: usize) -> usize {
    shape.outer * (shape.len + 4 * count) * shape.inner
}

/// # Safety
/// As for [`run`].
unsafe fn put<T: Copy>(shape: Columns, count: usize, buffers: &[usize]) {
    // SAFETY: the caller's promise is passed on.
    unsafe { run(shape, count, buffers, |_, value: T| value) }
}

/// # Safety
/// As for [`run`].
unsafe fn add<T: Copy + Add<Output = T>>(shape: Columns, count: usize, buffers: &[usize]) {
    // SAFETY: the caller's promise is passed on.
    unsafe { run(shape, count, buffers, T::add) }
}

/// # Safety
/// The buffers must be the output and the inputs of [`Workshop::scatter`], with elements of type `T`.
unsafe fn run<T: Copy>(shape: Columns, count: usize, buffers: &[usize], update: impl Fn(T, T) -> T + Sync) {
    let Columns { outer, len, inner } = shape;
    in_shares(outer, tasks_for(work(shape, count)), &|slabs| {
        for slab in slabs {
            let start = |buffer: usize, rows: usize| (buffers[buffer] as *mut T).wrapping_add(slab * rows * inner);
            // SAFETY: the slab lies in each buffer, and no other thread has it. The output is filled before it is read.
            let (output, indices, values) = unsafe {
                start(0, len).copy_from_nonoverlapping(start(1, len), len * inner);
                (
                    slice::from_raw_parts_mut(start(0, len), len * inner),
                    slice::from_raw_parts(buffers[2] as *const i64, count),
                    slice::from_raw_parts(start(3, count), count * inner),
                )
            };
            for (index, row) in indices.iter().map(|&index| index as usize).zip(values.chunks_exact(inner)) {
                match *row {
                    [value] => output[index] = update(output[index], value),
                    _ => output[index * inner..].iter_mut().zip(row).for_each(|(at, &value)| *at = update(*at, value)),
                }
            }
        }
    });
}
