//! Decides at which turn each stage of a pass computes a row, how long work-items keep it, and how much of a tile's rim is spoilt.

use super::placing::{Placed, Tap, Torus};
use crate::ir::pass::{Course, Read, Shift, X, Y, Z};

/// When a field's rows come and go.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub lag: usize,
    pub depth: usize,
    pub shown: Option<usize>,
    /// On each axis, how far before and beyond the stored points it is needed.
    reach: [[isize; 2]; 3],
}

/// For the first stages of a torus.
pub(super) struct Schedule {
    pub stages: usize,
    /// That of the torus when it had no more.
    pub period: [usize; 3],
    /// The fields that are stored.
    pub kept: Vec<usize>,
    /// `None` for a field that they do not need.
    pub timings: Vec<Option<Timing>>,
    pub shifts: Vec<Shift>,
    /// The stages before which work-items show each other some fields, with those.
    pub trades: Vec<(usize, Vec<usize>)>,
    /// Along `Y` and `X`, the spoilt points at each end of a tile.
    pub rim: [[usize; 2]; 2],
    pub lead: usize,
    pub trail: usize,
}

fn hull(a: [[isize; 2]; 3], b: [[isize; 2]; 3]) -> [[isize; 2]; 3] {
    [Z, Y, X].map(|axis| [0, 1].map(|end| a[axis][end].max(b[axis][end])))
}

impl Schedule {
    /// For all the stages that a torus has now.
    pub fn new(torus: &Torus<'_>, kept: Vec<usize>) -> Self {
        let (stages, timings) = (torus.stages.len(), vec![None; torus.fields.len()]);
        let mut own = Self {
            stages,
            period: torus.period,
            kept,
            timings,
            shifts: Vec::new(),
            trades: Vec::new(),
            rim: [[0; 2]; 2],
            lead: 0,
            trail: 0,
        };
        own.find_reaches(torus);
        own.find_lags(torus);
        own.find_depths(torus);
        own.find_trades(torus);
        let reach = own.timings.iter().flatten().fold([[0; 2]; 3], |all, timing| hull(all, timing.reach));
        own.rim = [Y, X].map(|axis| reach[axis].map(|points| points as usize));
        let leads = own.timings.iter().flatten().map(|timing| timing.reach[Z][0] - timing.lag as isize);
        own.lead = leads.fold(0, isize::max) as usize;
        own.trail = own.kept.iter().map(|&field| own.timing(field).lag).max().unwrap_or(0);
        own
    }

    pub fn timing(&self, field: usize) -> Timing {
        self.timings[field].expect("it is needed")
    }

    fn timing_mut(&mut self, field: usize) -> &mut Timing {
        self.timings[field].as_mut().expect("it is needed")
    }

    pub fn needs(&self, stage: &Placed<'_>) -> bool {
        self.timings[stage.results[0]].is_some()
    }

    /// Finds the needed fields. A stage's results are needed together.
    fn find_reaches(&mut self, torus: &Torus<'_>) {
        let need = |timing: &mut Option<Timing>, reach| {
            let timing = timing.get_or_insert(Timing { lag: usize::MAX, depth: 0, shown: None, reach });
            timing.reach = hull(timing.reach, reach);
        };
        self.kept.iter().for_each(|&field| need(&mut self.timings[field], [[0; 2]; 3]));
        for stage in torus.stages.iter().rev() {
            let reaches = stage.results.iter().filter_map(|&field| Some(self.timings[field]?.reach));
            let Some(reach) = reaches.reduce(hull) else { continue };
            stage.results.iter().for_each(|&field| need(&mut self.timings[field], reach));
            for Tap { field, by } in stage.taps() {
                need(
                    &mut self.timings[field],
                    [Z, Y, X].map(|axis| [reach[axis][0] - by[axis], reach[axis][1] + by[axis]]),
                );
            }
        }
    }

