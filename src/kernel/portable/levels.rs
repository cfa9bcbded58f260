//! Finds what each value can differ with, and refuses barriers that not all work-items are sure to reach.

use rustc_hash::FxHashSet;

use super::liveness::Holding;
use super::trace::{Misuse, Scope, Trace};
use crate::ir::Value;
use crate::ir::procedure::{Formula, Id, Reach, Space, Statement};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    /// The host can compute it.
    Host,
    /// It is the same in all work-items of a group.
    Group,
    Item,
}

/// How a sub-kernel comes by a value of an earlier one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Supply {
    Recomputed(Formula),
    Passed,
    Saved,
}

pub(super) struct Levels {
    pub of: Vec<Level>,
    supplies: Vec<Supply>,
}

pub(super) fn operands(formula: Formula) -> impl Iterator<Item = Value> {
    Statement::Let(0, formula).operands()
}

/// A formula's level if all its operands were the host's.
fn least_level(formula: Formula, trace: &Trace) -> Level {
    match formula {
        Formula::Id(Id::Global | Id::Local, _) | Formula::Atomic(..) => Level::Item,
        Formula::Id(Id::Group, _) => Level::Group,
        // Two work-items that race with a third can read different values from one place.
        Formula::Load(element) => match trace.arrays[element.array].array.space {
            Space::Global { written: false } => Level::Group,
            _ => Level::Item,
        },
        _ => Level::Host,
    }
}

/// A scope and those around it, but for the kernel's own.
fn enclosing(trace: &Trace, scope: usize) -> impl Iterator<Item = (usize, &Scope)> {
    std::iter::successors(Some(scope), |&scope| Some(trace.scopes[scope].parent))
        .take_while(|&scope| scope != 0)
        .map(|scope| (scope, &trace.scopes[scope]))
}

/// What the host could compute but should not, since no barrier depends on it: functions that it may round otherwise
/// than the device, and the results of loops that may be long.
fn left_to_device(trace: &Trace, causes: &[Vec<Value>]) -> impl Iterator<Item = Value> {
    let barriers = trace.meetings.iter().filter(|meeting| meeting.2 == Reach::Grid);
    let hosts: FxHashSet<usize> =
        barriers.flat_map(|meeting| enclosing(trace, meeting.1)).map(|scope| scope.0).collect();
    let mut open: Vec<Value> = hosts.iter().filter_map(|&scope| trace.scopes[scope].condition).collect();
    let mut steering: FxHashSet<Value> = open.iter().copied().collect();
    while let Some(value) = open.pop() {
        open.extend(causes[value].iter().filter(|&&cause| steering.insert(cause)));
    }
    let is_inexact = |&value: &Value| matches!(trace.origins[value].formula, Some(Formula::Apply(op, _)) if op.cost() > 1 && trace.types[value].is_float());
    let is_own_loop = move |(number, scope): (usize, &Scope)| {
        scope.loops > trace.scopes[scope.parent].loops && !hosts.contains(&number)
    };
    let looped = trace.assignments.iter().filter(move |assignment| enclosing(trace, assignment.2).any(&is_own_loop));
    (0..causes.len())
        .filter(is_inexact)
        .chain(looped.map(|assignment| assignment.0))
        .filter(move |value| !steering.contains(value))
}

impl Levels {
    pub fn of(trace: &Trace) -> Self {
        let formulas = || trace.origins.iter().enumerate().filter_map(|(value, origin)| Some((value, origin.formula?)));
        let mut causes: Vec<Vec<Value>> = vec![Vec::new(); trace.types.len()];
        formulas().for_each(|(value, formula)| causes[value].extend(operands(formula)));
        for &(variable, value, scope) in &trace.assignments {
            causes[variable].extend(enclosing(trace, scope).filter_map(|(_, scope)| scope.condition).chain([value]));
        }
        let mut dependents: Vec<Vec<Value>> = vec![Vec::new(); causes.len()];
        causes.iter().enumerate().for_each(|(value, own)| own.iter().for_each(|&cause| dependents[cause].push(value)));
        let mut of = vec![Level::Host; trace.types.len()];
        let mut raised: Vec<_> = formulas().map(|(value, formula)| (value, least_level(formula, trace))).collect();
        raised.extend(left_to_device(trace, &causes).map(|value| (value, Level::Group)));
        while let Some((value, level)) = raised.pop() {
            if level > of[value] {
                of[value] = level;
                raised.extend(dependents[value].iter().map(|&dependent| (dependent, level)));
            }
        }

        let variables: FxHashSet<Value> = trace.assignments.iter().map(|assignment| assignment.0).collect();
        let mut supplies = Vec::with_capacity(of.len());
        for (value, origin) in trace.origins.iter().enumerate() {
            let is_pure = |formula: &Formula| match *formula {
                Formula::Copy(original) => !variables.contains(&value) && !variables.contains(&original),
                other => matches!(other, Formula::Apply(..) | Formula::Literal(_) | Formula::Id(..)),
            };
            let is_at_hand = |&formula: &Formula| operands(formula).all(|operand| supplies[operand] != Supply::Saved);
            let fallback = if of[value] == Level::Host { Supply::Passed } else { Supply::Saved };
            let supply = origin.formula.filter(is_pure).filter(is_at_hand).map_or(fallback, Supply::Recomputed);
            supplies.push(supply);
        }
        Self { of, supplies }
    }

    pub fn supply(&self, holding: Holding) -> Supply {
        if let Holding::Value(value) = holding { self.supplies[value] } else { Supply::Saved }
    }

    pub fn check_barriers(&self, trace: &Trace) -> Result<(), Misuse> {
        for &(place, scope, reach, name) in &trace.meetings {
            let (limit, fault) = match reach {
                Reach::Grid => (Level::Host, "depends on more than scalar arguments, lengths and such loops' indices"),
                Reach::Group => (Level::Group, "may differ between the work-items of a group"),
            };
            let is_unsure = |condition: Value| self.of[condition] > limit;
            if let Some((_, scope)) = enclosing(trace, scope).find(|(_, scope)| scope.condition.is_some_and(is_unsure))
            {
                return Err((
                    place,
                    format!("this {name} is under the control flow at {}, which {fault}", scope.place),
                ));
            }
        }
        Ok(())
    }
}
