//! The element types, and the traits that generic code names them by.

use std::fmt::{Debug, Display};
use std::ops::{Add, Div, Mul, Neg, Sub};

use half::{bf16, f16};
use num_complex::Complex;
use num_traits::{FloatConst, NumAssign, NumCast, PrimInt};

use super::OffloadArray;
use crate::dtype::{DType, Scalar};

mod sealed {
    /// Implemented only for types without padding, for which all-zero bytes are a value.
    pub(crate) trait Plain {}

    pub(crate) trait Paired {
        const COMPLEX: crate::DType;
    }

    /// The type that the steps of a longer computation are made in: `f32` for a half float, and else the type itself.
    pub(crate) trait Computed {
        type ComputedIn: super::Inexact;
    }

    /// The same type, where it is known to be real.
    pub(crate) trait ComputedAsReal {
        type ComputedFloat: super::Float;
    }
}

/// A type that an [`OffloadArray`] can hold: `bool`, `i8` to `i64`, `u8` to `u64`, `f32`, `f64`, the `Complex` of those
/// two, [`f16`](struct@f16) and [`bf16`].
#[diagnostic::on_unimplemented(
    message = "an array cannot hold `{Self}`",
    note = "it holds `bool`, `i8` to `i64`, `u8` to `u64`, `f32`, `f64` or their `Complex`; for `usize` or `isize`, use `i64`"
)]
pub trait Element: sealed::Plain + Copy + PartialEq + Debug + Display + Send + Sync + 'static {
    /// The type as a value.
    const DTYPE: DType;
}

/// Every element but `bool`. A number can stand on the left of an array in `+`, `-`, `*` and `/`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a number that an array can hold",
    note = "`count_nonzero` counts a mask, and `cast` makes numbers of it; for `usize` or `isize`, use `i64`"
)]
pub trait Number:
    Element
    + NumAssign
    + Add<OffloadArray<Self>, Output = OffloadArray<Self>>
    + Sub<OffloadArray<Self>, Output = OffloadArray<Self>>
    + Mul<OffloadArray<Self>, Output = OffloadArray<Self>>
    + Div<OffloadArray<Self>, Output = OffloadArray<Self>>
    + for<'a> Add<&'a OffloadArray<Self>, Output = OffloadArray<Self>>
    + for<'a> Sub<&'a OffloadArray<Self>, Output = OffloadArray<Self>>
    + for<'a> Mul<&'a OffloadArray<Self>, Output = OffloadArray<Self>>
    + for<'a> Div<&'a OffloadArray<Self>, Output = OffloadArray<Self>>
{
    /// The type of its absolute value: `F` for `Complex<F>`, else itself.
    type Magnitude: Real;
}

/// An integer or floating-point number.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a real number that an array can hold",
    note = "for `usize` or `isize`, use `i64`"
)]
pub trait Real: Number<Magnitude = Self> + PartialOrd + NumCast {}

/// A signed or unsigned integer.
pub trait Integer: Real + Bits + PrimInt {}

/// An integer or `bool`: what `&`, `|`, `^` and `!` apply to.
pub trait Bits: Element {}

/// A floating-point number of any width, or a complex one: what `sqrt`, `exp` and `mean` apply to.
///
/// Each operation on [`f16`](struct@f16) or [`bf16`] computes in `f32`, and rounds its result once.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a floating-point or complex number",
    note = "convert the array with `.cast::<f64>()`"
)]
pub trait Floating: Number + Neg<Output = Self> + sealed::Computed {}

/// `f16`, `bf16`, `f32` or `f64`: what `floor`, `atan2` and the special functions apply to.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a floating-point number",
    note = "convert the array with `.cast::<f64>()`, and write `2.0` and not `2`"
)]
pub trait RealFloating: Real + Floating + num_traits::Float + sealed::ComputedAsReal {}

/// `f32`, `f64` or their `Complex`: what linear algebra applies to.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not `f32`, `f64` or their `Complex`",
    note = "convert the array with `.cast::<f64>()`"
)]
pub trait Inexact: Number<Magnitude = <Self as Inexact>::Part> + Floating + Neg<Output = Self> {
    /// The same type as its [`Magnitude`](Number::Magnitude), which is thus known to be a float.
    type Part: Float;
}

/// `f32` or `f64`.
///
/// ```
/// use offload_array::{Float, OffloadArray};
///
/// fn logistic<T: Float>(x: &OffloadArray<T>) -> OffloadArray<T> {
///     T::one() / ((T::of(-0.5) * x).exp() + T::one())
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not `f32` or `f64`",
    note = "convert the array with `.cast::<f64>()`, and write `2.0` and not `2`"
)]
pub trait Float: Real + RealFloating + Inexact<Part = Self> + num_traits::Float + FloatConst + sealed::Paired {
    /// The nearest value of this type.
    fn of(value: f64) -> Self;
}

