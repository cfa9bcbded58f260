// n / d for n < 2^31, given d's multiplier and shift (Granlund and Montgomery, 1994).
FUNCTION u32 quotient(u32 n, u64 reciprocal) {
    return (high_product(n, (u32)reciprocal) + n) >> (u32)(reciprocal >> 32);
}

// One bit for each of `lanes` consecutive coordinates from `first` on, set if it is in 0..len.
FUNCTION u32 lanes_within(offset first, offset len, offset lanes) {
    const offset below = first >= 0 ? 0 : -first < lanes ? -first : lanes;
    const offset above = len - first <= 0 ? 0 : len - first < lanes ? len - first : lanes;
    return (1u << above) - (1u << below);
}

// Narrower types take the low bits of the result.
FUNCTION u64 wrapping_power(u64 base, u64 exponent) {
    u64 result = 1;
    for (; exponent != 0; exponent >>= 1, base *= base) {
        if (exponent & 1) result *= base;
    }
    return result;
}
