//! The public operations for arrays of any element type. The rules are written in these, and so are compiled once.

use std::borrow::Cow;
use std::ops::{Add, Div, Mul, Neg, Sub};

use ndarray::Axis;

use crate::array::{Element, OffloadArray};
use crate::dtype::{DType, Scalar};
use crate::error::{OrPanic, Result};
use crate::graph::AxisSet;
use crate::handle::{Handle, Input};
use crate::ir::{Op, Reducer};
use crate::layout::{Layout, c_order};

const NAME: &str = "differentiate";

#[derive(Clone)]
pub(super) struct Value(pub Handle);

/// Evaluates `$body` with `$type` as the element type, which must not be a half float's.
macro_rules! typed {
    ($dtype:expr, $type:ident => $body:expr) => {
        match $dtype {
            $crate::DType::F32 => {
                type $type = f32;
                $body
            }
            $crate::DType::F64 => {
                type $type = f64;
                $body
            }
            $crate::DType::Complex32 => {
                type $type = $crate::Complex32;
                $body
            }
            $crate::DType::Complex64 => {
                type $type = $crate::Complex64;
                $body
            }
            other => unreachable!("{other} has no such rule"),
        }
    };
}
pub(super) use typed;

/// An operand: an array, or a number that takes the other operand's type.
pub(super) trait Term {
    fn input(&self, dtype: DType) -> Input<'_>;
}

impl Term for Value {
    fn input(&self, _: DType) -> Input<'_> {
        Input::Array(Cow::Borrowed(&self.0))
    }
}

impl Term for &Value {
    fn input(&self, _: DType) -> Input<'_> {
        Input::Array(Cow::Borrowed(&self.0))
    }
}

impl Term for Scalar {
    fn input(&self, _: DType) -> Input<'_> {
        Input::Scalar(*self)
    }
}

impl Term for f64 {
    fn input(&self, dtype: DType) -> Input<'_> {
        Input::Scalar(if dtype.real().is_float() {
            Scalar::float(dtype, *self)
        } else {
            Scalar::integer(dtype, *self as i128)
        })
    }
}

fn dtype_of(input: &Input<'_>) -> DType {
    match input {
        Input::Array(array) => array.dtype(),
        Input::Scalar(scalar) => scalar.dtype,
    }
}

impl<T> From<OffloadArray<T>> for Value {
    fn from(array: OffloadArray<T>) -> Self {
        Self(array.handle)
    }
}

impl Value {
    pub fn of<T: Element>(&self) -> OffloadArray<T> {
        debug_assert_eq!(self.dtype(), T::DTYPE);
        OffloadArray::new(self.0.clone())
    }

