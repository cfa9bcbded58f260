// Solves triangular systems of up to TEAM rows in place. A team takes OWN columns of `x`, and each of its work-items a row.

// So many elements of a row of the triangle are loaded while those before them are used.
#define CHUNK 8
#define EACH_STEP _Pragma("unroll") for (u32 k = 0; k < CHUNK; k++)
#define EACH_COLUMN _Pragma("unroll") for (u32 c = 0; c < OWN; c++)
// An upper triangle, with both axes reversed, is a lower one.
#define PLACE(k) (args.is_upper ? len - 1 - (k) : (k))
// Beyond the triangle it loads the diagonal again. PoCL 3.1 miscompiles a load under a condition here.
#define FACTOR(k) AT(triangle, matrix, PLACE(min(lane, len - 1)), PLACE(min(min(k, lane), len - 1)))

KERNEL(ITEMS) NAME(GLOBAL T *x, GLOBAL const T *triangle, const Args args) {
    LOCAL T solved[TEAMS][2][OWN];
    const count columns = args.columns, shares = (columns + OWN - 1) / OWN;
    JOIN_TEAM(job, args.batch * shares);
    const count matrix = job / shares, column = job % shares * OWN;
    const u32 len = args.len;
    const bool has_row = is_busy && lane < len;
    T rest[OWN], row[CHUNK], next[CHUNK];
    EACH_COLUMN rest[c] = has_row && column + c < columns ? AT(x, matrix, PLACE(lane), column + c) : real(0);
    EACH_STEP next[k] = FACTOR(k);
    const T pivot = args.is_conjugated ? conjugate(FACTOR(lane)) : FACTOR(lane), inverse = over(real(1), pivot);
    for (u32 j = 0; j < len; j++) {
        if (j % CHUNK == 0) EACH_STEP row[k] = next[k], next[k] = FACTOR(j + CHUNK + k);
        const T factor = args.is_conjugated ? conjugate(row[0]) : row[0];
        EACH_STEP row[k] = row[min(k + 1, CHUNK - 1u)];
        if (lane == j) {
            if (!args.is_unit && is_moderate(pivot)) EACH_COLUMN rest[c] = quickly_over(rest[c], pivot, inverse);
            if (!args.is_unit && !is_moderate(pivot)) EACH_COLUMN rest[c] = over(rest[c], pivot);
            EACH_COLUMN solved[team][j % 2][c] = rest[c];
        }
        BARRIER;
        EACH_COLUMN rest[c] = lane > j ? less_product(rest[c], factor, solved[team][j % 2][c]) : rest[c];
    }
    EACH_COLUMN if (has_row && column + c < columns) AT(x, matrix, PLACE(lane), column + c) = rest[c];
}
