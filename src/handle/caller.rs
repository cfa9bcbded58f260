//! Finds the line of the user's that an operation stems from, and whether that is in the body of a loop on the device.

use std::cell::Cell;
use std::marker::PhantomData;
use std::panic::Location;

use crate::error::{Error, Result};

thread_local! {
    static PINNED: Cell<Option<&'static Location<'static>>> = const { Cell::new(None) };
    /// How often the thread has done what a body must not.
    static HOST_CALLS: Cell<u64> = const { Cell::new(0) };
    /// The call of the innermost loop whose body the thread is tracing.
    pub(super) static LOOP: Cell<Option<&'static Location<'static>>> = const { Cell::new(None) };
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
        Self::pin_at(Some(Self::location()))
    }

    /// Pins another line, or with `None` lets each operation find its own.
    pub fn pin_at(place: Option<&'static Location<'static>>) -> Self {
        Self { outer: PINNED.replace(place), thread: PhantomData }
    }

    #[track_caller]
    #[inline]
    pub fn location() -> &'static Location<'static> {
        PINNED.get().unwrap_or(Location::caller())
    }

    #[inline]
    pub fn is_in_a_body() -> bool {
        LOOP.get().is_some()
    }

    /// Refuses what the host would have to do at each step of a loop on the device.
    #[track_caller]
    #[inline]
    pub fn check_outside_bodies(action: &str) -> Result<()> {
        Self::note_a_host_call();
        let Some(start) = LOOP.get() else { return Ok(()) };
        let reason = format!("this call {action}, but the body of the loop at {start} runs without the host");
        Err(Error::Loop { place: Self::location(), reason })
    }

    /// Counts a call that a loop on the device would not repeat.
    #[inline]
    pub fn note_a_host_call() {
        HOST_CALLS.set(HOST_CALLS.get() + 1);
    }

    /// Does some work, and tells whether that has made any such call.
    pub fn needs_the_host<R>(work: impl FnOnce() -> R) -> (R, bool) {
        let (before, result) = (HOST_CALLS.get(), work());
        (result, HOST_CALLS.get() != before)
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        PINNED.set(self.outer);
    }
}
