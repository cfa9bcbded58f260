//! An array of whole numbers beside its twin on the host, and operations on both.
//! Invariant: no value or partial sum exceeds [`Whole::LIMIT`], so every order of addition gives the host's `i64`.

use ndarray::{ArcArray, Array3, ArrayD, ArrayView1, IxDyn, SliceInfoElem, Zip};
use offload_array::prelude::*;
use offload_array::{Real, concatenate};

use super::body::{Operator, Reducer, Through};
use crate::samples::Sample;
use crate::support::Outcome;

pub type Host = ArcArray<i64, IxDyn>;

pub trait Whole: Real + Sample {
    /// The type holds every whole number up to this magnitude.
    const LIMIT: i64;
}

impl Whole for f32 {
    const LIMIT: i64 = 1 << 24;
}

impl Whole for f64 {
    const LIMIT: i64 = 1 << 53;
}

impl Whole for i32 {
    const LIMIT: i64 = 1 << 30;
}

impl Whole for i64 {
    const LIMIT: i64 = 1 << 62;
}

#[derive(Clone)]
pub struct Twin<T> {
    pub array: OffloadArray<T>,
    pub host: Host,
}

/// Indices on the device, and the same on the host.
pub type Picks = (OffloadArray<i64>, Vec<usize>);

/// The slice that takes `range` of one axis, and all of the others.
fn along(ndim: usize, axis: usize, range: impl Into<SliceInfoElem>) -> Vec<SliceInfoElem> {
    let mut cuts = vec![(..).into(); ndim];
    cuts[axis] = range.into();
    cuts
}

fn fold(reducer: Reducer, lane: ArrayView1<'_, i64>) -> i64 {
    match reducer {
        Reducer::Sum => lane.sum(),
        Reducer::Min => *lane.iter().min().unwrap(),
        Reducer::Max => *lane.iter().max().unwrap(),
        Reducer::Argmin => (0..lane.len()).min_by_key(|&at| lane[at]).unwrap() as i64,
    }
}

/// The product of a shape that [`factor_axes`](super::body::factor_axes) has made factors for.
fn multiply(left: &Host, right: &Host, shape: &[usize]) -> Host {
    let batch = if shape.len() == 3 { shape[0] } else { 1 };
    let (rows, depth) = match *left.shape() {
        [.., rows, depth] => (rows, depth),
        _ => (1, left.len()),
    };
    let columns = if right.ndim() > 1 { right.shape()[right.ndim() - 1] } else { 1 };
    let (left, right) =
        (left.to_shape([batch, rows, depth]).unwrap(), right.to_shape([batch, depth, columns]).unwrap());
    let entry = |(b, i, j)| (0..depth).map(|k| left[[b, i, k]] * right[[b, k, j]]).sum();
    Array3::from_shape_fn([batch, rows, columns], entry).into_shape_with_order(shape).unwrap().into()
}

impl<T: Whole> Twin<T> {
    pub fn upload(stream: &Stream, host: ArrayD<i64>) -> Outcome<Self> {
        Ok(Self { array: stream.array(&host.mapv(T::small))?, host: host.into() })
    }

    pub fn exceeds(&self, bound: i64) -> bool {
        self.host.fold(0, |largest, value| value.abs().max(largest)) > bound
    }

    /// Itself if no magnitude exceeds `bound`, and otherwise its remainders by a prime.
    pub fn within(self, bound: i64) -> Self {
        if !self.exceeds(bound) {
            return self;
        }
        let prime = [251, 61, 13, 3].into_iter().find(|&prime| prime <= bound).unwrap();
        Self { array: self.array % T::small(prime), host: self.host.mapv(|value| value % prime).into() }
    }

    /// Small enough that so many of its elements can be added.
    pub fn summable(self, terms: usize) -> Self {
        self.within(T::LIMIT / terms.max(1) as i64)
    }

    pub fn slice(self, cuts: &[SliceInfoElem]) -> Self {
        Self { array: self.array.slice(cuts), host: self.host.slice_move(cuts) }
    }

    /// `axes` says which axis of `shape` each of its own becomes. It is broadcast along the others.
    pub fn spread(self, axes: &[usize], shape: &[usize]) -> Self {
        let Self { mut array, mut host } = self;
        if !axes.is_sorted() {
            let mut order = Vec::from_iter(0..axes.len());
            order.sort_by_key(|&own| axes[own]);
            (array, host) = (array.permuted_axes(&order[..]), host.permuted_axes(order));
        }
        if axes.len() < shape.len() {
            for axis in (0..shape.len()).filter(|axis| !axes.contains(axis)).map(Axis) {
                (array, host) = (array.insert_axis(axis), host.insert_axis(axis));
            }
            (array, host) = (array.broadcast(shape).unwrap(), host.broadcast(shape).unwrap().to_shared());
        }
        Self { array, host }
    }

    pub fn scaled(self, factor: i64, addend: i64) -> Self {
        let Self { array, host } = self.within(T::LIMIT / (factor.abs() + addend.abs()));
        Self { array: array * T::small(factor) + T::small(addend), host: host.mapv(|x| x * factor + addend).into() }
    }

