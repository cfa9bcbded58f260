//! Records a kernel's statements while its closure runs.
//! Invariant: an access and the checks and offsets that it rests on lie in one block, with no global barrier between.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;

use crate::dtype::{DType, Scalar};
use crate::ir::procedure::{Array, Block, Formula, Reach, Statement};
use crate::ir::{Expr, Op, Value, expansion};
use crate::layout::Shape;

const MAX_DEPTH: usize = 64;
const MAX_STATEMENTS: usize = 100_000;

/// A call in the user's closure.
pub(super) type Place = &'static Location<'static>;
pub(super) type Misuse = (Place, String);

/// Names a value or an array of one trace. It cannot leave its thread.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Token {
    trace: u64,
    number: usize,
    thread: PhantomData<*const ()>,
}

/// A value that the host knows at the launch, about the parameter of this number.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Given {
    Scalar(usize),
    Len(usize),
    AxisLen(usize, usize),
}

/// The body of the kernel, of a `when` or of a loop.
pub(super) struct Scope {
    pub parent: usize,
    /// What decides whether, or how often, it runs. The kernel's own has none.
    pub condition: Option<Value>,
    pub place: Place,
    is_open: bool,
    /// The number of loops around it, itself included.
    pub loops: usize,
}

pub(super) struct Origin {
    scope: usize,
    pub place: Place,
    /// `None` for one that is given. For a variable, its first value.
    pub formula: Option<Formula>,
}

pub(super) enum Extent {
    /// Of the parameter with this number. The kernel may insist on its rank, and needs so many axes at least.
    Parameter {
        number: usize,
        rank: Option<usize>,
        least_rank: usize,
    },
    Fixed(Shape),
}

pub(super) struct TracedArray {
    pub array: Array,
    pub extent: Extent,
    pub place: Place,
    scope: usize,
}

/// An access, or the check of its index: on an axis, or among all elements.
pub(super) struct TracedSite {
    pub place: Place,
    pub array: usize,
    pub axis: Option<usize>,
}

/// A scope whose closure is running.
struct Frame {
    scope: usize,
    block: Block,
    /// What it has computed since its last global barrier.
    computed: FxHashMap<(Formula, DType), Value>,
}

#[derive(Default)]
pub(super) struct Trace {
    id: u64,
    pub types: Vec<DType>,
    pub origins: Vec<Origin>,
    pub givens: Vec<(Value, Given)>,
    pub scopes: Vec<Scope>,
    pub arrays: Vec<TracedArray>,
    /// Site k is entry k − 1.
    pub sites: Vec<TracedSite>,
    /// Each variable with a value that it is assigned, and the scope of that.
    pub assignments: Vec<(Value, Value, usize)>,
    /// Each place that the work-items of a group, or all, must reach together, with its scope and its name.
    pub meetings: Vec<(Place, usize, Reach, &'static str)>,
    /// The place of each `when` and loop that holds a global barrier, inner ones first.
    pub host_places: Vec<Place>,
    /// Whether it asks for an id or a size that depends on the size of a group.
    pub sees_groups: bool,
    frames: Vec<Frame>,
    /// What each variable was last given or seen to hold, and in which scope.
    latest: FxHashMap<Value, (Value, usize)>,
    statements: usize,
    misuse: Option<Misuse>,
}

thread_local! {
    /// The innermost trace is last: a closure may make another kernel.
    static TRACES: RefCell<Vec<Trace>> = const { RefCell::new(Vec::new()) };
}

/// Gives `work` the present trace, and the line of the user's call.
#[track_caller]
pub(super) fn with<R>(work: impl FnOnce(&mut Trace, Place) -> R) -> R {
    /// It is compiled once, for all callers.
    fn on_trace(work: &mut dyn FnMut(&mut Trace)) {
        TRACES.with_borrow_mut(|traces| traces.last_mut().map(work));
    }
    let (place, mut work, mut result) = (Location::caller(), Some(work), None);
    on_trace(&mut |trace| result = work.take().map(|work| work(trace, place)));
    result.expect("a value of a portable kernel is used outside its closure")
}

/// Ends the innermost trace if its closure panics.
struct Abandon;

impl Drop for Abandon {
    fn drop(&mut self) {
        TRACES.with_borrow_mut(Vec::pop);
    }
}

impl Trace {
    /// Runs a kernel's closure, and gives its statements.
    #[track_caller]
    pub fn record(body: impl FnOnce()) -> Result<(Self, Block), Misuse> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let mut trace = Self { id: COUNT.fetch_add(1, Ordering::Relaxed), ..Self::default() };
        trace.open(None, false, Location::caller());
        TRACES.with_borrow_mut(|traces| traces.push(trace));
        let abandon = Abandon;
        body();
        let mut trace = with(|trace, _| std::mem::take(trace));
        drop(abandon);
        let block = trace.close();
        trace.misuse.take().map_or(Ok((trace, block)), Err)
    }

