//! Huge pages, and copies that bypass the cache.

pub(crate) const HUGE_PAGE: usize = 2 << 20;
pub(crate) const CACHE_LINE: usize = 64;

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
pub(crate) fn physical_bytes() -> usize {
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
pub(crate) unsafe fn stream(from: *const u8, to: *mut u8, bytes: usize) {
    let head = to.align_offset(CACHE_LINE).min(bytes);
    let end = if cfg!(target_arch = "x86_64") { bytes - (bytes - head) % CACHE_LINE } else { head };
    // SAFETY: all accesses lie in the caller's ranges, and the streamed ones are aligned.
    unsafe {
        to.copy_from_nonoverlapping(from, head);
        #[cfg(target_arch = "x86_64")]
        for line in (head..end).step_by(CACHE_LINE) {
            use std::arch::x86_64::{_mm_loadu_si128, _mm_stream_si128};
            // The hardware does not prefetch across pages.
            prefetch(from.wrapping_add(line + 4096));
            for at in [0, 16, 32, 48].map(|part| line + part) {
                _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
            }
        }
        to.add(end).copy_from_nonoverlapping(from.add(end), bytes - end);
    }
}

pub(crate) fn end_streaming() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such processor has the instruction.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    };
}

/// Asks for a cache line, which need not exist.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(crate) fn prefetch(line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(line.cast());
    };
}
