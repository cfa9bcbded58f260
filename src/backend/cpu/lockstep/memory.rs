//! Loads, stores and atomic changes. A kernel may race with itself, so memory that it writes is only ever reached
//! through atomic accesses, which cost no more than plain ones when they are relaxed.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use bytemuck::{Pod, cast};

use super::affine::Affine;
use super::runner::Runner;
use crate::backend::cpu::loops::{GROUP, Source, maximum, minimum, with_bits};
use crate::dtype::DType;
use crate::ir::procedure::{Element, Space};
use crate::ir::{Op, Value};

/// The bits of an element. Each method needs a valid, aligned place.
trait Shared: Pod {
    unsafe fn load(place: *mut Self) -> Self;
    unsafe fn store(self, place: *mut Self);
}

trait Swapped: Shared {
    /// Returns the old bits.
    unsafe fn update(place: *mut Self, change: impl Fn(Self) -> Self) -> Self;
}

macro_rules! shared {
    ($($bits:ty => $atomic:ty),*) => {$(
        impl Shared for $bits {
            unsafe fn load(place: *mut Self) -> Self {
                // SAFETY: the caller vouches for the place.
                unsafe { <$atomic>::from_ptr(place) }.load(Relaxed)
            }

            unsafe fn store(self, place: *mut Self) {
                // SAFETY: as above.
                unsafe { <$atomic>::from_ptr(place) }.store(self, Relaxed);
            }
        }

        impl Swapped for $bits {
            unsafe fn update(place: *mut Self, change: impl Fn(Self) -> Self) -> Self {
                // SAFETY: as above.
                let place = unsafe { <$atomic>::from_ptr(place) };
                let changed = |old| Some(change(old)).filter(|&new| new != old);
                place.fetch_update(Relaxed, Relaxed, changed).unwrap_or_else(|old| old)
            }
        }
    )*};
}

shared!(u8 => AtomicU8, u16 => AtomicU16, u32 => AtomicU32, u64 => AtomicU64);

impl Shared for u128 {
    unsafe fn load(place: *mut Self) -> Self {
        // SAFETY: the place holds two halves.
        cast([0, 1].map(|half| unsafe { u64::load(place.cast::<u64>().add(half)) }))
    }

    unsafe fn store(self, place: *mut Self) {
        // SAFETY: as above.
        (0..2).for_each(|half| unsafe { cast::<_, [u64; 2]>(self)[half].store(place.cast::<u64>().add(half)) });
    }
}

