//! Selection by rank on the host.

use std::ops::Range;
use std::slice::from_raw_parts_mut;

use num_traits::PrimInt;
use parking_lot::Mutex;

use super::network::Network;
use super::routine::Selection;
use crate::backend::cpu::vectorised;
use crate::error::Result;
use crate::host::threads::{self, in_shares, parallel, tasks_for};
use crate::layout::{Layout, share};
use crate::ops::sort::keys::{Keys, Order};
use crate::runtime::{LaunchContext, Use};

/// So many short rows go through the network side by side.
const LANES: usize = 32;
/// From this length on, a sample of `SAMPLE` keys first gives bounds, and only the keys between those are kept.
const SAMPLED: usize = 1 << 16;
const SAMPLE: usize = 1 << 12;
/// The bounds are so many of the sample's ranks to each side: four standard deviations, or more.
const MARGIN: usize = 128;

pub(super) struct Job {
    pub selection: Selection,
    /// Where each row starts, and where its keys lie from there.
    pub starts: Layout,
    pub row: Layout,
    /// For short rows.
    pub steps: Option<Network>,
}

/// `uses` are the output, the input and the ranks.
pub(super) fn run(context: &LaunchContext<'_>, job: Job, uses: [Use<'_>; 3]) -> Result<()> {
    let (key, rows, len) = (job.selection.key, job.starts.len(), job.row.len());
    let (name, work) = (format!("select_{key}"), rows.saturating_mul(16 * len));
    // Threads share one very long row, and else each takes rows of its own.
    let workers =
        if len >= SAMPLED && rows < threads::count() { 1 } else { threads::count().min(tasks_for(work)).min(rows) };
    let scratch = context.buffer(if job.steps.is_some() { 1 } else { workers * len }, key)?;
    let twin = match key.size() {
        1 => select::<u8>,
        2 => select::<u16>,
        4 => select::<u32>,
        _ => select::<u64>,
    };
    // SAFETY: these are the buffers, in that order.
    context.on_host(&name, work, &[uses[0], uses[1], uses[2], (&scratch, true)], move |buffers| unsafe {
        twin(&job, workers, buffers)
    })
}

/// # Safety
/// The buffers must be those of [`run`], and then room for a row for each worker. `K` has the size of a key.
unsafe fn select<K: PrimInt + Send + Sync>(job: &Job, workers: usize, buffers: &[usize]) {
    let (rows, len, all) =
        (job.starts.len(), job.row.len(), Rows::<K> { job, buffers, order: Keys(job.selection.key).order() });
    if let Some(steps) = &job.steps {
        let offsets = Vec::from_iter((0..len).map(|k| job.row.offset_of(k)));
        return in_shares(rows, tasks_for(rows.saturating_mul(steps.len() + len)), &|own| {
            all.by_network(own, steps, &offsets)
        });
    }
    parallel(workers, &|worker| {
        // SAFETY: this part of the scratch memory is this worker's alone.
        let keys = unsafe { from_raw_parts_mut((buffers[3] as *mut K).add(worker * len), len) };
        share(rows, worker, workers)
            .for_each(|row| all.by_partition(row, keys, if workers == 1 { tasks_for(4 * len) } else { 1 }));
    });
}

/// Calls `visit` for each run of a layout's elements along its last axis: with their numbers, the first's offset, and the stride.
#[inline(always)]
fn for_each_run(
    layout: &Layout,
    Range { mut start, end }: Range<usize>,
    mut visit: impl FnMut(Range<usize>, usize, isize),
) {
    let (len, stride) = layout.axes().next_back().unwrap_or((1, 1));
    while start < end {
        let stop = end.min(start + len - start % len);
        visit(start..stop, layout.offset_of(start), stride);
        start = stop;
    }
}

/// The buffers of a job, whose offsets are all valid. No two threads are given one row.
#[derive(Clone, Copy)]
struct Rows<'a, K> {
    job: &'a Job,
    buffers: &'a [usize],
    order: Order<K>,
}

