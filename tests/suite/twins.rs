//! An array of integers beside its twin in ndarray, and operations on both.

use ndarray::{ArcArray, Array2, ArrayView1, IxDyn, SliceInfoElem, Zip};
use num_traits::{PrimInt, WrappingAdd, WrappingMul, WrappingSub};
use offload_array::prelude::*;
use offload_array::{Bits, Error, Integer, Pad};

use crate::samples::{Random, Sample};
use crate::support::Outcome;

pub trait Word: Integer + Bits + Sample + PrimInt + WrappingAdd + WrappingSub + WrappingMul {}
impl<T: Integer + Bits + Sample + PrimInt + WrappingAdd + WrappingSub + WrappingMul> Word for T {}

/// An array, what it should hold, and how it was made.
#[derive(Clone)]
pub struct Value<T> {
    pub array: OffloadArray<T>,
    pub host: ArcArray<T, IxDyn>,
    /// Whether it has been computed from a stray index, so that its read must fail.
    pub is_spoilt: bool,
    pub text: String,
}

pub fn show(cuts: &[SliceInfoElem]) -> String {
    format!("[{}]", cuts.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
}

pub fn apply<T: Word>(sign: char, a: T, b: T) -> T {
    match sign {
        '=' => b,
        '+' => a.wrapping_add(&b),
        '-' => a.wrapping_sub(&b),
        '*' => a.wrapping_mul(&b),
        '^' => a ^ b,
        '/' if b == T::small(0) => b,
        '/' => a.checked_div(&b).unwrap_or(a),
        _ => Ord::min(a, b),
    }
}

impl<T: Word> Value<T> {
    pub fn shape(&self) -> Vec<usize> {
        self.host.shape().to_vec()
    }

    pub fn slice(self, cuts: &[SliceInfoElem]) -> Self {
        Self { array: self.array.slice(cuts), host: self.host.slice_move(cuts), text: self.text + &show(cuts), ..self }
    }

    pub fn permuted(self, axes: &[usize]) -> Self {
        let text = if axes.is_sorted() { self.text } else { format!("{}.permuted({axes:?})", self.text) };
        Self { array: self.array.permuted_axes(axes), host: self.host.permuted_axes(axes), text, ..self }
    }

    pub fn reshape(self, shape: &[usize]) -> Self {
        let host = self.host.to_shape(shape).unwrap().into_owned().into();
        Self {
            array: self.array.reshape(shape).unwrap(),
            host,
            text: format!("{}.reshape({shape:?})", self.text),
            ..self
        }
    }

    pub fn broadcast(self, shape: &[usize]) -> Self {
        if self.host.shape() == shape {
            return self;
        }
        let host = self.host.broadcast(shape).unwrap().to_shared();
        Self {
            array: self.array.broadcast(shape).unwrap(),
            host,
            text: format!("{}.broadcast({shape:?})", self.text),
            ..self
        }
    }

    pub fn combine(self, sign: char, other: Self) -> Self {
        let (a, b) = (self.array, other.array);
        let array = match sign {
            '+' => a + b,
            '-' => a - b,
            '*' => a * b,
            '^' => a ^ b,
            '/' => a / b,
            _ => a.less(&b).if_else(&a, &b),
        };
        let host = Zip::from(&self.host).and(&other.host).map_collect(|&a, &b| apply(sign, a, b)).into();
        let is_spoilt = self.is_spoilt || other.is_spoilt;
        Self { array, host, is_spoilt, text: format!("({} {sign} {})", self.text, other.text) }
    }

    /// Zeros of the same shape, by a route that needs none of its values.
    pub fn ignored(self, route: usize) -> Self {
        let x = self.array.cast::<f32>();
        let zeros = match route {
            0 => x.cast::<Complex32>().im(),
            1 => x.stream().zeros::<f32>(()).unwrap().to_complex(&x).re(),
            2 => x.sum().cast::<Complex32>().im().broadcast(x.shape()).unwrap(),
            _ => x.powi(0) - 1.0,
        };
        let host = self.host.mapv(|_| T::small(0)).into();
        Self { array: zeros.cast(), host, text: format!("{}.ignored({route})", self.text), ..self }
    }

    /// Its lanes along an axis, picked by indices of which the one at `place` is out of range.
    pub fn strayed(self, axis: Axis, place: usize) -> Self {
        let mut picks: Vec<usize> = (0..self.host.len_of(axis)).collect();
        picks[place] = picks.len();
        let text = format!("{}.strayed({axis:?}, {place})", self.text);
        Self { array: self.array.select(axis, &picks), is_spoilt: true, text, ..self }
    }

    /// A one-to-one map, so that a wrong element stays wrong.
    pub fn scrambled(self, scalar: T) -> Self {
        let factor = scalar | T::small(1);
        let host = self.host.mapv(|value| apply('+', apply('*', value, factor), scalar)).into();
        Self { array: self.array * factor + scalar, host, text: format!("({} * k + k)", self.text), ..self }
    }

    /// A folded axis is kept, with length 1.
    pub fn reduce(self, name: &str, axis: Option<Axis>) -> Self {
        let x = &self.array;
        let array = match name {
            "sum" => axis.map_or_else(|| x.sum(), |axis| x.sum_axis(axis)),
            "max" => axis.map_or_else(|| x.max(), |axis| x.max_axis(axis)),
            "argmin" => axis.map_or_else(|| x.argmin(), |axis| x.argmin_axis(axis)).cast(),
            _ => axis.map_or_else(|| x.argmax(), |axis| x.argmax_axis(axis)).cast(),
        };
        let fold = |lane: ArrayView1<'_, T>| match name {
            "sum" => lane.fold(T::small(0), |sum, &value| apply('+', sum, value)),
            "max" => *lane.iter().max().unwrap(),
            "argmin" => ((0..lane.len()).min_by_key(|&at| lane[at]).unwrap() as i64).convert(),
            _ => ((0..lane.len()).rev().max_by_key(|&at| lane[at]).unwrap() as i64).convert(),
        };
        let (array, host) = match axis {
            Some(axis) => (array.insert_axis(axis), self.host.map_axis(axis, fold).insert_axis(axis)),
            None => (array, ndarray::arr0(fold(self.host.flatten().view())).into_dyn()),
        };
        Self { array, host: host.into(), text: format!("{}.{name}({axis:?})", self.text), ..self }
    }

    /// A routine or a rearrangement of each lane along an axis. `random` draws its arguments.
    pub fn along(self, name: &str, axis: Axis, random: &mut Random) -> Self {
        let (x, len) = (&self.array, self.host.len_of(axis));
        let (shift, picks) = (random.below(len), (0..len).map(|_| random.below(len)).collect::<Vec<_>>());
        let weight = |i: usize, j: usize| T::small(((i * i + picks[j]) % 5) as _);
        let array = match name {
            "matmul" => {
                let mut lanes = x.clone();
                lanes.swap_axes(axis.0, x.ndim() - 1);
                lanes = lanes.matmul(Array2::from_shape_fn([len, len], |(i, j)| weight(i, j)));
                lanes.swap_axes(axis.0, x.ndim() - 1);
                lanes
            }
            "roll" => x.roll(axis, shift as isize),
            "select" => x.select(axis, &picks),
            "cumsum" => x.cumsum(axis),
            "sort" => x.sort(axis),
            "pad" => {
                let widths: Vec<_> = (0..x.ndim()).map(|own| (shift * usize::from(own == axis.0), 0)).collect();
                let cuts: Vec<_> = x.shape().iter().map(|&len| SliceInfoElem::from(..len)).collect();
                x.pad(&widths, Pad::Edge).slice(&cuts[..])
            }
            _ => {
                let mut sums = x.clone();
                sums.scatter_add(axis, &picks, x);
                sums
            }
        };
        let mut host = self.host.to_owned();
        for mut lane in host.lanes_mut(axis) {
            let (old, mut new) = (lane.to_vec(), lane.to_vec());
            match name {
                "matmul" => {
                    let entry =
                        |j| (0..len).fold(T::small(0), |sum, i| apply('+', sum, apply('*', old[i], weight(i, j))));
                    new = (0..len).map(entry).collect();
                }
                "roll" => new.rotate_right(shift),
                "select" => new = picks.iter().map(|&at| old[at]).collect(),
                "cumsum" => (1..len).for_each(|at| new[at] = apply('+', new[at - 1], old[at])),
                "sort" => new.sort(),
                "pad" => new = (0..len).map(|at| old[at.saturating_sub(shift)]).collect(),
                _ => picks.iter().zip(&old).for_each(|(&at, &value)| new[at] = apply('+', new[at], value)),
            }
            lane.assign(&ArrayView1::from(&new));
        }
        Self { array, host: host.into(), text: format!("{}.{name}({axis:?}, {shift})", self.text), ..self }
    }

    /// Some lanes along an axis: by `select`, or by `take_along_axis` with the same indices for each.
    pub fn picked(self, axis: Axis, picks: &[usize], is_along: bool) -> Self {
        let array = if is_along {
            let shape = Vec::from_iter((0..self.host.ndim()).map(|own| if own == axis.0 { picks.len() } else { 1 }));
            let indices = self.array.stream().array(&Vec::from_iter(picks.iter().map(|&pick| pick as u32)));
            self.array.take_along_axis(axis, indices.unwrap().reshape(shape).unwrap())
        } else {
            self.array.select(axis, picks)
        };
        let text = format!("{}.picked({axis:?}, {}, {is_along})", self.text, picks.len());
        Self { array, host: self.host.select(axis, picks).into(), text, ..self }
    }

    pub fn check(&self) -> Outcome {
        let actual = match self.array.to_ndarray() {
            Err(Error::OutOfRange { .. }) if self.is_spoilt => return Ok(()),
            Ok(_) if self.is_spoilt => return Err(format!("{} has lost its stray index", self.text).into()),
            actual => actual?,
        };
        if actual == self.host {
            return Ok(());
        }
        let wrong = actual.indexed_iter().find(|(at, value)| self.host.get(at) != Some(value));
        let (at, value) = wrong.ok_or("a shape is wrong")?;
        Err(format!("{} has {value:?} at {at:?}, not {:?}", self.text, self.host.get(&at)).into())
    }
}