    pub fn into_typed<T: Element>(self) -> OffloadArray<T> {
        OffloadArray::new(self.0)
    }

    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    pub fn ndim(&self) -> usize {
        self.shape().len()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn dtype(&self) -> DType {
        self.0.dtype()
    }

    pub fn is_complex(&self) -> bool {
        self.dtype().is_complex()
    }

    /// A new array on this one's stream.
    pub fn full(&self, shape: &[usize], value: Scalar) -> Self {
        Self(self.0.stream().constant(shape, &c_order(shape.len()), value).or_panic())
    }

    pub fn filled(&self, shape: &[usize], value: f64) -> Self {
        let Input::Scalar(value) = value.input(self.dtype()) else { unreachable!("it is a number") };
        self.full(shape, value)
    }

    /// `0..len`, as `i64`.
    pub fn counting(&self, len: usize) -> Self {
        Self(self.0.stream().indices(len).or_panic())
    }

    pub fn apply(&self, op: Op, inputs: &[Input<'_>], dtype: DType) -> Self {
        Self(self.0.stream().map(NAME, op, inputs, dtype).or_panic())
    }

    fn unary_to(&self, op: Op, dtype: DType) -> Self {
        self.apply(op, &[self.input(dtype)], dtype)
    }

    pub fn unary(&self, op: Op) -> Self {
        self.unary_to(op, if matches!(op, Op::Re | Op::Im | Op::Abs) { self.dtype().real() } else { self.dtype() })
    }

    /// A real operand may stand beside a complex one.
    pub fn binary(&self, op: Op, other: impl Term) -> Self {
        self.combined(op, &other)
    }

    fn combined(&self, op: Op, other: &dyn Term) -> Self {
        let is_scaling = matches!(op, Op::Mul | Op::Div | Op::Scale);
        let other = other.input(if is_scaling { self.dtype().real() } else { self.dtype() });
        match &other {
            _ if dtype_of(&other).is_complex() && !self.is_complex() && op != Op::Mul => {
                self.cast(dtype_of(&other)).apply_to(op, other)
            }
            Input::Array(array) if self.is_complex() && !array.dtype().is_complex() && !is_scaling => {
                self.combined(op, &Self(Handle::clone(array)).cast(self.dtype()))
            }
            _ => self.apply_to(op, other),
        }
    }

    fn apply_to(&self, op: Op, other: Input<'_>) -> Self {
        let dtype = match op {
            Op::Equal | Op::NotEqual | Op::Less | Op::LessEqual => DType::Bool,
            _ if dtype_of(&other).is_complex() => dtype_of(&other),
            _ => self.dtype(),
        };
        self.apply(op, &[self.input(dtype), other], dtype)
    }

    pub fn cast(&self, dtype: DType) -> Self {
        if dtype == self.dtype() { self.clone() } else { self.unary_to(Op::Cast, dtype) }
    }

    /// As `f32` if it is a half float.
    pub fn widened(&self) -> Self {
        if self.dtype().is_half() { self.cast(DType::F32) } else { self.clone() }
    }

    pub fn conj(&self) -> Self {
        if self.is_complex() { self.unary(Op::Conj) } else { self.clone() }
    }

    pub fn re(&self) -> Self {
        self.cast(self.dtype().real())
    }

    /// A real array times the imaginary unit.
    pub fn times_i(&self) -> Self {
        let dtype = if self.dtype() == DType::F32 { DType::Complex32 } else { DType::Complex64 };
        self.apply(Op::Complex, &[0.0.input(self.dtype()), self.input(dtype)], dtype)
    }

    /// The product, but 0 wherever this is, even if the factor is not finite.
    pub fn scaled(&self, factor: impl Term) -> Self {
        self.binary(Op::Scale, factor)
    }

    pub fn equal(&self, other: impl Term) -> Self {
        self.binary(Op::Equal, other)
    }

    pub fn less(&self, other: impl Term) -> Self {
        self.binary(Op::Less, other)
    }

    pub fn is_nan(&self) -> Self {
        self.binary(Op::NotEqual, self)
    }

    /// One of the two must be an array.
    pub fn if_else(&self, then: impl Term, otherwise: impl Term) -> Self {
        let array = [then.input(DType::F32), otherwise.input(DType::F32)]
            .into_iter()
            .find(|own| matches!(own, Input::Array(_)));
        let dtype = dtype_of(&array.expect("one is an array"));
        self.apply(Op::Select, &[self.input(dtype), then.input(dtype), otherwise.input(dtype)], dtype)
    }

    pub fn rearranged(&self, change: impl FnMut(&mut Layout)) -> Self {
        Self(self.0.rearranged(change))
    }

    pub fn reshape(&self, shape: &[usize]) -> Self {
        if shape == self.shape() { self.clone() } else { Self(self.0.reshaped(shape)) }
    }

    pub fn broadcast(&self, shape: &[usize]) -> Self {
        self.rearranged(|layout| *layout = layout.broadcast(shape))
    }

    pub fn permuted(&self, order: &[usize]) -> Self {
        self.rearranged(|layout| *layout = layout.permuted(order))
    }

    pub fn insert_axis(&self, axis: usize) -> Self {
        self.rearranged(|layout| layout.insert_axis(axis))
    }

    pub fn flip(&self, axis: usize) -> Self {
        self.rearranged(|layout| layout.flip(axis))
    }

    pub fn span(&self, axis: usize, start: usize, end: usize) -> Self {
        self.rearranged(|layout| layout.narrow(axis, start, end - start))
    }

    pub fn join(axis: usize, pieces: &[&Self]) -> Self {
        Self(
            pieces[0].0.stream().joined(NAME, &Vec::from_iter(pieces.iter().map(|own| own.0.clone())), axis).or_panic(),
        )
    }

    pub fn padded(&self, axis: usize, [before, after]: [usize; 2], value: f64) -> Self {
        let piece = |len: usize| {
            (len > 0).then(|| self.filled(&[&self.shape()[..axis], &[len], &self.shape()[axis + 1..]].concat(), value))
        };
        match [piece(before), piece(after)] {
            [None, None] => self.clone(),
            [head, tail] => Self::join(axis, &Vec::from_iter(head.iter().chain([self]).chain(&tail))),
        }
    }

    /// Moved along an axis by so many places, which are fewer than it has. `value` takes their place.
    pub fn shifted(&self, axis: usize, by: isize, value: f64) -> Self {
        let (len, [before, after]) = (self.shape()[axis], [by.max(0) as usize, (-by).max(0) as usize]);
        self.span(axis, after, len - before).padded(axis, [before, after], value)
    }

    /// The axes stay, with length 1.
    pub fn sum(&self, axes: AxisSet) -> Self {
        if axes == 0 {
            return self.clone();
        }
        Self(self.0.reduced(Reducer::Sum, axes).or_panic()).with_axes(axes)
    }

    /// With an axis of length 1 at each of these places.
    pub fn with_axes(&self, axes: AxisSet) -> Self {
        let places = || (0..AxisSet::BITS - axes.leading_zeros()).filter(|axis| axes >> axis & 1 == 1);
        self.rearranged(|layout| places().for_each(|axis| layout.insert_axis(axis as usize)))
    }

    /// Summed over the axes that an array of `shape` has been broadcast along.
    pub fn summed_to(&self, shape: &[usize]) -> Self {
        let wanted = |axis: usize| (axis + shape.len()).checked_sub(self.ndim()).map_or(1, |own| shape[own]);
        let axes = (0..self.ndim()).filter(|&axis| self.shape()[axis] != wanted(axis));
        match axes.fold(0, |set, axis| set | 1 << axis) {
            0 => self.reshape(shape),
            axes => Self(self.0.reduced(Reducer::Sum, axes).or_panic()).reshape(shape),
        }
    }

    pub fn select(&self, axis: usize, indices: &Self) -> Self {
        Self(self.0.gathered(NAME, axis, &indices.0).or_panic())
    }

    /// Writes to a slice of it, given by the numbers of its elements.
    pub fn updated(self, selection: &Layout, source: impl Term) -> Self {
        Self(self.0.updated(selection, &source.input(self.dtype())).or_panic())
    }

    pub fn scatter_add(self, axis: usize, indices: &Self, values: &Self) -> Self {
        let (dtype, wide) = (self.dtype(), self.widened());
        drop(self);
        let sums: Self = typed!(wide.dtype(), T => {
            let mut target = wide.into_typed::<T>();
            target.scatter_add(Axis(axis), indices.of::<i64>(), values.widened().of::<T>());
            target.into()
        });
        sums.cast(dtype)
    }

    /// Both have two axes or more.
    pub fn matmul(&self, other: &Self) -> Self {
        let dtype = if other.is_complex() { other.widened().dtype() } else { self.widened().dtype() };
        typed!(dtype, T => self.cast(dtype).of::<T>().matmul(other.cast(dtype).of::<T>()).into())
    }

    /// The conjugate transpose of each matrix.
    pub fn adjoint(&self) -> Self {
        let last = self.ndim() - 1;
        self.conj().rearranged(|layout| {
            layout.shape.swap(last - 1, last);
            layout.strides.swap(last - 1, last);
        })
    }

    pub fn solve(&self, right: &Self) -> Result<Self> {
        typed!(self.dtype(), T => self.of::<T>().solve(right.of::<T>()).map(Self::from))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<R: Term> $trait<R> for &Value {
            type Output = Value;

            fn $method(self, right: R) -> Value {
                self.combined(Op::$trait, &right)
            }
        }

        impl<R: Term> $trait<R> for Value {
            type Output = Self;

            fn $method(self, right: R) -> Self {
                self.combined(Op::$trait, &right)
            }
        }

        impl $trait<&Value> for f64 {
            type Output = Value;

            fn $method(self, right: &Value) -> Value {
                right.apply(Op::$trait, &[self.input(right.dtype()), right.input(right.dtype())], right.dtype())
            }
        }

        impl $trait<Value> for f64 {
            type Output = Value;

            fn $method(self, right: Value) -> Value {
                self.$method(&right)
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl Neg for &Value {
    type Output = Value;

    fn neg(self) -> Value {
        self.unary(Op::Neg)
    }
}

impl Neg for Value {
    type Output = Self;

    fn neg(self) -> Self {
        -&self
    }
}
