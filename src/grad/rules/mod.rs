//! The table of rules. Each takes the cotangents of an operation's outputs to those of its inputs.
//!
//! The cotangent of a complex `z = x + iy` is `∂L/∂x + i ∂L/∂y`. So a holomorphic function multiplies it by the conjugate of its
//! derivative, and a linear map by its adjoint.

mod elementwise;
mod folds;
mod linalg;
mod looping;
mod moving;
mod special;

use std::any::Any;

use ndarray::Axis;
use num_complex::Complex;
use smallvec::SmallVec;

use super::backward::Backward;
use super::total::Reach;
use super::value::{Value, typed};
use crate::array::Float;
use crate::backend::Direction;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::handle::{Caller, Handle, Kept, Origin, Rule, TapedLoop, TapedStep};
use crate::ir::Op;
use crate::ops::Csr;
use crate::stream::Stream;

/// The rule of [`custom_vjp`](super::custom_vjp). It keeps the inputs and the outputs, and gets those and then the outputs' cotangents.
pub(super) struct Custom(pub Box<dyn Fn(Vec<Handle>) -> Result<Vec<Handle>> + Send + Sync>);

/// What a rule works with.
pub(super) struct Call<'a> {
    pub backward: &'a mut Backward,
    pub parents: &'a [Option<Origin>],
    pub kept: &'a [Kept],
    /// Of each output that has been used. There is at least one.
    pub cotangents: SmallVec<[Option<Value>; 1]>,
}

impl Call<'_> {
    fn wants(&self, input: usize) -> bool {
        self.parents[input].as_ref().is_some_and(|parent| self.backward.wants(parent))
    }

    /// The shape of an input that is wanted.
    fn shape(&self, input: usize) -> &[usize] {
        self.parents[input].as_ref().expect("it is tracked").shape()
    }

    fn kept(&self, number: usize) -> Value {
        let Kept::Array(array) = &self.kept[number] else { unreachable!("what a rule reads has been kept") };
        Value(array.clone())
    }

    /// The cotangent of the only output.
    fn take(&mut self) -> Value {
        self.cotangents[0].take().expect("the output has been used")
    }

    /// Adds to an input's cotangent, if that is wanted.
    fn give(&mut self, input: usize, g: impl FnOnce(&Self) -> Value) {
        if self.wants(input) {
            let g = g(self);
            self.give_part(input, Reach::All, g);
        }
    }

    fn give_part(&mut self, input: usize, reach: Reach, g: Value) {
        if let Some(parent) = &self.parents[input] {
            self.backward.add(parent, reach, g);
        }
    }
}

pub(super) fn apply(rule: &Rule, mut call: Call<'_>) -> Result<()> {
    match *rule {
        Rule::Identity => {
            let g = call.take();
            call.give(0, |_| g);
        }
        Rule::Moved(ref state) => {
            let (g, home) = (call.take().widened(), Stream { state: state.clone() });
            let g = typed!(g.dtype(), T => g.of::<T>().to_stream(&home)?.into());
            call.give(0, |_| g);
        }
        Rule::Missing(ref name) => {
            let reason = format!("`{name}` has no rule; give it one with `custom_vjp`, or `detach` what it reads");
            return Err(Error::Gradient { place: Caller::location(), reason });
        }
        Rule::Map(op) => elementwise::map(op, call),
        Rule::Reduce(reducer, axes) => folds::reduce(reducer, axes, call),
        Rule::Norm(axes) => folds::by_slope(axes, call, |x, norm| x / elementwise::as_divisor(&norm)),
        Rule::LogSumExp(axes) => folds::by_slope(axes, call, |x, result| {
            // Their sum is 1 but for the result's rounding, which is large if that is.
            let weights = (x - result).unary(Op::Exp);
            &weights / weights.sum(axes)
        }),
        Rule::Scan(reducer, axis) => folds::scan(reducer, axis, call),
        Rule::Update(ref selection) => moving::update(selection, call),
        Rule::Join(axis, ref lens) => moving::join(axis, lens, call),
        Rule::Rotate(axis, cut) => {
            let g = call.take();
            call.give(0, |_| Value(g.0.rotated(axis, g.shape()[axis] - cut)));
        }
        Rule::Gather { axis, is_along } => {
            let (g, reach) = (call.take(), if is_along { Reach::Along } else { Reach::Rows });
            call.give_part(0, reach(axis, call.kept(0)), g);
        }
        Rule::Points(axes) => {
            let g = call.take();
            call.give_part(0, Reach::Points(axes, call.kept(0)), g);
        }
        Rule::Block(ref axes) => {
            let g = call.take();
            call.give_part(0, Reach::Block(axes.clone(), (0..axes.len()).map(|own| call.kept(own)).collect()), g);
        }
        Rule::WriteBlock { ref axes, ref block } => moving::write_block(axes, block, call),
        Rule::Scatter { fold, ref selection, axis } => moving::scatter(fold, (selection, axis), call),
        Rule::Transform(direction, ref axes, len) => {
            let g = call.take();
            let adjoint = if g.dtype().real() == DType::F32 { transform::<f32> } else { transform::<f64> };
            call.give(0, |_| adjoint(direction, axes, len, &g));
        }
        Rule::Product => linalg::product(call),
        Rule::Solve { is_adjoint } => linalg::solve(is_adjoint, call)?,
        Rule::Substitute { is_lower } => linalg::substitute(is_lower, call)?,
        Rule::Tridiagonal(axis) => linalg::tridiagonal(axis, call)?,
        Rule::Linalg(function) => linalg::function(function, call)?,
        Rule::Other(ref rule) => return other(&**rule, call),
    }
    Ok(())
}

