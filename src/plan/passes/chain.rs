//! Follows consecutive sweeps through their buffers, and finds how many of the first ones had best share a pass.

use rustc_hash::FxHashMap;

use super::assembly::{PlannedPass, assemble};
use super::costs::{flat_points, launch_time, least_points, time_alone};
use super::frame::Home;
use super::placing::{Content, Torus};
use super::schedule::Schedule;
use super::sweep::Sweep;
use super::tiling::{Tiling, best_tiling};
use crate::backend::Specs;

/// A pass is made if it promises to be so much quicker than its sweeps.
const LEAST_GAIN: f64 = 1.25;

/// Its caller numbers the buffers, and tells it when they change their contents between sweeps.
pub(crate) struct Chain<'a> {
    specs: &'a Specs,
    torus: Torus<'a>,
    /// Of the buffers that have changed.
    contents: FxHashMap<usize, Content>,
    /// What its sweeps would take with no pass.
    time_apart: f64,
    /// What one more launch would take, if they are steps of merged ones.
    time_of_a_cut: f64,
    best: Option<(f64, Schedule, Tiling)>,
}

impl<'a> Chain<'a> {
    pub const MAX_SWEEPS: usize = 32;

    /// For arrays that have about the shape of the largest of some sweeps, unless that has no more than so many points.
    pub fn new(sweeps: impl Iterator<Item = &'a Sweep> + Clone, least: usize, specs: &'a Specs) -> Option<Self> {
        let sweeps = sweeps.take(Self::MAX_SWEEPS);
        let most = sweeps.clone().map(Sweep::points).max().filter(|&most| most > least)?;
        let like = sweeps.into_iter().find(|sweep| 2 * sweep.points() > most)?;
        let torus = Torus::new(Home::new(like.shape(), most > flat_points(specs))?);
        let time_of_a_cut = if Some(most) <= least_points(specs) { launch_time(specs) } else { 0.0 };
        Some(Self { time_of_a_cut, specs, torus, contents: FxHashMap::default(), time_apart: 0.0, best: None })
    }

    pub fn content(&self, buffer: usize) -> Content {
        self.contents.get(&buffer).copied().unwrap_or(Content::Input(buffer))
    }

    pub fn set(&mut self, buffer: usize, content: Content) {
        self.contents.insert(buffer, content);
    }

    /// Empties the buffers whose results nothing needs any more.
    pub fn forget(&mut self, is_gone: impl Fn(usize) -> bool) {
        self.contents.iter_mut().filter(|(buffer, _)| is_gone(**buffer)).for_each(|own| *own.1 = Content::Nothing);
    }

    /// Adds a sweep on some buffers, if it can. If not, no later one may be added.
    pub fn add(&mut self, sweep: &'a Sweep, buffers: &[usize]) -> bool {
        let contents = Vec::from_iter(buffers.iter().map(|&buffer| self.content(buffer)));
        let has_room = self.torus.stages.len() < Self::MAX_SWEEPS;
        let Some(stage) = has_room.then(|| self.torus.add(sweep, &contents)).flatten() else { return false };
        self.time_apart += time_alone(stage, self.specs);
        let results = sweep.targets().zip(&stage.results);
        self.contents.extend(results.map(|(target, &field)| (buffers[target], Content::Result(field))));
        true
    }

    /// Weighs a pass that ends here, and stores what the buffers hold now. Tells whether a longer one might fit the device.
    /// One that `is_among_others` may cut a merged launch in two.
    pub fn weigh(&mut self, is_among_others: bool) -> bool {
        let field = |content: &Content| if let Content::Result(field) = *content { Some(field) } else { None };
        let mut kept = Vec::from_iter(self.contents.values().filter_map(field));
        kept.sort_unstable();
        kept.dedup();
        if self.torus.stages.len() < 2 || kept.is_empty() {
            return true;
        }
        let schedule = Schedule::new(&self.torus, kept);
        let Some(tiling) = best_tiling(&self.torus, &schedule, self.specs) else { return false };
        let gain = self.time_apart / (tiling.time + if is_among_others { self.time_of_a_cut } else { 0.0 });
        if gain >= self.best.as_ref().map_or(LEAST_GAIN, |best| best.0) {
            self.best = Some((gain, schedule, tiling));
        }
        true
    }

    /// The best of the passes that it has weighed, if any gains enough.
    pub fn finish(self) -> Option<PlannedPass> {
        let (_, schedule, tiling) = self.best?;
        let planned = assemble(&self.torus, &schedule, &tiling);
        (8 * (planned.words.len() + planned.pass.buffers.len()) <= self.specs.parameter_bytes).then_some(planned)
    }
}
