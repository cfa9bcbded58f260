//! A thread's working memory, kept from one launch to the next.

use std::cell::RefCell;

/// More than this is given back.
const KEPT_BYTES: usize = 4 << 20;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct CacheLine(#[allow(dead_code, reason = "it is reached through pointers")] [u8; 64]);

thread_local! {
    /// One for each kernel that the thread has had in hand at once.
    static KEPT: RefCell<Vec<Vec<CacheLine>>> = const { RefCell::new(Vec::new()) };
}

/// Initialised bytes of unspecified value, aligned to a cache line.
pub(super) struct Scratch {
    lines: Vec<CacheLine>,
    pub start: *mut u8,
}

impl Scratch {
    pub fn new(bytes: usize) -> Self {
        let mut lines = KEPT.try_with(|kept| kept.borrow_mut().pop()).ok().flatten().unwrap_or_default();
        lines.resize(lines.len().max(bytes / size_of::<CacheLine>() + 1), CacheLine([0; 64]));
        Self { start: lines.as_mut_ptr().cast(), lines }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if size_of_val(&self.lines[..]) <= KEPT_BYTES {
            // This fails only while the thread ends.
            let _ = KEPT.try_with(|kept| kept.borrow_mut().push(std::mem::take(&mut self.lines)));
        }
    }
}
