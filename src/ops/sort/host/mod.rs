//! Stable sorts on the host, through an unstable quicksort.
//!
//! Equal keys can be told apart only if they are zeros or NaNs, so those are put back in their order afterwards. For positions,
//! each key is packed into one integer with its position, and then no two are equal.

mod quicksort;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use bytemuck::{Pod, cast_slice_mut};
use num_traits::{AsPrimitive, PrimInt};

use self::quicksort::{Key, Sorter};
use super::keys::{Keys, Order};
use crate::backend::cpu::vectorised;
use crate::dtype::DType;
use crate::error::Result;
use crate::host::threads::{self, in_shares, parallel, tasks_for};
use crate::runtime::{Allocation, LaunchContext};

/// Short rows are taken about so many keys at a time.
const BATCH: usize = 1 << 11;
/// Threads share a row of this length, unless each has `OWN_ROWS` of its own.
const SHARED_ROW: usize = 1 << 14;
const OWN_ROWS: usize = 4;
/// How many additions the sorting of a key is worth.
const COST: usize = 16;

/// The unsigned integer that holds a key.
trait Bits: PrimInt + Pod + Into<u64> + Send + Sync {}
impl<K: PrimInt + Pod + Into<u64> + Send + Sync> Bits for K {}

/// An integer that the quicksort takes. The functions convert from and to an unsigned one that compares alike.
trait Word: Key + PrimInt {
    fn of(unsigned: u64) -> Self;
    fn unsigned(self) -> u64;
}

macro_rules! words {
    ($($W:ty, $U:ty);*) => {$(
        impl Word for $W {
            #[inline(always)]
            fn of(unsigned: u64) -> Self {
                unsigned as Self ^ Self::MIN
            }

            #[inline(always)]
            fn unsigned(self) -> u64 {
                ((self ^ Self::MIN) as $U).into()
            }
        }
    )*};
}

words!(i32, u32; i64, u64);

#[derive(Clone, Copy)]
struct Job {
    key: DType,
    len: usize,
    /// The type of the positions, if those are wanted.
    positions: Option<DType>,
    /// The tasks that share a pass over a batch.
    tasks: usize,
}

/// Sorts some rows of keys into an output. The last address is of room for a word for each key, unless the output can serve.
type SortBatch = unsafe fn(Job, usize, [usize; 3]);

impl LaunchContext<'_> {
    /// As [`sort`](Self::sort). A row of one-byte or two-byte keys may have at most 2¹⁶.
    pub(super) fn sort_on_host(
        &self,
        key: DType,
        [rows, len]: [usize; 2],
        positions: Option<DType>,
        input: &Allocation,
    ) -> Result<Allocation> {
        let (sort, word): (SortBatch, _) = match (key.size(), positions) {
            (1, None) => (values::<u8, i32>, 4),
            (2, None) => (values::<u16, i32>, 4),
            (4, None) => (values::<u32, i32>, 0),
            (_, None) => (if key == DType::F64 { doubles } else { values::<u64, i64> }, 0),
            (1, _) => (places::<u8, i32>, 4),
            (2, _) => (places::<u16, i32>, 4),
            (4, _) => (places::<u32, i64>, 8),
            _ => (places::<u64, i64>, 8),
        };
        let (total, batch, result) = (rows * len, (BATCH / len).clamp(1, rows) * len, positions.unwrap_or(key));
        let is_shared = len >= SHARED_ROW && rows < OWN_ROWS * threads::count() && threads::count() > 1;
        let workers = if is_shared { 1 } else { threads::count().min(tasks_for(COST * total)) };
        let job = Job { key, len, positions, tasks: if is_shared { tasks_for(4 * len) } else { 1 } };
        let (output, room) = (self.buffer(total, result)?, self.buffer((workers * batch * word).max(1), DType::U8)?);
        let name = format!("{}sort_{key}", if positions.is_some() { "arg" } else { "" }).to_lowercase();
        self.on_host(&name, COST * total, &[(&output, true), (input, false), (&room, true)], move |buffers| {
            let next = AtomicUsize::new(0);
            parallel(workers, &|worker| {
                while let Some(first) = Some(next.fetch_add(batch, Relaxed)).filter(|&first| first < total) {
                    let offsets = [first * result.size(), first * key.size(), worker * batch * word];
                    // SAFETY: the rows and the worker's room lie in their buffers, and no other thread has them.
                    unsafe { sort(job, batch.min(total - first), [0, 1, 2].map(|k| buffers[k] + offsets[k])) };
                }
            });
        })?;
        Ok(output)
    }
}

