//! `exp`, `ln`, `pow`, `sin`, `cos`, `tanh` and `hypot` without branches or tables, so that a loop over them vectorises.
//!
//! Each gives a result and whether that holds. It does not for rare arguments, which go to the maths library. That
//! depends on the argument alone, and every product is fused or not by the source, so all loops give the same bits.

#![allow(clippy::approx_constant, reason = "the upper part of ln 2 ends in zeros on purpose")]

/// A polynomial, from its highest coefficient down.
macro_rules! horner {
    ($x:expr; $highest:expr $(, $lower:expr)*) => {{
        let sum: F = $highest;
        $(let sum = sum.mul_add($x, $lower);)*
        sum
    }};
}

/// What both widths share. Each defines `F`, its constants, and its series.
macro_rules! functions {
    () => {
        const MANTISSA: u32 = F::MANTISSA_DIGITS - 1;
        /// Adding this rounds to an integer, and leaves that in the low bits.
        const SHIFTER: F = (3_u64 << (MANTISSA - 1)) as F;

        /// 2ᵏ, from k + `SHIFTER`.
        #[inline(always)]
        fn scale(shifted: F) -> F {
            F::from_bits((shifted.to_bits() << MANTISSA).wrapping_add((1.0 as F).to_bits()))
        }

        /// 2ᵏ, and r in two parts, where `x + low` is k · ln 2 + r.
        #[inline(always)]
        fn reduce(x: F, low: F) -> (F, F, F) {
            let shifted = x.mul_add(consts::LOG2_E, SHIFTER);
            let k = shifted - SHIFTER;
            (scale(shifted), k.mul_add(-LN2, x), k.mul_add(-LN2_LOW, low))
        }

        /// 2ᵏ and eʳ − 1, where `x` is k · ln 2 + r.
        #[inline(always)]
        fn exp_parts(x: F) -> (F, F) {
            let (scale, coarse, fine) = reduce(x, 0.0);
            let r = coarse + fine;
            (scale, (r * r).mul_add(exp_series(r), r))
        }

        #[inline(always)]
        pub fn exp(x: F) -> (F, bool) {
            // Far below the range is common, as in a bell curve's tails. A subnormal product there would be slow.
            let is_zero = x < -1.25 * EXP_LIMIT;
            let (scale, rest) = exp_parts(if is_zero { 0.0 } else { x });
            (if is_zero { 0.0 } else { (1.0 + rest) * scale }, is_zero | (x.abs() < EXP_LIMIT))
        }

        #[inline(always)]
        pub fn tanh(x: F) -> (F, bool) {
            let (scale, rest) = exp_parts(if x.abs() > 20.0 { 40.0 } else { 2.0 * x.abs() });
            let grown = scale.mul_add(rest, scale - 1.0);
            ((grown / (grown + 2.0)).copysign(x), true)
        }

        /// The sine of `size`, which is not negative, after so many more quarter turns.
        #[inline(always)]
        fn turned_sine(size: F, quarters: Bits) -> F {
            let shifted = size.mul_add(consts::FRAC_2_PI, SHIFTER);
            let (k, quarter) = (SHIFTER - shifted, shifted.to_bits().wrapping_add(quarters));
            let r = k.mul_add(QUARTER[2], k.mul_add(QUARTER[1], k.mul_add(QUARTER[0], size)));
            let square = r * r;
            let (sine, cosine) =
                ((r * square).mul_add(sine_series(square), r), square.mul_add(cosine_series(square), 1.0));
            F::from_bits(if quarter & 1 == 0 { sine } else { cosine }.to_bits() ^ (quarter >> 1 << (Bits::BITS - 1)))
        }

        #[inline(always)]
        pub fn sin(x: F) -> (F, bool) {
            let sign = x.to_bits() & (1 << (Bits::BITS - 1));
            (F::from_bits(turned_sine(x.abs(), 0).to_bits() ^ sign), x.abs() < TURN_LIMIT)
        }

        #[inline(always)]
        pub fn cos(x: F) -> (F, bool) {
            (turned_sine(x.abs(), 1), x.abs() < TURN_LIMIT)
        }

        #[inline(always)]
        pub fn hypot(a: F, b: F) -> (F, bool) {
            let size = a.abs() + b.abs();
            ((a * a + b * b).sqrt(), (size <= SQUARE_LIMIT) & ((size >= 1.0 / SQUARE_LIMIT) | (size == 0.0)))
        }

        /// The same where the squares would overflow or underflow, as `ir::complex` has it for other devices.
        pub fn scaled_hypot(a: F, b: F) -> F {
            let scale = if a.abs() + b.abs() > 1.0 { 1.0 / SQUARE_SCALE } else { SQUARE_SCALE };
            if a.is_infinite() || b.is_infinite() { F::INFINITY } else { hypot(a * scale, b * scale).0 / scale }
        }

        /// e and m, where a positive normal number is 2ᵉ · m, and m is within a factor of √2 from 1.
        #[inline(always)]
        fn split(a: F) -> (F, F) {
            let (one, least) = ((1.0 as F).to_bits(), consts::FRAC_1_SQRT_2.to_bits());
            let biased = a.to_bits().wrapping_add(one - least) >> MANTISSA;
            let exponent = F::from_bits(SHIFTER.to_bits() + biased) - (SHIFTER + (F::MAX_EXP - 1) as F);
            (exponent, F::from_bits(a.to_bits().wrapping_add(one).wrapping_sub(biased << MANTISSA)))
        }

        #[inline(always)]
        fn is_positive_normal(a: F) -> bool {
            (F::MIN_POSITIVE..F::INFINITY).contains(&a)
        }

        #[inline(always)]
        pub fn ln(x: F) -> (F, bool) {
            let (exponent, mantissa) = split(x);
            let below = mantissa - 1.0;
            let (ratio, half_square) = (below / (mantissa + 1.0), 0.5 * below * below);
            let square = ratio * ratio;
            let rest = ratio.mul_add(square.mul_add(2.0 * atanh_series(square), half_square), exponent * LN2_LOW);
            (exponent.mul_add(LN2, below - (half_square - rest)), is_positive_normal(x))
        }
    };
}

