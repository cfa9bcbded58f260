//! An unstable sort on the host. It uses vector instructions on x86-64, and else the standard library.

use std::cmp::Ordering;

use bytemuck::Pod;
use parking_lot::Mutex;

use crate::dtype::DType;
use crate::host::threads::{self, parallel};

/// Threads share a sort in about so many pieces each, of at least `PIECE` keys.
const PIECES_A_THREAD: usize = 4;
const PIECE: usize = 1 << 12;

/// `i32`, `i64`, or an `f64` that is no NaN. Zeros may lose their signs.
pub(super) trait Key: PartialOrd + Pod + Send + Sync {
    const GREATEST: Self;
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    const DTYPE: DType;

    /// The next greater one, if this is not the greatest.
    fn next(self) -> Self;
}

macro_rules! keys {
    ($($K:ty, $dtype:ident, $greatest:expr, $next:expr;)*) => {$(
        impl Key for $K {
            const GREATEST: Self = $greatest;
            const DTYPE: DType = DType::$dtype;

            fn next(self) -> Self {
                $next(self)
            }
        }
    )*};
}

keys! {
    i32, I32, i32::MAX, |key| key + 1;
    i64, I64, i64::MAX, |key| key + 1;
    f64, F64, f64::INFINITY, f64::next_up;
}

/// The routines of one SIMD level.
#[derive(Clone, Copy)]
pub(super) struct Sorter<K> {
    pub sort: unsafe fn(&mut [K]),
    /// Puts the keys below a pivot first, and tells how many there are. It needs `PIECE` keys or more.
    pub partition: unsafe fn(&mut [K], K) -> usize,
}

impl<K: Key> Sorter<K> {
    /// Those that this processor can run, from the best on.
    fn all() -> impl Iterator<Item = Self> {
        let plain = Self { sort: plain_sort, partition: plain_partition };
        #[cfg(target_arch = "x86_64")]
        return super::x86::sorters().chain([plain]);
        #[cfg(not(target_arch = "x86_64"))]
        std::iter::once(plain)
    }

    pub fn best() -> Self {
        Self::all().next().expect("the plain one needs nothing")
    }

    pub fn sort(self, keys: &mut [K]) {
        // SAFETY: the processor has the level.
        unsafe { (self.sort)(keys) }
    }

    /// The same on all threads. They partition long pieces side by side, in rounds, and then sort the short ones.
    pub fn sort_in_parallel(self, keys: &mut [K]) {
        let wanted = PIECES_A_THREAD * threads::count();
        let (longest, mut pieces) = ((keys.len() / wanted).max(PIECE), vec![keys]);
        for _ in 0..2 * wanted.ilog2() {
            let (long, short) = pieces.into_iter().partition(|piece| piece.len() > longest);
            let next: Mutex<Vec<_>> = Mutex::new(short);
            for_each(long, |piece| {
                // SAFETY: the processor has the level, and the piece is long.
                let [end, start] = split(piece, |keys, pivot| unsafe { (self.partition)(keys, pivot) });
                let (low, high) = piece.split_at_mut(start);
                next.lock().extend([&mut low[..end], high]);
            });
            pieces = next.into_inner();
        }
        pieces.sort_by_key(|piece| piece.len());
        for_each(pieces, |piece| self.sort(piece));
    }
}

/// The threads take the pieces from the last on.
fn for_each<T: Send>(pieces: Vec<T>, task: impl Fn(T) + Sync) {
    let (count, pieces) = (pieces.len(), Mutex::new(pieces));
    let take = || pieces.lock().pop().expect("each task has one");
    parallel(count, &|_| task(take()));
}

pub(super) fn plain_sort<K: Key>(keys: &mut [K]) {
    keys.sort_unstable_by(|a, b| if a < b { Ordering::Less } else { u8::from(a > b).cmp(&0) });
}

fn plain_partition<K: Key>(keys: &mut [K], pivot: K) -> usize {
    (0..keys.len()).fold(0, |below, at| {
        keys.swap(below, at);
        below + usize::from(keys[below] < pivot)
    })
}

/// Partitions nine keys or more. Those before the first place, and those from the second on, are left to sort.
#[inline(always)]
pub(super) fn split<K: Key>(keys: &mut [K], partition: impl Fn(&mut [K], K) -> usize) -> [usize; 2] {
    let in_order = |a: K, b: K| [if a < b { a } else { b }, if a < b { b } else { a }];
    let median = |[a, b, c]: [K; 3]| in_order(in_order(a, b)[0], in_order(in_order(a, b)[1], c)[0])[1];
    let step = keys.len() / 9;
    let third = |first: usize| median([0, 3, 6].map(|k| keys[(first + k) * step + step / 2]));
    let pivot = median([third(0), third(1), third(2)]);
    match partition(keys, pivot) {
        // The pivot is the least key, so all its copies are done with.
        0 => [0, if pivot == K::GREATEST { keys.len() } else { partition(keys, pivot.next()) }],
        below => [below; 2],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each SIMD level that the processor has, though users get only the best.
    fn every_level_agrees<K: Key + std::fmt::Debug>(key: fn(u64) -> K) {
        let patterns: [fn(u64) -> u64; 5] = [
            |k| (k + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_mul(0xbf58_476d_1ce4_e5b9),
            |k| k * k % 7,
            |k| k,
            |k| (k % 50).wrapping_neg(),
            |k| if k % 3 == 0 { k } else { u64::MAX / 2 },
        ];
        for len in (0..300).chain([511, 513, 1000, 3 * PIECE as u64 + 5]) {
            for pattern in patterns {
                let given = Vec::from_iter((0..len).map(|k| key(pattern(k))));
                let mut expected = given.clone();
                expected.sort_by(|a, b| a.partial_cmp(b).unwrap());
                for sorter in Sorter::<K>::all() {
                    let mut keys = given.clone();
                    sorter.sort_in_parallel(&mut keys);
                    assert_eq!(keys, expected);
                }
            }
        }
    }

    #[test]
    fn each_simd_level_sorts_any_length() {
        every_level_agrees(|bits| (bits as i32) ^ (bits >> 63 << 31) as i32);
        every_level_agrees(|bits| bits as i64);
        every_level_agrees(|bits| if bits == u64::MAX / 2 { f64::INFINITY } else { bits as i64 as f64 });
    }
}
