//! What a kernel's closure asks of its launch: ids, memory, control flow and barriers.

use std::panic::Location;

use super::trace::{self, Extent, Place, Token, Trace};
use super::value::sealed::ToTerm;
use super::{BufMut, Operand, Val, Var};
use crate::array::{Element, IntoShape, lengths_and_order};
use crate::dtype::DType;
use crate::ir::Value;
use crate::ir::procedure::{Array, Block, Formula, Id, Reach, Space, Statement, contains};
use crate::layout::checked_len;

const MAX_LOCAL_BYTES: usize = 1 << 20;
const MAX_PRIVATE_BYTES: usize = 16 << 10;

/// The `k` of a kernel's closure.
#[derive(Clone, Copy, Debug)]
pub struct Builder(Token);

macro_rules! ids {
    ($($(#[$doc:meta])* $method:ident $id:ident;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(&self, axis: usize) -> Val<i64> {
            self.with(|trace, place| {
                if axis >= 3 {
                    trace.refuse(place, format!("a launch has axes 0 to 2, and no axis {axis}"));
                }
                trace.sees_groups |= !matches!(Id::$id, Id::Global | Id::GlobalSize);
                let id = trace.define(Formula::Id(Id::$id, axis), DType::I64, place);
                trace.val(id)
            })
        }
    )*};
}

/// Axis 0 is x. Along an axis that the launch lacks, ids are 0 and sizes 1.
impl Builder {
    ids! {
        /// The work-item's number in the launch.
        global_id Global;
        /// The work-item's number in its group.
        local_id Local;
        /// The number of its group.
        group_id Group;
        /// The work-items of the launch.
        global_size GlobalSize;
        /// The work-items of a group.
        local_size LocalSize;
        /// The groups of the launch.
        group_count GroupCount;
    }
}

impl Builder {
    pub(super) fn present() -> Self {
        Self(trace::with(|trace, _| trace.token(0)))
    }

    #[track_caller]
    fn with<R>(&self, work: impl FnOnce(&mut Trace, Place) -> R) -> R {
        trace::with(|trace, place| {
            trace.check_builder(self.0, place);
            work(trace, place)
        })
    }

    /// A constant as a [`Val`].
    #[track_caller]
    pub fn constant<T: Element>(&self, value: T) -> Val<T> {
        Val::of(&value)
    }

    /// A variable, with its first value.
    #[track_caller]
    pub fn var<T: Element>(&self, first: impl Operand<T>) -> Var<T> {
        self.with(|trace, place| {
            let first = trace.term(&first.term(), place);
            let variable = trace.variable(first, place);
            Var(trace.val(variable))
        })
    }

    /// An array of zeros that the work-items of a group share. The launch must give a `local` that divides `global`.
    ///
    /// A kernel's local arrays may take 1 MiB, if the device has as much. GPUs have 32 KiB to 227 KiB.
    #[track_caller]
    pub fn local<T: Element>(&self, shape: impl IntoShape) -> BufMut<T> {
        self.with(|trace, place| trace.meet(Reach::Group, "local array", place));
        self.array(shape, Space::Local, ("local", MAX_LOCAL_BYTES))
    }

    /// An array of zeros that is the work-item's own. A kernel's private arrays may take 16 KiB.
    #[track_caller]
    pub fn private<T: Element>(&self, shape: impl IntoShape) -> BufMut<T> {
        self.array(shape, Space::Private, ("private", MAX_PRIVATE_BYTES))
    }

    #[track_caller]
    fn array<T: Element>(
        &self,
        shape: impl IntoShape,
        space: fn(usize) -> Space,
        (kind, limit): (&str, usize),
    ) -> BufMut<T> {
        let (shape, order) = lengths_and_order(shape);
        self.with(|trace, place| {
            let len = checked_len("make", &shape, T::DTYPE).map_err(|error| trace.refuse(place, error.to_string()));
            let array = Array { dtype: T::DTYPE, space: space(len.unwrap_or(0)) };
            let number =
                trace.add_array(array, Extent::Fixed(shape.iter().map(|&own| len.map_or(0, |_| own)).collect()), place);
            let bytes = trace.arrays.iter().map(|traced| match traced.array.space {
                own @ (Space::Local(len) | Space::Private(len)) if own == space(len) => len * traced.array.dtype.size(),
                _ => 0,
            });
            let bytes = bytes.fold(0, usize::saturating_add);
            if bytes > limit {
                trace.refuse(place, format!("its {kind} arrays take {bytes} bytes; the limit is {limit}"));
            } else if !order.is_sorted() {
                trace.refuse(place, "a kernel's arrays are in C order");
            }
            trace.push(Statement::Clear(number), place);
            BufMut(trace.buf(number))
        })
    }

    /// Waits for the work-items of the group, whose writes can then be read. The launch must give a `local` that
    /// divides `global`.
    ///
    /// The `when`s and loops around it must decide alike in a whole group. They may depend on what those around a
    /// [global barrier](Self::global_barrier) may, on `group_id`, and on what a [`Buf`](super::Buf) argument holds at
    /// an index made of those.
    #[track_caller]
    pub fn local_barrier(&self) {
        self.barrier(Reach::Group, "local barrier");
    }

