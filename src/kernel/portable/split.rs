//! Cuts a kernel at its global barriers, and decides what each stretch between them takes over and leaves behind.
//! The host runs the control flow around the barriers, and keeps all values that it can compute itself.

use std::collections::BTreeMap;

use super::levels::{Level, Levels, Supply, operands};
use super::liveness::{Holding, Live, Pruner};
use super::trace::{Place, Trace};
use crate::ir::Value;
use crate::ir::procedure::{Block, Formula, Reach, Statement, contains, visit};

/// What the host does.
pub(super) enum Stage {
    /// Launches the sub-kernel of a number, if there is one, and then computes its own share of the stretch.
    Run {
        part: Option<usize>,
        host: Block,
    },
    Branch {
        condition: Value,
        then: Vec<Stage>,
        otherwise: Vec<Stage>,
        place: Place,
    },
    Repeat {
        head: Vec<Stage>,
        condition: Value,
        body: Vec<Stage>,
        place: Place,
    },
}

/// What becomes a sub-kernel.
#[derive(Default)]
pub(super) struct Stretch {
    pub block: Block,
    /// All that it takes from earlier ones, however that is supplied.
    pub needs: Live,
    pub saves: Live,
    /// All that is needed after it.
    pub live: Live,
}

enum Cut {
    Straight { traced: Block, stretch: Option<Stretch>, host: Block },
    Branch { condition: Value, then: Vec<Cut>, otherwise: Vec<Cut>, place: Place },
    Repeat { head: Vec<Cut>, condition: Value, body: Vec<Cut>, place: Place, top: Live },
}

struct Splitter<'a> {
    trace: &'a Trace,
    levels: &'a Levels,
    places: std::slice::Iter<'a, Place>,
}

pub(super) fn split(trace: &Trace, levels: &Levels, block: Block) -> (Vec<Stage>, Vec<Stretch>) {
    let (mut splitter, mut stretches) = (Splitter { trace, levels, places: trace.host_places.iter() }, Vec::new());
    let mut cuts = splitter.cut(block);
    splitter.analyse(&mut cuts, &mut Live::new());
    (stages(cuts, &mut stretches), stretches)
}

fn stages(cuts: Vec<Cut>, stretches: &mut Vec<Stretch>) -> Vec<Stage> {
    let stage = |cut| match cut {
        Cut::Straight { stretch, host, .. } => {
            let part = stretch.is_some().then_some(stretches.len());
            stretches.extend(stretch);
            Stage::Run { part, host }
        }
        Cut::Branch { condition, then, otherwise, place } => {
            Stage::Branch { condition, then: stages(then, stretches), otherwise: stages(otherwise, stretches), place }
        }
        Cut::Repeat { head, condition, body, place, .. } => {
            Stage::Repeat { head: stages(head, stretches), condition, body: stages(body, stretches), place }
        }
    };
    cuts.into_iter().map(stage).collect()
}