impl Runner<'_> {
    fn space(&self, element: Element) -> Space {
        self.program.procedure.arrays[element.array].space
    }

    /// Calls `each` with each active lane and the place of its element, which is in range.
    #[inline(always)]
    fn for_each_place<T>(&mut self, element: Element, mut each: impl FnMut(usize, *mut T)) {
        let start = self.arrays[element.array].cast::<T>();
        let place = |offset: i64| start.wrapping_offset(offset as isize);
        // The lanes' private arrays are interleaved.
        let spread = match self.space(element) {
            Space::Private(_) => (self.program.capacity as i64, i64::from(self.packings == 0)),
            _ => return self.for_each_index(element.offset, (1, 0), |lane, offset| each(lane, place(offset))),
        };
        let origins = std::mem::take(&mut self.origins);
        self.for_each_index(element.offset, spread, |lane, offset| {
            each(lane, place(offset + origins.get(lane).map_or(0, |&own| own.into())))
        });
        self.origins = origins;
    }

    pub fn load(&mut self, value: Value, element: Element) {
        let (size, register, space) = (self.dtype(value).size(), self.register(value), self.space(element));
        if let Some(Affine { base, steps }) = self.affine(element.offset) {
            let first = self.arrays[element.array].wrapping_offset((base as isize).wrapping_mul(size as isize));
            if steps == [0; 3] && !matches!(space, Space::Private(_)) {
                // SAFETY: some lane is active, so the element is in range. A register holds at least a group.
                with_bits!(size, T => unsafe { register.cast::<[T; GROUP]>().write([T::load(first.cast()); GROUP]) });
                return self.set(value, Source { start: register, mask: 0 });
            }
            let is_dense = steps == Affine::lanes(self.extents).steps && self.active == self.lanes;
            if is_dense && self.lanes.is_multiple_of(GROUP) && space == (Space::Global { written: false }) {
                return self.set(value, Source { start: first, mask: usize::MAX });
            }
        }
        let is_listed = self.affine(element.offset).is_none() && !matches!(space, Space::Private(_));
        with_bits!(size, T => if is_listed && 2 * self.active > self.lanes {
            // An idle lane loads the first element, which spares a branch that is hard to foresee.
            let (start, offsets) = (self.arrays[element.array].cast::<T>(), self.source(element.offset));
            for (lane, &flag) in self.mask[..self.lanes].iter().enumerate() {
                // SAFETY: an active lane's place is in range, and so the array has a first element. The register holds the lanes.
                unsafe {
                    let offset = offsets.element::<i64>(lane) & -i64::from(flag);
                    register.cast::<T>().add(lane).write(T::load(start.offset(offset as isize)));
                }
            }
        } else {
            self.for_each_place(element, |lane, place| {
                // SAFETY: the place is in range, and the register holds the lanes.
                unsafe { register.cast::<T>().add(lane).write(T::load(place)) }
            })
        });
        self.set(value, Source { start: register, mask: usize::MAX });
    }

    pub fn store(&mut self, element: Element, value: Value) {
        let source = self.source(value);
        with_bits!(self.dtype(value).size(), T => self.for_each_place(element, |lane, place| {
            // SAFETY: the place is in range, and the source holds the lanes.
            unsafe { source.element::<T>(lane).store(place) }
        }));
    }

    /// An atomic change, which leaves the old elements in `value`.
    pub fn change(&mut self, value: Value, op: Op, element: Element, operand: Value) {
        macro_rules! by_op {
            ($T:ty, $bits:ty, $add:expr, $minimum:expr, $maximum:expr) => {
                match op {
                    Op::Add => self.change_by::<$T, $bits>(value, element, operand, $add),
                    Op::Minimum => self.change_by::<$T, $bits>(value, element, operand, $minimum),
                    _ => self.change_by::<$T, $bits>(value, element, operand, $maximum),
                }
            };
        }
        match self.dtype(value) {
            DType::I32 => by_op!(i32, u32, i32::wrapping_add, Ord::min, Ord::max),
            DType::U32 => by_op!(u32, u32, u32::wrapping_add, Ord::min, Ord::max),
            DType::I64 => by_op!(i64, u64, i64::wrapping_add, Ord::min, Ord::max),
            DType::U64 => by_op!(u64, u64, u64::wrapping_add, Ord::min, Ord::max),
            DType::F32 => by_op!(f32, u32, std::ops::Add::add, minimum, maximum),
            DType::F64 => by_op!(f64, u64, std::ops::Add::add, minimum, maximum),
            other => unreachable!("the element traits offer no atomic {other}"),
        }
    }

    fn change_by<T: Pod, B: Swapped>(
        &mut self,
        value: Value,
        element: Element,
        operand: Value,
        op: impl Fn(T, T) -> T,
    ) {
        let (operands, register) = (self.source(operand), self.register(value));
        let is_shared = matches!(self.space(element), Space::Global { .. });
        self.for_each_place(element, |lane, place: *mut B| {
            // SAFETY: the place is in range, and the source and the register hold the lanes.
            unsafe {
                let change = |old: B| cast(op(cast(old), operands.element(lane)));
                let old = if is_shared { B::update(place, change) } else { place.replace(change(*place)) };
                register.cast::<B>().add(lane).write(old);
            }
        });
        self.set(value, Source { start: register, mask: usize::MAX });
    }
}
