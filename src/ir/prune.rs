//! Drops the instructions of a kernel that its stores do not need.

use super::{Expr, Inst, Kernel, Store, Value};

impl Kernel {
    /// By value: whether a store needs it, or one of `roots` does.
    pub(super) fn needed_by(&self, roots: impl Iterator<Item = Value>) -> Vec<bool> {
        let mut needed = vec![false; self.insts.len()];
        roots.chain(self.stores.iter().flat_map(Store::operands)).for_each(|value| needed[value] = true);
        for (value, inst) in self.insts.iter().enumerate().rev() {
            if needed[value] {
                inst.expr.operands().iter().for_each(|&operand| needed[operand] = true);
            }
        }
        needed
    }

    pub(super) fn retain(&mut self, needed: &[bool]) {
        let mut renumbered = vec![0; needed.len()];
        for (value, inst) in std::mem::take(&mut self.insts).into_iter().enumerate().filter(|&(value, _)| needed[value])
        {
            renumbered[value] = self.insts.len();
            self.insts.push(Inst { expr: inst.expr.map_operands(|operand| renumbered[operand]), ..inst });
        }
        self.stores.iter_mut().for_each(|store| store.map_operands(|operand| renumbered[operand]));
    }

    /// The part that writes some of its buffers, which have a bit each. It takes the same arguments.
    pub fn part_writing(&self, buffers: u64) -> Self {
        let (mut part, is_chosen) = (self.clone(), |buffer: usize| buffers >> buffer & 1 != 0);
        part.stores.retain(|store| self.accesses[store.access].buffer.is_some_and(is_chosen));
        part.buffers.iter_mut().enumerate().for_each(|(number, buffer)| buffer.written &= is_chosen(number));
        // A check whose value no store uses may belong to any of them.
        let is_stored = self.needed_by(std::iter::empty());
        part.retain(&part.needed_by(self.check_values().filter(|&check| !is_stored[check])));
        part
    }

    /// Whether it loads from a buffer.
    pub fn reads(&self, buffer: usize) -> bool {
        self.insts.iter().any(|inst| match inst.expr {
            Expr::Load(access) | Expr::Gather(access, _) => self.accesses[access].buffer == Some(buffer),
            _ => false,
        })
    }
}
