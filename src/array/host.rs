//! Host data, and copies between it and arrays.

use ndarray::{ArrayBase, ArrayD, ArrayRef, ArrayViewD, ArrayViewMutD, Data, DataMut, Dimension, ShapeBuilder};

use super::element::{as_bytes, zeroed};
use super::{Element, OffloadArray, PinnedBuffer};
use crate::error::{Error, Result};
use crate::handle::{Handle, StreamState};
use crate::layout::{Layout, Shape, Strides, c_order, checked_len};
use crate::runtime::fresh_host_memory;

pub(crate) mod sealed {
    pub(crate) trait Read<T> {
        /// Whether it is a plain run of elements, which takes an array of any shape in C order.
        const FLAT: bool;
        fn elements(&self) -> ndarray::ArrayViewD<'_, T>;
    }

    pub(crate) trait Write<T> {
        fn elements_mut(&mut self) -> ndarray::ArrayViewMutD<'_, T>;
    }
}

/// Elements in host memory: a slice, an array, a `Vec`, a [`PinnedBuffer`], or any of ndarray's arrays.
pub trait HostData<T>: sealed::Read<T> {}

/// [`HostData`] that can be written.
pub trait HostDataMut<T>: HostData<T> + sealed::Write<T> {}

macro_rules! host_data {
    ($([$($generics:tt)*] [$($writable:tt)*] $type:ty, $flat:literal, $host:ident => $view:expr, $view_mut:expr;)*) => {$(
        impl<T: Element, $($generics)*> HostData<T> for $type {}
        impl<T: Element, $($generics)*> HostDataMut<T> for $type where $($writable)* {}
        impl<T: Element, $($generics)*> sealed::Read<T> for $type {
            const FLAT: bool = $flat;
            fn elements(&self) -> ArrayViewD<'_, T> {
                let $host = self;
                $view.into_dyn()
            }
        }
        impl<T: Element, $($generics)*> sealed::Write<T> for $type where $($writable)* {
            fn elements_mut(&mut self) -> ArrayViewMutD<'_, T> {
                let $host = self;
                $view_mut.into_dyn()
            }
        }
    )*};
}
host_data! {
    [] [] [T], true, host => ndarray::aview1(host), ndarray::aview_mut1(host);
    [const N: usize] [] [T; N], true, host => ndarray::aview1(host), ndarray::aview_mut1(host);
    [] [] Vec<T>, true, host => ndarray::aview1(host), ndarray::aview_mut1(host);
    [] [] PinnedBuffer<T>, true, host => ndarray::aview1(host), ndarray::aview_mut1(host);
    [D: Dimension] [] ArrayRef<T, D>, false, host => host.view(), host.view_mut();
    [S: Data<Elem = T>, D: Dimension] [S: DataMut] ArrayBase<S, D, T>, false, host => host.view(), host.view_mut();
}

fn layout_of<T>(view: &ArrayRef<T, ndarray::IxDyn>) -> Layout {
    let mut layout =
        Layout { shape: Shape::from_slice(view.shape()), strides: Strides::from_slice(view.strides()), offset: 0 };
    layout.offset = layout.axes().map(|(len, stride)| len.saturating_sub(1) * stride.min(0).unsigned_abs()).sum();
    layout
}

/// Copies host data to the device, in the order that it lies in if it has no gaps.
pub(crate) fn upload<T: Element>(state: &StreamState, host: ArrayViewD<'_, T>) -> Result<Handle> {
    let len = checked_len("upload", host.shape(), T::DTYPE)?;
    if let Some(elements) = host.as_slice_memory_order() {
        return state.upload(as_bytes(elements), layout_of(&host), T::DTYPE);
    }
    let mut packed = fresh_host_memory(len)?;
    packed.extend(host.iter().copied());
    state.upload(as_bytes::<T>(&packed), Layout::dense(host.shape()), T::DTYPE)
}

impl<T: Element> OffloadArray<T> {
    /// Reads the elements, in logical C order.
    ///
    /// Like every read, it waits for the result, and returns the failure of anything that it was computed from.
    ///
    /// # Errors
    /// That failure, or [`Error::OutOfMemory`] if the host has no room for the elements.
    #[doc(alias("tolist"))]
    #[track_caller]
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut elements = fresh_host_memory::<T>(self.len())?;
        // SAFETY: the vector has room for every element, and a read that succeeds writes them all, as valid values.
        unsafe {
            self.handle.read(elements.as_mut_ptr().cast())?;
            elements.set_len(self.len());
        }
        Ok(elements)
    }

    /// Reads the array into an ndarray. One in Fortran order stays so; any other arrives in C order.
    #[doc(alias("asnumpy"))]
    #[track_caller]
    pub fn to_ndarray(&self) -> Result<ArrayD<T>> {
        let fortran = self.is_fortran_layout();
        let elements = if fortran { self.t().to_vec()? } else { self.to_vec()? };
        ArrayD::from_shape_vec(self.shape().set_f(fortran), elements)
            .map_err(|error| Error::shape("read", self.shape(), error.to_string()))
    }

    /// Reads the array into memory that the caller has: an ndarray of the same shape, or a slice of the same length.
    #[track_caller]
    pub fn copy_to<H: HostDataMut<T> + ?Sized>(&self, host: &mut H) -> Result<()> {
        let mut target = host.elements_mut();
        if target.shape() != self.shape() && !(H::FLAT && target.len() == self.len()) {
            return Err(Error::mismatch("copy between", self.shape(), target.shape(), "they must be equal"));
        }
        let order = if H::FLAT { c_order(self.ndim()) } else { layout_of(&target).axis_order() };
        let source = if order.is_sorted() { self.clone() } else { self.permuted_axes(&order[..]) };
        if !H::FLAT {
            target = target.permuted_axes(&order[..]);
        }
        match target.as_slice_mut() {
            // SAFETY: the slice has as many elements as the array, and a read writes only valid values.
            Some(elements) => unsafe { source.handle.read(elements.as_mut_ptr().cast()) },
            None => source.to_ndarray().map(|elements| target.assign(&elements)),
        }
    }

    /// Reads the only element, such as a whole reduction's. Any other length than 1 is an error.
    #[track_caller]
    pub fn item(&self) -> Result<T> {
        if self.len() != 1 {
            return Err(Error::shape("take the item of", self.shape(), "it must have exactly one element"));
        }
        let mut item = [zeroed()];
        self.copy_to(&mut item)?;
        Ok(item[0])
    }

    /// Reads the element at `index`, which has one entry for each axis.
    #[track_caller]
    pub fn get(&self, index: impl AsRef<[usize]>) -> Result<T> {
        let index = index.as_ref();
        if index.len() != self.ndim() || index.iter().zip(self.shape()).any(|(at, len)| at >= len) {
            return Err(Error::shape("index", self.shape(), format!("it has no element {index:?}")));
        }
        self.rearranged(|layout| index.iter().for_each(|&at| layout.index_axis(0, at))).item()
    }
}