impl<K: PrimInt + Send + Sync> Rows<'_, K> {
    /// Fills `orders` from a run of the input's keys.
    #[inline(always)]
    fn load(self, orders: &mut [K], offset: usize, stride: isize) {
        let (first, order) = ((self.buffers[1] as *const K).wrapping_add(offset), self.order);
        // SAFETY: the run lies in the input. The first loop can use SIMD.
        unsafe {
            match stride {
                1 => orders.iter_mut().enumerate().for_each(
                    #[inline(always)]
                    |(k, own)| *own = order.of(*first.add(k)),
                ),
                _ => (0..).zip(orders).for_each(
                    #[inline(always)]
                    |(k, own)| *own = order.of(*first.offset(k * stride)),
                ),
            }
        }
    }

    #[inline(always)]
    fn rank(self, row: usize) -> usize {
        // SAFETY: without a rank in the selection, the buffer has one for each row.
        self.job.selection.rank.unwrap_or_else(|| unsafe { *(self.buffers[2] as *const i64).add(row) as usize })
    }

    /// Stores a row's result in the output's row that starts at `start`. `top` is the row's greatest order.
    #[inline(always)]
    fn store(self, [start, row]: [usize; 2], found: K, top: K) {
        let Selection { key, rank, .. } = self.job.selection;
        let found = if key.is_float() && rank.is_some() && top == K::max_value() { top } else { found };
        // SAFETY: the output has each place of each row.
        unsafe { *(self.buffers[0] as *mut K).add(start + row) = self.order.key(found) };
    }

    fn by_network(self, own: Range<usize>, steps: &Network, offsets: &[usize]) {
        let (mut keys, rows) = (vec![[K::zero(); LANES]; offsets.len()], self.job.starts.len());
        for_each_run(&self.job.starts, own, |run, start, stride| {
            vectorised(
                #[inline(always)]
                || {
                    for first in run.clone().step_by(LANES) {
                        let (count, mut top) = (LANES.min(run.end - first), [K::zero(); LANES]);
                        let start = start.wrapping_add_signed((first - run.start) as isize * stride);
                        for (keys, &offset) in keys.iter_mut().zip(offsets) {
                            match count {
                                LANES => self.load(keys, start.wrapping_add(offset), stride),
                                _ => self.load(&mut keys[..count], start.wrapping_add(offset), stride),
                            }
                            (0..LANES).for_each(
                                #[inline(always)]
                                |k| top[k] = top[k].max(keys[k]),
                            );
                        }
                        for &[i, j] in steps {
                            let (mut low, mut high) = (keys[i], keys[j]);
                            (0..LANES).for_each(
                                #[inline(always)]
                                |k| (low[k], high[k]) = (low[k].min(high[k]), low[k].max(high[k])),
                            );
                            (keys[i], keys[j]) = (low, high);
                        }
                        for place in 0..self.job.selection.width {
                            for k in 0..count {
                                let found = keys[(self.rank(first + k) + place).min(offsets.len() - 1)][k];
                                self.store([place * rows, first + k], found, top[k]);
                            }
                        }
                    }
                },
            );
        });
    }

    /// `keys` has room for the row, which is read in so many shares.
    fn by_partition(self, row: usize, keys: &mut [K], shares: usize) {
        let (len, start, rank) = (keys.len(), self.job.starts.offset_of(row), self.rank(row));
        let ranks = [rank, (rank + self.job.selection.width - 1).min(len - 1)];
        let everything = [K::zero(), K::max_value()];
        let bounds = if len >= SAMPLED { self.bounds(start, rank, keys) } else { everything };
        let mut found = self.keep(start, bounds, keys, shares);
        if ranks[0] < found.below || ranks[1] >= found.below + found.kept {
            found = self.keep(start, everything, keys, shares);
        }
        let (_, &mut first, above) = keys[..found.kept].select_nth_unstable(rank - found.below);
        self.store([0, row], first, found.top);
        if self.job.selection.width > 1 {
            self.store([self.job.starts.len(), row], above.iter().copied().min().unwrap_or(first), found.top);
        }
    }

    /// Orders that very likely enclose the one of this rank.
    fn bounds(self, start: usize, rank: usize, keys: &mut [K]) -> [K; 2] {
        let (len, sample) = (keys.len(), &mut keys[..SAMPLE]);
        for (k, own) in (0_u64..).zip(sample.chunks_mut(1)) {
            // Multiples of the golden ratio are spread evenly, and follow no period of the data.
            let place = (u128::from(k.wrapping_mul(0x9e37_79b9_7f4a_7c15)) * len as u128) >> 64;
            self.load(own, start.wrapping_add(self.job.row.offset_of(place as usize)), 1);
        }
        let middle = (rank as u128 * SAMPLE as u128 / len as u128) as usize;
        let mut at = |place: Option<usize>, otherwise: K| {
            place.filter(|&place| place < SAMPLE).map_or(otherwise, |place| *sample.select_nth_unstable(place).1)
        };
        [at(middle.checked_sub(MARGIN), K::zero()), at(Some(middle + MARGIN), K::max_value())]
    }

    /// Puts the orders of a row that are within some bounds at the start of `keys`.
    fn keep(self, start: usize, bounds: [K; 2], keys: &mut [K], shares: usize) -> Kept<K> {
        let len = keys.len();
        if shares == 1 {
            return self.keep_share(start, 0..len, bounds, keys);
        }
        let size = len.div_ceil(shares);
        let parts = Vec::from_iter(keys.chunks_mut(size).map(|keys| Mutex::new((keys, None))));
        parallel(parts.len(), &|number| {
            let (keys, found) = &mut *parts[number].lock();
            *found = Some(self.keep_share(start, number * size..number * size + keys.len(), bounds, keys));
        });
        let found = Vec::from_iter(parts.into_iter().filter_map(|part| part.into_inner().1));
        (0..).zip(found).fold(Kept { below: 0, kept: 0, top: K::zero() }, |all, (number, own)| {
            keys.copy_within(number * size..number * size + own.kept, all.kept);
            Kept { below: all.below + own.below, kept: all.kept + own.kept, top: all.top.max(own.top) }
        })
    }

    fn keep_share(self, start: usize, own: Range<usize>, [low, high]: [K; 2], keys: &mut [K]) -> Kept<K> {
        /// So many keys are loaded at once, behind those that have been kept.
        const BLOCK: usize = 1024;
        let (mut below, mut kept, mut top) = (0, 0, K::zero());
        for_each_run(&self.job.row, own, |run, offset, stride| {
            vectorised(
                #[inline(always)]
                || {
                    for done in (0..run.len()).step_by(BLOCK) {
                        let block = &mut keys[kept..][..BLOCK.min(run.len() - done)];
                        self.load(
                            block,
                            start.wrapping_add(offset).wrapping_add_signed(done as isize * stride),
                            stride,
                        );
                        top = block.iter().fold(
                            top,
                            #[inline(always)]
                            |top, &own| top.max(own),
                        );
                        if [low, high] == [K::zero(), K::max_value()] {
                            kept += block.len();
                            continue;
                        }
                        below += block.iter().fold(
                            0_u32,
                            #[inline(always)]
                            |count, &own| count + u32::from(own < low),
                        ) as usize;
                        let mut count = 0;
                        for k in 0..block.len() {
                            let own = block[k];
                            block[count] = own;
                            count += usize::from((low <= own) & (own <= high));
                        }
                        kept += count;
                    }
                },
            );
        });
        Kept { below, kept, top }
    }
}

/// How many of a row's orders are below some bounds and within them, and the greatest of all.
struct Kept<K> {
    below: usize,
    kept: usize,
    top: K,
}
