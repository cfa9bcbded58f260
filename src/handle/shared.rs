//! What the clones of one array share, and how its memory goes round. Every operation makes an array and drops one, so neither
//! allocates, and a drop is one atomic exchange that takes no lock.
//! Invariant: a [`Shared`] belongs either to its [`Counted`] owners, or to the [`Dropped`] list, or to [`Spares`].

use std::ops::Deref;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize, fence};

/// So many are kept for each stream.
const MAX_SPARES: usize = 64;

/// A value that knows where it goes when its last owner has dropped it.
pub(super) trait Recycled: Sized + Send + Sync + 'static {
    fn dropped(&self) -> &'static Dropped<Self>;

    /// Is called by its last owner.
    #[inline]
    fn leave(&mut self) {}
}

pub(super) struct Shared<T> {
    owners: AtomicUsize,
    /// In the list of dropped ones.
    next: AtomicPtr<Self>,
    pub value: T,
}

impl<T> Shared<T> {
    pub fn new(value: T) -> Box<Self> {
        Box::new(Self { owners: 1.into(), next: AtomicPtr::default(), value })
    }
}

/// As an `Arc`, but the last owner hands the value to its list.
pub(super) struct Counted<T: Recycled>(NonNull<Shared<T>>);

// SAFETY: it gives the access that an `Arc` does, and its value is `Send` and `Sync`.
unsafe impl<T: Recycled> Send for Counted<T> {}
// SAFETY: as above.
unsafe impl<T: Recycled> Sync for Counted<T> {}

impl<T: Recycled> Counted<T> {
    #[inline]
    pub fn new(mut shared: Box<Shared<T>>) -> Self {
        *shared.owners.get_mut() = 1;
        Self(NonNull::from(Box::leak(shared)))
    }

    #[inline]
    fn shared(&self) -> &Shared<T> {
        // SAFETY: it lives while it has an owner.
        unsafe { self.0.as_ref() }
    }

    /// The value, if it has no other owner.
    pub fn get_mut(&mut self) -> Option<&mut T> {
        if self.shared().owners.load(Acquire) != 1 {
            return None;
        }
        // SAFETY: only an owner can make another, and the only one is borrowed.
        Some(unsafe { &mut self.0.as_mut().value })
    }
}

impl<T: Recycled> Deref for Counted<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.shared().value
    }
}

impl<T: Recycled> Clone for Counted<T> {
    #[inline]
    fn clone(&self) -> Self {
        assert!(self.shared().owners.fetch_add(1, Relaxed) < usize::MAX / 2, "an array has too many clones");
        Self(self.0)
    }
}

impl<T: Recycled> Drop for Counted<T> {
    #[inline]
    fn drop(&mut self) {
        let owners = &self.shared().owners;
        if owners.load(Acquire) != 1 {
            if owners.fetch_sub(1, Release) != 1 {
                return;
            }
            fence(Acquire);
        }
        // SAFETY: this is the last owner.
        unsafe { self.0.as_mut() }.value.leave();
        let first = &self.dropped().0;
        let mut next = first.load(Relaxed);
        loop {
            self.shared().next.store(next, Relaxed);
            match first.compare_exchange_weak(next, self.0.as_ptr(), Release, Relaxed) {
                Ok(_) => return,
                Err(other) => next = other,
            }
        }
    }
}

/// The values that have no owner any more, from the latest on.
pub(super) struct Dropped<T>(AtomicPtr<Shared<T>>);

impl<T> Dropped<T> {
    pub fn new() -> Self {
        Self(AtomicPtr::default())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.load(Relaxed).is_null()
    }

    pub fn take(&self) -> impl Iterator<Item = Box<Shared<T>>> {
        let mut next = self.0.swap(null_mut(), Acquire);
        std::iter::from_fn(move || {
            // SAFETY: each came from a box, and the swap has made the whole list this thread's.
            let mut shared = unsafe { Box::from_raw(NonNull::new(next)?.as_ptr()) };
            next = *shared.next.get_mut();
            Some(shared)
        })
    }
}

/// One stream's values that are ready to be used again. They keep the stream alive, so they go with its last array.
pub(super) struct Spares<T> {
    #[allow(clippy::vec_box, reason = "it is the boxes that are reused")]
    spares: Vec<Box<Shared<T>>>,
    in_use: usize,
}

impl<T> Spares<T> {
    pub fn new() -> Self {
        Self { spares: Vec::new(), in_use: 0 }
    }

    /// Notes one more in use. If none is spare, the caller makes it.
    #[inline]
    pub fn take(&mut self) -> Option<Box<Shared<T>>> {
        self.in_use += 1;
        self.spares.pop()
    }

    #[inline]
    pub fn give_back(&mut self, shared: Box<Shared<T>>) {
        self.in_use -= 1;
        if self.in_use == 0 {
            self.spares.clear();
        } else if self.spares.len() < MAX_SPARES {
            self.spares.push(shared);
        }
    }
}
