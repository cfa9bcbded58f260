// From LU factors and their swaps, finds where each row came from, and judges its pivot. A team takes a row.

KERNEL(ITEMS) NAME(GLOBAL T *order, GLOBAL T *pivots, GLOBAL const T *a, GLOBAL const i64 *swaps, const Args args) {
    LOCAL REAL errors[TEAMS][TEAM];
    JOIN_TEAM(job, args.batch * args.len);
    const count matrix = job / (count)args.len;
    const u32 i = job % (count)args.len;
    const REAL noise = f32_from_bits((u32)args.noise);
    REAL error = 0;
#pragma unroll 4
    for (u32 k = lane; k < i; k += TEAM) error += noise * size_of(AT(a, matrix, i, k)) * size_of(AT(a, matrix, k, i));
    errors[team][lane] = error;
    BARRIER;
    if (!is_busy || lane > 0) return;
    for (u32 k = 1; k < TEAM; k++) error += errors[team][k];
    u32 from = AT(swaps, matrix, i, 0) - 1;
    AT(pivots, matrix, i, 0) = judged(AT(a, matrix, i, i), error, from != i);
    // The row lies below row k until a swap takes it from there.
#pragma unroll 16
    for (u32 k = i; k-- > 0;) from = from == (u32)AT(swaps, matrix, k, 0) - 1 ? k : from;
    // A library's swaps for a matrix that is not finite need not name rows.
    AT(order, matrix, i, 0) = real(min(from, (u32)args.len - 1));
}
