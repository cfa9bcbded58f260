//! Chooses the tile with which a pass takes the least time, as [`costs`](super::costs) counts that.

use super::costs::{Demand, launch_time};
use super::placing::Torus;
use super::schedule::Schedule;
use crate::backend::Specs;
use crate::ir::MAX_COMPILE_COST;
use crate::ir::pass::{Course, Tile, UNROLLED_TURNS, X, Y, Z};

/// For each compute unit, what a trade takes on a flat course.
const TRADE_BYTES: f64 = 1.5e3;
/// The instructions that run while a byte moves, between a pass's barriers.
const PASS_INSTS_PER_BYTE: f64 = 10.0;
/// What a pass may take for each compute unit: about 30 ms, so that a desktop's watchdog never fires.
const LONGEST_BYTES: f64 = 0.7e9;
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
        let waiting = TRADE_BYTES * (each.div_ceil(tile.groups) * schedule.trades.len()) as f64;
        Tiling {
            tile,
            tiles,
            rows: 1,
            time: launch_time(specs) + moving as f64 + (computing + waiting) * specs.compute_units as f64,
        }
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