pub(super) mod single {
    use std::f32::consts;

    type F = f32;
    type Bits = u32;

    const LN2: F = 0.693_145_75;
    const LN2_LOW: F = 1.428_606_8e-6;
    /// π / 2 in three parts.
    const QUARTER: [F; 3] = [consts::FRAC_PI_2, -4.371_139e-8, -1.715_124_5e-15];
    const EXP_LIMIT: F = 86.0;
    const TURN_LIMIT: F = 32_768.0;
    /// Numbers within a factor of 2⁴⁸ from 1 can be squared, and 2⁹⁰ brings all others near enough.
    const SQUARE_LIMIT: F = F::from_bits((127 + 48) << 23);
    const SQUARE_SCALE: F = F::from_bits((127 + 90) << 23);

    #[inline(always)]
    fn exp_series(r: F) -> F {
        horner!(r; 1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5)
    }

    #[inline(always)]
    fn sine_series(square: F) -> F {
        horner!(square; 1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0)
    }

    #[inline(always)]
    fn cosine_series(square: F) -> F {
        horner!(square; -1.0 / 3_628_800.0, 1.0 / 40_320.0, -1.0 / 720.0, 1.0 / 24.0, -0.5)
    }

    #[inline(always)]
    fn atanh_series(square: F) -> F {
        horner!(square; 1.0 / 9.0, 1.0 / 7.0, 0.2, 1.0 / 3.0)
    }

    functions!();

    #[inline(always)]
    pub fn pow(x: F, y: F) -> (F, bool) {
        let (power, holds) = super::double::pow(x.into(), y.into());
        (power as F, holds)
    }
}

/// The fitted series are those of `device-kernels/power.h`, whose `pow` this one follows.
pub(super) mod double {
    use std::f64::consts;

    type F = f64;
    type Bits = u64;

