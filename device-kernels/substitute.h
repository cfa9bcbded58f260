// Solves triangular systems of up to TEAM rows in place. A team takes a column of `x`, and each of its work-items a row.

KERNEL(ITEMS) NAME(GLOBAL T *x, GLOBAL const T *triangle, const Args args) {
    LOCAL T solved[TEAMS][TEAM];
    JOIN_TEAM(job, args.batch * args.columns);
    const count matrix = job / (count)args.columns, column = job % (count)args.columns;
    const u32 len = args.len;
    const bool has_row = is_busy && lane < len;
    // An upper triangle, with both axes reversed, is a lower one.
#define PLACE(k) (args.is_upper ? len - 1 - (k) : (k))
    T row[TEAM];
#pragma unroll
    for (u32 k = 0; k < TEAM; k++) row[k] = has_row && k <= lane ? AT(triangle, matrix, PLACE(lane), PLACE(k)) : real(1);
    T rest = has_row ? AT(x, matrix, PLACE(lane), column) : real(0);
    for (u32 k = 0; k < len; k++) {
        const T factor = args.is_conjugated ? conjugate(row[k]) : row[k];
        if (lane == k) solved[team][k] = rest = args.is_unit ? rest : over(rest, factor);
        BARRIER;
        if (lane > k) rest = less_product(rest, factor, solved[team][k]);
    }
    if (has_row) AT(x, matrix, PLACE(lane), column) = rest;
}