fn position_bits(len: usize) -> u32 {
    len.next_power_of_two().ilog2()
}

impl Job {
    /// Calls `each` with shares of some elements, and with their numbers. It must be `#[inline(always)]`.
    fn in_shares<T: Send>(self, all: &mut [T], each: impl Fn(&mut [T], Range<usize>) + Sync) {
        let start = all.as_mut_ptr() as usize;
        let task = |own: Range<usize>| {
            // SAFETY: no other thread has this share.
            let share = unsafe { from_raw_parts_mut((start as *mut T).add(own.start), own.len()) };
            vectorised(
                #[inline(always)]
                || each(share, own.clone()),
            );
        };
        if self.tasks == 1 { task(0..all.len()) } else { in_shares(all.len(), self.tasks, &task) }
    }

    /// Fills `to` from the same places of `from`. Tells whether any element was `noted`.
    fn convert<A: Copy + Sync, B: Send>(
        self,
        (from, to): (&[A], &mut [B]),
        change: impl Fn(A) -> B + Copy + Sync,
        noted: impl Fn(A) -> bool + Copy + Sync,
    ) -> bool {
        let any = AtomicBool::new(false);
        self.in_shares(
            to,
            #[inline(always)]
            |to, own| {
                let (change, noted, mut found) = (change, noted, false);
                for (to, &from) in to.iter_mut().zip(&from[own]) {
                    (*to, found) = (change(from), found | noted(from));
                }
                if found {
                    any.store(true, Relaxed);
                }
            },
        );
        any.into_inner()
    }

    fn sort_rows<W: Key>(self, words: &mut [W]) {
        let sorter = Sorter::best();
        for row in words.chunks_mut(self.len) {
            if self.tasks > 1 && row.len() >= SHARED_ROW { sorter.sort_in_parallel(row) } else { sorter.sort(row) }
        }
    }

    /// Gives the sorted rows the input's own zeros and NaNs, in their order.
    fn restore<K: Bits>(self, input: &[K], output: &mut [K]) {
        let order = Keys(self.key).order::<K>();
        let (zero, nan) = (order.of(K::zero()), K::max_value());
        for (input, output) in input.chunks(self.len).zip(output.chunks_mut(self.len)) {
            let (mut zeros, mut nans) = (output.partition_point(|&key| order.of(key) <= zero), output.len());
            for &key in input.iter().rev().filter(|&&key| key.is_zero() | order.is_lost(key)) {
                let end = if order.of(key) == nan { &mut nans } else { &mut zeros };
                *end -= 1;
                output[*end] = key;
            }
        }
    }
}

/// # Safety
/// The addresses must be those of a [`SortBatch`] of so many keys.
unsafe fn values<K: Bits, W: Word>(job: Job, count: usize, [output, input, room]: [usize; 3])
where
    u64: AsPrimitive<K>,
{
    let (order, is_narrow) = (Keys(job.key).order::<K>(), size_of::<K>() < size_of::<W>());
    // SAFETY: the caller vouches for all three. The output is borrowed a second time only if the words do not lie there.
    let (input, words, narrow) = unsafe {
        let words = from_raw_parts_mut(if is_narrow { room } else { output } as *mut W, count);
        (
            from_raw_parts(input as *const K, count),
            words,
            is_narrow.then(|| from_raw_parts_mut(output as *mut K, count)),
        )
    };
    let has_lost = job.convert((input, words), move |key| W::of(order.of(key).into()), move |key| order.is_lost(key));
    job.sort_rows(words);
    let key = move |word: W| order.key(word.unsigned().as_());
    let output = if let Some(output) = narrow {
        job.convert((words, output), key, |_| false);
        output
    } else if job.key.is_signed_integer() {
        cast_slice_mut(words)
    } else {
        job.in_shares(
            words,
            #[inline(always)]
            |words, _| words.iter_mut().for_each(move |word| *word = bytemuck::cast(key(*word))),
        );
        cast_slice_mut(words)
    };
    if has_lost {
        job.restore(input, output);
    }
}

/// As [`values`]. AVX2 has a minimum of `f64`s, but none of 64-bit integers.
unsafe fn doubles(job: Job, count: usize, [output, input, _]: [usize; 3]) {
    // SAFETY: the caller vouches for both.
    let (input, output) =
        unsafe { (from_raw_parts(input as *const u64, count), from_raw_parts_mut(output as *mut f64, count)) };
    let order = Keys(DType::F64).order::<u64>();
    let number = |bits| if f64::from_bits(bits).is_nan() { f64::INFINITY } else { f64::from_bits(bits) };
    let has_lost = job.convert((input, output), number, move |bits| order.is_lost(bits));
    job.sort_rows(output);
    if has_lost {
        job.restore(input, cast_slice_mut(output));
    }
}

