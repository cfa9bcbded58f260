//! Chooses a pass's tile, and estimates what it gains. Time is counted in the bytes that memory would move meanwhile.
//! The constants were measured on an H100 and an H200.

use super::super::merging::Merging;
use super::frame::points_in;
use super::placing::{Placed, Source, Torus};
use super::schedule::Schedule;
use crate::backend::Specs;
use crate::dtype::DType;
use crate::ir::pass::{Course, Tile, UNROLLED_TURNS, X, Y, Z, planes};
use crate::ir::{Expr, Guard, Inst, MAX_COMPILE_COST, Op, Value};

/// For each compute unit: the most points of a sweep that would leave each group too few rows to walk along, and of one that takes
/// the device less time than planning its pass takes the host.
const FLAT_POINTS: usize = 8_000;
const LARGE_POINTS: usize = 30_000;
/// For each compute unit: what a launch takes; a step of a merged one, and a tiny step; and a trade on a flat course.
const LAUNCH_BYTES: f64 = 90e3;
const STEP_BYTES: f64 = 45e3;
const TINY_STEP_BYTES: f64 = 10e3;
const TRADE_BYTES: f64 = 1.5e3;
/// What a pass may take for each compute unit: about 30 ms, so that a desktop's watchdog never fires.
const LONGEST_BYTES: f64 = 0.7e9;
/// The instructions that run while a byte moves: in a kernel of one sweep, and between a pass's barriers.
const INSTS_PER_BYTE: f64 = 12.0;
const PASS_INSTS_PER_BYTE: f64 = 10.0;
/// An `f64` operation is worth so many on NVIDIA's cards for data centres, and on others.
const FAST_F64: usize = 2;
const SLOW_F64: usize = 32;
/// What it costs to load or store an element, and to pass four bytes through local memory.
const ACCESS_INSTS: usize = 6;
const LOCAL_INSTS: usize = 2;
/// What it costs to find a point on the torus.
const PLACING_INSTS: usize = 60;
/// The share of the shorter of moving and computing that the longer does not hide: beside other groups, and with none.
const UNHIDDEN: f64 = 0.3;
const UNHIDDEN_ALONE: f64 = 0.9;
/// Of a compute unit: its registers, its work-items, and the bytes that it must ask for at once to keep memory busy.
const REGISTERS: usize = 1 << 16;
const RESIDENT_ITEMS: usize = 2048;
const BYTES_IN_FLIGHT: usize = 12 << 10;
/// A work-item's registers: those that hold no row, and the most in all.
const OTHER_REGISTERS: usize = 32;
const MAX_REGISTERS: usize = 168;
/// What a kernel may declare on CUDA.
const MAX_LOCAL_BYTES: usize = 48 << 10;
/// Stores start and end at multiples of this, if a tile is so many of those wide.
const SECTOR_BYTES: usize = 32;
const MANY_SECTORS: usize = 12;

/// The most points of a sweep that shares a launch even with no pass. `None` if the device makes no passes.
pub(crate) fn least_points(specs: &Specs) -> Option<usize> {
    specs.is_gpu.then(|| Merging::of(specs)).flatten().map(|merging| merging.points)
}

pub(super) fn flat_points(specs: &Specs) -> usize {
    FLAT_POINTS * specs.compute_units
}

/// A sweep of more points is worth a pass that runs only once.
pub(crate) fn large_points(specs: &Specs) -> usize {
    LARGE_POINTS * specs.compute_units
}

pub(super) fn launch_time(specs: &Specs) -> f64 {
    LAUNCH_BYTES * specs.compute_units as f64
}

/// What one of some instructions is worth, if it is no load.
fn weight(insts: &[Inst], value: Value, specs: &Specs) -> usize {
    let is_fast = specs.ptx.is_some_and(|architecture| architecture <= 100 && architecture.is_multiple_of(10));
    match insts[value].expr {
        Expr::Apply(Op::Re | Op::Im | Op::Complex, _) => 0,
        Expr::Apply(op, [first, ..]) if insts[first].dtype == DType::F64 => {
            op.cost() as usize * if is_fast { FAST_F64 } else { SLOW_F64 }
        }
        Expr::Apply(op, _) => op.cost() as usize * insts[value].dtype.size().div_ceil(4),
        _ => 0,
    }
}

/// What a sweep takes with no pass.
pub(super) fn time_alone(stage: &Placed<'_>, specs: &Specs) -> f64 {
    let (sweep, points) = (stage.sweep, points_in(&stage.block));
    let loads = &sweep.space.reaches[..stage.sources.len()];
    let is_streamed = |buffer: &usize| {
        let mut own = loads.iter().filter(|load| load.buffer == Some(*buffer));
        2 * sweep.lens[*buffer] > points && own.any(|load| !matches!(load.guard, Guard::Outside(_)))
    };
    let moved = (0..sweep.lens.len()).filter(is_streamed).chain(sweep.targets());
    let bytes: usize = moved.map(|buffer| sweep.kernel.buffers[buffer].dtype.size()).sum();
    let insts = &sweep.kernel.insts;
    let arithmetic: usize = (0..insts.len()).map(|value| weight(insts, value, specs)).sum();
    // Narrow elements are shifted into place.
    let is_narrow = |buffer: &usize| sweep.kernel.buffers[*buffer].dtype.size() < 8;
    let accesses = loads.len() + loads.iter().filter_map(|load| load.buffer).filter(is_narrow).count();
    let each = (bytes as f64).max((arithmetic + ACCESS_INSTS * accesses) as f64 / INSTS_PER_BYTE);
    let start = match Merging::of(specs) {
        Some(merging) if points <= merging.tiny_points => TINY_STEP_BYTES,
        Some(merging) if points <= merging.points && merging.can_wait => STEP_BYTES,
        _ => LAUNCH_BYTES,
    };
    points as f64 * each + start * specs.compute_units as f64
}

