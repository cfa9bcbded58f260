//! Sorts the keys of 2, 4, 8 or 16 vectors in registers, with a bitonic network.
//!
//! While it works, a key's place counts through the vectors first and then through the lanes. So most steps compare whole
//! vectors, and need no shuffle. Every function here needs the SIMD level of its `V`.

use super::vectors::Vectors;

/// Calls a function once for each constant. Loops over those would not be unrolled, and the vectors would leave the registers.
macro_rules! for_each {
    ($name:ident in $($value:literal),* => $body:expr) => { $({ const $name: usize = $value; $body; })* };
}

/// # Safety
/// `keys` must hold `N` vectors.
#[inline(always)]
pub(super) unsafe fn sort<V: Vectors, const N: usize>(keys: *mut V::Key) {
    // SAFETY: the caller vouches for the keys and the level.
    unsafe {
        let mut vectors = keys.cast::<[V::Vector; N]>().read_unaligned();
        let all = &mut vectors;
        // Batcher's odd-even merges sort each lane.
        for_each!(RUN in 1, 2, 4, 8 => for_each!(GAP in 8, 4, 2, 1 => if const { GAP <= RUN && RUN < N } {
            odd_even::<V, N, RUN, GAP>(all);
        }));
        for_each!(RUN in 1, 2, 4, 8 => if const { RUN < V::LANES } {
            mirror::<V, N, RUN>(all);
            for_each!(GAP in 4, 2, 1 => if const { GAP < RUN } { across_lanes::<V, N, GAP>(all) });
            for_each!(GAP in 8, 4, 2, 1 => if const { GAP < N } { across_vectors::<V, N, GAP>(all) });
        });
        for_each!(ROUND in 1, 2, 4, 8 => if const { ROUND < N } { interleave::<V, N>(all) });
        keys.cast::<[V::Vector; N]>().write_unaligned(vectors);
    }
}

/// One step of merging runs of so many vectors in pairs.
#[inline(always)]
unsafe fn odd_even<V: Vectors, const N: usize, const RUN: usize, const GAP: usize>(all: &mut [V::Vector; N]) {
    for k in 0..N - GAP {
        if (k & GAP == 0) == (GAP == RUN) && k / (2 * RUN) == (k + GAP) / (2 * RUN) {
            // SAFETY: the caller vouches for the level, here and below.
            [all[k], all[k + GAP]] = unsafe { V::in_order(all[k], all[k + GAP]) };
        }
    }
}

/// The first step of merging runs of so many lanes in pairs. It reads the second of each backward.
#[inline(always)]
unsafe fn mirror<V: Vectors, const N: usize, const RUN: usize>(all: &mut [V::Vector; N]) {
    let (opposite, by_half) = (|lane| lane ^ (2 * RUN - 1), |lane| lane + lane / RUN % 2 * V::LANES);
    for k in 0..N / 2 {
        // SAFETY: as above.
        unsafe {
            let [lesser, greater] = V::in_order(all[k], V::pick(all[N - 1 - k], all[N - 1 - k], opposite));
            all[k] = V::pick(lesser, greater, by_half);
            all[N - 1 - k] = V::pick(greater, lesser, |lane| by_half(opposite(lane)));
        }
    }
}

#[inline(always)]
unsafe fn across_lanes<V: Vectors, const N: usize, const GAP: usize>(all: &mut [V::Vector; N]) {
    // Two vectors trade halves, so that the partners of a comparison share a lane. The same trade undoes that.
    let first = |lane| (lane & !GAP) + lane / GAP % 2 * V::LANES;
    for [a, b] in all.as_chunks_mut().0 {
        // SAFETY: as above.
        unsafe {
            let [lesser, greater] = V::in_order(V::pick(*a, *b, first), V::pick(*a, *b, |lane| first(lane) + GAP));
            (*a, *b) = (V::pick(lesser, greater, first), V::pick(lesser, greater, |lane| first(lane) + GAP));
        }
    }
}

#[inline(always)]
unsafe fn across_vectors<V: Vectors, const N: usize, const GAP: usize>(all: &mut [V::Vector; N]) {
    for pair in 0..N / 2 {
        let k = pair / GAP * 2 * GAP + pair % GAP;
        // SAFETY: as above.
        [all[k], all[k + GAP]] = unsafe { V::in_order(all[k], all[k + GAP]) };
    }
}

/// Takes keys from both halves in turn. Each round of that moves one bit of a place from the vector's number to the lane's.
#[inline(always)]
unsafe fn interleave<V: Vectors, const N: usize>(all: &mut [V::Vector; N]) {
    let (old, from) = (*all, |lane| lane / 2 + lane % 2 * V::LANES);
    for k in 0..N / 2 {
        // SAFETY: as above.
        unsafe {
            all[2 * k] = V::pick(old[k], old[k + N / 2], from);
            all[2 * k + 1] = V::pick(old[k], old[k + N / 2], |lane| from(lane) + V::LANES / 2);
        }
    }
}