/// As [`values`], for positions.
unsafe fn places<K: Bits, W: Word>(job: Job, count: usize, [output, input, room]: [usize; 3]) {
    // SAFETY: the caller vouches for both.
    let (input, words) =
        unsafe { (from_raw_parts(input as *const K, count), from_raw_parts_mut(room as *mut W, count)) };
    let (order, bits) = (Keys(job.key).order::<K>(), position_bits(job.len));
    for (keys, words) in input.chunks(job.len).zip(words.chunks_mut(job.len)) {
        Row { job, keys, order, bits }.sort::<W, true>(words);
    }
    let (place, never) = (move |word: W| word.unsigned() & ((1 << bits) - 1), |_| false);
    // SAFETY: the caller vouches for the output.
    unsafe {
        match job.positions {
            Some(DType::U32) => {
                job.convert((words, from_raw_parts_mut(output as _, count)), move |word| place(word) as u32, never)
            }
            _ => job.convert((words, from_raw_parts_mut(output as _, count)), place, never),
        }
    };
}

/// A row whose positions are sorted. A word has one in its lowest `bits`, and above those as much of its key as fits.
#[derive(Clone, Copy)]
struct Row<'a, K> {
    job: Job,
    keys: &'a [K],
    order: Order<K>,
    bits: u32,
}

impl<K: Bits> Row<'_, K> {
    /// Visits each of a share of the words with its position and its key's order. A whole row's words need hold nothing yet.
    #[inline(always)]
    fn visit<W: Word, const IS_WHOLE: bool>(
        self,
        words: &mut [W],
        own: Range<usize>,
        mut each: impl FnMut(&mut W, u64, u64),
    ) {
        if IS_WHOLE {
            for ((word, place), &key) in words.iter_mut().zip(own.clone()).zip(&self.keys[own]) {
                each(word, place as u64, self.order.of(key).into());
            }
        } else {
            for word in words {
                let place = word.unsigned() & ((1 << self.bits) - 1);
                each(word, place, self.order.of(self.keys[place as usize]).into());
            }
        }
    }

    /// The least and the greatest order.
    fn bounds<W: Word, const IS_WHOLE: bool>(self, words: &mut [W]) -> [u64; 2] {
        let bounds = [u64::MAX, 0].map(AtomicU64::new);
        self.job.in_shares(
            words,
            #[inline(always)]
            |words, own| {
                let (mut least, mut greatest) = (u64::MAX, 0);
                self.visit::<W, IS_WHOLE>(words, own, |_, _, order| {
                    (least, greatest) = (least.min(order), greatest.max(order))
                });
                bounds[0].fetch_min(least, Relaxed);
                bounds[1].fetch_max(greatest, Relaxed);
            },
        );
        bounds.map(AtomicU64::into_inner)
    }

    /// Sorts by the keys' highest bits that differ, and then each run in which those agree by the rest.
    fn sort<W: Word, const IS_WHOLE: bool>(self, words: &mut [W]) {
        let (bits, room, widest) = (self.bits, 8 * size_of::<W>() as u32 - self.bits, K::max_value().into());
        // Floats differ in their highest bits anyway.
        let is_known = widest.ilog2() < room || IS_WHOLE && self.job.key.is_float();
        let [least, greatest] = if is_known { [0, widest] } else { self.bounds::<W, IS_WHOLE>(words) };
        if least == greatest && !IS_WHOLE {
            return;
        }
        let dropped = (u64::BITS - (greatest - least).leading_zeros()).saturating_sub(room);
        self.job.in_shares(
            words,
            #[inline(always)]
            move |words, own| {
                let (least, dropped, bits) = (least, dropped, bits);
                self.visit::<W, IS_WHOLE>(words, own, |word, place, order| {
                    *word = W::of((order - least) >> dropped << bits | place)
                });
            },
        );
        self.job.sort_rows(words);
        if dropped > 0 {
            for run in words.chunk_by_mut(|&a, &b| (a ^ b) >> bits as usize == W::zero()).filter(|run| run.len() > 1) {
                let tasks = if run.len() >= SHARED_ROW { self.job.tasks } else { 1 };
                Self { job: Job { tasks, ..self.job }, ..self }.sort::<W, false>(run);
            }
        }
    }
}
