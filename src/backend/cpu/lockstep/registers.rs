//! Gives each value of a procedure a register, which another takes over after its last use.
//! What is read from a variable shares its register, if the variable stays as it is meanwhile.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::ir::procedure::{Formula, Statement, visit};
use crate::ir::{Procedure, Value};

pub(super) struct Registers {
    /// By value.
    pub of: Vec<usize>,
    /// The first so many belong to the variables, for good.
    pub variables: usize,
    pub count: usize,
}

/// Numbers the statements, and notes between which numbers each value is needed.
struct Lives {
    now: usize,
    spans: Vec<(usize, usize)>,
    definitions: Vec<Value>,
    uses: Vec<Value>,
    /// By value: what it is a copy of, and when it is assigned.
    originals: Vec<Option<Value>>,
    changes: Vec<Vec<usize>>,
}

impl Lives {
    fn follow(&mut self, block: &[Statement]) {
        for statement in block {
            self.now += 1;
            let (start, first_use) = (self.now, self.uses.len());
            statement.blocks().into_iter().for_each(|inner| self.follow(inner));
            if let Statement::Let(value, _) = *statement {
                self.spans[value] = (start, start);
                self.definitions.push(value);
            }
            match *statement {
                Statement::Let(value, Formula::Copy(original)) => self.originals[value] = Some(original),
                Statement::Assign(variable, _) => self.changes[variable].push(start),
                _ => (),
            }
            // The next trip of a loop needs all that it takes from outside.
            let is_loop = matches!(statement, Statement::Loop { .. });
            let again = self.uses[first_use..].iter().take_while(|_| is_loop);
            for value in again.copied().filter(|&value| self.spans[value].0 < start).collect::<Vec<_>>() {
                self.spans[value].1 = self.now;
            }
            for value in statement.operands() {
                self.spans[value].1 = self.now;
                self.uses.push(value);
            }
        }
    }
}

impl Registers {
    pub fn assign(procedure: &Procedure) -> Self {
        let (mut of, mut count) = (vec![usize::MAX; procedure.types.len()], 0);
        visit(&procedure.body, &mut |statement| match *statement {
            Statement::Assign(variable, _) if of[variable] == usize::MAX => (of[variable], count) = (count, count + 1),
            _ => (),
        });
        let mut lives = Lives {
            now: 0,
            spans: vec![(0, 0); of.len()],
            definitions: Vec::new(),
            uses: Vec::new(),
            originals: vec![None; of.len()],
            changes: vec![Vec::new(); of.len()],
        };
        lives.follow(&procedure.body);
        let (variables, mut taken) = (count, BinaryHeap::new());
        for value in lives.definitions {
            let (start, end) = lives.spans[value];
            let stays = |&variable: &Value| {
                let changes = &lives.changes[variable];
                !changes.is_empty() && changes.get(changes.partition_point(|&at| at < start)).is_none_or(|&at| at > end)
            };
            if let Some(variable) = lives.originals[value].filter(|own| of[value] == usize::MAX && stays(own)) {
                of[value] = of[variable];
            } else if of[value] == usize::MAX {
                let is_free = taken.peek().is_some_and(|&Reverse((end, _))| end < start);
                of[value] = is_free.then(|| taken.pop()).flatten().map_or(count, |Reverse((_, register))| register);
                count = count.max(of[value] + 1);
                taken.push(Reverse((end, of[value])));
            }
        }
        Self { of, variables, count }
    }
}
