//! Turns a kernel into straight-line passes over a block, with its temporaries in as few registers as can hold them.

use super::CpuFunction;
use super::routines::{Routine, routine};
use crate::ir::{Expr, Kernel, Level, Store, Value};

/// The registers of a pass should fit the first-level cache.
const CACHE_BYTES: usize = 24 << 10;

pub(super) struct Step {
    pub value: Value,
    /// The register that takes the result, unless the result can stay where it is.
    pub register: usize,
    pub routine: Option<Routine>,
}

/// Computes what some reductions and stores need, for one block.
#[derive(Default)]
pub(super) struct Pass {
    pub steps: Vec<Step>,
    /// Each reduction's number in [`Program::reductions`].
    pub folds: Vec<usize>,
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
    pub(super) registers: usize,
    /// The most elements in a block, and the size of the widest.
    pub(super) capacity: usize,
    pub(super) element_bytes: usize,
    pub(super) cost: usize,
}

fn step(kernel: &Kernel, value: Value, register: usize) -> Step {
    let inst = kernel.insts[value];
    let routine = match inst.expr {
        Expr::Apply(op, [first, ..]) => Some(routine(op, kernel.insts[first].dtype, inst.dtype)),
        _ => None,
    };
    Step { value, register, routine }
}

impl Program {
    pub fn compile(kernel: &Kernel) -> CpuFunction {
        let (name, kernel) = (kernel.name(), kernel.expanded());
        let stages = kernel.stages();
        let reductions: Vec<Value> = kernel.reductions().map(|(value, ..)| value).collect();
        let is_constant = |value: Value| stages[value].level == Level::Launch;
        let constants = (0..stages.len()).filter(|&value| is_constant(value));
        let constants = constants.enumerate().map(|(register, value)| step(&kernel, value, register)).collect();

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
        let registers = passes.map(|pass| pass.schedule(&kernel, &reductions, is_constant)).max().unwrap_or(0);

        let element_bytes = kernel.insts.iter().map(|inst| inst.dtype.size()).max().unwrap_or(1);
        let capacity = (1 << (CACHE_BYTES / (registers.max(1) * element_bytes)).max(1).ilog2()).clamp(256, 2048);
        let cost = kernel.cost() + 1;
        let program =
            Self { kernel, reductions, constants, point_passes, output_pass, registers, capacity, element_bytes, cost };
        CpuFunction::new(name, program)
    }
}

impl Pass {
    /// Fills in the steps, and returns the number of registers that they use.
    fn schedule(&mut self, kernel: &Kernel, reductions: &[Value], is_constant: impl Fn(Value) -> bool) -> usize {
        let end = kernel.insts.len();
        let operands = |value: Value| match &kernel.insts[value].expr {
            Expr::Reduce(..) => &[],
            expr => expr.operands(),
        };
        let mut last_use = vec![None; end];
        let folded = self.folds.iter().flat_map(|&k| kernel.insts[reductions[k]].expr.operands());
        folded.chain(self.stores.iter().map(|store| &store.value)).for_each(|&value| last_use[value] = Some(end));
        for value in (0..end).rev() {
            if last_use[value].is_some() {
                operands(value).iter().for_each(|&operand| last_use[operand] = last_use[operand].or(Some(value)));
            }
        }
        let mut holders: Vec<Value> = Vec::new();
        for value in (0..end).filter(|&value| last_use[value].is_some() && !is_constant(value)) {
            // An operand's register is not free yet: the result may be wider, or the operand a single value.
            let free = holders.iter().position(|&holder| last_use[holder] < Some(value));
            let register = free.unwrap_or_else(|| {
                holders.push(value);
                holders.len() - 1
            });
            holders[register] = value;
            self.steps.push(step(kernel, value, register));
        }
        holders.len()
    }
}
