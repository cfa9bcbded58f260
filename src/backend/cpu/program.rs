//! Turns a kernel into straight-line passes over a block, with its temporaries in as few registers as can hold them.

use smallvec::SmallVec;

use super::CpuFunction;
use super::chain::Chain;
use super::dot::Dot;
use super::loops::{Loop, loop_for};
use crate::ir::{Expr, Kernel, Level, Nest, Op, Store, Stride, Value};

/// The registers of a pass should fit the first-level cache.
const CACHE_BYTES: usize = 16 << 10;
/// The fewest and the most elements in a block.
const CAPACITIES: (usize, usize) = (256, 2048);
/// The same where a block takes pieces of rows that lie far apart, which memory delivers faster the longer they are.
const CROSSING_CAPACITIES: (usize, usize) = (1024, 4096);
/// That of a search for an extreme. Its columns must fit an `i16`.
pub(super) const LOCATING_CAPACITY: usize = 1 << 14;
/// Registers are this much further apart than they need be, so that they do not all start in one set of the cache.
const SKEW: usize = 320;

pub(super) enum Action {
    Chain(Chain),
    Apply(Loop, [Value; 3]),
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
    /// The access of a later patch's store, where the result may lie in place of its register.
    pub shared_target: Option<usize>,
    /// Whether no step, fold or other store needs the result.
    pub is_last: bool,
}

/// Computes what some reductions, stores and checks need, for one block.
#[derive(Default)]
pub(super) struct Pass {
    pub steps: Vec<Step>,
    /// Each reduction's number in [`BlockProgram::reductions`].
    pub folds: Vec<usize>,
    /// Those that no step makes.
    pub stores: Vec<Store>,
    /// The checks of indices that it runs whether or not it needs their values.
    checks: Vec<Value>,
}

pub(crate) struct BlockProgram {
    pub(super) kernel: Kernel,
    pub(super) reductions: Vec<Value>,
    /// The values that are the same throughout a launch. Each has a small register of its own.
    pub(super) constants: Vec<Step>,
    /// The passes over each output's points. A later one computes again what it shares with an earlier one.
    pub(super) point_passes: Vec<Pass>,
    /// What takes the place of those, if they only sum products.
    pub(super) dot: Option<Dot>,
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
                Action::Apply(loop_for(op, kernel.insts[first].dtype, inst.dtype), operands)
            }
        },
        _ => Action::Other,
    }
}

/// By value: whether it is likely to differ along a block's rows. One that does not is computed once a block.
fn varying(kernel: &Kernel) -> Vec<bool> {
    let mut varies = Vec::new();
    for inst in &kernel.insts {
        varies.push(match inst.expr {
            Expr::Load(access) | Expr::Offset(access) => kernel.strides_of(access)[kernel.lane_axis()] != Stride::Zero,
            Expr::Reduce(..) => kernel.nest == Nest::Columns,
            Expr::Gather(..) | Expr::Inside(_) => true,
            expr => expr.operands().iter().any(|&operand| varies[operand]),
        });
    }
    varies
}

/// The buffer that a value is loaded from.
fn buffer_of(kernel: &Kernel, value: Value) -> Option<usize> {
    if let Expr::Load(access) = kernel.insts[value].expr { kernel.accesses[access].buffer } else { None }
}

/// Whether a value is a load that seldom needs its register.
fn is_read_in_place(kernel: &Kernel, value: Value) -> bool {
    let Expr::Load(access) = kernel.insts[value].expr else { return false };
    kernel.nest != Nest::Tiles
        && matches!(kernel.strides_of(access)[kernel.lane_axis()], Stride::Zero | Stride::Forward)
}

