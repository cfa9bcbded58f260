//! Loops whose lengths differ from lane to lane. Once many lanes are idle, the others are *packed*: what the loop uses of them is
//! copied, without gaps, to another set of registers. What it changes is copied back. They keep their order, so no result changes.

use std::mem::take;

use rustc_hash::{FxHashMap, FxHashSet};

use super::runner::{Held, Runner};
use crate::backend::cpu::block::{Walk, copy};
use crate::backend::cpu::loops::{GROUP, Source, with_bits};
use crate::ir::Value;
use crate::ir::procedure::{Statement, visit};

/// Loops inside so many packed ones are not packed again.
pub(super) const MAX_PACKINGS: usize = 3;
/// Packing costs about a trip. So it waits until the idle lanes have added up to so many, and are one in `IDLE_SHARE` or more.
const IDLE_TRIPS: usize = 2;
const IDLE_SHARE: usize = 4;

/// The values from outside a loop that it uses.
#[derive(Default)]
pub(super) struct Outside {
    read: Vec<Value>,
    assigned: Vec<Value>,
}

/// By the address of each loop's statement.
pub(super) type Loops = FxHashMap<usize, Outside>;

pub(super) fn find_loops(body: &[Statement]) -> Loops {
    let mut loops = Loops::default();
    visit(body, &mut |statement| {
        if !matches!(statement, Statement::Loop { .. }) {
            return;
        }
        let [mut defined, mut used, mut assigned] = std::array::from_fn(|_| FxHashSet::default());
        visit(std::slice::from_ref(statement), &mut |inner| {
            used.extend(inner.operands());
            match *inner {
                Statement::Let(value, _) => _ = defined.insert(value),
                Statement::Assign(variable, _) => _ = assigned.insert(variable),
                _ => (),
            }
        });
        let read = used.difference(&defined).filter(|own| !assigned.contains(own)).copied().collect();
        loops.insert(address(statement), Outside { read, assigned: assigned.difference(&defined).copied().collect() });
    });
    loops
}

fn address(statement: &Statement) -> usize {
    std::ptr::from_ref(statement) as usize
}

impl Runner<'_> {
    /// Runs a loop. It leaves no lane active.
    pub fn run_loop(&mut self, statement: &Statement) {
        if self.run_trips(statement, self.packings < MAX_PACKINGS && self.races.is_none()) {
            return;
        }
        let (outside, mut lanes) = (&self.program.loops[&address(statement)], self.active_lanes(|lane| lane as u32));
        outside.assigned.iter().for_each(|&variable| self.fill_own_register(variable));
        outside.read.iter().for_each(|&value| _ = self.source(value));
        let (home, extents, count, origins) = (self.held.clone(), self.extents, self.lanes, take(&mut self.origins));
        self.packings += 1;
        while !lanes.is_empty() {
            (self.lanes, self.active, self.extents) = (lanes.len(), lanes.len(), [lanes.len(), 1, 1]);
            self.mask[..lanes.len()].fill(1);
            self.origins =
                Vec::from_iter(lanes.iter().map(|&lane| origins.get(lane as usize).map_or(lane, |&own| own)));
            outside.read.iter().chain(&outside.assigned).for_each(|&value| self.pack(value, &home, &lanes));
            let has_ended = self.run_trips(statement, true);
            outside.assigned.iter().for_each(|&variable| self.unpack(variable, &home, &lanes));
            lanes = if has_ended { Vec::new() } else { self.active_lanes(|lane| lanes[lane]) };
        }
        self.packings -= 1;
        (self.held, self.extents, self.lanes, self.origins) = (home, extents, count, origins);
    }

    /// Tells whether the loop has ended. Else it has stopped between two trips, since packing is worth it.
    fn run_trips(&mut self, statement: &Statement, may_pack: bool) -> bool {
        let Statement::Loop { head, condition, body, ends_on_fault } = statement else { unreachable!("it is a loop") };
        let mut idle = 0;
        loop {
            idle += self.lanes - self.active;
            let spared = self.lanes.next_multiple_of(GROUP) - self.active.next_multiple_of(GROUP);
            if may_pack
                && idle >= IDLE_TRIPS * self.lanes
                && (spared * IDLE_SHARE >= self.lanes || self.active * 2 <= self.lanes)
            {
                return false;
            }
            self.run(head);
            if *ends_on_fault && self.fault.is_some()
                || !self.truth(*condition).unwrap_or_else(|| self.narrow(*condition, 1))
            {
                return true;
            }
            self.run(body);
        }
    }

    fn active_lanes(&self, name: impl Fn(usize) -> u32) -> Vec<u32> {
        let (mut lanes, mut count) = (vec![0; self.active + 1], 0);
        for (lane, &flag) in self.mask[..self.lanes].iter().enumerate() {
            lanes[count] = name(lane);
            count += usize::from(flag);
        }
        lanes.truncate(count);
        lanes
    }

    /// Gives a variable an element for each lane, in its own register, where single lanes can be changed.
    fn fill_own_register(&mut self, variable: Value) {
        let (source, register, size) = (self.source(variable), self.register(variable), self.dtype(variable).size());
        if source.start != register || source.mask == 0 {
            let from = Walk { first: 0, row: 0, column: (source.mask != 0).into() };
            let first = usize::from(source.start == register);
            // SAFETY: both hold the lanes. If they are one register, the value is its first element, which stays.
            unsafe { copy(size, (source.start, from), (register, Walk::dense(0)), 0..1, first..self.lanes) };
        }
        self.set(variable, Source { start: register, mask: usize::MAX });
    }

    fn pack(&mut self, value: Value, home: &[Held], lanes: &[u32]) {
        let (number, register) = (self.program.registers.of[value], self.register(value));
        let mut source = home[number].source.expect("it has been written out");
        if source.mask != 0 {
            with_bits!(self.dtype(value).size(), T => for (packed, &lane) in lanes.iter().enumerate() {
                // SAFETY: the source holds the lanes, and the register has room for as many.
                unsafe { register.cast::<T>().add(packed).write(source.start.cast::<T>().add(lane as usize).read()) };
            });
            source.start = register;
        }
        self.held[number] = Held { source: Some(source), affine: None, owners: lanes.len() };
    }

    fn unpack(&mut self, variable: Value, home: &[Held], lanes: &[u32]) {
        let target =
            home[self.program.registers.of[variable]].source.expect("it has been written out").start.cast_mut();
        let source = self.source(variable);
        with_bits!(self.dtype(variable).size(), T => for (packed, &lane) in lanes.iter().enumerate() {
            // SAFETY: the target is the variable's own register, which holds all lanes, and the source holds the packed ones.
            unsafe { target.cast::<T>().add(lane as usize).write(source.element(packed)) };
        });
    }
}