impl Splitter<'_> {
    /// A variable or an array is made only in the stretch that first uses it, so that it is not saved before then.
    /// If that lies inside the host's control flow, it stays in its own.
    fn cut(&mut self, block: Block) -> Vec<Cut> {
        let (mut stretches, mut controls) = (vec![Block::new()], Vec::new());
        let mut unused: BTreeMap<Holding, (usize, Statement)> = BTreeMap::new();
        for statement in block {
            let whole = std::slice::from_ref(&statement);
            let (is_cut, present) = (contains(whole, &|s| *s == Statement::Barrier(Reach::Grid)), stretches.len() - 1);
            visit(whole, &mut |inner| {
                for holding in self.trace.read_by(inner).chain(self.trace.written(inner)) {
                    let Some((own, making)) = unused.remove(&holding) else { continue };
                    let stretch = &mut stretches[if is_cut { own } else { present }];
                    // Arrays are cleared together, at the start.
                    stretch.insert(if let Holding::Array(_) = holding { 0 } else { stretch.len() }, making);
                }
            });
            match statement {
                Statement::Clear(array) => _ = unused.insert(Holding::Array(array), (present, statement)),
                Statement::Let(variable, Formula::Copy(_)) if self.trace.is_variable(variable) => {
                    unused.insert(Holding::Value(variable), (present, statement));
                }
                _ if is_cut => {
                    controls.push(self.control(statement));
                    stretches.push(Block::new());
                }
                _ => stretches[present].push(statement),
            }
        }
        // A loop's body may use what its head makes.
        unused.into_values().for_each(|(own, making)| stretches[own].push(making));
        let straight = |traced| Cut::Straight { traced, stretch: None, host: Block::new() };
        let mut controls = controls.into_iter();
        stretches.into_iter().flat_map(|traced| [Some(straight(traced)), controls.next().flatten()]).flatten().collect()
    }

    /// `None` for a barrier itself.
    fn control(&mut self, statement: Statement) -> Option<Cut> {
        match statement {
            Statement::If { condition, then, otherwise } => {
                let (then, otherwise) = (self.cut(then), self.cut(otherwise));
                Some(Cut::Branch { condition, then, otherwise, place: self.places.next()? })
            }
            Statement::Loop { head, condition, body, .. } => {
                let (head, body) = (self.cut(head), self.cut(body));
                Some(Cut::Repeat { head, condition, body, place: self.places.next()?, top: Live::new() })
            }
            _ => None,
        }
    }

    /// `live` is what must be saved or known to the host after the cuts, and becomes what must be so before them.
    fn analyse(&self, cuts: &mut [Cut], live: &mut Live) {
        for cut in cuts.iter_mut().rev() {
            match cut {
                Cut::Straight { traced, stretch, host } => (*stretch, *host) = self.share(traced, live),
                Cut::Branch { condition, then, otherwise, .. } => {
                    let mut other_live = live.clone();
                    self.analyse(then, live);
                    self.analyse(otherwise, &mut other_live);
                    live.extend(other_live.into_iter().chain([Holding::Value(*condition)]));
                }
                Cut::Repeat { head, condition, body, top, .. } => loop {
                    let mut needed = top.clone();
                    self.analyse(body, &mut needed);
                    needed.extend(live.iter().copied().chain([Holding::Value(*condition)]));
                    self.analyse(head, &mut needed);
                    if needed.is_subset(top) {
                        live.clone_from(top);
                        break;
                    }
                    top.extend(needed);
                },
            }
        }
    }

    /// Shares a stretch between the device and the host.
    fn share(&self, traced: &[Statement], live: &mut Live) -> (Option<Stretch>, Block) {
        let (mut results, after) = (Live::new(), live.clone());
        visit(traced, &mut |statement| results.extend(self.trace.written(statement).filter(|own| after.contains(own))));
        live.retain(|holding| !results.contains(holding));
        let is_hosts =
            |holding: &Holding| matches!(*holding, Holding::Value(value) if self.levels.of[value] == Level::Host);
        let (mut hosts, saves): (Live, Live) = results.into_iter().partition(is_hosts);
        let host = Pruner::new(self.trace, false).prune(traced, &mut hosts);
        live.extend(hosts);
        if saves.is_empty() && !contains(traced, &|statement| self.trace.is_visible(statement)) {
            return (None, host);
        }
        let mut needs = saves.clone();
        let block = Pruner::new(self.trace, true).prune(traced, &mut needs);
        let mut open: Vec<Holding> = needs.iter().copied().collect();
        while let Some(holding) = open.pop() {
            match self.levels.supply(holding) {
                Supply::Recomputed(formula) => {
                    open.extend(operands(formula).map(Holding::Value).filter(|&own| needs.insert(own)))
                }
                _ => _ = live.insert(holding),
            }
        }
        (Some(Stretch { block, needs, saves, live: after }), host)
    }
}
