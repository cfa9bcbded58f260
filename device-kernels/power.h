// pow for f64, within 1 ulp. The drivers' own take so many instructions that a kernel no longer keeps up with memory.
// A name ending in `_low` holds the rounding error of its namesake. The polynomials are Chebyshev fits.

#define LN2 0x1.62e42fefa2000p-1
#define LN2_LOW 0x1.9ef35793c7673p-41

// Half the logarithm of a positive normal number, as x + y to about 64 bits.
FUNCTION c64 half_logarithm(f64 a) {
    // a = 2^e · m, with m within a factor of √2 from 1.
    const i64 e = (i64)(f64_to_bits(a) - 0x3fe6a09e00000000u) >> 52;
    const f64 m = f64_from_bits(f64_to_bits(a) - ((u64)e << 52)), above = m + 1.0, below = m - 1.0;

    // f = (m - 1) / (m + 1), by a linear guess at the reciprocal and two cubic steps.
    f64 reciprocal = fma(above, -0.23901599922648412, 0.9850615000483447);
    for (int step = 0; step < 2; step++) {
        const f64 miss = fma(-above, reciprocal, 1.0);
        reciprocal = fma(fma(miss, miss, miss), reciprocal, reciprocal);
    }
    const f64 f = below * reciprocal, f_low = fma(-f, below, fma(-2.0, f, below)) * reciprocal;

    // ln(m) / 2 = f + f³ / 3 + f⁵ · series(f²).
    const f64 square = f * f, cube = square * f, cube_low = fma(fma(f, f, -square), f, fma(square, f, -cube));
    f64 series = 0x1.e02e6fff27908p-5;
    series = fma(series, square, 0x1.df7cc8e5fa539p-5);
    series = fma(series, square, 0x1.1118c7e4b0917p-4);
    series = fma(series, square, 0x1.3b1395d2190c1p-4);
    series = fma(series, square, 0x1.745d177a96056p-4);
    series = fma(series, square, 0x1.c71c71c6eaa10p-4);
    series = fma(series, square, 0x1.2492492492521p-3);
    series = fma(series, square, 0x1.999999999999ap-3);
    const f64 third = 0x1.5555555555555p-2, term = cube * third;
    f64 low = fma(cube_low, third, fma(cube, third, -term)) + fma(f_low, square, f_low);
    const f64 part = f + term, scale = 0.5 * (f64)(i32)e, whole = fma(scale, LN2, part);
    low += (f - part + term) + fma(scale, LN2_LOW, fma(scale, LN2, -whole) + part);

    c64 result;
    result.x = whole;
    result.y = fma(cube, fma(series, square, 0x1.5555555555555p-56), low);
    return result;
}

FUNCTION f64 power(f64 x, f64 y) {
    const c64 logarithm = half_logarithm(fabs(x));
    const f64 twice = y + y, z = twice * logarithm.x, z_low = fma(twice, logarithm.y, fma(twice, logarithm.x, -z));
    // The driver takes zeros, subnormals, infinities, NaNs and results near the ends of the range.
    if (((u32)(f64_to_bits(x) >> 52) & 0x7ff) - 1 >= 0x7fe || !(fabs(z) < 700.0)) return pow(x, y);

    // e^z = 2^k · (1 + r + r² · series(r)). Adding 1.5 · 2^52 rounds to an integer, and leaves it in the low bits.
    const f64 shifted = fma(z + z_low, 0x1.71547652b82fep+0, 0x1.8p52), k = shifted - 0x1.8p52;
    const f64 coarse = fma(k, -LN2, z), fine = fma(k, -LN2_LOW, z_low), r = coarse + fine, r_low = coarse - r + fine;
    f64 series = 0x1.1f7315649f2d7p-29;
    series = fma(series, r, 0x1.af4e092e1705bp-26);
    series = fma(series, r, 0x1.27e4db5bb725ap-22);
    series = fma(series, r, 0x1.71de02225a2f3p-19);
    series = fma(series, r, 0x1.a01a01a6db488p-16);
    series = fma(series, r, 0x1.a01a01abeccc3p-13);
    series = fma(series, r, 0x1.6c16c16c162cfp-10);
    series = fma(series, r, 0x1.11111111100d3p-7);
    series = fma(series, r, 0x1.5555555555556p-5);
    series = fma(series, r, 0x1.5555555555557p-3);
    series = fma(series, r, 0x1.0000000000000p-1);
    const f64 mantissa = 1.0 + (r + fma(r * r, series, r_low));
    const f64 size = f64_from_bits(f64_to_bits(mantissa) + (f64_to_bits(shifted) << 52));
    if (x > 0.0) return size;
    return trunc(y) != y ? f64_from_bits(0x7ff8000000000000u) : trunc(0.5 * y) != 0.5 * y ? -size : size;
}
