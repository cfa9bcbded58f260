//! Finds two work-items that reach one element with no barrier between them, where not both read and not both change
//! it atomically. The blocks run one after another on one thread.

use rustc_hash::FxHashMap;

use super::affine::Affine;
use super::runner::Runner;
use crate::ir::Fault;
use crate::ir::procedure::{Element, Formula, Site, Space, Statement};

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Read,
    Write,
    Change,
}

#[derive(Clone, Copy)]
struct Mark {
    item: u64,
    site: Site,
    time: u64,
}

/// For each kind of use, two work-items that stand for all: whoever is not ordered after some use is not after these.
type History = [[Option<Mark>; 2]; 3];

pub(super) struct Races {
    global: [usize; 3],
    /// By array and offset, for global and for local arrays.
    histories: [FxHashMap<(usize, i64), History>; 2],
    /// It moves on with each block and each barrier.
    time: u64,
    block_start: u64,
}

impl Races {
    pub fn new(global: [usize; 3]) -> Self {
        Self { global, histories: Default::default(), time: 0, block_start: 0 }
    }

    pub fn start_block(&mut self) {
        self.pass_barrier();
        self.block_start = self.time;
        self.histories[1].clear();
    }

    pub fn pass_barrier(&mut self) {
        self.time += 1;
    }

    /// Notes a use, and returns an earlier one that it races with.
    fn note(&mut self, is_local: bool, element: (usize, i64), kind: Use, now: Mark) -> Option<Mark> {
        let history = self.histories[usize::from(is_local)].entry(element).or_default();
        let is_unordered = |mark: &Mark| mark.time < self.block_start || mark.time == now.time;
        let rivals =
            [Use::Read, Use::Write, Use::Change].into_iter().filter(|&other| other != kind || kind == Use::Write);
        let mut marks = rivals.flat_map(|other| history[other as usize]).flatten();
        let rival = marks.find(|mark| mark.item != now.item && is_unordered(mark));
        match &mut history[kind as usize] {
            [Some(first), second] if is_unordered(first) => {
                *second = second.or((first.item != now.item).then_some(now))
            }
            marks => *marks = [Some(now), None],
        }
        rival
    }
}

impl Runner<'_> {
    /// Notes an access that is about to be made.
    pub fn watch(&mut self, statement: &Statement, element: &Element) {
        let space = self.program.procedure.arrays[element.array].space;
        let (Space::Global { written: true } | Space::Local(_), Some(site)) = (space, element.site) else {
            return;
        };
        let kind = match statement {
            Statement::Let(_, Formula::Load(_)) => Use::Read,
            Statement::Store(..) => Use::Write,
            _ => Use::Change,
        };
        let mut races = self.races.take().expect("races are looked for");
        let along = |axis: usize| Affine::along(axis, self.origin[axis], self.extents);
        let numbers =
            along(2).times(races.global[1] as i64).plus(along(1)).times(races.global[0] as i64).plus(along(0));
        let (mut items, mut fault) = (Vec::new(), None);
        numbers.for_each(self.extents, |_, item| items.push(item as u64));
        self.for_each_index(element.offset, (1, 0), |lane, index| {
            let now = Mark { item: items[lane], site, time: races.time };
            if let Some(rival) = races.note(matches!(space, Space::Local(_)), (element.array, index), kind, now) {
                fault.get_or_insert(Fault { site, other_site: rival.site, index, items: [now.item, rival.item] });
            }
        });
        self.races = Some(races);
        self.fault = fault;
    }
}
