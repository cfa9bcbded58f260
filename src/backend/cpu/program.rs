//! Turns a kernel into straight-line passes over a block, with its temporaries in as few registers as can hold them.

use super::CpuFunction;
use super::routines::{Routine, routine};
use crate::ir::{Expr, Kernel, Level, Op, Store, Value};

/// The registers of a pass should fit the first-level cache.
const CACHE_BYTES: usize = 24 << 10;
/// The fewest and the most elements in a block.
const CAPACITIES: (usize, usize) = (256, 1024);
/// Registers are this much further apart than they need be, so that they do not all start in one set of the cache.
const SKEW: usize = 320;

#[derive(Clone, Copy)]
pub(super) enum Action {
    Apply(Routine, [Value; 3]),
    /// The first value inside a window, and the second outside it.
    Patch(usize, [Value; 2]),
    /// Whatever else its instruction says.
    Other,
}

pub(super) struct Step {
    pub value: Value,
    pub action: Action,
    /// The register that takes the result, unless the result can stay where it is.
    pub register: usize,
    /// The access of a store that it can make itself, since no later step reads what that overwrites.
    pub target: Option<usize>,
    /// Whether no step, fold or other store needs the result.
    pub is_last: bool,
}

/// Computes what some reductions and stores need, for one block.
#[derive(Default)]
pub(super) struct Pass {
    pub steps: Vec<Step>,
    /// Each reduction's number in [`Program::reductions`].
    pub folds: Vec<usize>,
    /// Those that no step makes.
    pub stores: Vec<Store>,
}

pub(crate) struct Program {
    pub(super) kernel: Kernel,
    pub(super) reductions: Vec<Value>,
    /// The values that are the same throughout a launch. Each has a small register of its own.
    pub(super) constants: Vec<Step>,
    /// The passes over each output's points. A later one computes again what it shares with an earlier one.
    pub(super) point_passes: Vec<Pass>,
    pub(super) output_pass: Pass,
    /// By buffer: whether its elements can be read where they lie. They cannot if a store would change them first.
    pub(super) can_borrow: Vec<bool>,
    pub(super) registers: usize,
    pub(super) register_bytes: usize,
    /// The most elements in a block.
    pub(super) capacity: usize,
    pub(super) cost: usize,
}

fn action(kernel: &Kernel, value: Value) -> Action {
    let inst = kernel.insts[value];
    match inst.expr {
        Expr::Apply(op, [first, second, third]) => match kernel.insts[first].expr {
            Expr::Inside(window) if op == Op::Select => Action::Patch(window, [second, third]),
            _ => {
                let operands = [0, 1, 2].map(|k| [first, second, third][k.min(op.arity() - 1)]);
                Action::Apply(routine(op, kernel.insts[first].dtype, inst.dtype), operands)
            }
        },
        _ => Action::Other,
    }
}

/// The buffer that a value is loaded from.
fn buffer_of(kernel: &Kernel, value: Value) -> Option<usize> {
    if let Expr::Load(access) = kernel.insts[value].expr { kernel.accesses[access].buffer } else { None }
}

