//! What the methods share: the caller's closures, inner products over all ranks, and a loop.

use std::cell::RefCell;
use std::panic::Location;
use std::rc::Rc;

use ndarray::Axis;

use crate::array::{Inexact, OffloadArray, nearest, stack, widened};
use crate::error::{Error, Result};
use crate::handle::Caller;
use crate::ops::State;

type Closure<'a, T> = dyn FnMut(&OffloadArray<T>) -> Result<OffloadArray<T>> + 'a;
pub(super) type Function<'a, T> = Rc<RefCell<Closure<'a, T>>>;

/// A [`Function`] of any lifetime.
trait Call<T> {
    fn call(&self, array: &OffloadArray<T>) -> Result<OffloadArray<T>>;
}

impl<T: Inexact> Call<T> for Function<'_, T> {
    fn call(&self, array: &OffloadArray<T>) -> Result<OffloadArray<T>> {
        self.borrow_mut()(array)
    }
}

/// One run of a method: it solves `Ax = r` from zeros on, until it estimates the residual's norm at `aim` or less.
pub(super) struct Pass<T> {
    pub r: OffloadArray<T>,
    /// That of `r`, which is above `aim`.
    pub norm: f64,
    pub aim: f64,
    /// At least 1.
    pub max_steps: usize,
}

/// What a pass has found.
pub(super) struct Correction<T> {
    pub x: OffloadArray<T>,
    pub steps: usize,
    /// The method's own norm of the residual. If that is not finite, it has broken down, and `x` is from before.
    pub estimate: f64,
}

pub(super) struct System<'a, T> {
    operator: &'a dyn Call<T>,
    preconditioner: Option<&'a dyn Call<T>>,
    all_reduce: Option<&'a dyn Call<T>>,
    pub restart: usize,
    /// The call of the solver.
    pub place: &'static Location<'static>,
}

pub(super) fn check_like<T: Inexact>(what: &str, array: &OffloadArray<T>, model: &OffloadArray<T>) -> Result<()> {
    if array.shape() != model.shape() {
        let reason = format!("{what} has the second, and must have the first");
        return Err(Error::mismatch("solve with", model.shape(), array.shape(), reason));
    }
    model.handle.stream().check_device("solve", array.handle.stream())
}

fn call<T: Inexact>(what: &str, function: Option<&dyn Call<T>>, array: &OffloadArray<T>) -> Result<OffloadArray<T>> {
    let Some(function) = function else { return Ok(array.clone()) };
    let result = function.call(array)?;
    check_like(what, &result, array).map(|()| result)
}

impl<'a, T: Inexact> System<'a, T> {
    #[track_caller]
    pub fn new<'o: 'a, 'k: 'a>(
        operator: &'a Function<'o, T>,
        preconditioner: Option<&'a Function<'k, T>>,
        all_reduce: Option<&'a Function<'k, T>>,
        restart: usize,
    ) -> Self {
        let [preconditioner, all_reduce] = [preconditioner, all_reduce].map(|own| own.map(|own| own as &dyn Call<T>));
        Self { operator, preconditioner, all_reduce, restart, place: Caller::location() }
    }

    pub fn apply(&self, x: &OffloadArray<T>) -> Result<OffloadArray<T>> {
        call("the operator's result", Some(self.operator), x)
    }

    pub fn precondition(&self, r: &OffloadArray<T>) -> Result<OffloadArray<T>> {
        call("the preconditioner's result", self.preconditioner, r)
    }

    /// Sums over all ranks.
    pub fn total(&self, sums: &OffloadArray<T>) -> Result<OffloadArray<T>> {
        call("the result of `all_reduce`", self.all_reduce, sums)
    }

    /// The most dimensions that the vectors can span, as far as this rank knows.
    pub fn dimensions(&self, vector: &OffloadArray<T>) -> usize {
        if self.all_reduce.is_some() { usize::MAX } else { vector.len() }
    }

    pub fn dot(&self, a: &OffloadArray<T>, b: &OffloadArray<T>) -> Result<OffloadArray<T>> {
        self.total(&(a.conjugated() * b).sum())
    }

    /// The Euclidean norm, even of elements whose squares are out of range. It waits.
    pub fn norm(&self, vector: &OffloadArray<T>) -> Result<f64> {
        let size = self.total(&vector.abs().sum().cast())?;
        let scaled = vector / &size;
        let both = stack(Axis(0), &[size, self.dot(&scaled, &scaled)?])?.to_vec()?;
        let [size, squares] = [both[0], both[1]].map(|own| widened(own).re);
        Ok(if size == 0.0 { 0.0 } else { size * squares.sqrt() })
    }

    /// Takes steps until the squared norm that they carry has reached the aim, or is not finite. The first array of the state is `x`.
    pub fn repeat<S: State + Clone>(
        &self,
        pass: &Pass<T>,
        first: S,
        step: impl Fn(OffloadArray<T>, S) -> Result<(OffloadArray<T>, S, OffloadArray<T>)>,
    ) -> Result<Correction<T>> {
        let (stream, aim) = (pass.r.stream(), nearest::<T::Magnitude>(pass.aim * pass.aim));
        let going = |(.., squares): &(_, _, OffloadArray<T>)| Ok(squares.abs().greater(aim) & squares.is_finite());
        let zeros = stream.zeros::<T>(pass.r.shape())?;
        // A step that does not wait is only recorded here, and is dropped.
        let (state, waits) = Caller::needs_the_host(|| step(zeros.clone(), first.clone()));
        let (mut state, mut steps) = (state?, 1);
        if waits {
            while steps < pass.max_steps && going(&state)?.item()? {
                (state, steps) = (step(state.0, state.1)?, steps + 1);
            }
        } else {
            // Any norm above the aim lets the first step be taken.
            state = (zeros, first, stream.full((), nearest(4.0 * pass.norm * pass.norm))?);
            let _caller = Caller::pin_at(Some(self.place));
            let (last, count) = stream.iterate_while(pass.max_steps, state, going, |(x, rest, _)| {
                let _caller = Caller::pin_at(None);
                step(x, rest)
            })?;
            (state, steps) = (last, count.item()? as usize);
        }
        Ok(Correction { estimate: widened(state.2.item()?).norm().sqrt(), x: state.0, steps })
    }
}
