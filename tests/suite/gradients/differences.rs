//! Holds a function's first and second derivatives along random directions to central differences.

use offload_array::prelude::*;
use offload_array::{DType, Result, grad};

use crate::linalg::matrices::Entry;
use crate::samples::{Random, Sample};
use crate::support::Outcome;

pub type Function<'a, T> = &'a dyn Fn(OffloadArray<T>) -> Result<OffloadArray<T>>;

/// Real parts from 0.2 to 0.9, where every function is smooth.
pub fn draw<T: Entry>(stream: &Stream, shape: &[usize], seed: u64) -> Result<OffloadArray<T>> {
    let mut random = Random(seed);
    let element = |_| Complex64::new(random.between(0.2, 0.9), random.between(-0.5, 0.5)).convert::<T>();
    stream.array(&Vec::from_iter((0..shape.iter().product()).map(element)))?.reshape(shape)
}

pub fn real<T: Entry>(number: f64) -> T {
    number.convert()
}

/// The real inner product.
fn inner<T: Entry>(a: &OffloadArray<T>, b: &OffloadArray<T>) -> OffloadArray<T::Part> {
    a.flatten().vecdot(b.flatten()).cast()
}

#[track_caller]
pub fn check<T: Entry>(name: &str, x: &OffloadArray<T>, function: Function<'_, T>) -> Outcome {
    // A second derivative brings new uses of the rules, but no new kind of kernel. So only the CPU device, which compiles nothing, takes it.
    check_orders(name, x, function, if x.device().backend() == Backend::Cpu { 2 } else { 1 })
}

#[track_caller]
pub fn check_orders<T: Entry>(name: &str, x: &OffloadArray<T>, function: Function<'_, T>, highest: usize) -> Outcome {
    let stream = x.stream();
    let (step, tolerance) =
        if [DType::F32, DType::Complex32].contains(&T::DTYPE) { (1e-2, 2e-2) } else { (1e-6, 2e-6) };
    // It is not linear, so that the second derivative passes through each rule's cotangent too.
    let loss = |x: OffloadArray<T>| {
        let y = function(x)?;
        Ok(inner(&y, &(draw(&stream, y.shape(), 101)? + &y * real::<T>(0.25))))
    };
    let [u, v] = [draw::<T>(&stream, x.shape(), 102)?, draw(&stream, x.shape(), 103)?].map(|own| own - real::<T>(0.5));
    let slope = |x: OffloadArray<T>| Ok(inner(&grad(x, loss)?, &u));
    let number = |own: Result<OffloadArray<T::Part>>| own?.item().map(Sample::convert::<f64>);
    let orders: [(&dyn Fn(_) -> _, _); 2] = [(&loss, &u), (&slope, &v)];
    for (order, (own, way)) in (1..=highest).zip(orders) {
        let (found, moved) = (number(Ok(inner(&grad(x.clone(), own)?, way)))?, way * real::<T>(step));
        let (ahead, behind) = (number(own(x + &moved))?, number(own(x - &moved))?);
        let expected = (ahead - behind) / (2.0 * step);
        let is_near = (found - expected).abs() <= tolerance * (expected.abs() + 0.01 * ahead.abs() + 0.01);
        assert!(is_near, "derivative {order} of `{name}` in {}: {found}, and not {expected}", T::DTYPE);
    }
    Ok(())
}

/// Checks each expression of `$x`, which has a shape. A device that compiles takes a sample, unless
/// `OFFLOAD_TEST_CASES` is 1.
macro_rules! check_each {
    ($stream:expr, $x:ident: $type:ty = $shape:expr; $($body:expr),* $(,)?) => {{
        let start = $crate::gradients::differences::draw::<$type>($stream, &$shape, 1)?;
        let all: &[(&str, $crate::gradients::differences::Function<'_, $type>)] =
            &[$((stringify!($body), &|#[allow(unused_mut)] mut $x: OffloadArray<$type>| Ok($body))),*];
        let every = $crate::support::cases($stream, [1, 3, 12]) as usize;
        for (name, function) in all.iter().step_by(every) {
            $crate::gradients::differences::check(name, &start, function).map_err(|error| format!("`{name}`: {error}"))?;
        }
    }};
}
pub(super) use check_each;

/// An array after some writes.
pub fn after<T>(mut array: OffloadArray<T>, write: impl FnOnce(&mut OffloadArray<T>)) -> OffloadArray<T> {
    write(&mut array);
    array
}
