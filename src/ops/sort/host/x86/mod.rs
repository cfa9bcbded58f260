//! A quicksort in vector instructions. It partitions in place, until a network can sort a piece in registers.

mod network;
mod vectors;

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use std::mem::MaybeUninit;
use std::ops::Range;

use self::vectors::{Avx2, Avx512, Vectors};
use super::quicksort::{Key, Sorter, plain_sort, split};

/// A partition reads so many vectors from one end at a time.
const STRIDE: usize = 8;
/// It asks for the keys so many strides further in. Which end it reads next depends on the keys, so the hardware cannot run ahead.
const AHEAD: isize = 4;
/// A network sorts up to so many.
const NETWORK: usize = 2 * STRIDE;

macro_rules! sorter {
    ($V:ident, $($feature:tt),*) => {{
        $(#[target_feature(enable = $feature)])*
        #[inline(never)]
        unsafe fn own_partition<K: Key>(keys: &mut [K], pivot: K) -> usize {
            // SAFETY: the caller vouches for the level and the length.
            unsafe { partition::<$V<K>>(keys, pivot) }
        }

        $(#[target_feature(enable = $feature)])*
        #[inline(never)]
        unsafe fn own_network<K: Key>(keys: *mut K, vectors: usize) {
            // SAFETY: the caller vouches for the level and the keys.
            unsafe {
                match vectors {
                    2 => network::sort::<$V<K>, 2>(keys),
                    4 => network::sort::<$V<K>, 4>(keys),
                    8 => network::sort::<$V<K>, 8>(keys),
                    _ => network::sort::<$V<K>, NETWORK>(keys),
                }
            }
        }

        let sort = |keys: &mut [K]| {
            let level = Level { lanes: $V::<K>::LANES, partition: own_partition, network: own_network };
            level.sort(keys, 0..keys.len(), 2 * keys.len().max(1).ilog2());
        };
        ($(is_x86_feature_detected!($feature))&&*).then_some(Sorter { sort, partition: own_partition })
    }};
}

pub(super) fn sorters<K: Key>() -> impl Iterator<Item = Sorter<K>> {
    [sorter!(Avx512, "avx512f", "popcnt"), sorter!(Avx2, "avx2", "popcnt")].into_iter().flatten()
}

/// It is used only on a processor that has it.
#[derive(Clone, Copy)]
struct Level<K> {
    lanes: usize,
    partition: unsafe fn(&mut [K], K) -> usize,
    network: unsafe fn(*mut K, usize),
}

impl<K: Key> Level<K> {
    /// No key before `own` may be greater than one in it, and none after it less. Bad pivots use up `depth`.
    fn sort(&self, keys: &mut [K], mut own: Range<usize>, mut depth: u32) {
        while own.len() > NETWORK * self.lanes {
            if depth == 0 {
                return plain_sort(&mut keys[own]);
            }
            // SAFETY: there are enough keys.
            let ends = split(&mut keys[own.clone()], |keys, pivot| unsafe { (self.partition)(keys, pivot) });
            depth -= 1;
            self.sort(keys, own.start..own.start + ends[0], depth);
            own.start += ends[1];
        }
        if own.len() < 2 {
            return;
        }
        let window = own.len().next_power_of_two().max(2 * self.lanes);
        let vectors = window >> self.lanes.ilog2();
        if let Some(last) = keys.len().checked_sub(window) {
            // Neighbours that the window takes in stay on their own sides.
            // SAFETY: it lies in the keys.
            unsafe { (self.network)(keys[own.start.min(last)..].as_mut_ptr(), vectors) };
        } else {
            let mut padded = [MaybeUninit::uninit(); NETWORK * 16];
            padded[..window].fill(MaybeUninit::new(K::GREATEST));
            let (padded, own) = (padded.as_mut_ptr().cast::<K>(), &mut keys[own]);
            // SAFETY: the window has been filled, and holds the keys.
            unsafe {
                padded.copy_from_nonoverlapping(own.as_ptr(), own.len());
                (self.network)(padded, vectors);
                padded.copy_to_nonoverlapping(own.as_mut_ptr(), own.len());
            }
        }
    }
}

/// Keys are set aside at both ends. That leaves gaps to write in, and reading next to the smaller gap keeps both open.
///
/// # Safety
/// It needs the SIMD level, and [`NETWORK`] vectors of keys or more.
#[inline(always)]
unsafe fn partition<V: Vectors>(keys: &mut [V::Key], pivot: V::Key) -> usize {
    type Stride<V> = [<V as Vectors>::Vector; STRIDE];
    let (Range { start, end }, stride) = (keys.as_mut_ptr_range(), STRIDE * V::LANES);
    // SAFETY: the gaps `low..from` and `to..high` add up to two strides, and after a read each has a stride or more.
    // At the end one gap is left, with just the room for the keys that have been set aside.
    unsafe {
        let mut aside = MaybeUninit::<[Stride<V>; 3]>::uninit();
        let (aside, pivots) = (aside.as_mut_ptr().cast::<V::Key>(), V::splat(pivot));
        let (mut low, mut from, mut to, mut high) = (start, start.add(stride), end.sub(stride), end);
        aside.copy_from_nonoverlapping(start, stride);
        aside.add(stride).copy_from_nonoverlapping(to, stride);
        while to.offset_from_unsigned(from) >= stride {
            let is_left = from.offset_from_unsigned(low) <= stride;
            let next = std::hint::select_unpredictable(is_left, from, to.sub(stride));
            (from, to) = (from.add(usize::from(is_left) * stride), to.sub(usize::from(!is_left) * stride));
            let ahead = next.wrapping_offset(if is_left { AHEAD } else { -AHEAD } * stride as isize).cast::<i8>();
            for line in 0..size_of::<Stride<V>>() / 64 {
                _mm_prefetch::<_MM_HINT_T0>(ahead.wrapping_add(64 * line));
            }
            for vector in next.cast::<Stride<V>>().read_unaligned() {
                let below = V::part(vector, pivots, low, high);
                (low, high) = (low.add(below), high.sub(V::LANES - below));
            }
        }
        let left = 2 * stride + to.offset_from_unsigned(from);
        // A whole stride is quicker to copy than a part of one.
        aside.add(2 * stride).copy_from_nonoverlapping(from, stride);
        for at in left - left % V::LANES..left {
            let key = aside.add(at).read();
            (*low, *high.sub(1)) = (key, key);
            (low, high) = (low.add(usize::from(key < pivot)), high.sub(usize::from(key >= pivot)));
        }
        for vector in 0..left / V::LANES {
            let below = V::part(aside.cast::<V::Vector>().add(vector).read(), pivots, low, high);
            (low, high) = (low.add(below), high.sub(V::LANES - below));
        }
        low.offset_from_unsigned(start)
    }
}