impl Program {
    pub fn compile(kernel: &Kernel) -> CpuFunction {
        let (name, kernel) = (kernel.name(), kernel.expanded());
        let stages = kernel.stages();
        let reductions: Vec<Value> = kernel.reductions().map(|(value, ..)| value).collect();
        let is_constant = |value: Value| stages[value].level == Level::Launch;
        let constant =
            |(register, value)| Step { value, action: action(&kernel, value), register, target: None, is_last: false };
        let constants = (0..stages.len()).filter(|&value| is_constant(value)).enumerate().map(constant).collect();

        let (point_stores, output_stores): (Vec<Store>, _) =
            kernel.stores.iter().partition(|store| kernel.store_level(store.access) == Level::Point);
        let phases = stages.iter().map(|stage| stage.phase).max().unwrap_or(0);
        let folds_of = |phase| (0..reductions.len()).filter(|&k| stages[reductions[k]].phase == phase).collect();
        let mut point_passes: Vec<_> =
            (1..=phases).map(|phase| Pass { folds: folds_of(phase), ..Pass::default() }).collect();
        // A store may overwrite an input, so all wait for the last pass.
        if point_stores.iter().any(|store| stages[store.value].phase == phases) {
            point_passes.push(Pass::default());
        }
        if let Some(last) = point_passes.last_mut() {
            last.stores = point_stores;
        }
        let mut output_pass = Pass { stores: output_stores, ..Pass::default() };

        let passes = point_passes.iter_mut().chain([&mut output_pass]);
        let sizes: Vec<Vec<usize>> = passes.map(|pass| pass.schedule(&kernel, &reductions, is_constant)).collect();
        let registers = sizes.iter().map(Vec::len).max().unwrap_or(0);
        let point_bytes = sizes.iter().map(|sizes| sizes.iter().sum()).fold(1, usize::max);
        let capacity = (1 << (CACHE_BYTES / point_bytes).max(1).ilog2()).clamp(CAPACITIES.0, CAPACITIES.1);
        let register_bytes = capacity * kernel.insts.iter().map(|inst| inst.dtype.size()).max().unwrap_or(1) + SKEW;
        let is_stored = |buffer| kernel.stores.iter().any(|store| buffer_of(&kernel, store.value) == Some(buffer));
        let can_borrow =
            (0..kernel.buffers.len()).map(|buffer| !(kernel.buffers[buffer].written && is_stored(buffer))).collect();
        let cost = kernel.cost() + 1;
        let program = Self {
            kernel,
            reductions,
            constants,
            point_passes,
            output_pass,
            can_borrow,
            registers,
            register_bytes,
            capacity,
            cost,
        };
        CpuFunction::new(name, program)
    }
}

impl Pass {
    /// Fills in the steps, and returns the size of the widest element of each register that they use.
    fn schedule(&mut self, kernel: &Kernel, reductions: &[Value], is_constant: impl Fn(Value) -> bool) -> Vec<usize> {
        let end = kernel.insts.len();
        let operands = |value: Value| match (action(kernel, value), &kernel.insts[value].expr) {
            (_, Expr::Reduce(..)) => &[],
            (Action::Patch(..), expr) => &expr.operands()[1..],
            (_, expr) => expr.operands(),
        };
        let mut last_use = vec![None; end];
        let folded = self.folds.iter().flat_map(|&k| kernel.insts[reductions[k]].expr.operands());
        folded.chain(self.stores.iter().map(|store| &store.value)).for_each(|&value| last_use[value] = Some(end));
        for value in (0..end).rev() {
            if last_use[value].is_some() {
                operands(value).iter().for_each(|&operand| last_use[operand] = last_use[operand].or(Some(value)));
            }
        }
        let (mut holders, mut sizes): (Vec<Value>, Vec<usize>) = (Vec::new(), Vec::new());
        for value in (0..end).filter(|&value| last_use[value].is_some() && !is_constant(value)) {
            // An operand's register is not free yet: the result may be wider, or the operand a single value.
            let free = holders.iter().position(|&holder| last_use[holder] < Some(value));
            let register = free.unwrap_or_else(|| {
                holders.push(value);
                sizes.push(0);
                holders.len() - 1
            });
            (holders[register], sizes[register]) = (value, sizes[register].max(kernel.insts[value].dtype.size()));
            let action = action(kernel, value);
            let is_read_later =
                |buffer| (0..end).any(|load| buffer_of(kernel, load) == buffer && last_use[load] > Some(value));
            let is_own = |store: &Store| store.value == value && !is_read_later(kernel.accesses[store.access].buffer);
            let own = self.stores.iter().position(is_own).filter(|_| !matches!(action, Action::Other));
            let target = own.map(|store| self.stores.remove(store).access);
            let is_operand = || (value..end).any(|user| kernel.insts[user].expr.operands().contains(&value));
            let is_last = target.is_some() && !is_operand() && self.stores.iter().all(|store| store.value != value);
            self.steps.push(Step { value, action, register, target, is_last });
        }
        sizes
    }
}
