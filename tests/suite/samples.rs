//! Repeatable test data of every element type, and exact comparison.
//!
//! Most references are computed once in `i64` and mapped to the type under test by [`Sample::small`], which commutes
//! with sums and differences.

use std::fmt::Debug;

use ndarray::{ArrayD, ArrayRef, Dimension};
use offload_array::prelude::*;
use offload_array::{DType, Element, Float};

use crate::support::Outcome;

/// Any element, without loss.
#[derive(Clone, Copy)]
pub enum Wide {
    Integer(i128),
    Parts(f64, f64),
}

pub trait Sample: Element {
    fn widen(self) -> Wide;

    /// Rust's `as`; to `bool`, `!= 0`.
    fn narrow(wide: Wide) -> Self;

    fn convert<U: Sample>(self) -> U {
        U::narrow(self.widen())
    }

    /// `value as Self`, with an imaginary part in proportion where the type has one.
    fn small(value: i64) -> Self {
        match Self::DTYPE {
            DType::Complex32 | DType::Complex64 => Self::narrow(Wide::Parts(value as f64, (-2 * value) as f64)),
            _ => value.convert(),
        }
    }

    /// Equality of bits, NaN payloads aside.
    fn same(self, other: Self) -> bool {
        let same = |a: f64, b: f64| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
        match (self.widen(), other.widen()) {
            (Wide::Parts(a, b), Wide::Parts(c, d)) => same(a, c) && same(b, d),
            _ => self == other,
        }
    }
}

macro_rules! real_samples {
    ($($type:ty),*: |$value:ident| $wide:expr) => {$(
        impl Sample for $type {
            fn widen(self) -> Wide {
                let $value = self;
                $wide
            }

            fn narrow(wide: Wide) -> Self {
                match wide {
                    Wide::Integer(value) => value as Self,
                    Wide::Parts(re, _) => re as Self,
                }
            }
        }
    )*};
}
real_samples!(i8, i16, i32, i64, u8, u16, u32, u64: |value| Wide::Integer(value.into()));
real_samples!(f32: |value| Wide::Parts(value.into(), 0.0));
real_samples!(f64: |value| Wide::Parts(value, 0.0));

impl Sample for bool {
    fn widen(self) -> Wide {
        Wide::Integer(self.into())
    }

    fn narrow(wide: Wide) -> Self {
        match wide {
            Wide::Integer(value) => value != 0,
            Wide::Parts(re, im) => re != 0.0 || im != 0.0,
        }
    }
}

impl<F: Float + Sample> Sample for Complex<F> {
    fn widen(self) -> Wide {
        Wide::Parts(self.re.convert(), self.im.convert())
    }

    fn narrow(wide: Wide) -> Self {
        Self::new(F::narrow(wide), if let Wide::Parts(_, im) = wide { F::of(im) } else { F::zero() })
    }
}

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.bits() % bound as u64) as usize
    }

    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * (self.bits() >> 11) as f64 / (1_u64 << 53) as f64
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

/// Whole numbers from 0 to 60 with rare extremes: those lie anywhere and often tie, and half a million of the numbers
/// add up exactly in `f32`.
pub fn counts(shape: &[usize], seed: u64) -> ArrayD<i64> {
    let mut random = Random(seed);
    let mut rare = || i64::from(random.bits().trailing_zeros().min(30));
    ArrayD::from_shape_simple_fn(shape, || 30 + rare() - rare())
}

/// Whole numbers from 0 to 250, of which neighbours seldom agree.
pub fn noise(shape: &[usize], seed: u64) -> ArrayD<i64> {
    let mut random = Random(seed);
    ArrayD::from_shape_simple_fn(shape, || random.below(251) as i64)
}

/// Numbers from 0.5 to 1.5.
pub fn fractions(shape: &[usize], seed: u64) -> ArrayD<f64> {
    let mut random = Random(seed);
    ArrayD::from_shape_simple_fn(shape, || random.between(0.5, 1.5))
}

/// Every pair of `values`, as two columns.
pub fn pairs<T: Copy>(values: &[T]) -> (Vec<T>, Vec<T>) {
    values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b))).unzip()
}

pub fn upload<T: Sample>(stream: &Stream, host: &ArrayD<i64>) -> Outcome<OffloadArray<T>> {
    Ok(stream.array(&host.mapv(T::small))?)
}

/// Checks each element against `expected(position)`, and shows `input(position)` where they differ.
#[track_caller]
pub fn assert_each<T: Sample>(
    what: &str,
    array: &OffloadArray<T>,
    expected: &dyn Fn(usize) -> T,
    input: &dyn Fn(usize) -> String,
) {
    for (at, actual) in array.to_vec().unwrap().into_iter().enumerate() {
        let expected = expected(at);
        assert!(actual.same(expected), "{what} in {array:?}, at {}: {actual:?} is not {expected:?}", input(at));
    }
}

#[track_caller]
pub fn assert_bits<T: Sample>(array: &OffloadArray<T>, expected: &[T]) {
    assert_eq!(array.len(), expected.len());
    assert_each("an element", array, &|at| expected[at], &|at| at.to_string());
}

#[track_caller]
pub fn assert_same<T: Sample, D: Dimension>(array: &OffloadArray<T>, expected: &ArrayRef<T, D>) {
    assert_eq!(array.shape(), expected.shape());
    assert_bits(array, expected.as_standard_layout().as_slice().unwrap());
}

/// Checks `array` against a reference that was computed in `i64`.
#[track_caller]
pub fn assert_holds<T: Sample, D: Dimension>(array: &OffloadArray<T>, expected: &ArrayRef<i64, D>) {
    assert_eq!(array.shape(), expected.shape());
    let expected = expected.as_standard_layout();
    let expected = expected.as_slice().unwrap();
    assert_each("an element", array, &|at| T::small(expected[at]), &|at| at.to_string());
}

#[track_caller]
pub fn assert_near<T: Sample + Debug>(actual: T, expected: T, relative: f64) {
    let (a, b): (Complex64, Complex64) = (actual.convert(), expected.convert());
    assert!((a - b).norm() <= relative * b.norm(), "{actual:?} is not within {relative:e} of {expected:?}");
}