    /// Keeps the first misuse. Tracing goes on, since the closure cannot be stopped.
    pub fn refuse(&mut self, place: Place, reason: impl Into<String>) {
        self.misuse.get_or_insert_with(|| (place, reason.into()));
    }

    pub fn has_failed(&self) -> bool {
        self.misuse.is_some()
    }

    pub fn token(&self, number: usize) -> Token {
        Token { trace: self.id, number, thread: PhantomData }
    }

    /// Whether something that was made in a scope at a place can be used here.
    fn admits(&mut self, token: Token, made: impl FnOnce(&Self) -> (usize, Place), place: Place) -> bool {
        if token.trace != self.id {
            self.refuse(place, "this uses a value of another kernel");
            return false;
        }
        let (scope, origin) = made(self);
        if !self.scopes[scope].is_open {
            let (body, advice) = (self.scopes[scope].place, "to carry a value out, set a `Var` that is made outside");
            self.refuse(place, format!("what was made at {origin} has escaped the body at {body}; {advice}"));
        }
        self.scopes[scope].is_open
    }

    pub fn check_builder(&mut self, token: Token, place: Place) {
        self.admits(token, |_| (0, place), place);
    }

    /// A token's value, or after a misuse any of its type.
    pub fn value(&mut self, token: Token, dtype: DType, place: Place) -> Value {
        let made = |trace: &Self| (trace.origins[token.number].scope, trace.origins[token.number].place);
        if self.admits(token, made, place) { token.number } else { self.literal(Scalar::integer(dtype, 0), place) }
    }

    /// A token's array; `None` after a misuse.
    pub fn array(&mut self, token: Token, place: Place) -> Option<usize> {
        let made = |trace: &Self| (trace.arrays[token.number].scope, trace.arrays[token.number].place);
        self.admits(token, made, place).then_some(token.number)
    }

    fn frame(&mut self) -> &mut Frame {
        self.frames.last_mut().expect("the kernel's own scope is open")
    }

    pub fn open(&mut self, condition: Option<Value>, is_loop: bool, place: Place) -> usize {
        if self.frames.len() > MAX_DEPTH {
            self.refuse(place, format!("control flow is nested more than {MAX_DEPTH} deep"));
        }
        let (scope, parent) = (self.scopes.len(), self.frames.last().map_or(0, |frame| frame.scope));
        let loops = self.scopes.get(parent).map_or(0, |parent| parent.loops) + usize::from(is_loop);
        self.scopes.push(Scope { parent, condition, place, is_open: true, loops });
        self.frames.push(Frame { scope, block: Block::new(), computed: FxHashMap::default() });
        scope
    }

    /// Takes the statements that the innermost scope has so far.
    pub fn take_block(&mut self) -> Block {
        self.frame().computed.clear();
        std::mem::take(&mut self.frame().block)
    }

    pub fn close(&mut self) -> Block {
        let Frame { scope, block, .. } = self.frames.pop().expect("a scope is open");
        self.scopes[scope].is_open = false;
        block
    }

    pub fn depth(&self) -> usize {
        self.frames.len()
    }

    pub fn push(&mut self, statement: Statement, place: Place) {
        self.statements += 1;
        if self.statements > MAX_STATEMENTS {
            return self
                .refuse(place, format!("it has more than {MAX_STATEMENTS} operations; `for_range` does not unroll"));
        }
        if statement == Statement::Barrier(Reach::Grid) {
            self.frames.iter_mut().for_each(|frame| frame.computed.clear());
        }
        self.frame().block.push(statement);
    }

    /// Whether the work-items of a group share memory or barriers.
    pub fn has_groups(&self) -> bool {
        self.meetings.iter().any(|meeting| meeting.2 == Reach::Group)
    }