    /// Waits for all work-items of the launch, whose writes can then be read. The kernel is cut here.
    ///
    /// The `when`s and loops around it run on the host. They may depend only on constants, scalar arguments, lengths,
    /// the launch's sizes, and indices and variables that are computed from those.
    #[track_caller]
    pub fn global_barrier(&self) {
        self.barrier(Reach::Grid, "global barrier");
    }

    #[track_caller]
    fn barrier(&self, reach: Reach, name: &'static str) {
        self.with(|trace, place| {
            trace.meet(reach, name, place);
            trace.push(Statement::Barrier(reach), place);
        });
    }

    /// Runs `then` in the work-items where `condition` holds.
    #[track_caller]
    pub fn when(&self, condition: impl Operand<bool>, then: impl FnOnce()) {
        self.when_else(condition, then, || ());
    }

    /// Runs `then` in the work-items where `condition` holds, and `otherwise` in the others.
    #[track_caller]
    pub fn when_else(&self, condition: impl Operand<bool>, then: impl FnOnce(), otherwise: impl FnOnce()) {
        let (condition, place) = self.with(|trace, place| (trace.term(&condition.term(), place), place));
        let then = scoped(Some(condition), false, place, |_| then());
        let otherwise = scoped(Some(condition), false, place, |_| otherwise());
        push_control(Statement::If { condition, then, otherwise }, place);
    }

    /// Runs `body` with each index from `start` up to but without `end`.
    #[track_caller]
    pub fn for_range(&self, start: impl Operand<i64>, end: impl Operand<i64>, body: impl FnOnce(Val<i64>)) {
        let (counter, end, place) = (self.var(start), Val::of(&end), Location::caller());
        self.count(counter, end, place, body, |index| index + 1);
    }

    /// As [`for_range`](Self::for_range), with every `step`-th index. A step below 1 gives no trips.
    #[track_caller]
    pub fn for_steps(
        &self,
        start: impl Operand<i64>,
        end: impl Operand<i64>,
        step: impl Operand<i64>,
        body: impl FnOnce(Val<i64>),
    ) {
        let (start, mut end, step, place) = (Val::of(&start), Val::of(&end), Val::of(&step), Location::caller());
        // The tightest end lets a launch prove more checks.
        if let [Some(start), Some(bound), Some(step @ 1..)] = [start, end, step].map(|own| own.literal())
            && start < bound
        {
            end = self.constant((bound - (bound - start - 1) % step) as i64);
        }
        let counter = self.var(step.greater(0).if_else(start, end));
        // `index + step` may overflow.
        let next = |index: Val<i64>| (end - index).cast::<u64>().greater(step.cast::<u64>()).if_else(index + step, end);
        self.count(counter, end, place, body, next);
    }

    fn count(
        &self,
        counter: Var<i64>,
        end: Val<i64>,
        place: Place,
        body: impl FnOnce(Val<i64>),
        next: impl FnOnce(Val<i64>) -> Val<i64>,
    ) {
        let head = || {
            let index = trace::with(|trace, _| {
                let index = trace.term(&ToTerm::<i64>::term(&counter), place);
                trace.val::<i64>(index)
            });
            (index.less(end), index)
        };
        let trip = |index| {
            body(index);
            counter.set(next(index));
        };
        repeat(place, false, head, trip);
    }

    /// Runs `body` for as long as `condition` gives true. What changes from trip to trip must be a [`Var`].
    #[track_caller]
    pub fn while_loop(&self, condition: impl FnOnce() -> Val<bool>, body: impl FnOnce()) {
        repeat(self.with(|_, place| place), true, || (condition(), ()), |()| body());
    }
}

/// Traces a body, unless the kernel has been refused already. `body` gets the number of its scope.
fn scoped(condition: Option<Value>, is_loop: bool, place: Place, body: impl FnOnce(usize)) -> Block {
    let (scope, depth, has_failed) =
        trace::with(|trace, _| (trace.open(condition, is_loop, place), trace.depth(), trace.has_failed()));
    if !has_failed {
        body(scope);
    }
    trace::with(|trace, _| {
        if trace.depth() != depth {
            trace.refuse(place, "a panic was caught inside this body");
        }
        trace.close()
    })
}

fn repeat<S>(place: Place, ends_on_fault: bool, head: impl FnOnce() -> (Val<bool>, S), body: impl FnOnce(S)) {
    let mut traced = None;
    let body = scoped(None, true, place, |scope| {
        let (condition, state) = head();
        traced = Some(trace::with(|trace, _| {
            let condition = trace.term(&ToTerm::<bool>::term(&condition), place);
            trace.scopes[scope].condition = Some(condition);
            let head = trace.take_block();
            let looks = |own: &Statement| matches!(own, Statement::Let(_, Formula::Copy(_))) || own.element().is_some();
            if !contains(&head, &looks) {
                trace.refuse(place, "this loop's condition reads no `Var` and no array, so it never changes");
            }
            (head, condition)
        }));
        body(state);
    });
    if let Some((head, condition)) = traced {
        push_control(Statement::Loop { head, condition, body, ends_on_fault }, place);
    }
}

fn push_control(statement: Statement, place: Place) {
    let is_cut = contains(std::slice::from_ref(&statement), &|inner| *inner == Statement::Barrier(Reach::Grid));
    trace::with(|trace, _| {
        trace.host_places.extend(is_cut.then_some(place));
        trace.push(statement, place);
    });
}
