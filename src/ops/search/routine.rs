//! Lists the true elements of a short mask in one launch.

use crate::dtype::DType;
use crate::error::Result;
use crate::ops::scan::routine::GROUP_SCAN;
use crate::runtime::{Allocation, LaunchContext, Template};

const COMPACT: &str = include_str!("../../../device-kernels/compact.h");

/// Up to this length, one group or thread is quicker than the launches of a scan.
pub(super) const SHORT_MASK: usize = 1 << 15;

impl LaunchContext<'_> {
    /// Gives `len + 1` elements of `u32`. They start with the numbers of the true elements, and the last is their count.
    pub(super) fn compact(&self, len: usize, mask: &Allocation) -> Result<Allocation> {
        let (name, numbers) = ("compact", self.buffer(len + 1, DType::U32)?);
        let uses = [(&numbers, true), (mask, false)];
        if self.is_host() {
            // SAFETY: the buffers have these lengths, and are apart.
            self.on_host(name, len, &uses, move |buffers| unsafe { twin(buffers[0] as _, buffers[1] as _, len) })?;
        } else {
            let template = Template::new(name.into(), self.items(), SHORT_MASK)
                .of_element(DType::U32)
                .define("combine", "plus")
                .define("IDENTITY", 0)
                .include(GROUP_SCAN)
                .include(COMPACT);
            // SAFETY: as above.
            unsafe { self.launch(template, 1, (&uses, None), &[("len", len)]) }?;
        }
        Ok(numbers)
    }
}

/// # Safety
/// The mask must have `len` elements, and the numbers one more.
unsafe fn twin(numbers: *mut u32, mask: *const u8, len: usize) {
    let mut count = 0;
    // SAFETY: the count never passes the number of the elements that have been read.
    unsafe {
        for at in 0..len {
            numbers.add(count).write(at as u32);
            count += usize::from(mask.add(at).read() != 0);
        }
        numbers.add(len).write(count as u32);
    }
}
