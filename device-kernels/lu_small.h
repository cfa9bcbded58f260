// LU with partial pivoting of matrices of up to TEAM rows. Each work-item of a team takes a row. With SOLVES, `result` gets the
// solutions for up to TEAM columns of `other`. Else it gets the factors, and `other` the order of their rows.

KERNEL(ITEMS) NAME(GLOBAL T *result, GLOBAL T *pivots, GLOBAL const T *from, GLOBAL T *other, const Args args) {
    // The right sides follow the matrix's own columns.
    LOCAL T a[TEAMS][TEAM][(1 + SOLVES) * TEAM + 1];
    JOIN_TEAM(matrix, args.batch);
    const u32 len = args.len, width = len + args.right_sides;
    for (u32 i = 0; i < len; i++) {
        if (lane < len) a[team][i][lane] = AT(from, matrix, i, lane);
        if (SOLVES && len + lane < width) a[team][i][len + lane] = AT(other, matrix, i, lane);
    }
    BARRIER;
    // Where the row that was this work-item's at first is now.
    u32 place = lane;
    bool has_swapped = false;
    for (u32 j = 0; j < len; j++) {
        u32 chosen = j;
        REAL largest = -1;
        for (u32 i = j; i < len; i++) {
            const REAL size = size_of(a[team][i][j]);
            if (size > largest) largest = size, chosen = i;
        }
        place = place == j ? chosen : place == chosen ? j : place;
        has_swapped = lane == j ? chosen != j : has_swapped;
        BARRIER;
        for (u32 k = lane; k < width; k += TEAM) {
            const T element = a[team][j][k];
            a[team][j][k] = a[team][chosen][k];
            a[team][chosen][k] = element;
        }
        BARRIER;
        if (lane > j && lane < len) {
            const T factor = a[team][lane][j] = multiplier(a[team][lane][j], a[team][j][j]);
            for (u32 k = j + 1; k < width; k++) a[team][lane][k] = less_product(a[team][lane][k], factor, a[team][j][k]);
        }
        BARRIER;
    }
    if (is_busy && lane < len) {
        REAL error = 0;
        const REAL noise = f32_from_bits((u32)args.noise);
        for (u32 k = 0; k < lane; k++) error += noise * size_of(a[team][lane][k]) * size_of(a[team][k][lane]);
        AT(pivots, matrix, lane, 0) = judged(a[team][lane][lane], error, has_swapped);
#if !SOLVES
        for (u32 j = 0; j < len; j++) AT(result, matrix, lane, j) = a[team][lane][j];
        AT(other, matrix, place, 0) = real(lane);
#endif
    }
    // Now each takes a right side.
    for (u32 i = len; SOLVES && is_busy && len + lane < width && i-- > 0;) {
        T rest = a[team][i][len + lane];
        for (u32 k = i + 1; k < len; k++) rest = less_product(rest, a[team][i][k], a[team][k][len + lane]);
        AT(result, matrix, i, lane) = a[team][i][len + lane] = over(rest, a[team][i][i]);
    }
}
