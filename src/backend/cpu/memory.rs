//! Host memory for the CPU device. It starts zeroed, so that no buffer holds uninitialised bytes.

use std::sync::Arc;

use memmap2::{MmapMut, MmapRaw};

use crate::backend::Memory;
use crate::host::memory::{CACHE_LINE, HUGE_PAGE, advise_huge_pages, physical_bytes, stream};

struct Small {
    start: *mut u8,
    layout: std::alloc::Layout,
}

// SAFETY: it owns its allocation, and the queues order all access to it.
unsafe impl Send for Small {}
// SAFETY: as above.
unsafe impl Sync for Small {}

impl Memory for Small {
    fn raw(&self) -> usize {
        self.start as usize
    }
}

impl Drop for Small {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout. Queued work holds the `Arc`, so none can still use it.
        unsafe { std::alloc::dealloc(self.start, self.layout) };
    }
}

impl Memory for MmapRaw {
    fn raw(&self) -> usize {
        self.as_mut_ptr() as usize
    }
}

pub(super) fn allocate(bytes: usize) -> Option<Arc<dyn Memory>> {
    if bytes < HUGE_PAGE {
        let layout = std::alloc::Layout::from_size_align(bytes.max(1), CACHE_LINE).ok()?;
        // SAFETY: the size is not 0.
        let start = unsafe { std::alloc::alloc_zeroed(layout) };
        return if start.is_null() { None } else { Some(Arc::new(Small { start, layout })) };
    }
    // An overcommitting system may grant more than it has, and kill the process on first use.
    if bytes > physical_bytes() {
        return None;
    }
    let map = MmapRaw::from(MmapMut::map_anon(bytes).ok()?);
    advise_huge_pages(map.as_mut_ptr(), bytes);
    Some(Arc::new(map))
}

/// As [`stream`], with copies of one element of `size` bytes, which is a power of two up to 16.
///
/// # Safety
/// As for that. The target must hold whole elements.
pub(super) unsafe fn stream_copies(element: *const u8, size: usize, to: *mut u8, bytes: usize) {
    const PIECE: usize = 16 * CACHE_LINE;
    let mut copies = [0_u8; PIECE + 16];
    // SAFETY: each piece lies in the caller's range, and starts at the byte of an element that it has there.
    unsafe {
        super::with_bits!(size, T => {
            let element = element.cast::<T>().read_unaligned().to_ne_bytes();
            copies.as_chunks_mut().0.fill(element);
        });
        let head = to.align_offset(CACHE_LINE).min(bytes);
        to.copy_from_nonoverlapping(copies.as_ptr(), head);
        for at in (head..bytes).step_by(PIECE) {
            stream(copies.as_ptr().add(at % size), to.add(at), PIECE.min(bytes - at));
        }
    }
}
