//! Iterative solvers of linear systems, for any operator.
//! Invariant: a residual that is reported has been computed from its solution, and is no method's estimate.

mod gmres;
mod recurrences;
mod system;

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use num_traits::Float;

use self::system::{Function, Pass, System};
use crate::array::{Inexact, OffloadArray, epsilon, nearest, widened};
use crate::error::{Error, Result};
use crate::handle::Caller;

const RESTART: usize = 30;
/// So many passes in a row may gain nothing. One of BiCGSTAB often ends far worse than it began, and the next makes up for that.
const PATIENCE: usize = 3;

mod sealed {
    pub(crate) trait IntoResult<T> {
        fn into_result(self) -> super::Result<super::OffloadArray<T>>;
    }
}

/// What a closure that is given to [`Krylov`] returns: an array, or a [`Result`] of one.
pub trait ArrayOrResult<T>: sealed::IntoResult<T> {}

impl<T: Inexact> ArrayOrResult<T> for OffloadArray<T> {}
impl<T: Inexact> sealed::IntoResult<T> for OffloadArray<T> {
    fn into_result(self) -> Result<Self> {
        Ok(self)
    }
}

impl<T: Inexact> ArrayOrResult<T> for Result<OffloadArray<T>> {}
impl<T: Inexact> sealed::IntoResult<T> for Result<OffloadArray<T>> {
    fn into_result(self) -> Self {
        self
    }
}

/// What a [`Krylov`] solver has found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Solved<T: Inexact> {
    /// The solution, in the shape of the right side.
    pub x: OffloadArray<T>,
    /// The steps of the method.
    pub steps: usize,
    /// `‖b − Ax‖ / ‖b‖`, computed anew from `x`.
    pub residual: f64,
}

/// Solves `Ax = b` by iteration, where `A` is any closure: a [`Csr`](super::Csr)'s product, or a stencil on an array of any shape.
///
/// All of `b` is one vector, so of several right sides in its columns, one that is far smaller than the others may stay unsolved.
///
/// If no closure waits, `cg` and `bicgstab` trace their step once, and the closures are held to the rules of
/// [`Stream::iterate`](crate::Stream::iterate). The manual's page `sparse.md` tells more.
///
/// ```
/// # use offload_array::{prelude::*, sparse::Krylov};
/// let b = Device::best()?.new_stream()?.linspace(0.0_f32, 1.0, 1000)?;
/// let stencil = |x: &OffloadArray<f32>| 3.0 * x - x.roll(Axis(0), 1) - x.roll(Axis(0), -1);
/// let solved = Krylov::new(1e-5, 100).cg(stencil, &b)?;
/// assert!(solved.steps < 20 && (stencil(&solved.x) - &b).abs().max().item()? < 1e-3);
/// # Ok::<(), offload_array::Error>(())
/// ```
///
/// # Errors
/// A solve gives [`Error::NotConverged`] if it runs out of steps or stops gaining, and [`Error::Breakdown`] if it cannot take
/// another step. It also passes on the closures' errors.
#[must_use]
#[derive(Clone)]
pub struct Krylov<'a, T: Inexact> {
    tolerance: f64,
    max_steps: usize,
    restart: usize,
    is_lenient: bool,
    guess: Option<OffloadArray<T>>,
    preconditioner: Option<Function<'a, T>>,
    all_reduce: Option<Function<'a, T>>,
}

fn function<'a, T: Inexact, R: ArrayOrResult<T>>(mut own: impl FnMut(&OffloadArray<T>) -> R + 'a) -> Function<'a, T> {
    Rc::new(RefCell::new(move |array: &OffloadArray<T>| own(array).into_result()))
}

impl<'a, T: Inexact> Krylov<'a, T> {
    /// A solver that stops once `‖b − Ax‖ ≤ tolerance · ‖b‖`, and takes at most so many steps.
    pub fn new(tolerance: f64, max_steps: usize) -> Self {
        let (guess, preconditioner, all_reduce) = (None, None, None);
        Self { tolerance, max_steps, restart: RESTART, is_lenient: false, guess, preconditioner, all_reduce }
    }

    /// A linear function that is near the inverse of `A`, such as [`Csr::jacobi`](super::Csr::jacobi). For `cg` it must be Hermitian
    /// and definite. The tolerance still applies to `b − Ax`.
    pub fn preconditioner<R: ArrayOrResult<T>>(self, inverse: impl FnMut(&OffloadArray<T>) -> R + 'a) -> Self {
        Self { preconditioner: Some(function(inverse)), ..self }
    }

    /// Starts from `x`, and not from zeros.
    #[doc(alias("x0"))]
    pub fn guess(self, x: impl AsRef<OffloadArray<T>>) -> Self {
        Self { guess: Some(x.as_ref().clone()), ..self }
    }

    /// The steps after which `gmres` starts anew, in place of 30. It holds a vector for each.
    pub fn restart(self, steps: usize) -> Self {
        Self { restart: steps, ..self }
    }

    /// For vectors that are spread over the ranks of an MPI job: a function that sums an array over all of them, such as
    /// `|sums| world.all_reduce_sum(sums)`. Each rank then passes and gets its own part.
    pub fn all_reduce<R: ArrayOrResult<T>>(self, sum: impl FnMut(&OffloadArray<T>) -> R + 'a) -> Self {
        Self { all_reduce: Some(function(sum)), ..self }
    }

    /// Returns the best `x` and its residual in place of [`Error::NotConverged`] or [`Error::Breakdown`], if that is finite.
    pub fn lenient(self) -> Self {
        Self { is_lenient: true, ..self }
    }

