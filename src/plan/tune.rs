//! Shares a kernel's points among a GPU's work-items. The choices depend on sizes only through a few classes, so
//! that a program compiles few kernels.

use super::lowered::{Geometry, Lowered};
use crate::backend::{Backend, Specs};
use crate::ir::merged::board;
use crate::ir::{Expr, Finish, Guard, Inst, Nest, Route, Tuning, header};

const VECTOR_BYTES: usize = 16;
/// Offsets and counts below this leave room in 31 bits for the work-items beyond the end.
pub(super) const NARROW_LIMIT: usize = (1 << 31) - (1 << 24);
/// Work-items in a group. A kernel that is worth more than `HEAVY` additions takes half, and holds one chunk at a time,
/// to spare registers.
const ITEMS: usize = 256;
const HEAVY: usize = 48;
/// A chunk is worth at most this many additions.
const MAX_CHUNK_COST: usize = 1024;
/// The bytes that a work-item asks for before it waits: without a reduction, and with one or beside a costly function.
const MAP_BYTES: usize = 32;
const FOLD_BYTES: usize = 64;
const COSTLY: usize = 16;
/// A gather from so many elements does not find them all in the first cache.
const LARGE_SOURCE: u64 = 1 << 15;
/// A reduction is split until each compute unit has this many groups, which still take `MIN_RUN` steps each.
const GROUPS_PER_UNIT: usize = 8;
const MIN_RUN: usize = 4;
/// The neighbouring columns that a group folds.
const COLUMNS: usize = 32;
/// The most bytes of one output's partial results.
const MAX_PARTIAL_BYTES: usize = 64;
const MAX_LOCAL_BYTES: usize = 36 << 10;
/// The largest team, and the bytes of each value that a member holds, where points stay in registers.
const RESIDENT_TEAM: usize = 512;
const RESIDENT_BYTES: usize = 128;
const RESIDENT_COLUMN: usize = 64;
const RESIDENT_INSTS: usize = 96;
/// A work-item adds at most this many terms one after another, which bounds the error of a sum.
pub(super) const MAX_RUN: usize = 128;

pub(super) fn floor_power(n: usize) -> usize {
    1 << n.max(1).ilog2()
}

/// Whether the partial results of some instructions' reductions fit a work-item's registers.
pub(super) fn fits_partials(insts: &[Inst]) -> bool {
    let partial_bytes = insts.iter().map(|inst| match inst.expr {
        Expr::Reduce(reducer, [folded, _]) => reducer.partial_size(insts[folded].dtype),
        _ => 0,
    });
    partial_bytes.sum::<usize>() <= MAX_PARTIAL_BYTES
}

/// How many points of one output can stay in registers, if the fastest axis is reduced or if it is kept.
pub(super) fn most_resident_points(insts: &[Inst], is_rows: bool, specs: &Specs) -> usize {
    let widest = insts.iter().map(|inst| inst.dtype.size()).fold(4, usize::max);
    match is_rows {
        _ if insts.len() > RESIDENT_INSTS => 0,
        true => floor_power(specs.max_items.min(RESIDENT_TEAM)) * RESIDENT_BYTES / widest,
        false => RESIDENT_COLUMN,
    }
}

/// Whether moving an access by so many elements leaves its vectors aligned as they were.
pub(super) fn keeps_alignment(lowered: &Lowered, access: usize, distance: usize) -> bool {
    !is_run(lowered, access) || distance.is_multiple_of(VECTOR_BYTES / lowered.kernel.dtype_of(access).size())
}

/// Whether an access's lanes lie side by side in memory.
fn is_run(lowered: &Lowered, access: usize) -> bool {
    lowered.kernel.accesses[access].is_affine() && lowered.stride(access, lowered.kernel.lane_axis()).abs() == 1
}