fn other(rule: &dyn Any, mut call: Call<'_>) -> Result<()> {
    if let Some(own) = rule.downcast_ref::<TapedLoop>() {
        return looping::whole_loop(own, call);
    } else if let Some(TapedStep(body)) = rule.downcast_ref() {
        return looping::one_step(body, call);
    } else if let Some(Custom(backward)) = rule.downcast_ref() {
        let mut arrays = Vec::from_iter((0..call.kept.len()).map(|own| call.kept(own)));
        let outputs = arrays[call.parents.len()..].iter().zip(call.cotangents.drain(..));
        arrays.extend(Vec::from_iter(outputs.map(|(y, g)| g.unwrap_or_else(|| y.filled(y.shape(), 0.0)))));
        let cotangents = backward(arrays.into_iter().map(|own| own.0).collect())?;
        cotangents.into_iter().enumerate().for_each(|(input, g)| call.give(input, |_| Value(g)));
        return Ok(());
    }
    let g = call.take();
    let (places, adjoint) = typed!(g.dtype(), T => {
        let matrix = rule.downcast_ref::<Csr<T>>().expect("there is no other rule").holding(&call.kept(0).of());
        let places = call.wants(0).then(|| [matrix.to_triplets().0, matrix.indices()].map(Value::from));
        (places, call.wants(1).then(|| Value::from(matrix.t().dot(g.conj().of::<T>())).conj()))
    });
    if let Some([rows, columns]) = places {
        call.give(0, |call| {
            let terms = g.select(0, &rows) * call.kept(1).select(0, &columns).conj();
            terms.sum(if g.ndim() == 2 { 2 } else { 0 }).reshape(rows.shape())
        });
    }
    call.give(1, |_| adjoint.expect("it is wanted"));
    Ok(())
}

/// The adjoint of a transform without scaling. A real one has one axis, of `len`.
fn transform<F: Float>(direction: Direction, axes: &[usize], len: usize, g: &Value) -> Value {
    // Each frequency but the first and the middle one stands for its mirror image too.
    let copies = || {
        let frequencies = g.counting(len / 2 + 1);
        let is_single = frequencies.equal(0.0).binary(Op::Or, (frequencies * 2.0).equal(len as f64));
        (2.0 - is_single.cast(F::DTYPE))
            .rearranged(|layout| (axes[0] + 1..g.ndim()).for_each(|_| layout.insert_axis(1)))
    };
    match direction {
        Direction::Forward => g.of::<Complex<F>>().unscaled_on(axes, Direction::Inverse).into(),
        Direction::Inverse => g.of::<Complex<F>>().unscaled_on(axes, Direction::Forward).into(),
        Direction::FromReal => (g * (len as f64 / copies())).of::<Complex<F>>().irfft(Axis(axes[0]), len).into(),
        Direction::ToReal => Value::from(g.of::<F>().rfft(Axis(axes[0]))) * copies(),
    }
}