    /// A stage runs as early as it can, and an input is loaded as late. Loading a row takes a turn, and so does showing one.
    fn find_lags(&mut self, torus: &Torus<'_>) {
        for stage in &torus.stages {
            if !self.needs(stage) {
                continue;
            }
            let is_input = |tap: &Tap| torus.fields[tap.field].input.is_some();
            let is_late = |tap: &Tap| torus.home.course != Course::Flat && (is_input(tap) || tap.is_shifted());
            let delay = |tap: &Tap| tap.by[Z] + isize::from(is_late(tap));
            let earliest =
                |tap: Tap| if is_input(&tap) { 0 } else { self.timing(tap.field).lag as isize } + delay(&tap);
            let lag = stage.taps().map(earliest).fold(0, isize::max);
            stage.results.iter().for_each(|&field| self.timing_mut(field).lag = lag as usize);
            for tap in stage.taps().filter(is_input) {
                let timing = self.timing_mut(tap.field);
                timing.lag = timing.lag.min((lag - delay(&tap)) as usize);
            }
        }
    }

    /// How many turns ago the row that a stage taps was its field's newest.
    fn age(&self, stage: &Placed<'_>, tap: Tap) -> usize {
        (self.timing(stage.results[0]).lag as isize - tap.by[Z]) as usize - self.timing(tap.field).lag
    }

    fn find_depths(&mut self, torus: &Torus<'_>) {
        let needed = torus.stages.iter().filter(|stage| self.needs(stage));
        let mut taps = Vec::new();
        needed.for_each(|stage| taps.extend(stage.taps().map(|tap| (tap, self.age(stage, tap)))));
        for &(tap, age) in taps.iter().filter(|(tap, _)| tap.is_shifted()) {
            let timing = self.timing_mut(tap.field);
            timing.shown = Some(timing.shown.map_or(age, |shown| shown.min(age)));
        }
        for (tap, age) in taps {
            let timing = self.timing_mut(tap.field);
            let own = timing.shown.filter(|_| tap.is_shifted()).unwrap_or(age);
            timing.depth = timing.depth.max(own);
            if tap.is_shifted() {
                let shift = self.shift_of(tap).unwrap_or_else(|| {
                    self.shifts.push(Shift { field: tap.field, by: [tap.by[Y], tap.by[X]], depth: 0 });
                    self.shifts.len() - 1
                });
                self.shifts[shift].depth = self.shifts[shift].depth.max(age - own);
            }
        }
    }

    /// Rows of earlier turns are all shown at once. Else a field is shown with all that is ready when some stage needs it.
    fn find_trades(&mut self, torus: &Torus<'_>) {
        let is_ready = |field: usize| torus.fields[field].input.is_some() || torus.home.course != Course::Flat;
        let is_shown = |field: &usize| self.timings[*field].is_some_and(|timing| timing.shown.is_some());
        let mut ready = Vec::from_iter((0..self.timings.len()).filter(is_shown).filter(|&field| is_ready(field)));
        let mut trades = Vec::new();
        for (number, stage) in torus.stages.iter().enumerate().filter(|(_, stage)| self.needs(stage)) {
            if stage.taps().any(|tap| tap.is_shifted() && ready.contains(&tap.field)) {
                trades.push((number, std::mem::take(&mut ready)));
            }
            ready.extend(stage.results.iter().filter(|&field| is_shown(field) && !is_ready(*field)));
        }
        self.trades = trades;
    }

    fn shift_of(&self, tap: Tap) -> Option<usize> {
        self.shifts.iter().rposition(|shift| shift.field == tap.field && shift.by == tap.by[Y..])
    }

    /// The registers that hold what a stage taps.
    pub fn read(&self, stage: &Placed<'_>, tap: Tap) -> Read {
        match (self.shift_of(tap), self.timing(tap.field).shown) {
            (Some(shift), Some(shown)) => Read::Shift(shift, self.age(stage, tap) - shown),
            _ => Read::Field(tap.field, self.age(stage, tap)),
        }
    }
}
