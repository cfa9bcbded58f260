//! Elementwise reductions over the ranks. MPI's own operations lose NaNs, and some saturate narrow integers, so it is
//! given ours.

use std::ffi::{c_int, c_void};

use bytemuck::Pod;
use mpi::collective::{UnsafeUserFunction, UnsafeUserOperation};
use mpi::ffi::MPI_Datatype;
use mpi::traits::{CommunicatorCollectives, Equivalence};

use super::post::PIECE;
use super::{World, describe};
use crate::array::{Number, OffloadArray, Real};
use crate::backend::cpu::{maximum, minimum, with_real};
use crate::dtype::DType;
use crate::error::Result;
use crate::layout::Layout;

const SUM: usize = 0;
const MIN: usize = 1;
const MAX: usize = 2;
const NAMES: [&str; 3] = ["all_reduce_sum", "all_reduce_min", "all_reduce_max"];

trait Reduced: Pod + Equivalence {
    const OPERATIONS: [fn(Self, Self) -> Self; 3];
}

macro_rules! reduced {
    ($($type:ty),* => $operations:expr) => {$(
        impl Reduced for $type {
            const OPERATIONS: [fn(Self, Self) -> Self; 3] = $operations;
        }
    )*};
}
reduced!(i8, i16, i32, i64, u8, u16, u32, u64 => [Self::wrapping_add, Ord::min, Ord::max]);
reduced!(f32, f64 => [std::ops::Add::add, minimum, maximum]);

/// # Safety
/// Both operands must hold `len` elements of `R`.
unsafe extern "C" fn combine<R: Reduced, const OPERATION: usize>(
    from: *mut c_void,
    into: *mut c_void,
    len: *mut c_int,
    _: *mut MPI_Datatype,
) {
    // SAFETY: the caller vouches for the lengths. MPI does not promise to align its own buffers.
    unsafe {
        for at in 0..*len as usize {
            let (from, into) = (from.cast::<R>().add(at), into.cast::<R>().add(at));
            into.write_unaligned(R::OPERATIONS[OPERATION](from.read_unaligned(), into.read_unaligned()));
        }
    }
}

impl World {
    /// The elementwise sum of all ranks' arrays, which must have one shape. Integers wrap.
    ///
    /// MPI chooses the order of the terms. Open MPI keeps it for the same ranks on the same machines.
    pub fn all_reduce_sum<T: Number>(&self, array: &OffloadArray<T>) -> Result<OffloadArray<T>> {
        self.all_reduce::<T, SUM>(array)
    }

    /// The elementwise [`minimum`](OffloadArray::minimum) of all ranks' arrays, which must have one shape. NaN wins.
    pub fn all_reduce_min<T: Real>(&self, array: &OffloadArray<T>) -> Result<OffloadArray<T>> {
        self.all_reduce::<T, MIN>(array)
    }

    /// The elementwise [`maximum`](OffloadArray::maximum) of all ranks' arrays, which must have one shape. NaN wins.
    pub fn all_reduce_max<T: Real>(&self, array: &OffloadArray<T>) -> Result<OffloadArray<T>> {
        self.all_reduce::<T, MAX>(array)
    }

    fn all_reduce<T: Number, const OPERATION: usize>(&self, array: &OffloadArray<T>) -> Result<OffloadArray<T>> {
        if const { T::DTYPE.is_half() } {
            return Ok(self.all_reduce::<f32, OPERATION>(&array.cast())?.cast());
        }
        let (stream, shape) = (array.stream(), array.shape());
        let ready = self.post.download(array).and_then(|own| Ok((own, self.post.parcel::<T>(&stream, shape)?)));
        let (own, mut result) = self.agree(&format!("`{}` of {}", NAMES[OPERATION], describe::<T>(shape)), ready)?;
        with_real!(T::DTYPE.real(), R => self.combine_all::<R>(combine::<R, OPERATION>, own.bytes(), result.bytes_mut()));
        result.upload(&stream, Layout::dense(shape))
    }

    fn combine_all<R: Reduced>(&self, combine: UnsafeUserFunction, own: &[u8], result: &mut [u8]) {
        // SAFETY: it is used on elements of `R` alone, and never unwinds.
        let operation = unsafe { UnsafeUserOperation::commutative(combine) };
        for (own, result) in own.chunks(PIECE).zip(result.chunks_mut(PIECE)) {
            let (own, result): (&[R], &mut [R]) = (bytemuck::cast_slice(own), bytemuck::cast_slice_mut(result));
            self.post.ranks.all_reduce_into(own, result, &operation);
        }
    }
}