/// What each point of a pass's tile takes.
#[derive(Default)]
struct Demand {
    loaded_bytes: usize,
    stored_bytes: usize,
    local_bytes: usize,
    registers: usize,
    insts: usize,
    compile_cost: usize,
}

impl Demand {
    fn of(torus: &Torus<'_>, schedule: &Schedule, specs: &Specs) -> Self {
        let (mut own, size) = (Self::default(), |field: usize| torus.fields[field].dtype.size());
        for (field, timing) in schedule.timings.iter().enumerate().filter_map(|(field, own)| Some((field, (*own)?))) {
            let (is_input, is_kept) = (torus.fields[field].input.is_some(), schedule.kept.contains(&field));
            own.loaded_bytes += usize::from(is_input) * size(field);
            own.stored_bytes += usize::from(is_kept) * size(field);
            own.insts += usize::from(timing.shown.is_some()) * LOCAL_INSTS * size(field).div_ceil(4);
            own.registers += (timing.depth + usize::from(is_input)) * size(field).div_ceil(4);
            own.insts += usize::from(is_input || is_kept) * ACCESS_INSTS;
        }
        for shift in &schedule.shifts {
            own.registers += shift.depth * size(shift.field).div_ceil(4);
            own.insts += LOCAL_INSTS * size(shift.field).div_ceil(4);
        }
        // Each row that is kept moves on by a register at each turn.
        own.insts += own.registers;
        let shown = schedule.trades.iter().map(|trade| trade.1.iter().map(|&field| torus.fields[field].dtype));
        own.local_bytes = planes(shown).iter().map(|(dtype, count)| dtype.size() * count).sum();
        if torus.home.course == Course::Flat {
            // A field is needed along with its shifts, and with those that the next stages compute.
            own.registers += own.stored_bytes.div_ceil(4) + own.local_bytes;
        }
        own.compile_cost = own.insts / 2;
        for stage in torus.stages.iter().filter(|stage| schedule.needs(stage)) {
            let direct = stage.sources.iter().filter(|source| matches!(source, Source::Direct(_))).count();
            let (insts, values) = (&stage.sweep.kernel.insts, stage.operations.iter());
            own.insts +=
                values.clone().map(|&value| weight(insts, value, specs)).sum::<usize>() + ACCESS_INSTS * direct;
            own.insts += stage.base.map_or(0, |base| 1 + size(base.field).div_ceil(4));
            own.compile_cost +=
                values.map(|&value| insts[value].compile_cost(insts)).sum::<usize>() + ACCESS_INSTS * direct;
        }
        own
    }
}

/// A tile, and how the torus is cut into those.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    pub tile: Tile,
    /// The tiles along `Y` and `X`, and the rows that a group stores.
    pub tiles: [usize; 2],
    pub rows: usize,
    pub time: f64,
}

struct Tiler<'a> {
    torus: &'a Torus<'a>,
    schedule: &'a Schedule,
    specs: &'a Specs,
    demand: Demand,
}

/// The quickest tiling, unless none fits the device.
pub(super) fn best_tiling(torus: &Torus<'_>, schedule: &Schedule, specs: &Specs) -> Option<Tiling> {
    let tiler = Tiler { torus, schedule, specs, demand: Demand::of(torus, schedule, specs) };
    // A tile need be no larger than the torus with a rim. Powers of two keep the kernels few.
    let [tallest, widest] =
        [0, 1].map(|axis| (torus.period[Y + axis] + schedule.rim[axis].iter().sum::<usize>()).next_power_of_two());
    let mut shapes = Vec::new();
    for points in [1, 2, 4] {
        if torus.period[Y] == 1 {
            shapes.extend([128, 256].map(|items| ([1, items * points], points)));
            continue;
        }
        for (items, width) in [256, 512].into_iter().flat_map(|items| [32, 64].map(|width| (items, width.min(widest))))
        {
            shapes.push(([(items / width).min(tallest.div_ceil(points)) * points, width], points));
        }
    }
    let tiles = shapes.into_iter().filter_map(|(size, points)| tiler.tile(size, points));
    let cut = |tile| if torus.home.course == Course::Flat { Some(tiler.spread(tile)) } else { tiler.cut(tile) };
    tiles
        .filter_map(cut)
        .filter(|own| own.time <= LONGEST_BYTES * specs.compute_units as f64)
        .min_by(|a, b| a.time.total_cmp(&b.time))
}

