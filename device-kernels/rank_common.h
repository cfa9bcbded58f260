// What the kernels that select by rank share. START(row) and WITHIN(k) give the offsets of a row, and of its element k.

// The key that orders so. A zero is positive.
FUNCTION KEY unordered(KEY order) {
#if INFINITE
    return order >= SIGN ? order - SIGN : SIGN | (SIGN - order);
#else
    return ordered(order);
#endif
}

#define BUFFERS GLOBAL KEY *RESTRICT output, GLOBAL const KEY *RESTRICT input, GLOBAL const i64 *RESTRICT ranks

// With HAS_RANKS each row has its own rank, and NaNs only come last. Else one NaN makes its row's results NaN.
#define SPREADS_NAN (INFINITE && !HAS_RANKS)
