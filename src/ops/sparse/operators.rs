//! Multiples, sums and differences of sparse matrices.

use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};
use std::sync::Arc;

use ndarray::Axis;
use num_complex::{Complex, Complex32, Complex64};

use super::Csr;
use crate::array::{Factor, Float, Inexact, OffloadArray, concatenate};
use crate::error::{Error, OrPanic, Result};
use crate::handle::Caller;

impl<T: Inexact> Csr<T> {
    /// `self + other`, with an error in place of a panic or a failed matrix. It has an entry wherever either has one, and waits
    /// for their number, unless both have come from one matrix by scaling or [`with_values`](Self::with_values).
    #[track_caller]
    pub fn try_add(&self, other: &Self) -> Result<Self> {
        let _caller = Caller::pin();
        self.check_fit("add", other)?;
        if Arc::ptr_eq(&self.pattern, &other.pattern) {
            return Ok(self.with_values(&(&self.values + &other.values)));
        }
        let (own, other) = (self.to_triplets(), other.to_triplets());
        let (rows, columns) = (concatenate(Axis(0), &[own.0, other.0])?, concatenate(Axis(0), &[own.1, other.1])?);
        Self::sorted(self.shape(), &rows, &columns, &concatenate(Axis(0), &[own.2, other.2])?)
    }

    /// The same for `self - other`.
    #[track_caller]
    pub fn try_sub(&self, other: &Self) -> Result<Self> {
        self.check_fit("subtract", other)?;
        self.try_add(&-other)
    }

    fn check_fit(&self, operation: &'static str, other: &Self) -> Result<()> {
        if self.shape() != other.shape() {
            return Err(Error::mismatch(operation, &self.shape(), &other.shape(), "sparse matrices do not broadcast"));
        }
        self.values.handle.stream().check_device(operation, other.values.handle.stream())
    }

    /// A matrix like this one, whose values have failed.
    fn failed(&self, error: Error) -> Self {
        let state = self.values.handle.stream();
        state.report(&error);
        self.with_values(&OffloadArray::new(state.failed(self.values.shape(), T::DTYPE, error).or_panic()))
    }
}

/// Implements an operator for a matrix and for a borrowed one.
macro_rules! operator {
    ($([$($generics:tt)*] $trait:ident::$method:ident, $element:ty, $right:ty, |$own:ident, $other:ident| $body:expr;)*) => {$(
        impl<$($generics)*> $trait<$right> for &Csr<$element> {
            type Output = Csr<$element>;

            #[track_caller]
            fn $method(self, $other: $right) -> Csr<$element> {
                let $own = self;
                $body
            }
        }

        impl<$($generics)*> $trait<$right> for Csr<$element> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: $right) -> Self {
                (&self).$method(other)
            }
        }
    )*};
}

#[track_caller]
fn scaled<T: Inexact>(matrix: &Csr<T>, factor: impl Factor<T>) -> Csr<T> {
    matrix.with_values(&(&matrix.values * factor))
}

#[track_caller]
fn divided<T: Inexact>(matrix: &Csr<T>, divisor: impl Factor<T>) -> Csr<T> {
    matrix.with_values(&(&matrix.values / divisor))
}

operator! {
    [T: Inexact] Mul::mul, T, T, |own, factor| scaled(own, factor);
    [T: Inexact] Div::div, T, T, |own, divisor| divided(own, divisor);
    [F: Float] Mul::mul, Complex<F>, F, |own, factor| scaled(own, factor);
    [F: Float] Div::div, Complex<F>, F, |own, divisor| divided(own, divisor);
    [T: Inexact] Add::add, T, Csr<T>, |own, other| own + &other;
    [T: Inexact] Sub::sub, T, Csr<T>, |own, other| own - &other;
    [T: Inexact] Add::add, T, &Csr<T>, |own, other| {
        own.check_fit("add", other).or_panic();
        own.try_add(other).unwrap_or_else(|error| own.failed(error))
    };
    [T: Inexact] Sub::sub, T, &Csr<T>, |own, other| {
        own.check_fit("subtract", other).or_panic();
        own + &-other
    };
}

macro_rules! assigning {
    ($($assigning:ident::$assign:ident, $trait:ident::$method:ident;)*) => {$(
        impl<T: Inexact, R> $assigning<R> for Csr<T>
        where
            Self: $trait<R, Output = Self>,
        {
            #[track_caller]
            fn $assign(&mut self, right: R) {
                *self = self.clone().$method(right);
            }
        }
    )*};
}
assigning! {
    AddAssign::add_assign, Add::add;
    SubAssign::sub_assign, Sub::sub;
    MulAssign::mul_assign, Mul::mul;
    DivAssign::div_assign, Div::div;
}

macro_rules! on_the_left {
    ($($scalar:ty => $element:ty),*) => {$(
        on_the_left!(@ $scalar, $element, Csr<$element>);
        on_the_left!(@ $scalar, $element, &Csr<$element>);
    )*};
    (@ $scalar:ty, $element:ty, $matrix:ty) => {
        impl Mul<$matrix> for $scalar {
            type Output = Csr<$element>;

            #[track_caller]
            fn mul(self, matrix: $matrix) -> Csr<$element> {
                matrix * self
            }
        }
    };
}
on_the_left!(f32 => f32, f64 => f64, f32 => Complex32, f64 => Complex64, Complex32 => Complex32, Complex64 => Complex64);

impl<T: Inexact> Neg for &Csr<T> {
    type Output = Csr<T>;

    #[track_caller]
    fn neg(self) -> Csr<T> {
        self.with_values(&-&self.values)
    }
}

impl<T: Inexact> Neg for Csr<T> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        -&self
    }
}
