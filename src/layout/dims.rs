//! One number for each axis.

use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;

const INLINE: usize = 4;

/// A `SmallVec` that is built, cloned and compared without a call: each operator does so a dozen times.
#[derive(Debug, Default, Eq)]
pub(crate) struct Dims<T: Copy>(SmallVec<[T; INLINE]>);

impl<T: Copy + Default> Dims<T> {
    #[inline]
    pub fn new() -> Self {
        Self(SmallVec::new())
    }

    #[inline]
    pub fn from_slice(items: &[T]) -> Self {
        items.iter().copied().collect()
    }

    /// Makes it [`filled`](Self::filled), in its own place.
    #[inline(always)]
    pub fn refill(&mut self, item: T, len: usize) {
        #[cold]
        fn on_the_heap<T: Copy + Default>(own: &mut Dims<T>, item: T, len: usize) {
            *own = Dims::filled(item, len);
        }
        if self.0.spilled() || len > INLINE {
            return on_the_heap(self, item, len);
        }
        // The old value owns nothing.
        std::mem::forget(std::mem::replace(&mut self.0, SmallVec::from_buf_and_len([item; INLINE], len)));
    }

    #[inline]
    pub fn filled(item: T, len: usize) -> Self {
        Self(if len <= INLINE {
            SmallVec::from_buf_and_len([item; INLINE], len)
        } else {
            SmallVec::from_elem(item, len)
        })
    }
}

impl Dims<usize> {
    /// Folds the lengths. The usual few need no loop.
    #[inline(always)]
    fn fold(&self, identity: usize, fold: impl Fn(usize, usize) -> usize) -> usize {
        match self[..] {
            [] => identity,
            [a] => a,
            [a, b] => fold(a, b),
            [a, b, c] => fold(fold(a, b), c),
            _ => fold_many(self, identity, &fold),
        }
    }

    #[inline]
    pub fn product(&self) -> usize {
        self.fold(1, |a, b| a * b)
    }

    /// `usize::MAX` if there is none.
    #[inline]
    pub fn shortest(&self) -> usize {
        self.fold(usize::MAX, usize::min)
    }
}

#[inline(never)]
fn fold_many(items: &[usize], identity: usize, fold: impl Fn(usize, usize) -> usize) -> usize {
    items.iter().copied().fold(identity, fold)
}

impl<T: Copy + Default> FromIterator<T> for Dims<T> {
    #[inline(always)]
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let (mut items, mut first) = (items.into_iter(), [T::default(); INLINE]);
        for len in 0..INLINE {
            let Some(item) = items.next() else { return Self(SmallVec::from_buf_and_len(first, len)) };
            first[len] = item;
        }
        let mut all = SmallVec::from_buf(first);
        all.extend(items);
        Self(all)
    }
}

impl<T: Copy + Default> Clone for Dims<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        #[cold]
        fn on_the_heap<T: Copy>(items: &[T]) -> Dims<T> {
            Dims(SmallVec::from_slice(items))
        }
        if self.0.spilled() {
            return on_the_heap(self);
        }
        // SAFETY: its items are `Copy` and lie in the value itself, so it owns nothing that a copy of its bytes would share.
        unsafe { std::ptr::read(self) }
    }

    #[inline(always)]
    fn clone_from(&mut self, other: &Self) {
        #[cold]
        fn on_the_heap<T: Copy + Default>(own: &mut Dims<T>, other: &Dims<T>) {
            *own = other.clone();
        }
        if self.0.spilled() || other.0.spilled() {
            return on_the_heap(self, other);
        }
        // SAFETY: as above, and the old value owns nothing either.
        unsafe { std::ptr::copy_nonoverlapping(other, self, 1) };
    }
}

impl<T: Copy + PartialEq> PartialEq<[T]> for Dims<T> {
    #[inline]
    fn eq(&self, other: &[T]) -> bool {
        match (&self[..], other) {
            ([], []) => true,
            ([a], [b]) => a == b,
            ([a, b], [c, d]) => a == c && b == d,
            (own, other) => own.len() == other.len() && own.iter().zip(other).all(|(a, b)| a == b),
        }
    }
}

impl<T: Copy + PartialEq> PartialEq for Dims<T> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        *self == other[..]
    }
}

impl<T: Copy> Deref for Dims<T> {
    type Target = SmallVec<[T; INLINE]>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T: Copy> DerefMut for Dims<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<'a, T: Copy> IntoIterator for &'a Dims<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    #[inline]
    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}
