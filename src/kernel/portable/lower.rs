//! Turns a stretch into a procedure: supplies what it needs, saves what it leaves, and gives it only the arrays it uses.

use rustc_hash::FxHashMap;

use super::levels::{Level, Levels, Supply};
use super::liveness::Holding;
use super::saving::{Home, Saving};
use super::split::Stretch;
use super::trace::{Extent, Trace};
use crate::dtype::{DType, Scalar};
use crate::ir::procedure::{Array, Block, Element, Formula, Id, Reach, Space, Statement, contains, preamble};
use crate::ir::{Op, Procedure, Value};

const BARRIER: Statement = Statement::Barrier(Reach::Group);

/// Where one of a sub-kernel's global arrays comes from.
#[derive(Clone, Copy)]
pub(super) enum Memory {
    Parameter(usize),
    Shelf(usize),
}

/// A sub-kernel.
pub(super) struct Part {
    pub procedure: Procedure,
    /// Each with whether it is written.
    pub buffers: Vec<(Memory, bool)>,
    /// The host's values that follow the preamble.
    pub passed: Vec<Value>,
    pub restores: Vec<Holding>,
    pub saves: Vec<Holding>,
}

#[derive(Clone, Copy, PartialEq)]
enum Move {
    Clear,
    Restore,
    Save,
}

/// The arrays that it names are the trace's, and after them the shelves.
struct Lowering<'a> {
    trace: &'a Trace,
    levels: &'a Levels,
    saving: &'a Saving,
    types: Vec<DType>,
    block: Block,
    /// For each loop around that a whole group runs: whether the checks that the group makes together have held.
    watchers: Vec<Value>,
}

pub(super) fn lower(name: &str, trace: &Trace, levels: &Levels, saving: &Saving, stretches: Vec<Stretch>) -> Vec<Part> {
    let mut lowering =
        Lowering { trace, levels, saving, types: trace.types.clone(), block: Block::new(), watchers: Vec::new() };
    (1..).zip(stretches).map(|(number, stretch)| lowering.part(format!("{name}_part{number}"), stretch)).collect()
}

