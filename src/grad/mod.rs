//! Gradients in reverse mode. `src/handle/tape.rs` notes the operations, and the rules here are made of other operations, so a
//! backward pass is deferred, fused and replayed like any code.

mod backward;
mod rules;
mod total;
mod value;

use std::sync::Arc;

use self::backward::Backward;
use self::rules::Custom;
use self::total::Reach;
use self::value::Value;
use crate::array::{OffloadArray, RealFloating};
use crate::dtype::{DType, Scalar};
use crate::error::{Error, Result};
use crate::handle::{Caller, Handle, Kept, Listening, Origin, Rule, StreamState, note};
use crate::layout::{Layout, Shape};
use crate::ops::{State, arrays_of, with_arrays};

/// The gradient of a function, whose result must be real and 0-d. It has the structure, the shapes and the types of the inputs.
///
/// The inputs are an array, or a tuple, `[_; N]` or `Vec` of such. `function` is called once, and may use loops, writes and `if` as it
/// likes. The gradient is deferred like any array, and may be differentiated again. An input that is unused, or no float, gets zeros.
/// For a complex input, it is the direction of steepest ascent. The manual's page `gradients.md` tells more.
///
/// ```
/// # use offload_array::{grad, prelude::*};
/// let x = Device::best()?.new_stream()?.array(&[1.0_f32, 2.0, 3.0])?;
/// let slopes = grad(x, |mut x| {
///     x.slice_assign(s![0], x.slice(s![1]) * 10.0);
///     Ok((&x * &x).sum())
/// })?;
/// assert_eq!(slopes.to_vec()?, [0.0, 404.0, 6.0]);
/// # Ok::<(), offload_array::Error>(())
/// ```
///
/// # Errors
/// The function's own. [`Error::Gradient`] names the line if the result depends on an operation that has no rule, such as a kernel of
/// your own, or if the function reads floats that depend on the inputs without [`detach`](OffloadArray::detach).
#[track_caller]
#[doc(alias("backward", "autograd", "autodiff"))]
pub fn grad<S: State + Clone, L: RealFloating>(
    inputs: S,
    function: impl FnOnce(S) -> Result<OffloadArray<L>>,
) -> Result<S> {
    value_and_grad(inputs, function).map(|(_, gradient)| gradient)
}

/// A function's result, and its [`grad`].
///
/// ```
/// # use offload_array::{prelude::*, value_and_grad};
/// let stream = Device::best()?.new_stream()?;
/// let (t, seen) = (stream.linspace(0.0_f32, 1.0, 50)?, stream.linspace(1.0_f32, 4.0, 50)?);
/// let (mut slope, mut offset) = (stream.zeros::<f32>(())?, stream.zeros::<f32>(())?);
/// for _ in 0..200 {
///     let inputs = (slope.clone(), offset.clone());
///     let (_loss, (ds, do_)) = value_and_grad(inputs, |(slope, offset)| Ok((slope * &t + offset - &seen).powi(2).mean()))?;
///     slope -= 0.5 * ds;
///     offset -= 0.5 * do_;
/// }
/// assert!((slope.item()? - 3.0).abs() < 1e-3 && (offset.item()? - 1.0).abs() < 1e-3);
/// # Ok::<(), offload_array::Error>(())
/// ```
#[track_caller]
pub fn value_and_grad<S: State + Clone, L: RealFloating>(
    inputs: S,
    function: impl FnOnce(S) -> Result<OffloadArray<L>>,
) -> Result<(OffloadArray<L>, S)> {
    differentiate(inputs, function, |loss| match loss.shape() {
        [] => loss.stream().ones(()),
        shape => Err(Error::shape("take the gradient of", shape, "it must have no axes; sum it, or use `vjp`")),
    })
}