    /// Conjugate gradients, for a Hermitian operator that is positive or negative definite. A step applies it once.
    #[track_caller]
    pub fn cg<R: ArrayOrResult<T>>(
        &self,
        operator: impl FnMut(&OffloadArray<T>) -> R,
        b: &OffloadArray<T>,
    ) -> Result<Solved<T>> {
        self.solve(("cg", |system, pass| system.cg(pass)), &function(operator), b)
    }

    /// BiCGSTAB, for any operator. A step applies it twice, and needs little memory, but may break down.
    #[track_caller]
    pub fn bicgstab<R: ArrayOrResult<T>>(
        &self,
        operator: impl FnMut(&OffloadArray<T>) -> R,
        b: &OffloadArray<T>,
    ) -> Result<Solved<T>> {
        self.solve(("bicgstab", |system, pass| system.bicgstab(pass)), &function(operator), b)
    }

    /// GMRES with [restarts](Self::restart), for any operator. A step applies it once. The preconditioner acts on the right.
    #[track_caller]
    pub fn gmres<R: ArrayOrResult<T>>(
        &self,
        operator: impl FnMut(&OffloadArray<T>) -> R,
        b: &OffloadArray<T>,
    ) -> Result<Solved<T>> {
        self.solve(("gmres", |system, pass| system.gmres(pass)), &function(operator), b)
    }

    fn check(&self, b: &OffloadArray<T>) -> Result<()> {
        if self.tolerance.is_nan() || self.tolerance < 0.0 {
            return Err(Error::argument(
                "solve",
                format!("the tolerance is {}, and must be 0 or more", self.tolerance),
            ));
        } else if self.restart == 0 {
            return Err(Error::argument("solve", "there must be a step between restarts"));
        }
        self.guess.iter().try_for_each(|guess| system::check_like("the guess", guess, b))
    }

    /// Corrects `x` by passes of a method, each on the true residual, until that is small enough or they gain nothing.
    /// The first pass is the only one, unless the method restarts, breaks down, or has been misled by rounding.
    #[track_caller]
    fn solve(
        &self,
        (solver, method): (&'static str, Method<T>),
        operator: &Function<'_, T>,
        b: &OffloadArray<T>,
    ) -> Result<Solved<T>> {
        Caller::check_outside_bodies("waits for a solver")?;
        self.check(b)?;
        let system = System::new(operator, self.preconditioner.as_ref(), self.all_reduce.as_ref(), self.restart);
        let place = system.place;
        let norm = |vector: &OffloadArray<T>| match vector.handle.is_tracked() {
            true => {
                Err(Error::Gradient { place, reason: format!("`{solver}` has no rule; give it one with `custom_vjp`") })
            }
            false => system.norm(vector),
        };
        let (size, zeros) = (norm(b)?, b.stream().zeros(b.shape())?);
        if size == 0.0 {
            return Ok(Solved { x: zeros, steps: 0, residual: 0.0 });
        } else if !size.is_finite() {
            return Err(Error::argument("solve", "the right side, or the sum of its magnitudes, is not finite"));
        }
        let (mut x, mut steps, mut aim) = (self.guess.clone().unwrap_or(zeros), 0, self.tolerance * size);
        // The best of the passes' results, and how many have followed it.
        let (mut best, mut misses) = (None::<(OffloadArray<T>, f64)>, 0);
        let (mut earlier, mut has_broken_down) = (f64::INFINITY, false);
        loop {
            let r = b - system.apply(&x)?;
            let (norm, tolerance) = (norm(&r)?, self.tolerance);
            if norm / size <= tolerance {
                return Ok(Solved { x, steps, residual: norm / size });
            } else if steps > 0 && best.as_ref().map_or(norm.is_finite(), |best| norm < best.1) {
                (best, misses) = (Some((x.clone(), norm)), 0);
            } else {
                misses += 1;
            }
            let is_stuck = misses > PATIENCE || norm == earlier || !norm.is_finite();
            if is_stuck || steps == self.max_steps {
                let (x, least) = best.unwrap_or((x, norm));
                let (residual, has_stalled) = (least / size, steps < self.max_steps);
                let is_subnormal = least < widened(T::Part::min_positive_value()).re;
                return if least.is_finite() && (self.is_lenient || is_subnormal) {
                    Ok(Solved { x, steps, residual })
                } else if is_stuck && (has_broken_down || !norm.is_finite()) {
                    Err(Error::Breakdown { solver, steps, residual })
                } else {
                    Err(Error::NotConverged { solver, steps, residual, tolerance, has_stalled })
                };
            }
            // A power of two brings the residual near 1 exactly, so that its squares neither overflow nor vanish.
            let scale = norm.log2().floor().exp2();
            let (r, aim_now) = (r / nearest::<T>(scale), aim.max(epsilon::<T>() * norm) / scale);
            let pass =
                method(&system, Pass { r, norm: norm / scale, aim: aim_now, max_steps: self.max_steps - steps })?;
            x += pass.x * nearest::<T>(scale);
            (steps, earlier, has_broken_down) = (steps + pass.steps, norm, !pass.estimate.is_finite());
            // If another pass is needed all the same, it leaves more room for rounding.
            if pass.estimate * scale <= aim {
                aim /= 2.0;
            }
        }
    }
}

type Method<T> = fn(&System<'_, T>, Pass<T>) -> Result<system::Correction<T>>;

impl<T: Inexact> fmt::Debug for Krylov<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Krylov for {}, to {:e} in at most {} steps", T::DTYPE, self.tolerance, self.max_steps)
    }
}