macro_rules! elements {
    ($traits:tt: $($type:ty => $dtype:ident),*) => {$(
        impl sealed::Plain for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
        elements!(@mark $type, $traits);
    )*};
    (@mark $type:ty, [$($trait:ident),*]) => {$(elements!(@one $type, $trait);)*};
    (@one $type:ty, Number) => {
        impl Number for $type {
            type Magnitude = Self;
        }
    };
    (@one $type:ty, Inexact) => {
        impl Inexact for $type {
            type Part = Self;
        }
    };
    (@one $type:ty, $trait:ident) => { impl $trait for $type {} };
}
elements!([Bits]: bool => Bool);
elements!([Number, Real, Integer, Bits]: i8 => I8, i16 => I16, i32 => I32, i64 => I64);
elements!([Number, Real, Integer, Bits]: u8 => U8, u16 => U16, u32 => U32, u64 => U64);
elements!([Number, Real, Floating, RealFloating]: f16 => F16, bf16 => Bf16);
elements!([Number, Real, Floating, RealFloating, Inexact]: f32 => F32, f64 => F64);

macro_rules! computed {
    ($($type:ty => $wide:ty),*) => {$(
        impl sealed::Computed for $type {
            type ComputedIn = $wide;
        }
        impl sealed::ComputedAsReal for $type {
            type ComputedFloat = $wide;
        }
    )*};
}
computed!(f16 => f32, bf16 => f32, f32 => f32, f64 => f64);

pub(crate) type Wide<T> = <T as sealed::Computed>::ComputedIn;
pub(crate) type WidePart<T> = <Wide<T> as Inexact>::Part;
pub(crate) type WideFloat<T> = <T as sealed::ComputedAsReal>::ComputedFloat;

impl sealed::Paired for f32 {
    const COMPLEX: DType = DType::Complex32;
}

impl sealed::Paired for f64 {
    const COMPLEX: DType = DType::Complex64;
}

impl Float for f32 {
    fn of(value: f64) -> Self {
        value as f32
    }
}

impl Float for f64 {
    fn of(value: f64) -> Self {
        value
    }
}

impl<F: Float> sealed::Plain for Complex<F> {}

impl<F: Float> Element for Complex<F> {
    const DTYPE: DType = F::COMPLEX;
}

impl<F: Float> Number for Complex<F> {
    type Magnitude = F;
}

impl<F: Float> sealed::Computed for Complex<F> {
    type ComputedIn = Self;
}

impl<F: Float> Floating for Complex<F> {}

impl<F: Float> Inexact for Complex<F> {
    type Part = F;
}

pub(crate) fn as_bytes<T: Element>(elements: &[T]) -> &[u8] {
    // SAFETY: no element type has padding.
    unsafe { std::slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) }
}

pub(crate) fn scalar<T: Element>(value: T) -> Scalar {
    Scalar::from_bytes(T::DTYPE, as_bytes(&[value]))
}

/// The nearest element to a real number. The type must be floating-point or complex.
pub(crate) fn nearest<T: Element>(value: f64) -> T {
    let scalar = Scalar::float(T::DTYPE, value);
    // SAFETY: these are the bytes of a `T`.
    unsafe { scalar.bytes().as_ptr().cast::<T>().read_unaligned() }
}

/// The same number as a `Complex64`.
pub(crate) fn widened<T: Inexact>(value: T) -> Complex<f64> {
    let bytes = scalar(value);
    let part = |bytes: &[u8]| match T::Part::DTYPE {
        DType::F32 => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
        _ => bytemuck::pod_read_unaligned::<f64>(bytes),
    };
    let mut parts = bytes.bytes().chunks(size_of::<T::Part>()).map(part);
    Complex::new(parts.next().unwrap_or(0.0), parts.next().unwrap_or(0.0))
}

/// The nearest element to a complex number. A real type takes the real part.
pub(crate) fn narrowed<T: Inexact>(value: Complex<f64>) -> T {
    let parts = [T::Part::of(value.re), T::Part::of(value.im)];
    // SAFETY: a `T` is one part, or two in this order.
    unsafe { parts.as_ptr().cast::<T>().read() }
}

/// The distance from 1 to the next number of a type's parts.
pub(crate) fn epsilon<T: Inexact>() -> f64 {
    widened(<T::Part as num_traits::Float>::epsilon()).re
}

/// `false` or 0.
pub(crate) fn zeroed<T: Element>() -> T {
    // SAFETY: all-zero bytes are a value of every element type.
    unsafe { std::mem::zeroed() }
}