/// A function's results, and the gradient of their inner product with `cotangent`: the vector–Jacobian product.
///
/// The cotangent has the structure and the shapes of the results. With zeros in it, other arrays can leave the function beside a loss.
///
/// ```
/// # use offload_array::{prelude::*, vjp};
/// let stream = Device::best()?.new_stream()?;
/// let (sums, last_row) = vjp(stream.ones::<f32>(3)?, stream.array(&[0.0, 1.0, 0.0])?, |x| Ok(x.cumsum(Axis(0))))?;
/// assert_eq!((sums.to_vec()?, last_row.to_vec()?), (vec![1.0, 2.0, 3.0], vec![1.0, 1.0, 0.0]));
/// # Ok::<(), offload_array::Error>(())
/// ```
#[track_caller]
#[doc(alias("pullback", "adjoint"))]
pub fn vjp<S: State + Clone, R: State>(
    inputs: S,
    cotangent: R,
    function: impl FnOnce(S) -> Result<R>,
) -> Result<(R, S)> {
    differentiate(inputs, function, |_| Ok(cotangent))
}

#[track_caller]
fn differentiate<S: State + Clone, R: State>(
    mut inputs: S,
    function: impl FnOnce(S) -> Result<R>,
    cotangent: impl FnOnce(&R) -> Result<R>,
) -> Result<(R, S)> {
    let listening = Listening::begin();
    let tracked = Vec::from_iter(arrays_of(&mut inputs).iter().map(|input| input.tracked_on(&listening.tape)));
    let origins = Vec::from_iter(tracked.iter().map(|input| input.origin().cloned()));
    let outlines = Vec::from_iter(tracked.iter().map(Outline::of));
    let gradient = emptied(inputs.clone())?;
    let mut results = function(with_arrays(inputs, tracked))?;
    let cotangents = arrays_of(&mut cotangent(&results)?);
    let (arrays, cotangents) = pull_back(listening, (&origins, &outlines), arrays_of(&mut results), cotangents)?;
    Ok((with_arrays(results, arrays), with_arrays(gradient, cotangents)))
}

/// The same structure, which keeps no array alive.
fn emptied<S: State>(mut state: S) -> Result<S> {
    let empty = |array: &Handle| array.stream().upload(&[], Layout::dense(&[0]), array.dtype());
    let arrays = arrays_of(&mut state).iter().map(empty).collect::<Result<_>>()?;
    Ok(with_arrays(state, arrays))
}

/// What an input's gradient is like.
struct Outline(StreamState, Shape, DType);

impl Outline {
    fn of(array: &Handle) -> Self {
        Self(array.stream().clone(), Shape::from_slice(array.shape()), array.dtype())
    }
}

fn check_alike(what: &str, arrays: &[Handle], models: &[Handle]) -> Result<()> {
    if arrays.len() != models.len() {
        return Err(Error::argument(
            "differentiate",
            format!("{what} has {} arrays, and needs {}", arrays.len(), models.len()),
        ));
    }
    for (number, (array, model)) in (1..).zip(arrays.iter().zip(models)) {
        model.stream().check_device("differentiate", array.stream())?;
        if array.shape() != model.shape() {
            let reason = format!("array {number} of {what} has the second, and must have the first");
            return Err(Error::mismatch("differentiate with", model.shape(), array.shape(), reason));
        }
    }
    Ok(())
}

/// Closes the tape. Gives the results as they leave it, and the inputs' cotangents.
#[track_caller]
fn pull_back(
    listening: Listening,
    (inputs, outlines): (&[Option<Origin>], &[Outline]),
    results: Vec<Handle>,
    cotangents: Vec<Handle>,
) -> Result<(Vec<Handle>, Vec<Handle>)> {
    let _caller = Caller::pin();
    check_alike("the cotangent", &cotangents, &results)?;
    let origins = Vec::from_iter(results.iter().map(|result| result.origin().cloned()));
    let mut backward = Backward::new(listening.end());
    for (origin, g) in origins.into_iter().zip(cotangents) {
        origin.iter().for_each(|origin| backward.add(origin, Reach::All, Value(g.clone())));
    }
    let results =
        Vec::from_iter(results.into_iter().map(|result| if result.is_tracked() { result } else { result.detach() }));
    // A stray index may have spoilt a result, though no rule reads that.
    let checked = Vec::from_iter(results.iter().filter(|result| !result.checks().is_empty()));
    let gradient = |(g, Outline(stream, shape, dtype)): (Option<Value>, &Outline)| {
        let zeros = || stream.filled_after([], shape, Scalar::integer(*dtype, 0));
        let g = g.map_or_else(zeros, |g| g.0.moved_to(stream));
        if checked.is_empty() { g } else { stream.descended(checked.iter().copied(), (shape, *dtype), || g) }
    };
    let gradients = backward.run(inputs)?.into_iter().zip(outlines).map(gradient).collect();
    Ok((results, gradients))
}