impl Tiler<'_> {
    /// A tile of some size with so many points for each work-item, if the device can hold it.
    fn tile(&self, size: [usize; 2], points: usize) -> Option<Tile> {
        let Self { schedule, specs, demand, .. } = self;
        let (mut rim, cells) = (schedule.rim.map(|ends| ends[0]), size[0] * size[1]);
        let mut core = [0, 1].map(|axis| size[axis].saturating_sub(rim[axis] + schedule.rim[axis][1]));
        let sector = SECTOR_BYTES / self.torus.fields[schedule.kept[0]].dtype.size();
        if core[1] >= MANY_SECTORS * sector {
            rim[1] = rim[1].next_multiple_of(sector);
            core[1] = (size[1] - rim[1] - schedule.rim[1][1]) / sector * sector;
        }
        let margin = schedule.shifts.iter().map(|own| own.by[0].unsigned_abs() * size[1] + own.by[1].unsigned_abs());
        // Each field's cells are aligned.
        let local_bytes = demand.local_bytes * (cells + 2 * margin.max().unwrap_or(0) + 16);
        let (items, registers) = (cells / points, OTHER_REGISTERS + points * (demand.registers + 4));
        let room = specs.local_bytes.min(MAX_LOCAL_BYTES);
        let groups = (REGISTERS / registers).min(RESIDENT_ITEMS) / items.next_multiple_of(32);
        let (turns, least_copies) = if self.torus.home.course == Course::Flat { (1, 2) } else { (UNROLLED_TURNS, 1) };
        let fits = items <= specs.max_items
            && registers <= MAX_REGISTERS
            && turns * points * demand.compile_cost <= MAX_COMPILE_COST
            && least_copies * local_bytes <= room
            && rim[1] <= self.torus.period[X];
        let copies = if 2 * local_bytes <= room { 2 } else { 1 };
        (fits && groups > 0 && !core.contains(&0)).then_some(Tile { size, rim, core, points, groups, copies })
    }

    fn tiles(&self, tile: Tile) -> [usize; 2] {
        [0, 1].map(|axis| self.torus.period[Y + axis].div_ceil(tile.core[axis]))
    }

    /// On a flat course. The cache serves what tiles share, and the compute unit with the most of them sets the pace.
    fn spread(&self, tile: Tile) -> Tiling {
        let Self { torus, schedule, specs, demand } = self;
        let tiles = self.tiles(tile);
        let (cells, each) = (tile.size[0] * tile.size[1], (tiles[0] * tiles[1]).div_ceil(specs.compute_units));
        let moving = torus.period.iter().product::<usize>() * (demand.loaded_bytes + demand.stored_bytes);
        // Few work-items cannot hide each other's waits.
        let busy = (each * cells).max(RESIDENT_ITEMS / 4 * tile.points);
        let computing = (busy * (demand.insts + PLACING_INSTS)) as f64 / PASS_INSTS_PER_BYTE;
        let waiting = LAUNCH_BYTES + TRADE_BYTES * (each.div_ceil(tile.groups) * schedule.trades.len()) as f64;
        Tiling { tile, tiles, rows: 1, time: moving as f64 + (computing + waiting) * specs.compute_units as f64 }
    }

    /// Cuts the rows so that the groups fill the device evenly.
    fn cut(&self, tile: Tile) -> Option<Tiling> {
        let Self { torus, schedule, specs, demand } = self;
        let (depth, tiles) = (torus.period[Z], self.tiles(tile));
        let (across, idle, resident) =
            (tiles[0] * tiles[1], schedule.lead + schedule.trail, tile.groups * specs.compute_units);
        // Rows wrap around at most once.
        let lags = schedule.timings.iter().flatten().map(|timing| timing.lag);
        if depth <= lags.fold(schedule.lead, usize::max).max(1) {
            return None;
        }
        let turns = |rows: usize| (across * depth.div_ceil(rows)).div_ceil(resident) * (rows + idle);
        let rows =
            (1..=8).map(|waves| depth.div_ceil((waves * resident / across).max(1))).min_by_key(|&rows| turns(rows))?;
        let (cells, points) = (tile.size[0] * tile.size[1], torus.period.iter().product::<usize>() as f64);
        let visited = (across * depth.div_ceil(rows) * (rows + idle) * cells) as f64;
        // The cache serves about half of what tiles share.
        let bytes = demand.loaded_bytes as f64 * points.midpoint(visited) + demand.stored_bytes as f64 * points;
        let starvation = BYTES_IN_FLIGHT as f64 / (tile.groups * cells * demand.loaded_bytes.max(1)) as f64;
        let moving = bytes * starvation.max(1.0);
        let computing = (turns(rows) * resident * cells) as f64 * demand.insts as f64 / PASS_INSTS_PER_BYTE;
        let unhidden = moving.min(computing) * if tile.groups > 1 { UNHIDDEN } else { UNHIDDEN_ALONE };
        Some(Tiling { tile, tiles, rows, time: moving.max(computing) + unhidden + launch_time(specs) })
    }
}
