//! Device memory without a type.

use std::fmt;
use std::ops::Range;

use ndarray::s;

use crate::array::{Element, IntoShape, Number, OffloadArray, as_bytes, lengths_and_order};
use crate::error::{Error, Result};
use crate::failure::PendingChecks;
use crate::layout::{Layout, checked_len};
use crate::stream::Stream;

/// A block of bytes on a device. Made by [`Stream::allocate`], and passed to [`Stream::invoke`] as a pointer of any type.
///
/// Its copies run on its stream, in order with all other uses. Offsets count bytes, and a range that does not fit is
/// an error.
///
/// ```
/// # use offload_array::prelude::*;
/// let mut block = Device::best()?.new_stream()?.allocate(16)?;
/// block.write(0, &[1.5_f32, 2.5])?;
/// block.copy_within(0..8, 8)?;
/// assert_eq!(block.into_array::<f32>([2, 2])?.to_vec()?, [1.5, 2.5, 1.5, 2.5]);
/// # Ok::<(), offload_array::Error>(())
/// ```
pub struct RawBuffer {
    pub(super) bytes: OffloadArray<u8>,
}

impl Stream {
    /// A block of unspecified bytes, aligned for any element type.
    pub fn allocate(&self, bytes: usize) -> Result<RawBuffer> {
        self.empty(bytes).map(|bytes| RawBuffer { bytes })
    }
}

impl RawBuffer {
    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The stream that its copies run on.
    pub fn stream(&self) -> Stream {
        self.bytes.stream()
    }

    /// Copies host values to the bytes from `offset` on. The host's memory is free again when this returns.
    pub fn write<T: Element>(&mut self, offset: usize, from: &[T]) -> Result<()> {
        self.range("write raw memory", offset, size_of_val(from))?;
        let state = self.bytes.handle.stream().clone();
        state.engine().runtime.check_can_wait()?;
        if size_of_val(from) == self.len() {
            // As for an array, that clears a failure.
            self.bytes = match self.bytes.eval() {
                Ok(()) => OffloadArray::new(self.bytes.handle.reissued(&state, PendingChecks::default())),
                Err(_) => self.stream().empty(self.len())?,
            };
        }
        match self.bytes.handle.lend_mut()? {
            Some(allocation) if !from.is_empty() => {
                state.engine().runtime.upload(state.timeline(), &allocation, offset, as_bytes(from))
            }
            _ => Ok(()),
        }
    }

    /// Waits for the bytes from `offset` on, and fills `to` with them.
    pub fn read<T: Number>(&self, offset: usize, to: &mut [T]) -> Result<()> {
        let part = self.bytes.slice(s![self.range("read raw memory", offset, size_of_val(to))?]);
        // SAFETY: `to` has as many bytes as the part, and any bytes are a number.
        unsafe { part.handle.read(to.as_mut_ptr().cast()) }
    }

    /// Copies a range of another block of the same device to the bytes from `offset` on.
    pub fn copy_from(&mut self, offset: usize, source: &Self, range: Range<usize>) -> Result<()> {
        let part = source.part(range)?;
        self.place(offset, part)
    }

    /// Copies a range of its own bytes to those from `offset` on. The two may overlap.
    pub fn copy_within(&mut self, range: Range<usize>, offset: usize) -> Result<()> {
        let part = self.part(range)?;
        self.place(offset, part)
    }

    /// The bytes as an array of exactly their size, without a copy. Any byte other than 0 becomes `true`.
    pub fn into_array<T: Element>(mut self, shape: impl IntoShape) -> Result<OffloadArray<T>> {
        let (shape, order) = lengths_and_order(shape);
        let (bytes, stream) = (checked_len("make", &shape, T::DTYPE)? * size_of::<T>(), self.stream());
        if bytes != self.len() {
            let reason = format!("as {} it has {bytes} bytes, and the raw memory has {}", T::DTYPE, self.len());
            return Err(Error::shape("make", &shape, reason));
        }
        stream.state.engine().runtime.check_type(T::DTYPE)?;
        match self.bytes.handle.lend_mut()? {
            Some(_) => {
                self.bytes.handle.reinterpreted(T::DTYPE, Layout::dense_in(&shape, &order)).map(OffloadArray::new)
            }
            None => stream.empty(&shape[..]),
        }
    }

    fn range(&self, operation: &'static str, offset: usize, bytes: usize) -> Result<Range<usize>> {
        let end = offset.checked_add(bytes).filter(|&end| end <= self.len());
        let refuse = || {
            Error::argument(
                operation,
                format!("{bytes} bytes from offset {offset} do not fit a block of {}", self.len()),
            )
        };
        end.map(|end| offset..end).ok_or_else(refuse)
    }

    fn part(&self, range: Range<usize>) -> Result<OffloadArray<u8>> {
        let backward = || Error::argument("copy from raw memory", format!("the range {range:?} ends before it starts"));
        let bytes = range.end.checked_sub(range.start).ok_or_else(backward)?;
        Ok(self.bytes.slice(s![self.range("copy from raw memory", range.start, bytes)?]))
    }

    fn place(&mut self, offset: usize, part: OffloadArray<u8>) -> Result<()> {
        let range = self.range("copy to raw memory", offset, part.len())?;
        self.bytes.try_slice_assign(s![range], part)?;
        self.bytes.eval()
    }
}

impl fmt::Debug for RawBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RawBuffer of {} bytes on {}", self.len(), self.bytes.device())
    }
}