/// Calls `forward`, and has gradients pass through it by your own rule. That serves kernels of your own, and solvers.
///
/// `backward` gets the inputs, the results and the results' cotangents, and gives those of the inputs. It is kept until then, so it
/// must own what it captures. Neither closure sees a tracked array of this gradient, so outside loops and other gradients both may read. Every tracked array
/// that `forward` needs must be among the inputs.
///
/// ```
/// # use offload_array::{custom_vjp, grad, prelude::*};
/// let x = Device::best()?.new_stream()?.array(&[0.4_f32, 1.7])?;
/// // Rounds, but lets the gradient pass as if it did not.
/// let slopes = grad(x, |x| Ok(custom_vjp(x, |x| Ok(x.round()), |_x, _y, dy| Ok(dy))?.powi(2).sum()))?;
/// assert_eq!(slopes.to_vec()?, [0.0, 4.0]);
/// # Ok::<(), offload_array::Error>(())
/// ```
#[track_caller]
#[doc(alias("custom_gradient"))]
pub fn custom_vjp<S, R>(
    mut inputs: S,
    forward: impl FnOnce(S) -> Result<R>,
    backward: impl Fn(S, R, R) -> Result<S> + Send + Sync + 'static,
) -> Result<R>
where
    S: State + Clone + Send + Sync + 'static,
    R: State + Clone + Send + Sync + 'static,
{
    let (arrays, x) = (arrays_of(&mut inputs), emptied(inputs.clone())?);
    let is_tracked = arrays.iter().any(Handle::is_tracked);
    let (arrays, detached) =
        if is_tracked { (arrays.clone(), arrays.iter().map(Handle::detach).collect()) } else { (Vec::new(), arrays) };
    let mut results = forward(with_arrays(inputs, detached))?;
    let mut outputs = arrays_of(&mut results);
    if outputs.iter().any(Handle::is_tracked) {
        let reason = "`custom_vjp`'s closure captures an array that depends on the inputs or a loop's state; pass it as an input, or `detach` it";
        return Err(Error::Gradient { place: Caller::location(), reason: reason.into() });
    } else if !is_tracked {
        return Ok(results);
    }
    let (y, [x_len, y_len]) = (emptied(results.clone())?, [arrays.len(), outputs.len()]);
    let rule = move |mut inputs: Vec<Handle>| {
        let (_caller, [dy, outputs]) = (Caller::pin_at(None), [x_len + y_len, x_len].map(|at| inputs.split_off(at)));
        let [outputs, dy] = [outputs, dy].map(|own| with_arrays(y.clone(), own));
        let cotangents = arrays_of(&mut backward(with_arrays(x.clone(), inputs.clone()), outputs, dy)?);
        check_alike("the result of `custom_vjp`'s rule", &cotangents, &inputs).map(|()| cotangents)
    };
    let kept = arrays.iter().map(Kept::array).chain((0..y_len).map(|number| Kept::Output(number, None))).collect();
    let rule = Rule::Other(Arc::new(Custom(Box::new(rule))));
    note(&mut Vec::from_iter(&mut outputs), &Vec::from_iter(arrays.iter().map(Some)), rule, kept);
    Ok(with_arrays(results, outputs))
}