    /// `other` may be broadcast.
    pub fn combine(self, operator: Operator, other: Self) -> Self {
        let bound = match operator {
            Operator::Add | Operator::Subtract => T::LIMIT / 2,
            Operator::Multiply => T::LIMIT.isqrt(),
            Operator::Minimum | Operator::Maximum => T::LIMIT,
        };
        let (a, b) = (self.within(bound), other.within(bound));
        let (array, apply): (_, fn(i64, i64) -> i64) = match operator {
            Operator::Add => (a.array + b.array, |a, b| a + b),
            Operator::Subtract => (a.array - b.array, |a, b| a - b),
            Operator::Multiply => (a.array * b.array, |a, b| a * b),
            Operator::Minimum => (a.array.minimum(b.array), Ord::min),
            Operator::Maximum => (a.array.maximum(b.array), Ord::max),
        };
        Self { array, host: Zip::from(&a.host).and_broadcast(&b.host).map_collect(|&a, &b| apply(a, b)).into() }
    }

    pub fn if_less(self, bound: Self, then: Self) -> Self {
        let all = Zip::from(&self.host).and(&bound.host).and(&then.host);
        let host = all.map_collect(|&value, &bound, &then| if value < bound { then } else { bound }).into();
        Self { array: self.array.less(&bound.array).if_else(then.array, &bound.array), host }
    }

    pub fn cast_through(self, through: Through) -> Self {
        let Self { array, host } = if let Through::F32 = through { self.within(f32::LIMIT) } else { self };
        // A float saturates, where an integer wraps.
        let (array, host) = match through {
            Through::Bool => (array.cast::<bool>().cast(), host.mapv(|value| i64::from(value != 0))),
            Through::U8 => (array.cast::<i64>().cast::<u8>().cast(), host.mapv(|value| i64::from(value as u8))),
            Through::I16 => (array.cast::<i64>().cast::<i16>().cast(), host.mapv(|value| i64::from(value as i16))),
            Through::F32 => (array.cast::<f32>().cast(), host.to_owned()),
        };
        Self { array, host: host.into() }
    }

    pub fn reduce(self, reducer: Reducer, axis: Axis) -> Self {
        let terms = if reducer == Reducer::Sum { self.host.len_of(axis) } else { 1 };
        let Self { array, host } = self.summable(terms);
        let array = match reducer {
            Reducer::Sum => array.sum_axis(axis),
            Reducer::Min => array.min_axis(axis),
            Reducer::Max => array.max_axis(axis),
            Reducer::Argmin => array.argmin_axis(axis).cast(),
        };
        Self { array, host: host.map_axis(axis, |lane| fold(reducer, lane)).into() }
    }

    pub fn reduce_all(self, reducer: Reducer) -> Self {
        let terms = if reducer == Reducer::Sum { self.host.len() } else { 1 };
        let Self { array, host } = self.summable(terms);
        let array = match reducer {
            Reducer::Sum => array.sum(),
            Reducer::Min => array.min(),
            Reducer::Max => array.max(),
            Reducer::Argmin => array.argmin().cast(),
        };
        Self { array, host: Host::from_elem(IxDyn(&[]), fold(reducer, host.flatten().view())) }
    }

    pub fn product(self, other: Self, depth: usize, shape: &[usize]) -> Self {
        let bound = (T::LIMIT / depth.max(1) as i64).isqrt();
        let (a, b) = (self.within(bound), other.within(bound));
        let array = if shape.len() == 3 { a.array.matmul(b.array) } else { a.array.dot(b.array) };
        Self { array, host: multiply(&a.host, &b.host, shape) }
    }

    pub fn roll(self, axis: Axis, shift: isize) -> Self {
        let len = self.host.len_of(axis) as isize;
        let sources = Vec::from_iter((0..len).map(|at| (at - shift).rem_euclid(len) as usize));
        Self { array: self.array.roll(axis, shift), host: self.host.select(axis, &sources).into() }
    }

    /// Its lanes from `seam` on, and then those of `other` before that.
    pub fn join(self, other: Self, axis: Axis, seam: usize) -> Self {
        let ndim = self.host.ndim();
        let (a, b) = (self.slice(&along(ndim, axis.0, seam..)), other.slice(&along(ndim, axis.0, ..seam)));
        let host = ndarray::concatenate(axis, &[a.host.view(), b.host.view()]).unwrap().into();
        Self { array: concatenate(axis, &[a.array, b.array]).unwrap(), host }
    }

    pub fn select(self, axis: Axis, (indices, picks): Picks) -> Self {
        Self { array: self.array.select(axis, indices), host: self.host.select(axis, &picks).into() }
    }

    pub fn cumsum(self, axis: Axis) -> Self {
        let terms = self.host.len_of(axis);
        let Self { array, host } = self.summable(terms);
        let mut sums = host.to_owned();
        sums.accumulate_axis_inplace(axis, |&before, sum| *sum += before);
        Self { array: array.cumsum(axis), host: sums.into() }
    }

    /// A vector's values as indices below `len`.
    pub fn into_picks(self, len: usize) -> Picks {
        let picks = self.host.iter().map(|value| value.rem_euclid(len as i64) as usize).collect();
        (self.array.cast::<i64>().rem_floor(len as i64), picks)
    }

    pub fn check(&self, name: &str) -> Outcome {
        let actual = self.array.to_ndarray()?;
        if actual.shape() != self.host.shape() {
            return Err(format!("{name} has shape {:?}, not {:?}", actual.shape(), self.host.shape()).into());
        }
        // The host's integers cannot say which zeros are negative, so this compares values, and not bits.
        match actual.iter().zip(&self.host).enumerate().find(|&(_, (&found, &expected))| found != T::small(expected)) {
            Some((at, (found, expected))) => {
                Err(format!("{name} has {found:?} at element {at}, not {expected}").into())
            }
            None => Ok(()),
        }
    }
}
