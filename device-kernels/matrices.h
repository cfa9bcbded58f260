// What the kernels of linear algebra share. T is a real or a complex float.

// An element of a stack of matrices, whose offset and strides are among the arguments. A stride may be negative, and wraps.
#define AT(name, matrix, i, j)                                                   \
    name[(count)args.name##_offset + (matrix) * (count)args.name##_matrix        \
         + (count)(i) * (count)args.name##_row + (count)(j) * (count)args.name##_column]

// A team of TEAM neighbouring work-items takes one of `all` jobs. Those beyond the last repeat it, but must store nothing.
#define TEAMS (ITEMS / TEAM)
#define JOIN_TEAM(job, all)                                   \
    const u32 team = (u32)ITEM / TEAM, lane = (u32)ITEM % TEAM; \
    const bool is_busy = (count)GROUP * TEAMS + team < (count)(all); \
    const count job = is_busy ? (count)GROUP * TEAMS + team : (count)(all) - 1

#define NOT_A_NUMBER ((REAL)f32_from_bits(0x7fc00000u))

#if IS_COMPLEX
FUNCTION REAL real_part(T z) { return z.x; }
FUNCTION REAL imaginary_part(T z) { return z.y; }
FUNCTION T scaled(T z, REAL factor) { return pair(z.x * factor, z.y * factor); }
FUNCTION T divided(T z, REAL divisor) { return pair(z.x / divisor, z.y / divisor); }
FUNCTION REAL magnitude(T z) { return hypot(z.x, z.y); }
// What pivots are chosen by. It is cheaper than the magnitude.
FUNCTION REAL size_of(T z) { return fabs(z.x) + fabs(z.y); }
FUNCTION REAL squared(T z) { return fma(z.x, z.x, z.y * z.y); }
// Smith's division, which squares nothing.
FUNCTION T over(T a, T b) {
    if (fabs(b.x) < fabs(b.y)) a = pair(a.y, -a.x), b = pair(b.y, -b.x);
    const REAL ratio = b.y / b.x;
    return divided(pair(fma(a.y, ratio, a.x), fma(-a.x, ratio, a.y)), fma(b.y, ratio, b.x));
}
#else
FUNCTION T real_part(T x) { return x; }
FUNCTION T imaginary_part(T x) { return 0; }
FUNCTION T scaled(T x, T factor) { return x * factor; }
FUNCTION T divided(T x, T divisor) { return x / divisor; }
FUNCTION T magnitude(T x) { return fabs(x); }
FUNCTION T size_of(T x) { return fabs(x); }
FUNCTION T squared(T x) { return x * x; }
FUNCTION T over(T a, T b) { return a / b; }
#endif

// c - a b
FUNCTION T less_product(T c, T a, T b) { return times_plus(scaled(a, -1), b, c); }

// The multiple of a pivot's row that clears an element. Below a pivot of 0 all are 0 already, or NaN.
FUNCTION T multiplier(T element, T pivot) { return size_of(pivot) == 0 ? element : over(element, pivot); }

// a / b in three operations, from the inverse of a `b` that is moderate.
FUNCTION bool is_moderate(T b) { return size_of(b) > (REAL)0x1p-100f && size_of(b) < (REAL)0x1p100f; }
FUNCTION T quickly_over(T a, T b, T inverse) {
    const T rough = times(a, inverse), refined = times_plus(less_product(a, rough, b), inverse, rough);
    return isfinite(size_of(refined)) ? refined : rough;
}

// A pivot as it counts in the determinant: 0 if it is within the rounding error of its terms.
FUNCTION T judged(T pivot, REAL error, bool has_swapped) {
    if (!isfinite(error)) return real(NOT_A_NUMBER);
    return size_of(pivot) <= error ? real(0) : scaled(pivot, has_swapped ? -1 : 1);
}
