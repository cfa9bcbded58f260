//! Elementwise functions. The file is a module of both arrays and portable kernels: `Subject` is an array or a `Val`.

use super::{Operand, Subject};
use crate::array::{Element, Floating, Number, Real, RealFloating, nearest};
use crate::ir::Op;

macro_rules! unary {
    ($($(#[$doc:meta])* $method:ident $op:ident;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(&self) -> Self {
            self.unary(stringify!($method), Op::$op)
        }
    )*};
}

macro_rules! binary {
    ($($(#[$doc:meta])* $method:ident $form:ident $op:ident -> $result:ty;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(&self, other: impl Operand<T>) -> Subject<$result> {
            self.$form(concat!("apply `", stringify!($method), "` to"), Op::$op, other)
        }
    )*};
}

impl<T: Element> Subject<T> {
    binary! {
        /// Where `self == other`.
        #[doc(alias("eq"))]
        equal binary Equal -> bool;
        /// Where `self != other`.
        #[doc(alias("ne"))]
        not_equal binary NotEqual -> bool;
    }
}

impl<T: Number> Subject<T> {
    /// The absolute value, which for a complex number is real.
    #[track_caller]
    pub fn abs(&self) -> Subject<T::Magnitude> {
        self.unary("abs", Op::Abs)
    }

    /// NumPy's `sign`: −1, 0 or 1, or NaN. A complex number other than 0 is divided by its magnitude.
    #[track_caller]
    pub fn sign(&self) -> Self {
        self.equal(T::zero()).if_else(T::zero(), self.unary::<T>("sign", Op::Signum))
    }

    /// Raises to a power. Integer powers are exact and wrap; a scalar exponent of 2 gives `x * x`.
    #[track_caller]
    #[doc(alias("power", "square"))]
    pub fn pow(&self, exponent: impl Operand<T>) -> Self {
        self.binary("take the power of", Op::Pow, exponent)
    }
}

impl<T: Real> Subject<T> {
    unary! {
        /// The sign, as Rust's `signum`: for floats ±1 (also for ±0) or NaN, for integers −1, 0 or 1.
        signum Signum;
    }

    binary! {
        /// Where `self < other`.
        #[doc(alias("lt"))]
        less binary Less -> bool;
        /// Where `self <= other`.
        #[doc(alias("le"))]
        less_equal binary LessEqual -> bool;
        /// Where `self > other`.
        #[doc(alias("gt"))]
        greater reflected Less -> bool;
        /// Where `self >= other`.
        #[doc(alias("ge"))]
        greater_equal reflected LessEqual -> bool;
        /// The smaller of each pair. NaN wins, and −0 is below +0.
        minimum binary Minimum -> T;
        /// The larger of each pair. NaN wins, and −0 is below +0.
        maximum binary Maximum -> T;
        /// The quotient rounded down: NumPy's `//`.
        #[doc(alias("floor_divide"))]
        div_floor binary DivFloor -> T;
        /// The remainder with the divisor's sign: NumPy's `%`.
        #[doc(alias("mod", "remainder"))]
        rem_floor binary RemFloor -> T;
        /// The quotient that goes with [`rem_euclid`](Self::rem_euclid).
        div_euclid binary DivEuclid -> T;
        /// The least remainder that is not negative.
        rem_euclid binary RemEuclid -> T;
    }

    /// `self.maximum(low).minimum(high)`.
    #[track_caller]
    #[doc(alias("clip"))]
    pub fn clamp(&self, low: impl Operand<T>, high: impl Operand<T>) -> Self {
        self.binary::<T>("clamp", Op::Maximum, low).binary("clamp", Op::Minimum, high)
    }
}

impl<T: Floating> Subject<T> {
    unary! {
        /// The square root.
        sqrt Sqrt;
        /// eˣ.
        exp Exp;
        /// 2ˣ.
        exp2 Exp2;
        /// The natural logarithm.
        ln Ln;
        /// The logarithm to base 2.
        log2 Log2;
        /// The logarithm to base 10.
        log10 Log10;
        /// The sine, of radians.
        sin Sin;
        /// The cosine, of radians.
        cos Cos;
        /// The tangent, of radians.
        tan Tan;
        /// The inverse sine.
        #[doc(alias("arcsin"))]
        asin Asin;
        /// The inverse cosine.
        #[doc(alias("arccos"))]
        acos Acos;
        /// The inverse tangent.
        #[doc(alias("arctan"))]
        atan Atan;
        /// The hyperbolic sine.
        sinh Sinh;
        /// The hyperbolic cosine.
        cosh Cosh;
        /// The hyperbolic tangent.
        tanh Tanh;
        /// The inverse hyperbolic sine.
        asinh Asinh;
        /// The inverse hyperbolic cosine.
        acosh Acosh;
        /// The inverse hyperbolic tangent.
        atanh Atanh;
    }

    /// `1 / x`.
    #[track_caller]
    #[doc(alias("reciprocal"))]
    pub fn recip(&self) -> Self {
        self.reflected("divide", Op::Div, T::one())
    }

    /// The logarithm to `base`.
    #[track_caller]
    pub fn log(&self, base: impl Operand<T>) -> Self {
        self.binary("apply `log` to", Op::Log, base)
    }