    pub fn is_before_loop(&mut self, value: Value) -> bool {
        let present = self.frame().scope;
        self.scopes[self.origins[value].scope].loops < self.scopes[present].loops
    }

    pub fn is_variable(&self, value: Value) -> bool {
        self.latest.contains_key(&value)
    }

    pub fn meet(&mut self, reach: Reach, name: &'static str, place: Place) {
        let scope = self.frame().scope;
        self.meetings.push((place, scope, reach, name));
    }

    fn add_value(&mut self, dtype: DType, origin: Origin) -> Value {
        self.types.push(dtype);
        self.origins.push(origin);
        self.types.len() - 1
    }

    pub fn given(&mut self, given: Given, dtype: DType, place: Place) -> Value {
        self.givens.iter().find(|known| known.1 == given).map(|known| known.0).unwrap_or_else(|| {
            let value = self.add_value(dtype, Origin { scope: 0, place, formula: None });
            self.givens.push((value, given));
            value
        })
    }

    pub fn add_array(&mut self, array: Array, extent: Extent, place: Place) -> usize {
        let scope = self.frame().scope;
        self.arrays.push(TracedArray { array, extent, place, scope });
        self.arrays.len() - 1
    }

    pub fn define(&mut self, formula: Formula, dtype: DType, place: Place) -> Value {
        let is_pure = matches!(formula, Formula::Apply(..) | Formula::Literal(_) | Formula::Id(..));
        if let Some(&value) = self.frame().computed.get(&(formula, dtype)) {
            return value;
        }
        let scope = self.frame().scope;
        let value = self.add_value(dtype, Origin { scope, place, formula: Some(formula) });
        self.frame().computed.extend(is_pure.then_some(((formula, dtype), value)));
        self.push(Statement::Let(value, formula), place);
        value
    }

    pub fn literal(&mut self, scalar: Scalar, place: Place) -> Value {
        self.define(Formula::Literal(scalar), scalar.dtype, place)
    }

    pub fn index(&mut self, number: usize, place: Place) -> Value {
        self.literal(Scalar::integer(DType::I64, number as i128), place)
    }

    /// Any operation, written out in those that back ends implement.
    pub fn apply(&mut self, op: Op, operands: &[Value], dtype: DType, place: Place) -> Value {
        let types: Vec<DType> = operands.iter().map(|&operand| self.types[operand]).collect();
        let (insts, result) = expansion(op, &types, dtype);
        let mut values: Vec<Value> = Vec::new();
        for inst in &insts {
            let operand = |k: usize| inst.expr.operands().get(k).map_or(0, |&operand| values[operand]);
            let value = match inst.expr {
                Expr::Argument(k) => operands[k],
                Expr::Literal(scalar) => self.literal(scalar, place),
                Expr::Apply(op, _) => match (op, self.origins[operand(0)].formula) {
                    (Op::Re | Op::Im, Some(Formula::Apply(Op::Complex, parts))) => parts[usize::from(op == Op::Im)],
                    _ => self.define(Formula::Apply(op, std::array::from_fn(operand)), inst.dtype, place),
                },
                _ => unreachable!("an expansion reads only its operands"),
            };
            values.push(value);
        }
        values[result]
    }

    pub fn variable(&mut self, first: Value, place: Place) -> Value {
        let (variable, scope) = (self.define(Formula::Copy(first), self.types[first], place), self.frame().scope);
        self.latest.insert(variable, (first, scope));
        variable
    }

    pub fn assign(&mut self, variable: Value, value: Value, place: Place) {
        let scope = self.frame().scope;
        self.assignments.push((variable, value, scope));
        self.latest.insert(variable, (value, scope));
        self.push(Statement::Assign(variable, value), place);
    }

    /// Where only one assignment can have come last, this is its value, which may need no saving at a barrier.
    pub fn read(&mut self, variable: Value, place: Place) -> Value {
        let present = self.frame().scope;
        let is_sure = |scope: &Scope| scope.is_open && scope.loops == self.scopes[present].loops;
        match self.latest.get(&variable) {
            Some(&(value, scope)) if is_sure(&self.scopes[scope]) => value,
            _ => {
                let value = self.define(Formula::Copy(variable), self.types[variable], place);
                self.latest.insert(variable, (value, present));
                value
            }
        }
    }
}
