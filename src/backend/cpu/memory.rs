//! Host memory for the CPU device. It starts zeroed, so that no buffer holds uninitialised bytes.

use std::sync::Arc;

use memmap2::{MmapMut, MmapRaw};

use crate::backend::Memory;

const HUGE_PAGE: usize = 2 << 20;
const CACHE_LINE: usize = 64;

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

/// Asks for huge pages behind an untouched range, which makes its first write several times faster.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(crate) fn advise_huge_pages(start: *mut u8, bytes: usize) {
    #[cfg(target_os = "linux")]
    if let Some(whole) = bytes.checked_sub(start.align_offset(HUGE_PAGE)).filter(|&rest| rest >= HUGE_PAGE) {
        // SAFETY: the advice changes no contents, and the range lies inside the caller's.
        unsafe { libc::madvise(start.add(bytes - whole).cast(), whole / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE) };
    }
}

/// The size of the host's memory, or `usize::MAX` where that is not known.
pub(super) fn physical_bytes() -> usize {
    #[cfg(target_os = "linux")]
    if let (pages @ 1.., size @ 1..) =
        // SAFETY: `sysconf` only reads.
        unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) }
    {
        return (pages as usize).saturating_mul(size as usize);
    }
    usize::MAX
}

/// Copies without bringing the target into the cache, which saves reading it, and spares a device from snooping there.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
pub(crate) unsafe fn copy_past_cache(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: the caller vouches for both ranges.
    unsafe { stream(from, to, bytes) };
    end_streaming();
}

/// As [`copy_past_cache`], for a thread that copies many pieces.
///
/// # Safety
/// As for that, and nothing may touch the target before this thread has called [`end_streaming`].
pub(super) unsafe fn stream(from: *const u8, to: *mut u8, bytes: usize) {
    let head = to.align_offset(CACHE_LINE).min(bytes);
    let end = if cfg!(target_arch = "x86_64") { bytes - (bytes - head) % CACHE_LINE } else { head };
    // SAFETY: all accesses lie in the caller's ranges, and the streamed ones are aligned.
    unsafe {
        to.copy_from_nonoverlapping(from, head);
        #[cfg(target_arch = "x86_64")]
        for line in (head..end).step_by(CACHE_LINE) {
            use std::arch::x86_64::{_mm_loadu_si128, _mm_stream_si128};
            // The hardware does not prefetch across pages.
            super::simd::prefetch(from.wrapping_add(line + 4096));
            for at in [0, 16, 32, 48].map(|part| line + part) {
                _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
            }
        }
        to.add(end).copy_from_nonoverlapping(from.add(end), bytes - end);
    }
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

pub(super) fn end_streaming() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such processor has the instruction.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    };
}
