//! Lets consecutive kernels on large arrays share one pass over memory. It only orders their points, so it changes no bit.
//!
//! A kernel's *rows* are the indices of its first axis. A thread takes a *tile*: a range of rows of each kernel, which shrinks from one
//! kernel to the next by what that needs of its neighbours. It goes through the tile in waves, each kernel a *band* of rows behind
//! the one before, while those are in its cache. The *seams* between the tiles are computed afterwards, a kernel at a time.
//! Invariant: of two rows that touch the same bytes, one by writing, that of the earlier kernel has ended before the other starts.

use std::ops::Range;

use smallvec::SmallVec;

use crate::layout::share;

/// A pass starts only with a kernel of so many points.
pub(super) const SWEEP_POINTS: u64 = 1 << 17;
/// A band has at least so many points.
const BAND_POINTS: usize = 1 << 13;
/// What a thread may have in flight: about its own cache. The common one is little faster than memory.
const OWN_CACHE: usize = 1 << 20;
/// Whether the threads' caches hold all arrays is known after so many sweeps.
const SHALLOW: usize = 4;
/// A deeper pass would spare little more, and its order cost more to find.
const MAX_SWEEPS: usize = 16;
const MAX_KERNELS: usize = 48;
/// A kernel is a *sweep* if it has at least one in so many of the first one's points. The others write edges.
const EDGE_SHARE: usize = 8;
/// Views of one buffer count as one if they are within so many rows or bytes.
const NEAR_ROWS: isize = 16;
const NEAR_BYTES: isize = 1024;
/// A thread gets several tiles, which evens out the threads' speeds, while the last kernel's seams stay below one in so many rows.
const TILES_A_THREAD: usize = 4;
const SEAM_SHARE: f64 = 16.0;

/// What a kernel's rows read or write of a buffer, in bytes.
#[derive(Clone, Debug)]
pub(super) struct Touch {
    pub buffer: usize,
    pub is_written: bool,
    /// Those of row 0, and how far each further row moves them.
    pub first: Range<isize>,
    pub stride: isize,
    /// It touches nothing outside these.
    pub reach: Range<isize>,
}

fn overlap<T: Ord + Copy>(a: &Range<T>, b: &Range<T>) -> Range<T> {
    a.start.max(b.start)..a.end.min(b.end)
}

fn hull(a: &Range<isize>, b: &Range<isize>) -> Range<isize> {
    a.start.min(b.start)..a.end.max(b.end)
}

impl Touch {
    /// Those of some rows, of which there is one.
    pub fn bytes(&self, rows: &Range<usize>) -> Range<isize> {
        let [a, b] = [rows.start, rows.end - 1].map(|row| row as isize * self.stride);
        overlap(&(self.first.start + a.min(b)..self.first.end + a.max(b)), &self.reach)
    }

    /// The rows, among so many, that touch any of some bytes within its reach.
    fn rows(&self, bytes: &Range<isize>, count: usize) -> Range<usize> {
        // A row's distance from row 0 must lie strictly between these.
        let (low, high) = (bytes.start - self.first.end, bytes.end - self.first.start);
        let (low, high) = if self.stride < 0 { (-high, -low) } else { (low, high) };
        let row = |row: isize| row.clamp(0, count as isize) as usize;
        match self.stride.abs() {
            0 => 0..if low < 0 && 0 < high { count } else { 0 },
            stride => row(low.div_euclid(stride) + 1)..row((high - 1).div_euclid(stride) + 1),
        }
    }
}

/// A kernel whose points need nothing of one another.
pub(super) struct Footprint {
    pub rows: usize,
    pub points: usize,
    touches: SmallVec<[Touch; 4]>,
}

impl Footprint {
    pub fn new(rows: usize, points: usize, all: impl Iterator<Item = Touch>) -> Self {
        let mut touches = SmallVec::<[Touch; 4]>::new();
        for touch in all {
            let is_near = |known: &&mut Touch| {
                (known.buffer, known.is_written, known.stride) == (touch.buffer, touch.is_written, touch.stride)
                    && (known.first.start - touch.first.start).abs() <= NEAR_BYTES.max(NEAR_ROWS * touch.stride.abs())
            };
            match touches.iter_mut().find(is_near) {
                Some(known) => {
                    (known.first, known.reach) = (hull(&known.first, &touch.first), hull(&known.reach, &touch.reach))
                }
                None => touches.push(touch),
            }
        }
        Self { rows, points, touches }
    }

    /// Calls `each` with the ranges among some of its rows that must wait for some rows of an earlier kernel.
    fn waiting(
        &self,
        among: Range<usize>,
        (earlier, rows): (&Self, &Range<usize>),
        mut each: impl FnMut(Range<usize>),
    ) {
        for theirs in earlier.touches.iter().filter(|_| !rows.is_empty() && !among.is_empty()) {
            let meets = |own: &&Touch| own.buffer == theirs.buffer && (own.is_written || theirs.is_written);
            for own in self.touches.iter().filter(meets) {
                let shared = overlap(&own.bytes(&among), &theirs.bytes(rows));
                if !shared.is_empty() {
                    Some(overlap(&own.rows(&shared, self.rows), &among)).filter(|own| !own.is_empty()).map(&mut each);
                }
            }
        }
    }