    /// Raises to an integer power. Those from −1 to 4 are products, and so much faster than the others.
    #[track_caller]
    pub fn powi(&self, exponent: i32) -> Self {
        if const { T::DTYPE.is_half() } {
            return self.cast::<f32>().powi(exponent).cast();
        } else if !T::DTYPE.is_complex() && !(-1..=4).contains(&exponent) {
            // Past 2²⁴ an `f32` loses the exponent's parity, which decides the sign.
            let odd = if exponent.unsigned_abs() > 1 << 24 && T::DTYPE.size() == 4 { exponent % 2 } else { 0 };
            let power: Self = self.with_number("powi", Op::Pow, (exponent - odd).into());
            return if odd == 0 { power } else { power * self.powi(odd) };
        }
        // Products keep small powers of Gaussian integers exact, which `exp(n · ln z)` would not.
        let (mut square, mut product) = (if exponent < 0 { self.recip() } else { self.clone() }, None::<Self>);
        for bit in 0..u32::BITS - exponent.unsigned_abs().leading_zeros() {
            if exponent.unsigned_abs() >> bit & 1 == 1 {
                product = Some(if let Some(product) = product { product * &square } else { square.clone() });
            }
            square = &square * &square;
        }
        if let Some(product) = product { product } else { self.with_number("powi", Op::Pow, 0) }
    }

    /// Where an element, or either part of a complex one, is NaN.
    #[track_caller]
    #[doc(alias("isnan"))]
    pub fn is_nan(&self) -> Subject<bool> {
        self.not_equal(self)
    }

    /// Where an element, or both parts of a complex one, is neither infinite nor NaN.
    #[track_caller]
    #[doc(alias("isfinite"))]
    pub fn is_finite(&self) -> Subject<bool> {
        !self.binary::<T>("is_finite", Op::Sub, self).is_nan()
    }

    /// Where an element is neither finite nor NaN.
    #[track_caller]
    #[doc(alias("isinf"))]
    pub fn is_infinite(&self) -> Subject<bool> {
        !(self.is_finite() | self.is_nan())
    }
}

impl<T: RealFloating> Subject<T> {
    unary! {
        /// Rounds down.
        floor Floor;
        /// Rounds up.
        ceil Ceil;
        /// Rounds towards 0.
        trunc Trunc;
        /// Rounds to the nearest integer, halves away from 0.
        round Round;
        /// Rounds to the nearest integer, halves to the even one.
        #[doc(alias("rint"))]
        round_ties_even RoundTiesEven;
        /// The cube root.
        cbrt Cbrt;
        /// eˣ − 1, accurate near 0.
        #[doc(alias("expm1"))]
        exp_m1 ExpM1;
        /// ln(1 + x), accurate near 0.
        #[doc(alias("log1p"))]
        ln_1p Ln1p;
        /// The error function.
        erf Erf;
        /// `1 − erf(x)`, accurate for large `x`.
        erfc Erfc;
        /// The inverse of [`erf`](Self::erf). It is NaN beyond ±1.
        #[doc(alias("erfinv"))]
        erf_inv ErfInv;
        /// The gamma function: `(x − 1)!` for a whole `x`. It is ±∞ at ±0, and NaN at the negative integers.
        gamma Gamma;
        /// The logarithm of the magnitude of [`gamma`](Self::gamma).
        #[doc(alias("lgamma", "gammaln"))]
        ln_gamma LnGamma;
        /// The logistic function, `1 / (1 + e⁻ˣ)`.
        #[doc(alias("sigmoid", "logistic"))]
        expit Expit;
        /// Bessel's function of the first kind, of order 0.
        j0 J0;
        /// Bessel's function of the first kind, of order 1.
        j1 J1;
        /// The modified Bessel function of the first kind, of order 0.
        i0 I0;
    }

    binary! {
        /// [`pow`](Self::pow) under Rust's name for it.
        powf binary Pow -> T;
        /// The angle of the point (`other`, `self`), in radians.
        #[doc(alias("arctan2"))]
        atan2 binary Atan2 -> T;
        /// √(self² + other²), without early overflow.
        hypot binary Hypot -> T;
        /// The magnitude of `self` with the sign of `other`.
        copysign binary CopySign -> T;
        /// `ln(eˣ + eʸ)`, without early overflow.
        logaddexp binary LogAddExp -> T;
        /// `self · ln(other)`, which is 0 where `self` is, unless `other` is NaN.
        xlogy binary XLogY -> T;
        /// The next number after `self` in the direction of `other`.
        nextafter binary NextAfter -> T;
    }

    /// `self * factor + addend`, rounded once.
    #[track_caller]
    pub fn mul_add(&self, factor: impl Operand<T>, addend: impl Operand<T>) -> Self {
        self.ternary("apply `mul_add` to", Op::MulAdd, factor, addend)
    }

    /// The fractional part, `x - x.trunc()`.
    #[track_caller]
    pub fn fract(&self) -> Self {
        self - self.trunc()
    }

    /// The sine and the cosine.
    #[track_caller]
    pub fn sin_cos(&self) -> (Self, Self) {
        (self.sin(), self.cos())
    }

    /// Converts radians to degrees.
    #[track_caller]
    pub fn to_degrees(&self) -> Self {
        self.scaled(1_f64.to_degrees())
    }

    /// Converts degrees to radians.
    #[track_caller]
    pub fn to_radians(&self) -> Self {
        self.scaled(1_f64.to_radians())
    }

    /// Times a constant, which keeps more digits than a half float has.
    #[track_caller]
    fn scaled(&self, factor: f64) -> Self {
        if const { T::DTYPE.is_half() } {
            (self.cast::<f32>() * factor as f32).cast()
        } else {
            self * nearest::<T>(factor)
        }
    }

    /// Where the sign bit is set, as it is for −0.
    #[track_caller]
    pub fn is_sign_negative(&self) -> Subject<bool> {
        self.reflected::<T>("is_sign_negative", Op::CopySign, T::one()).less(T::zero())
    }

    /// Where the sign bit is clear.
    #[track_caller]
    pub fn is_sign_positive(&self) -> Subject<bool> {
        !self.is_sign_negative()
    }
}
