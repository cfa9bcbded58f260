//! Host memory that a device can reach directly.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use super::Element;
use crate::error::Result;
use crate::layout::checked_len;
use crate::runtime::Pinned;
use crate::stream::Device;

/// A slice in page-locked host memory, made by [`Device::pinned`].
///
/// Copies between it (or any part of it) and its device run at the full speed of the link, with no staging.
pub struct PinnedBuffer<T> {
    memory: Pinned,
    len: usize,
    element: PhantomData<T>,
}

impl Device {
    /// Allocates `len` zeros in page-locked host memory. That is slow, so keep the buffer and reuse it.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let device = Device::best()?;
    /// let mut buffer = device.pinned::<f32>(1000)?;
    /// buffer.fill(2.0);
    /// let x = device.new_stream()?.array(&buffer)?;
    /// (&x * &x).copy_to(&mut buffer)?;
    /// assert_eq!(buffer[999], 4.0);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    pub fn pinned<T: Element>(&self, len: usize) -> Result<PinnedBuffer<T>> {
        checked_len("pin", &[len], T::DTYPE)?;
        Ok(PinnedBuffer { memory: self.engine.runtime.pin(len * size_of::<T>())?, len, element: PhantomData })
    }
}

impl<T: Element> Deref for PinnedBuffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the memory is aligned, holds `len` elements and started as zeros. No copy outlives its borrow.
        unsafe { std::slice::from_raw_parts(self.memory.address().cast(), self.len) }
    }
}

impl<T: Element> DerefMut for PinnedBuffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and this buffer is the memory's only owner.
        unsafe { std::slice::from_raw_parts_mut(self.memory.address().cast(), self.len) }
    }
}

impl<T: Element> fmt::Debug for PinnedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PinnedBuffer<{}> of length {}", T::DTYPE, self.len)
    }
}