/// Whether all offsets and counts fit 32 bits.
pub(super) fn is_narrow(lowered: &Lowered) -> bool {
    let kernel = &lowered.kernel;
    let reach = |access: usize| {
        let steps = (0..kernel.rank)
            .map(|axis| lowered.stride(access, axis).unsigned_abs().saturating_mul(lowered.len(axis) - 1));
        let jump = |word: usize| {
            (lowered.words[word] as isize).unsigned_abs().saturating_mul(lowered.words[word + 1] as usize)
        };
        steps
            .chain(kernel.accesses[access].jump.map(jump))
            .fold(lowered.offset(access).unsigned_abs(), usize::saturating_add)
    };
    (0..kernel.rank).map(|axis| lowered.len(axis)).product::<usize>() < NARROW_LIMIT / 2
        && (0..kernel.accesses.len()).all(|access| reach(access) < NARROW_LIMIT)
}

pub(super) fn tune(lowered: &mut Lowered, specs: &Specs, max_items: usize, is_resident: bool) -> Geometry {
    let cost = lowered.kernel.cost();
    let mut tuner = Tuner { lowered, specs, cost, items: 0, max_items };
    // Each work-item of a reduction has its partial results in local memory.
    tuner.max_items = floor_power(max_items.min(tuner.local_bytes() / tuner.partial_bytes().max(1)));
    tuner.items = tuner.max_items.min(if cost > HEAVY { ITEMS / 2 } else { ITEMS });
    tuner.tuning().narrow = is_narrow(tuner.lowered);
    tuner.choose_lanes();
    match tuner.lowered.kernel.nest {
        Nest::Map => tuner.map(),
        Nest::Tiles => tuner.tiles(),
        Nest::Rows | Nest::Columns => tuner.reduction(is_resident),
    }
}

struct Tuner<'a> {
    lowered: &'a mut Lowered,
    specs: &'a Specs,
    cost: usize,
    /// The usual size of a group, and the largest.
    items: usize,
    max_items: usize,
}

