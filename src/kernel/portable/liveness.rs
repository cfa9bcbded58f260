//! Finds the statements that some results need, and what those need in turn.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::trace::Trace;
use crate::ir::Value;
use crate::ir::procedure::{Block, Formula, Space, Statement, contains};

/// What a work-item holds: a value, a variable, or a private or local array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Holding {
    Value(Value),
    Array(usize),
}

pub(super) type Live = BTreeSet<Holding>;

impl Trace {
    fn own_array(&self, statement: &Statement) -> Option<Holding> {
        let array = if let Statement::Clear(array) = *statement { array } else { statement.element()?.array };
        (!matches!(self.arrays[array].array.space, Space::Global { .. })).then_some(Holding::Array(array))
    }

    /// What a statement changes itself, in whole or in part.
    pub fn written(&self, statement: &Statement) -> impl Iterator<Item = Holding> + use<> {
        let value =
            if let Statement::Let(value, _) | Statement::Assign(value, _) = *statement { Some(value) } else { None };
        let array = self.own_array(statement).filter(|_| !matches!(statement, Statement::Let(_, Formula::Load(_))));
        value.map(Holding::Value).into_iter().chain(array)
    }

    /// What a statement reads itself.
    pub fn read_by(&self, statement: &Statement) -> impl Iterator<Item = Holding> + use<> {
        let array = self.own_array(statement).filter(|_| matches!(statement, Statement::Let(..)));
        statement.operands().map(Holding::Value).chain(array)
    }

    /// Whether it writes an argument, or can fail the launch.
    pub fn is_visible(&self, statement: &Statement) -> bool {
        match statement {
            Statement::Let(_, Formula::Check { .. }) => true,
            Statement::Let(_, Formula::Atomic(..)) | Statement::Store(..) => self.own_array(statement).is_none(),
            _ => false,
        }
    }
}

pub(super) struct Pruner<'a> {
    trace: &'a Trace,
    /// Whether visible statements and barriers are needed for their own sake. The host runs none.
    keeps_effects: bool,
    /// What is live at the top of each loop. It only grows, so an inner loop starts from where it last got to.
    tops: FxHashMap<*const Statement, Live>,
}

impl<'a> Pruner<'a> {
    pub fn new(trace: &'a Trace, keeps_effects: bool) -> Self {
        Self { trace, keeps_effects, tops: FxHashMap::default() }
    }

    /// The statements that are needed. `live` is what is needed after them, and becomes what is needed before.
    pub fn prune(&mut self, block: &[Statement], live: &mut Live) -> Block {
        let mut kept: Block = block.iter().rev().filter_map(|statement| self.keep(statement, live)).collect();
        kept.reverse();
        kept
    }

    fn keep(&mut self, statement: &Statement, live: &mut Live) -> Option<Statement> {
        let is_effect = |inner: &Statement| self.trace.is_visible(inner) || matches!(inner, Statement::Barrier(_));
        let is_needed = |inner: &Statement| {
            (self.keeps_effects && is_effect(inner)) || self.trace.written(inner).any(|holding| live.contains(&holding))
        };
        if !contains(std::slice::from_ref(statement), &is_needed) {
            return None;
        }
        let kept = match *statement {
            Statement::If { condition, ref then, ref otherwise } => {
                let mut other_live = live.clone();
                let (then, otherwise) = (self.prune(then, live), self.prune(otherwise, &mut other_live));
                live.extend(other_live);
                Statement::If { condition, then, otherwise }
            }
            Statement::Loop { ref head, condition, ref body, ends_on_fault } => loop {
                let top = self.tops.entry(statement).or_default().clone();
                let mut needed = top.clone();
                let body = self.prune(body, &mut needed);
                needed.extend(live.iter().copied().chain([Holding::Value(condition)]));
                let head = self.prune(head, &mut needed);
                if needed.is_subset(&top) {
                    *live = top;
                    return Some(Statement::Loop { head, condition, body, ends_on_fault });
                }
                self.tops.entry(statement).or_default().extend(needed);
            },
            _ => {
                // A store changes a part of its array, so the rest stays live.
                match *statement {
                    Statement::Let(value, _) | Statement::Assign(value, _) => live.remove(&Holding::Value(value)),
                    Statement::Clear(array) => live.remove(&Holding::Array(array)),
                    _ => false,
                };
                statement.clone()
            }
        };
        live.extend(self.trace.read_by(statement));
        Some(kept)
    }
}
