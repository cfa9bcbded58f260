//! An array bound to host memory.

use std::fmt;
use std::ops::{Deref, DerefMut};

use super::{Element, HostDataMut, OffloadArray};
use crate::error::{Error, Result};
use crate::stream::Stream;

/// A device array paired with borrowed host memory, made by [`Stream::bind`]. It dereferences to the array.
///
/// The two sides meet only in [`update_host`](Self::update_host) and [`update_device`](Self::update_device).
/// Dropping a mirror copies nothing.
pub struct Mirror<'a, T, H: ?Sized> {
    array: OffloadArray<T>,
    host: &'a mut H,
    stream: Stream,
}

impl Stream {
    /// Copies `host` to the device, and keeps the two together.
    ///
    /// ```
    /// # use offload_array::prelude::*;
    /// let mut host = [1, 2, 3];
    /// let mut bound = Device::best()?.new_stream()?.bind(&mut host)?;
    /// bound *= 5;
    /// bound.update_host()?;
    /// assert_eq!(bound.host(), &[5, 10, 15]);
    /// # Ok::<(), offload_array::Error>(())
    /// ```
    pub fn bind<'a, T: Element, H: HostDataMut<T> + ?Sized>(&self, host: &'a mut H) -> Result<Mirror<'a, T, H>> {
        Ok(Mirror { array: self.array(host)?, host, stream: self.clone() })
    }
}

impl<T: Element, H: HostDataMut<T> + ?Sized> Mirror<'_, T, H> {
    /// The host side.
    pub fn host(&self) -> &H {
        self.host
    }

    /// The host side, to change or replace.
    pub fn host_mut(&mut self) -> &mut H {
        self.host
    }

    /// Copies the device side to the host. The shapes must be equal, and the array still on the bound device.
    #[track_caller]
    pub fn update_host(&mut self) -> Result<()> {
        self.check("update the host")?;
        self.array.copy_to(self.host)
    }

    /// Copies the host side to the device. The shapes must be equal, and the array still on the bound device.
    pub fn update_device(&mut self) -> Result<()> {
        self.check("update the device")?;
        self.array = self.array.stream().array(self.host)?;
        Ok(())
    }

    /// Ends the borrow of the host side, and keeps the array.
    pub fn into_array(self) -> OffloadArray<T> {
        self.array
    }

    fn check(&self, operation: &'static str) -> Result<()> {
        self.stream.state.check_device(operation, self.array.handle.stream())?;
        match self.host.elements().shape() {
            shape if shape == self.array.shape() => Ok(()),
            shape => Err(Error::mismatch("mirror", self.array.shape(), shape, "the device's and the host's differ")),
        }
    }
}

impl<T, H: ?Sized> Deref for Mirror<'_, T, H> {
    type Target = OffloadArray<T>;

    fn deref(&self) -> &OffloadArray<T> {
        &self.array
    }
}

impl<T, H: ?Sized> DerefMut for Mirror<'_, T, H> {
    fn deref_mut(&mut self) -> &mut OffloadArray<T> {
        &mut self.array
    }
}

impl<T: Element, H: ?Sized> fmt::Debug for Mirror<'_, T, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Mirror").field(&self.array).finish()
    }
}
