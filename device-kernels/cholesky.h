// Cholesky factors of matrices of up to TEAM rows, from their lower halves. Each work-item of a team takes a row.

KERNEL(ITEMS) NAME(GLOBAL T *root, GLOBAL const T *from, const Args args) {
    LOCAL T a[TEAMS][TEAM][TEAM + 1];
    JOIN_TEAM(matrix, args.batch);
    const u32 len = args.len;
    for (u32 i = lane; i < len; i++) a[team][i][lane] = is_busy ? AT(from, matrix, i, lane) : real(1);
    BARRIER;
    REAL own_pivot = 0;
    for (u32 j = 0; j < len; j++) {
        // Each works out the pivot for itself, which spares a barrier.
        if (lane >= j && lane < len) {
            T rest = a[team][lane][j];
            REAL square = real_part(a[team][j][j]);
            for (u32 k = 0; k < j; k++) {
                rest = less_product(rest, a[team][lane][k], conjugate(a[team][j][k]));
                square -= squared(a[team][j][k]);
            }
            own_pivot = sqrt(square);
            if (lane > j) a[team][lane][j] = divided(rest, own_pivot);
        }
        BARRIER;
    }
    for (u32 i = 0; is_busy && lane < len && i < len; i++) {
        AT(root, matrix, i, lane) = i > lane ? a[team][i][lane] : real(i == lane ? own_pivot : 0);
    }
}
