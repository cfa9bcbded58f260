//! Finds the line of the user's that an operation stems from.

use std::cell::Cell;
use std::marker::PhantomData;
use std::panic::Location;

thread_local! {
    static PINNED: Cell<Option<&'static Location<'static>>> = const { Cell::new(None) };
}

/// `#[track_caller]` does not reach into closures. So an operation that is made of others pins its own caller, and until this
/// is dropped all that the thread records stems from there.
#[must_use]
pub(crate) struct Caller {
    outer: Option<&'static Location<'static>>,
    /// It belongs to its thread.
    thread: PhantomData<*const ()>,
}

impl Caller {
    #[track_caller]
    pub fn pin() -> Self {
        Self { outer: PINNED.replace(Some(Self::location())), thread: PhantomData }
    }

    #[track_caller]
    #[inline]
    pub fn location() -> &'static Location<'static> {
        PINNED.get().unwrap_or(Location::caller())
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        PINNED.set(self.outer);
    }
}