impl Tuner<'_> {
    fn tuning(&mut self) -> &mut Tuning {
        &mut self.lowered.kernel.tuning
    }

    fn local_bytes(&self) -> usize {
        self.specs.local_bytes.min(MAX_LOCAL_BYTES)
    }

    fn partial_bytes(&self) -> usize {
        self.lowered.kernel.partial_bytes()
    }

    /// Where in a vector of `lanes` elements a run starts, if `axis` is the lane axis. For another axis: how far a step
    /// along it moves that place.
    fn phase(&self, access: usize, axis: usize, lanes: usize) -> isize {
        let (lowered, lane_axis) = (&*self.lowered, self.lowered.kernel.lane_axis());
        let is_forward = lowered.stride(access, lane_axis) > 0;
        let phase = match (axis == lane_axis, is_forward) {
            (true, true) => lowered.offset(access),
            (true, false) => !lowered.offset(access),
            (false, true) => lowered.stride(access, axis),
            (false, false) => -lowered.stride(access, axis),
        };
        phase & (lanes as isize - 1)
    }

    /// Picks the number of lanes, and the accesses that move them as vectors.
    fn choose_lanes(&mut self) {
        let kernel = &self.lowered.kernel;
        let (rank, len) = (kernel.rank, self.lowered.len(kernel.lane_axis()));
        let runs = || (0..kernel.accesses.len()).filter(|&access| is_run(self.lowered, access));
        let widest = runs().map(|access| kernel.dtype_of(access).size()).max().unwrap_or(VECTOR_BYTES);
        let mut lanes = (VECTOR_BYTES / widest).min(floor_power(MAX_CHUNK_COST / self.cost.max(1)));
        if kernel.nest == Nest::Columns {
            lanes = lanes.min(floor_power(self.local_bytes() / (self.items * self.partial_bytes())));
        }
        // Neighbouring points often gather neighbouring elements, which neighbouring work-items load in fewer cache lines.
        let is_scattered = |&access: &usize| {
            let is_large = |jump: usize| self.lowered.words[jump + 1] >= LARGE_SOURCE;
            kernel.accesses[access].jump.is_some_and(is_large) && self.lowered.stride(access, kernel.lane_axis()) == 0
        };
        if kernel
            .insts
            .iter()
            .filter(|inst| matches!(inst.expr, Expr::Gather(access, _) if is_scattered(&access)))
            .count()
            > 1
        {
            lanes = 1;
        }
        // A short row would leave most of its lanes empty.
        let is_only_row = (0..rank).all(|axis| axis == kernel.lane_axis() || self.lowered.len(axis) == 1);
        while !is_only_row && len < 4 * lanes && !len.is_multiple_of(lanes) {
            lanes /= 2;
        }
        // Each row's chunks start where the vectors of one access, the leader, do. Along these axes all rows share their
        // chunks' places, so the leader's alignment must not change there.
        let fixed_axes = match kernel.nest {
            Nest::Tiles => 0..rank,
            Nest::Columns => kernel.kept..rank,
            Nest::Map | Nest::Rows => 0..0,
        };
        let can_lead = |&access: &usize| {
            is_run(self.lowered, access) && fixed_axes.clone().all(|axis| self.phase(access, axis, lanes) == 0)
        };
        let candidates = kernel.stores.iter().map(|store| store.access).chain(0..kernel.accesses.len());
        let Some(leader) = candidates.into_iter().find(can_lead).filter(|_| lanes > 1) else {
            self.tuning().lanes = 1;
            return;
        };
        let is_aligned = (0..rank).all(|axis| self.phase(leader, axis, lanes) == 0);
        for access in 0..kernel.accesses.len() {
            if is_run(self.lowered, access) {
                self.lowered.kernel.accesses[access].route = self.route(access, leader, lanes);
            }
        }
        (self.tuning().lanes, self.tuning().anchor) = (lanes, (!is_aligned).then_some(leader));
    }

    /// How a run reaches its lanes, where chunks start with the leader's vectors.
    fn route(&self, access: usize, leader: usize, lanes: usize) -> Route {
        let kernel = &self.lowered.kernel;
        let is_read_only = kernel.accesses[access].buffer.is_some_and(|buffer| !kernel.buffers[buffer].written);
        if (0..kernel.rank).all(|axis| self.phase(access, axis, lanes) == self.phase(leader, axis, lanes)) {
            Route::Vector
        } else if is_read_only && lanes >= 4 && self.lowered.stride(access, kernel.lane_axis()) == 1 {
            Route::Shifted
        } else {
            Route::Scalar
        }
    }

    fn count_chunks(&mut self) -> (usize, usize) {
        let (lane_axis, lanes) = (self.lowered.kernel.lane_axis(), self.tuning().lanes);
        self.lowered.count_steps(|axis| if axis == lane_axis { lanes } else { 1 })
    }

    /// How many chunks a work-item needs in flight to move `bytes` at once.
    fn chunks_for(&self, bytes: usize, most: usize) -> usize {
        let kernel = &self.lowered.kernel;
        let is_moving = |&access: &usize| {
            kernel.accesses[access].buffer.is_some() && self.lowered.stride(access, kernel.lane_axis()) != 0
        };
        let loads = (0..kernel.accesses.len() - kernel.stores.len()).filter(is_moving);
        let chunk_bytes = loads.map(|access| kernel.dtype_of(access).size() * kernel.tuning.lanes).sum::<usize>();
        if self.cost > HEAVY { 1 } else { floor_power(bytes / chunk_bytes.max(1)).min(most) }
    }

    fn map(&mut self) -> Geometry {
        let (count, _) = self.count_chunks();
        // Shifted loads mostly hit the cache, so they do not keep memory busy.
        let is_shifted = self.lowered.kernel.accesses.iter().any(|access| access.route == Route::Shifted);
        let least = if is_shifted && self.cost <= HEAVY { 2 } else { 1 };
        let most = VECTOR_BYTES / self.tuning().lanes.max(2);
        let bytes = if self.cost > COSTLY && self.lowered.kernel.rank == 1 { FOLD_BYTES } else { MAP_BYTES };
        let (items, chunks) = (self.items, self.chunks_for(bytes, most).max(least));
        (self.tuning().items, self.tuning().chunks) = (items, chunks);
        Geometry { groups: count.div_ceil(items * chunks), items, ..Geometry::default() }
    }

    fn tiles(&mut self) -> Geometry {
        let (items, lanes, kernel) = (self.items, self.tuning().lanes, &self.lowered.kernel);
        let (x, y) = (kernel.rank - 1, kernel.rank - 2);
        let is_transposed = |&access: &usize| {
            kernel.accesses[access].is_affine()
                && kernel.accesses[access].guard == Guard::Always
                && self.lowered.stride(access, x).abs() > 1
                && self.lowered.stride(access, y).abs() == 1
        };
        let transposed: Vec<usize> = (0..kernel.accesses.len() - kernel.stores.len()).filter(is_transposed).collect();
        let point_bytes: usize = transposed.iter().map(|&access| kernel.dtype_of(access).size()).sum();
        // Misaligned rows waste a part of a cache line at each end, so they are made longer.
        let bytes = if lanes == 1 && point_bytes < VECTOR_BYTES { 2 * FOLD_BYTES } else { FOLD_BYTES };
        let points = if self.cost > HEAVY { 8 } else { floor_power(bytes / point_bytes.max(1)).min(64) };
        let area = items * points.max(lanes);
        let widest = self.lowered.len(x).next_power_of_two().max(lanes);
        let side = floor_power(area.isqrt());
        let height = side.max(area / widest).min(self.lowered.len(y).next_power_of_two()).min(area / lanes);
        let width = area / height;
        let mut room = self.local_bytes();
        for access in transposed {
            if let Some(rest) = room.checked_sub(width * (height + 1) * self.lowered.kernel.dtype_of(access).size()) {
                (room, self.lowered.kernel.accesses[access].route) = (rest, Route::Tile);
            }
        }
        *self.tuning() = Tuning { items, chunks: area / (lanes * items), tile: [width, height], ..*self.tuning() };
        let (groups, _) = self.lowered.count_steps(|axis| [width, height].get(x - axis).copied().unwrap_or(1));
        Geometry { groups, items, ..Geometry::default() }
    }

    /// The size of a team, and the number of outputs in a group, where each member takes `chunks` at a time.
    fn teams(&self, reduced: usize, chunks: usize, largest: usize) -> (usize, usize) {
        let kernel = &self.lowered.kernel;
        let wanted = reduced.div_ceil(chunks).next_power_of_two();
        if kernel.nest == Nest::Rows {
            let team = wanted.min(largest);
            return (team, (self.items / team).max(1));
        }
        // Neighbouring work-items take neighbouring columns.
        let columns = self.lowered.words[kernel.axis_words(kernel.lane_axis()).count] as usize;
        let slots = columns.min(COLUMNS).min(self.items);
        let team = floor_power(self.items / slots);
        if wanted < team { (wanted, self.items / wanted) } else { (team, slots) }
    }

    fn reduction(&mut self, is_resident: bool) -> Geometry {
        let (kept, reduced) = self.count_chunks();
        let is_rows = self.lowered.kernel.nest == Nest::Rows;
        let (team, slots, chunks) = if is_resident {
            let (team, slots) = self.teams(reduced, MIN_RUN, self.max_items.min(RESIDENT_TEAM));
            (team, slots, reduced.div_ceil(team))
        } else {
            let chunks = self.chunks_for(FOLD_BYTES, 8);
            // Folding a team costs barriers, so its members first take several steps along a row.
            let (team, slots) = self.teams(reduced, if is_rows { chunks * MIN_RUN } else { chunks }, self.items);
            (team, slots, chunks.min(reduced.div_ceil(team)))
        };

        let (blocks, steps) = (kept.div_ceil(slots), reduced.div_ceil(team * chunks));
        let to_fill = self.specs.compute_units * GROUPS_PER_UNIT / blocks;
        let splits = to_fill.min(steps / MIN_RUN).max(steps.div_ceil(MAX_RUN));
        let share = steps.div_ceil(splits) * team * chunks;
        let splits = reduced.div_ceil(share);
        (self.lowered.words[header::SPLITS], self.lowered.words[header::SHARE]) = (splits as u64, share as u64);
        let finish = match self.specs.backend {
            _ if splits == 1 => Finish::Alone,
            Backend::Cuda if blocks <= board::COUNTERS => Finish::LastGroup,
            _ => Finish::Relaunch,
        };
        let items = team * slots;
        *self.tuning() = Tuning { items, chunks, team, finish, ..*self.tuning() };
        let partials = (splits * kept * if is_rows { 1 } else { self.tuning().lanes }).next_multiple_of(16);
        Geometry { groups: blocks * splits, items, finish, blocks, scratch_bytes: partials * self.partial_bytes() }
    }
}