    const LN2: F = 0.6931471805592082;
    const LN2_LOW: F = 7.371002565167799e-13;
    const QUARTER: [F; 3] = [consts::FRAC_PI_2, 6.123_233_995_736_766e-17, -1.497_384_904_859_169_8e-33];
    const EXP_LIMIT: F = 700.0;
    const TURN_LIMIT: F = 1e9;
    const SQUARE_LIMIT: F = F::from_bits((1023 + 480) << 52);
    const SQUARE_SCALE: F = F::from_bits((1023 + 600) << 52);

    #[inline(always)]
    fn exp_series(r: F) -> F {
        horner!(r; 2.0914707069612355e-09, 2.510524515390137e-08, 2.7557273594799413e-07, 2.755725533255441e-06,
            2.480158732558584e-05, 0.00019841269874873975, 0.0013888888888883737, 0.00833333333332612,
            0.04166666666666667, 0.1666666666666667, 0.5)
    }

    #[inline(always)]
    fn sine_series(square: F) -> F {
        horner!(square; 1.0 / 355_687_428_096_000.0, -1.0 / 1_307_674_368_000.0, 1.0 / 6_227_020_800.0,
            -1.0 / 39_916_800.0, 1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0)
    }

    #[inline(always)]
    fn cosine_series(square: F) -> F {
        horner!(square; 1.0 / 20_922_789_888_000.0, -1.0 / 87_178_291_200.0, 1.0 / 479_001_600.0, -1.0 / 3_628_800.0,
            1.0 / 40_320.0, -1.0 / 720.0, 1.0 / 24.0, -0.5)
    }

    /// (atanh f − f − f³ / 3) / f⁵.
    #[inline(always)]
    fn atanh_tail(square: F) -> F {
        horner!(square; 0.05861589311938259, 0.05853118169745603, 0.06667402346923655, 0.07692297481259215,
            0.09090909167696401, 0.11111111110827943, 0.14285714285714682, 0.2)
    }

    #[inline(always)]
    fn atanh_series(square: F) -> F {
        atanh_tail(square).mul_add(square, 1.0 / 3.0)
    }

    functions!();

    /// Half the logarithm of a positive normal number, and its rounding error.
    #[inline(always)]
    fn half_logarithm(a: F) -> (F, F) {
        let (exponent, mantissa) = split(a);
        let (below, reciprocal) = (mantissa - 1.0, 1.0 / (mantissa + 1.0));
        let f = below * reciprocal;
        let (f_low, square) = ((-f).mul_add(below, f.mul_add(-2.0, below)) * reciprocal, f * f);
        let (cube, third, third_low) = (square * f, 1.0 / 3.0, F::EPSILON / 12.0);
        let (cube_low, term) = (f.mul_add(f, -square).mul_add(f, square.mul_add(f, -cube)), cube * third);
        let (part, half) = (f + term, 0.5 * exponent);
        let whole = half.mul_add(LN2, part);
        let low = cube_low.mul_add(third, cube.mul_add(third, -term)) + f_low.mul_add(square, f_low);
        let low = low + ((f - part + term) + half.mul_add(LN2_LOW, half.mul_add(LN2, -whole) + part));
        let low = cube.mul_add(atanh_tail(square).mul_add(square, third_low), low);
        (whole + low, whole - (whole + low) + low)
    }

    #[inline(always)]
    pub fn pow(x: F, y: F) -> (F, bool) {
        let ((logarithm, low), twice) = (half_logarithm(x.abs()), y + y);
        let z = twice * logarithm;
        let (scale, coarse, fine) = reduce(z, twice.mul_add(low, twice.mul_add(logarithm, -z)));
        let r = coarse + fine;
        let rest = r + (r * r).mul_add(exp_series(r), coarse - r + fine);
        let (size, is_odd) = ((1.0 + rest) * scale, (0.5 * y).trunc() != 0.5 * y);
        let holds = is_positive_normal(x.abs()) & (z.abs() < EXP_LIMIT) & ((x > 0.0) | (y.trunc() == y));
        (if (x < 0.0) & is_odd { -size } else { size }, holds)
    }
}