    /// The longest part of some rows that needs nothing of the earlier kernels but their rows in a tile.
    fn inside(&self, mut rows: Range<usize>, earlier: &[Self], tile: &[Range<usize>]) -> Range<usize> {
        for (kernel, own) in earlier.iter().zip(tile) {
            for outside in [0..own.start, own.end..kernel.rows] {
                self.waiting(rows.clone(), (kernel, &outside), |waiting| {
                    if !overlap(&rows, &waiting).is_empty() {
                        let (before, after) =
                            (rows.start..waiting.start.max(rows.start), waiting.end.min(rows.end)..rows.end);
                        rows = if before.len() >= after.len() { before } else { after };
                    }
                });
            }
        }
        rows
    }

    /// By buffer: the bytes that it reads, and those that it writes.
    fn add_traffic(&self, traffic: &mut Vec<[usize; 2]>) {
        for touch in &self.touches {
            traffic.resize(traffic.len().max(touch.buffer + 1), [0; 2]);
            let bytes = &mut traffic[touch.buffer][usize::from(touch.is_written)];
            *bytes = touch.reach.len().min(self.rows * touch.first.len()).max(*bytes);
        }
    }
}

/// Some kernels that share a pass.
pub(super) struct Pass {
    pub kernels: Vec<Footprint>,
    pub tiles: usize,
    /// The number of bands that all rows would make.
    bands: usize,
}

impl Pass {
    /// That of the first few of some kernels, if it spares a third of their traffic to memory.
    pub fn of(mut candidates: impl Iterator<Item = Footprint>, threads: usize) -> Option<Self> {
        let first = candidates.next()?;
        let (sweep_points, mut bands) = (first.points / EDGE_SHARE, first.points / BAND_POINTS);
        // A tile of the middle half of the rows shows how far the kernels lag behind the first.
        let (mut kernels, mut probe, mut traffic) = (Vec::new(), Vec::new(), Vec::new());
        let (mut sweeps, mut apart, mut lag, mut together) = (0, 0, 0.0, (0, 0));
        for kernel in [first].into_iter().chain(candidates).take(MAX_KERNELS) {
            let middle = kernel.rows / 4..kernel.rows - kernel.rows / 4;
            let rows = kernel.inside(middle.clone(), &kernels, &probe);
            if kernel.points >= sweep_points {
                let (mut own, own_bands) = (Vec::new(), bands.min(kernel.rows).max(1));
                [&mut own, &mut traffic].into_iter().for_each(|traffic| kernel.add_traffic(traffic));
                let own_lag = f64::max(lag, (middle.len() - rows.len()) as f64 / 2.0 / kernel.rows as f64);
                let bytes: usize = traffic.iter().map(|&[read, written]| read.max(written)).sum();
                let in_flight = (own_lag + 1.0 / own_bands as f64) * bytes as f64;
                let is_deep = sweeps == if bytes <= threads * OWN_CACHE { SHALLOW } else { MAX_SWEEPS };
                if is_deep || rows.is_empty() || in_flight > OWN_CACHE as f64 || 4.0 * own_lag * threads as f64 > 1.0 {
                    break;
                }
                // What is written in the cache is read first.
                together = (bytes, bytes + traffic.iter().map(|own| own[1]).sum::<usize>());
                (sweeps, apart, lag, bands) =
                    (sweeps + 1, apart + own.iter().flatten().sum::<usize>(), own_lag, own_bands);
            }
            kernels.push(kernel);
            probe.push(rows);
        }
        let each = ((1.0 / (2.0 * lag * SEAM_SHARE * threads as f64)) as usize).clamp(1, TILES_A_THREAD);
        let is_cached = together.0 <= threads * OWN_CACHE;
        (!is_cached && 2 * apart >= 3 * together.1).then_some(Self { kernels, tiles: threads * each, bands })
    }

    /// The rows of each kernel in the tile of a number.
    pub fn tile(&self, number: usize) -> Vec<Range<usize>> {
        let mut tile = Vec::with_capacity(self.kernels.len());
        for kernel in &self.kernels {
            tile.push(kernel.inside(share(kernel.rows, number, self.tiles), &self.kernels, &tile));
        }
        tile
    }

    /// Calls `run` with each band of a tile in turn, and the number of its kernel.
    pub fn each_band(&self, tile: &[Range<usize>], mut run: impl FnMut(usize, Range<usize>)) {
        let mut left = tile.to_vec();
        for wave in 1.. {
            for (number, kernel) in self.kernels.iter().enumerate() {
                let start = left[number].start;
                let mut end = left[number].end.min(tile[number].start + (wave * kernel.rows).div_ceil(self.bands));
                for earlier in self.kernels.iter().zip(&left[..number]).rev() {
                    kernel.waiting(start..end, earlier, |waiting| end = end.min(waiting.start));
                }
                if start < end {
                    run(number, start..end);
                    left[number].start = end;
                }
            }
            if left.iter().all(Range::is_empty) {
                return;
            }
        }
    }