impl Lowering<'_> {
    fn part(&mut self, name: String, Stretch { block, needs, saves, .. }: Stretch) -> Part {
        let (mut passed, mut restores, mut words) = (Vec::new(), Vec::new(), preamble::LEN);
        for holding in needs {
            match (holding, self.levels.supply(holding)) {
                (Holding::Value(value), Supply::Recomputed(formula)) => self.block.push(Statement::Let(value, formula)),
                (Holding::Value(value), Supply::Passed) => {
                    self.block.push(Statement::Let(value, Formula::Argument(words)));
                    words += self.types[value].size().div_ceil(size_of::<u64>());
                    passed.push(value);
                }
                _ => restores.push(holding),
            }
        }
        let saves: Vec<Holding> = saves.into_iter().collect();
        self.shift(Move::Restore, &restores);
        self.copy(block);
        self.shift(Move::Save, &saves);
        let mut body = self.without_idle_barriers();
        let (mut used, mut values) = (Vec::new(), FxHashMap::default());
        renumber(&mut body, &mut used, &mut values);
        let mut types = vec![DType::Bool; values.len()];
        values.into_iter().for_each(|(old, new)| types[new] = self.types[old]);
        let (arrays, buffers): (Vec<_>, Vec<_>) =
            used.into_iter().map(|(array, written)| self.declare(array, written)).unzip();
        let cooperates =
            contains(&body, &|statement| *statement == BARRIER) || arrays.iter().any(|array| array.local_bytes() > 0);
        let procedure = Procedure { name, body, types, arrays, words, cooperates, group: [1; 3], finds_races: false };
        Part { procedure, buffers: buffers.into_iter().flatten().collect(), passed, restores, saves }
    }

    fn declare(&self, array: usize, written: bool) -> (Array, Option<(Memory, bool)>) {
        let (dtype, memory) = match self.trace.arrays.get(array) {
            Some(traced) => match traced.extent {
                Extent::Parameter { number, .. } => (traced.array.dtype, Memory::Parameter(number)),
                Extent::Fixed(_) => return (traced.array, None),
            },
            None => {
                let shelf = array - self.trace.arrays.len();
                (self.saving.shelves[shelf].dtype, Memory::Shelf(shelf))
            }
        };
        (Array { dtype, space: Space::Global { written } }, Some((memory, written)))
    }

    fn nested(&mut self, fill: impl FnOnce(&mut Self)) -> Block {
        let outer = std::mem::take(&mut self.block);
        fill(self);
        std::mem::replace(&mut self.block, outer)
    }

    /// Appends a block, with loops in place of its clearings.
    fn copy(&mut self, block: Block) {
        let mut cleared = Vec::new();
        for statement in block {
            if let Statement::Clear(array) = statement {
                cleared.push(Holding::Array(array));
                continue;
            }
            self.shift(Move::Clear, &std::mem::take(&mut cleared));
            match statement {
                Statement::If { condition, then, otherwise } => {
                    let [then, otherwise] = [then, otherwise].map(|block| self.under(condition, block));
                    self.block.push(Statement::If { condition, then, otherwise });
                }
                // A work-item that left this by itself could miss a barrier, now or later.
                Statement::Loop { head, condition, body, ends_on_fault: true }
                    if self.levels.of[condition] < Level::Item && self.trace.has_groups() =>
                {
                    self.copy_shared_loop(head, condition, body);
                }
                Statement::Loop { head, condition, body, ends_on_fault } => {
                    let [head, body] = [head, body].map(|block| self.under(condition, block));
                    self.block.push(Statement::Loop { head, condition, body, ends_on_fault });
                }
                Statement::Let(holds, Formula::Check { .. }) if self.levels.of[holds] < Level::Item => {
                    self.block.push(statement);
                    for watcher in self.watchers.clone() {
                        let both = self.with_watcher(holds, watcher);
                        self.block.push(Statement::Assign(watcher, both));
                    }
                }
                other => self.block.push(other),
            }
        }
        self.shift(Move::Clear, &cleared);
    }

    fn under(&mut self, condition: Value, block: Block) -> Block {
        let kept = if self.levels.of[condition] < Level::Item { self.watchers.clone() } else { Vec::new() };
        let outer = std::mem::replace(&mut self.watchers, kept);
        let block = self.nested(|own| own.copy(block));
        self.watchers = outer;
        block
    }

    /// A loop that the whole group leaves once one of the checks that it makes together has failed.
    fn copy_shared_loop(&mut self, head: Block, mut condition: Value, body: Block) {
        let truth = self.define(Formula::Literal(Scalar::integer(DType::Bool, 1)), DType::Bool);
        let watcher = self.define(Formula::Copy(truth), DType::Bool);
        self.watchers.push(watcher);
        let head = self.nested(|own| {
            own.copy(head);
            condition = own.with_watcher(condition, watcher);
        });
        let body = self.nested(|own| own.copy(body));
        self.watchers.pop();
        self.block.push(Statement::Loop { head, condition, body, ends_on_fault: false });
    }

    fn with_watcher(&mut self, truth: Value, watcher: Value) -> Value {
        let so_far = self.define(Formula::Copy(watcher), DType::Bool);
        self.define(Formula::Apply(Op::And, [truth, so_far, 0]), DType::Bool)
    }

    fn define(&mut self, formula: Formula, dtype: DType) -> Value {
        self.types.push(dtype);
        self.block.push(Statement::Let(self.types.len() - 1, formula));
        self.types.len() - 1
    }

    fn number(&mut self, number: usize) -> Value {
        self.define(Formula::Literal(Scalar::integer(DType::I64, number as i128)), DType::I64)
    }

    fn apply(&mut self, op: Op, left: Value, right: Value) -> Value {
        self.define(Formula::Apply(op, [left, right, 0]), if op == Op::Less { DType::Bool } else { DType::I64 })
    }

    /// One number for an id along all three axes, and how many there are.
    fn flat(&mut self, id: Id, size: Id) -> (Value, Value) {
        let [x, y, z] = [0, 1, 2].map(|axis| [id, size].map(|id| self.define(Formula::Id(id, axis), DType::I64)));
        [y, x].into_iter().fold((z[0], z[1]), |(number, count), [id, size]| {
            let start = self.apply(Op::Mul, number, size);
            (self.apply(Op::Add, start, id), self.apply(Op::Mul, count, size))
        })
    }

    /// Element `index` of a home. Neighbouring work-items have neighbouring slots, and a group has its own together.
    fn slot(&mut self, Home { shelf, start, .. }: Home, index: Option<Value>) -> Element {
        let start = self.number(start);
        let slot = index.map_or(start, |index| self.apply(Op::Add, start, index));
        let (major, stride, minor) = if self.saving.shelves[shelf].per_group {
            (self.flat(Id::Group, Id::GroupCount).0, self.number(self.saving.shelves[shelf].slots), slot)
        } else {
            let (item, items) = self.flat(Id::Global, Id::GlobalSize);
            (slot, items, item)
        };
        let first = self.apply(Op::Mul, major, stride);
        Element {
            array: self.trace.arrays.len() + shelf,
            offset: self.apply(Op::Add, first, minor),
            guard: None,
            site: None,
        }
    }

    fn shift(&mut self, direction: Move, holdings: &[Holding]) {
        let is_local = |holding: &Holding| matches!(*holding, Holding::Array(array) if self.trace.arrays[array].array.local_bytes() > 0);
        let barrier = holdings.iter().any(is_local).then_some(BARRIER);
        self.block.extend(barrier.clone());
        for &holding in holdings {
            match holding {
                Holding::Value(value) => {
                    let slot = self.slot(self.saving.homes[&holding], None);
                    let is_saved = direction == Move::Save;
                    self.block.push(if is_saved {
                        Statement::Store(slot, value)
                    } else {
                        Statement::Let(value, Formula::Load(slot))
                    });
                }
                Holding::Array(array) => {
                    self.for_each_offset(array, |own, offset| own.shift_element(direction, array, offset))
                }
            }
        }
        self.block.extend(barrier);
    }

    fn shift_element(&mut self, direction: Move, array: usize, offset: Value) {
        let (own, dtype) = (Element { array, offset, guard: None, site: None }, self.trace.arrays[array].array.dtype);
        let mut slot = || self.slot(self.saving.homes[&Holding::Array(array)], Some(offset));
        let (source, target) = match direction {
            Move::Clear => (Formula::Literal(Scalar::integer(dtype, 0)), own),
            Move::Restore => (Formula::Load(slot()), own),
            Move::Save => (Formula::Load(own), slot()),
        };
        let value = self.define(source, dtype);
        self.block.push(Statement::Store(target, value));
    }

    /// A loop over an array's offsets. The work-items of a group share those of a local one.
    fn for_each_offset(&mut self, array: usize, each: impl FnOnce(&mut Self, Value)) {
        let (len, (own_offset, step)) = match self.trace.arrays[array].array.space {
            Space::Local(len) => (len, self.flat(Id::Local, Id::LocalSize)),
            Space::Private(len) => (len, (self.number(0), self.number(1))),
            Space::Global { .. } => unreachable!("an argument is not held"),
        };
        let (len, zero) = (self.number(len), self.number(0));
        let (counter, mut start, mut condition) = (self.define(Formula::Copy(zero), DType::I64), 0, 0);
        let head = self.nested(|own| {
            start = own.define(Formula::Copy(counter), DType::I64);
            condition = own.apply(Op::Less, start, len);
        });
        let body = self.nested(|own| {
            let offset = own.apply(Op::Add, start, own_offset);
            let (condition, then) = (own.apply(Op::Less, offset, len), own.nested(|own| each(own, offset)));
            own.block.push(Statement::If { condition, then, otherwise: Block::new() });
            let next = own.apply(Op::Add, start, step);
            own.block.push(Statement::Assign(counter, next));
        });
        self.block.push(Statement::Loop { head, condition, body, ends_on_fault: false });
    }

    /// Takes the block, without the barriers that have no access to shared memory on one side.
    fn without_idle_barriers(&mut self) -> Block {
        let is_shared = |statement: &Statement| {
            let array = statement.element().and_then(|element| self.trace.arrays.get(element.array));
            array.is_some_and(|traced| matches!(traced.array.space, Space::Global { written: true } | Space::Local(_)))
        };
        let (mut block, mut has_shared, mut is_due) = (Block::new(), false, None);
        for statement in std::mem::take(&mut self.block) {
            if statement == BARRIER {
                is_due = is_due.or(has_shared.then_some(block.len()));
                continue;
            }
            if contains(std::slice::from_ref(&statement), &is_shared) {
                is_due.take().inspect(|&at| block.insert(at, BARRIER));
                has_shared = true;
            }
            block.push(statement);
        }
        block
    }
}

/// Numbers the values and the arrays as they are met, and lists each array with whether it is written.
fn renumber(block: &mut Block, used: &mut Vec<(usize, bool)>, values: &mut FxHashMap<Value, Value>) {
    for statement in block {
        statement.rename(|value| {
            let next = values.len();
            *values.entry(value).or_insert(next)
        });
        let (element, written) = match statement {
            Statement::Let(_, Formula::Load(element)) => (element, false),
            Statement::Let(_, Formula::Atomic(_, element, _)) | Statement::Store(element, _) => (element, true),
            _ => {
                statement.blocks_mut().for_each(|inner| renumber(inner, used, values));
                continue;
            }
        };
        element.array = used.iter().position(|known| known.0 == element.array).unwrap_or_else(|| {
            used.push((element.array, false));
            used.len() - 1
        });
        used[element.array].1 |= written;
    }
}