impl BlockProgram {
    pub fn compile(kernel: &Kernel) -> CpuFunction {
        let (name, kernel) = (kernel.name(), kernel.expanded_for_host());
        let stages = kernel.stages();
        let reductions: Vec<Value> = kernel.reductions().map(|(value, ..)| value).collect();
        let is_constant = |value: Value| stages[value].level == Level::Launch;
        let constant = |(register, value)| Step {
            value,
            action: action(&kernel, value),
            register,
            target: None,
            shared_target: None,
            is_last: false,
        };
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
        let (point_checks, output_checks): (Vec<Value>, _) =
            kernel.check_values().partition(|&check| stages[check].level == Level::Point);
        if !point_checks.is_empty() {
            point_passes.resize_with(point_passes.len().max(1), Pass::default);
            point_passes[0].checks = point_checks;
        }
        if let Some(last) = point_passes.last_mut() {
            last.stores = point_stores;
        }
        let dot = Dot::of(&kernel, &point_passes, &reductions);
        let mut output_pass = Pass { stores: output_stores, checks: output_checks, ..Pass::default() };

        let passes = point_passes.iter_mut().chain([&mut output_pass]);
        let sizes: Vec<Vec<usize>> = passes.map(|pass| pass.schedule(&kernel, &reductions, is_constant)).collect();
        let registers = sizes.iter().map(Vec::len).max().unwrap_or(0);
        let point_bytes = sizes.iter().map(|sizes| sizes.iter().sum()).fold(1, usize::max);
        let is_crossing = matches!(kernel.nest, Nest::Tiles | Nest::Columns) && point_bytes <= 3 * size_of::<f64>();
        let (bytes, (fewest, most)) =
            if is_crossing { (6 * CACHE_BYTES, CROSSING_CAPACITIES) } else { (CACHE_BYTES, CAPACITIES) };
        let mut capacity = (1 << (bytes / point_bytes).max(1).ilog2()).clamp(fewest, most);
        // Finding the extreme of stored elements takes less time than setting up a block of the usual size.
        if kernel.nest == Nest::Rows
            && kernel.reductions().all(|own| own.1.locates())
            && sizes[0] == [0]
            && sizes.len() == 2
        {
            capacity = LOCATING_CAPACITY;
        }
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
            dot,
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
    /// Before it is scheduled: whether it neither stores nor checks.
    pub(super) fn only_folds(&self) -> bool {
        self.stores.is_empty() && self.checks.is_empty()
    }

    /// By value: how many values of the pass use it. Being one of its `results` counts as two.
    fn users(kernel: &Kernel, results: &[Value]) -> Vec<usize> {
        let mut users = vec![0; kernel.insts.len()];
        results.iter().for_each(|&value| users[value] += 2);
        for (value, inst) in kernel.insts.iter().enumerate().rev() {
            if users[value] > 0 && !matches!(inst.expr, Expr::Reduce(..)) {
                let operands = inst.expr.operands();
                (0..operands.len())
                    .filter(|&k| !operands[..k].contains(&operands[k]))
                    .for_each(|k| users[operands[k]] += 1);
            }
        }
        users
    }

    /// Fills in the steps, and returns the size of the widest element that each of their registers is likely to hold.
    fn schedule(&mut self, kernel: &Kernel, reductions: &[Value], is_constant: impl Fn(Value) -> bool) -> Vec<usize> {
        // A fold that locates works out its positions itself.
        let folded = self.folds.iter().map(|&k| &kernel.insts[reductions[k]].expr.operands()[0]);
        let results: Vec<Value> = folded.copied().chain(self.stores.iter().flat_map(Store::operands)).collect();
        let users = Self::users(kernel, &[&results[..], &self.checks].concat());
        let (end, varies) = (kernel.insts.len(), varying(kernel));
        let is_transient = |value: Value| users[value] == 1 && varies[value] && !is_constant(value);
        let (mut last_use, mut actions) = (vec![None; end], Vec::new());
        results.iter().for_each(|&value| last_use[value] = Some(end));
        for value in (0..end).rev() {
            if (last_use[value].is_none() && !self.checks.contains(&value)) || is_constant(value) {
                continue;
            }
            let action =
                Chain::ending_in(kernel, value, is_transient).map_or_else(|| action(kernel, value), Action::Chain);
            let operands: SmallVec<[Value; 4]> = match (&action, &kernel.insts[value].expr) {
                (_, Expr::Reduce(..)) => SmallVec::new(),
                (Action::Chain(chain), _) => chain.operands[..].into(),
                (Action::Patch(..), expr) => expr.operands()[1..].into(),
                (_, expr) => expr.operands().into(),
            };
            operands.iter().for_each(|&operand| last_use[operand] = last_use[operand].or(Some(value)));
            actions.push((value, action));
        }
        let (mut holders, mut sizes): (Vec<Value>, Vec<usize>) = (Vec::new(), Vec::new());
        for (value, action) in actions.into_iter().rev() {
            // An operand's register is not free yet: the result may be wider, or the operand a single value.
            let free = holders.iter().position(|&holder| last_use[holder] < Some(value));
            let register = free.unwrap_or_else(|| {
                holders.push(value);
                sizes.push(0);
                holders.len() - 1
            });
            let size = if is_read_in_place(kernel, value) { 0 } else { kernel.insts[value].dtype.size() };
            (holders[register], sizes[register]) = (value, sizes[register].max(size));
            let is_read_later =
                |buffer| (0..end).any(|load| buffer_of(kernel, load) == buffer && last_use[load] > Some(value));
            let is_own = |store: &Store| {
                store.value == value && store.index.is_none() && !is_read_later(kernel.accesses[store.access].buffer)
            };
            let own = self.stores.iter().position(is_own).filter(|_| !matches!(action, Action::Other));
            let target = own.map(|store| self.stores.remove(store).access);
            let is_operand = || (value..end).any(|user| kernel.insts[user].expr.operands().contains(&value));
            let is_last = target.is_some()
                && !is_operand()
                && self.stores.iter().flat_map(Store::operands).all(|operand| operand != value);
            // A patch then has only the rim to write.
            if let (Action::Patch(_, [inner, _]), Some(access)) = (&action, target)
                && users[*inner] == 1
                && !kernel.accesses[access].buffer.is_some_and(|buffer| kernel.reads(buffer))
            {
                let inner = self.steps.iter_mut().find(|step| step.value == *inner);
                inner
                    .filter(|step| !matches!(step.action, Action::Patch(..)))
                    .into_iter()
                    .for_each(|step| step.shared_target = target);
            }
            self.steps.push(Step { value, action, register, target, shared_target: None, is_last });
        }
        sizes
    }
}