    /// The rows of a kernel that none of the tiles has.
    pub fn seams(&self, number: usize, tiles: &[Vec<Range<usize>>]) -> Vec<Range<usize>> {
        let (inside, rows) = (tiles.iter().map(|tile| tile[number].clone()), self.kernels[number].rows);
        let mut start = 0;
        let gaps = inside.chain([rows..rows; 1]).map(|own| std::mem::replace(&mut start, own.end)..own.start);
        gaps.filter(|gap| !gap.is_empty()).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn touch(buffer: usize, is_written: bool, first: Range<isize>, stride: isize, reach: Range<isize>) -> Touch {
        Touch { buffer, is_written, first, stride, reach }
    }

    /// Sweeps between two buffers of `f64`, each row of which needs the rows at some distances.
    fn sweeps(rows: isize, columns: isize, distances: &[isize]) -> impl Iterator<Item = Footprint> {
        let row = 8 * columns;
        (0..48).map(move |sweep| {
            let at = |buffer, is_written, far: isize| {
                touch(buffer, is_written, far * row..(far + 1) * row, row, 0..rows * row)
            };
            let touches = distances.iter().map(|&far| at(sweep % 2, false, far)).chain([at(1 - sweep % 2, true, 0)]);
            Footprint::new(rows as usize, (rows * columns) as usize, touches)
        })
    }

    #[test]
    fn sweeps_share_a_pass_only_where_that_spares_memory() {
        let depth = |rows, columns, distances, threads| {
            Pass::of(sweeps(rows, columns, distances), threads).map(|own| own.kernels.len())
        };
        assert_eq!(depth(4096, 4096, &[-1, 0, 1], 16), Some(15));
        assert_eq!(depth(4096, 4096, &[-1, 0, 1, 4095, -4095], 2), Some(15), "periodic");
        assert_eq!(depth(242, 242 * 242, &[-1, 0, 1], 2), None, "its planes are too large");
        assert_eq!(depth(1 << 24, 1, &[-2, 2], 2), Some(16));
        assert_eq!(depth(512, 512, &[-1, 0, 1], 16), None, "the threads' caches hold it all");
        assert_eq!(depth(16, 1 << 20, &[-1, 0, 1], 2), None, "a row is too large");
        assert_eq!(depth(4096, 4096, &[-1000, 1000], 2), None, "it reads too far");
    }

    fn any_kernel() -> impl Strategy<Value = (usize, Vec<Touch>)> {
        let strides = prop_oneof![6 => Just(4), 1 => -6..6_isize];
        let touch = (0..3_usize, any::<bool>(), -8..12_isize, 1..9_isize, strides, -4..40_isize, 1..200_isize)
            .prop_map(|(buffer, is_written, first, len, stride, least, reach)| {
                let first = first + if stride < 0 { 150 } else { 0 };
                touch(buffer, is_written, first..first + len, stride, least..least + reach)
            });
        (prop_oneof![4 => Just(40), 1 => 1..50_usize], prop::collection::vec(touch, 1..4))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 100, ..ProptestConfig::default() })]

        #[test]
        fn each_row_runs_once_and_after_those_that_it_meets(
            drawn in prop::collection::vec(any_kernel(), 1..5), tiles in 1..4_usize, bands in 1..50_usize,
        ) {
            let kernels = drawn.iter().map(|(rows, touches)| Footprint::new(*rows, *rows, touches.iter().cloned())).collect();
            let (pass, mut order) = (Pass { kernels, tiles, bands }, Vec::new());
            let all = Vec::from_iter((0..tiles).map(|number| pass.tile(number)));
            for (number, tile) in all.iter().enumerate() {
                pass.each_band(tile, |kernel, rows| order.extend(rows.map(|row| (kernel, row, Some(number)))));
            }
            for kernel in 0..drawn.len() {
                order.extend(pass.seams(kernel, &all).into_iter().flatten().map(|row| (kernel, row, None)));
            }
            let mut rows = Vec::from_iter(order.iter().map(|own| (own.0, own.1)));
            rows.sort_unstable();
            prop_assert_eq!(rows, Vec::from_iter(drawn.iter().enumerate().flat_map(|(kernel, own)| (0..own.0).map(move |row| (kernel, row)))));
            let bytes = |own: &Touch, row: usize| {
                let distance = row as isize * own.stride;
                (own.first.start + distance).max(own.reach.start)..(own.first.end + distance).min(own.reach.end)
            };
            for (place, &(kernel, row, tile)) in order.iter().enumerate() {
                for &(other, other_row, other_tile) in order[place..].iter().filter(|own| own.0 != kernel) {
                    let pairs = drawn[kernel].1.iter().flat_map(|a| drawn[other].1.iter().map(move |b| (a, b)));
                    let mut pairs = pairs.filter(|(a, b)| a.buffer == b.buffer && (a.is_written || b.is_written));
                    let meet = pairs.any(|(a, b)| !overlap(&bytes(a, row), &bytes(b, other_row)).is_empty());
                    prop_assert!(!meet || (kernel < other && (other_tile.is_none() || tile == other_tile)));
                }
            }
        }
    }
}
