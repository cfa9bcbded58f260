//! Estimates what sweeps take, alone and as the stages of a pass. Time is counted in the bytes that memory would move meanwhile.
//! The constants were measured on an H100 and an H200.

use super::super::merging::Merging;
use super::frame::points_in;
use super::placing::{Placed, Source, Torus};
use super::schedule::Schedule;
use crate::backend::Specs;
use crate::dtype::DType;
use crate::ir::pass::{Course, planes};
use crate::ir::{Expr, Guard, Inst, Op, Value};

/// For each compute unit: the most points of a sweep that would leave each group too few rows to walk along, and of one that takes
/// the device less time than planning its pass takes the host.
const FLAT_POINTS: usize = 8_000;
const LARGE_POINTS: usize = 30_000;
/// For each compute unit: what a launch takes, a step of a merged one, and a tiny step.
const LAUNCH_BYTES: f64 = 90e3;
const STEP_BYTES: f64 = 45e3;
const TINY_STEP_BYTES: f64 = 10e3;
/// The instructions that run while a byte moves, in a kernel of one sweep.
const INSTS_PER_BYTE: f64 = 12.0;
/// An `f64` operation is worth so many on NVIDIA's cards for data centres, and on others.
const FAST_F64: usize = 2;
const SLOW_F64: usize = 32;
/// What it costs to load or store an element, and to pass four bytes through local memory.
const ACCESS_INSTS: usize = 6;
const LOCAL_INSTS: usize = 2;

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
pub(super) struct Demand {
    pub loaded_bytes: usize,
    pub stored_bytes: usize,
    pub local_bytes: usize,
    pub registers: usize,
    pub insts: usize,
    pub compile_cost: usize,
}

impl Demand {
    pub fn of(torus: &Torus<'_>, schedule: &Schedule, specs: &Specs) -> Self {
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
