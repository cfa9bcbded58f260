// From LU factors and their swaps, finds where each row came from, and judges its pivot. A work-item takes a row.

KERNEL(ITEMS) NAME(GLOBAL T *order, GLOBAL T *pivots, GLOBAL const T *a, GLOBAL const i64 *swaps, const Args args) {
    const count own = (count)GROUP * ITEMS + ITEM, matrix = own / (count)args.len;
    if (matrix >= args.batch) return;
    const u32 i = own % (count)args.len;
    const REAL noise = f32_from_bits((u32)args.noise);
    REAL error = 0;
    u32 from = AT(swaps, matrix, i, 0) - 1;
    const bool has_swapped = from != i;
#pragma unroll 16
    for (u32 k = i; k-- > 0;) {
        // The row lies below row k until a swap takes it from there.
        from = from == AT(swaps, matrix, k, 0) - 1 ? k : from;
        error += noise * size_of(AT(a, matrix, i, k)) * size_of(AT(a, matrix, k, i));
    }
    // A library's swaps for a matrix that is not finite need not name rows.
    AT(order, matrix, i, 0) = real(min(from, (u32)args.len - 1));
    AT(pivots, matrix, i, 0) = judged(AT(a, matrix, i, i), error, has_swapped);
}
