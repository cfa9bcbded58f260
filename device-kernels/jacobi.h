// Jacobi's rotations of square matrices of up to SIDE rows, whose largest element is about 1. A team takes a matrix, and rotates
// disjoint couples of columns at once, which meet as in a round-robin tournament.
//
// With IS_HERMITIAN it rotates the rows too, until the matrix is diagonal: `values` are the eigenvalues, rising.
// Else it goes on until the columns are orthogonal: `values` are their norms, falling, and `left` gets the columns.
// `right` gets the product of the rotations. All values are NaN if MAX_SWEEPS were too few.

#define MAX_SWEEPS 60
#define COUPLES (SIDE / 2)
#define SHARERS (TEAM / COUPLES)

// The matrix, and below it the product of the rotations.
#if IS_LOCAL
#define W(i, j) held[team][i][j]
#define SYNC BARRIER
#else
#define W(i, j) AT(scratch, matrix, i, j)
#define SYNC FULL_BARRIER
#endif

KERNEL(ITEMS) NAME(GLOBAL T *values, GLOBAL T *left, GLOBAL T *right, GLOBAL const T *from, GLOBAL T *scratch, const Args args) {
#if IS_LOCAL
    LOCAL T held[TEAMS][2 * SIDE][SIDE + 1];
#endif
    LOCAL T sines[TEAMS][COUPLES];
    LOCAL REAL cosines[TEAMS][COUPLES], diagonal[TEAMS][SIDE];
    // The latest sweep in which each couple has rotated, and in which any of the group has.
    LOCAL u32 latest[TEAMS][COUPLES], latest_of_all;
    JOIN_TEAM(matrix, args.batch);
    const u32 len = args.len, height = args.has_vectors ? 2 * len : len, turns = (len - 1) | 1, couples = (len + 1) / 2;
    const REAL tolerance = EPSILON * (IS_HERMITIAN ? 1 : 2 + sqrt((REAL)len)), least = EPSILON * EPSILON;

    for (u32 k = lane; k < len * len; k += TEAM) {
        const u32 i = k / len, j = k % len;
        const T element = IS_HERMITIAN && j > i ? conjugate(AT(from, matrix, j, i)) : AT(from, matrix, i, j);
        W(i, j) = element;
        if (i == j) diagonal[team][i] = real_part(element);
        if (args.has_vectors) W(len + i, j) = real(i == j);
    }
    for (u32 couple = lane; couple < COUPLES; couple += TEAM) latest[team][couple] = 0;
    if (ITEM == 0) latest_of_all = 0;
    SYNC;

    // Of an odd number of columns, one sits out each turn.
#define MEET(couple)                                                                              \
    const u32 p = turn + couple - (turn + couple < turns ? 0 : turns);                          \
    const u32 q = couple == 0 ? turns : turn - couple + (turn < couple ? turns : 0)
    u32 sweep = 0;
    do {
        sweep++;
        for (u32 turn = 0; turn < turns; turn++) {
            for (u32 couple = lane; couple < couples; couple += TEAM) {
                MEET(couple);
                T sine = real(0), across = sine;
                REAL cosine = 1, a = 0, b = 0;
                if (q < len && IS_HERMITIAN) a = diagonal[team][p], b = diagonal[team][q], across = W(p, q);
                for (u32 i = 0; q < len && !IS_HERMITIAN && i < len; i++) {
                    const T x = W(i, p), y = W(i, q);
                    a += squared(x), b += squared(y), across = times_plus(conjugate(x), y, across);
                }
                const REAL size = magnitude(across);
                const bool matters = IS_HERMITIAN ? size > least : fmin(a, b) > least * least;
                if (matters && size > tolerance * sqrt(fabs(a)) * sqrt(fabs(b))) {
                    const REAL tangent = 2 * size / (b - a + copysign(hypot(b - a, 2 * size), b - a));
                    cosine = 1 / sqrt(fma(tangent, tangent, (REAL)1));
                    sine = scaled(divided(across, size), tangent * cosine);
                    if (IS_HERMITIAN) diagonal[team][p] = a - tangent * size, diagonal[team][q] = b + tangent * size;
                    latest[team][couple] = sweep;
                }
                sines[team][couple] = sine, cosines[team][couple] = cosine;
            }
            SYNC;
            for (u32 couple = lane % min(TEAM, COUPLES); couple < couples; couple += TEAM) {
                MEET(couple);
                const T sine = sines[team][couple];
                const REAL cosine = cosines[team][couple];
                for (u32 i = lane / COUPLES; size_of(sine) != 0 && i < height; i += max(SHARERS, 1)) {
                    const T x = W(i, p), y = W(i, q);
                    W(i, p) = less_product(scaled(x, cosine), conjugate(sine), y);
                    W(i, q) = times_plus(sine, x, scaled(y, cosine));
                }
            }
            SYNC;
#if IS_HERMITIAN
            for (u32 couple = lane / SIDE; couple < couples; couple += max(TEAM / SIDE, 1)) {
                MEET(couple);
                const T sine = sines[team][couple];
                const REAL cosine = cosines[team][couple];
                for (u32 j = lane % SIDE; size_of(sine) != 0 && j < len; j += TEAM) {
                    const T x = W(p, j), y = W(q, j);
                    W(p, j) = j == q ? real(0) : less_product(scaled(x, cosine), sine, y);
                    W(q, j) = j == p ? real(0) : times_plus(conjugate(sine), x, scaled(y, cosine));
                }
            }
            SYNC;
#endif
        }
        for (u32 couple = lane; couple < couples; couple += TEAM) {
            if (latest[team][couple] == sweep) raise_local(&latest_of_all, sweep);
        }
        BARRIER;
    } while (latest_of_all == sweep && sweep < MAX_SWEEPS);

    for (u32 j = lane; !IS_HERMITIAN && j < len; j += TEAM) {
        REAL largest = 0, sum = 0;
        for (u32 i = 0; i < len; i++) largest = fmax(largest, size_of(W(i, j)));
        for (u32 i = 0; largest > 0 && i < len; i++) sum += squared(divided(W(i, j), largest));
        diagonal[team][j] = largest * sqrt(sum);
    }
    BARRIER;
    for (u32 j = lane; is_busy && j < len; j += TEAM) {
        REAL value = diagonal[team][j];
        u32 rank = 0;
        for (u32 k = 0; k < len; k++) {
            const REAL other = diagonal[team][k];
            rank += other == value ? k < j : (other < value) == IS_HERMITIAN;
        }
        for (u32 couple = 0; couple < couples; couple++) value = latest[team][couple] == MAX_SWEEPS ? NOT_A_NUMBER : value;
        AT(values, matrix, rank, 0) = real(value);
        // A cosine that rounds to 1 lengthens its vectors a little.
        REAL square = 0;
        for (u32 i = 0; args.has_vectors && i < len; i++) square += squared(W(len + i, j));
        for (u32 i = 0; args.has_vectors && i < len; i++) {
            AT(right, matrix, i, rank) = divided(W(len + i, j), sqrt(square));
            if (!IS_HERMITIAN) AT(left, matrix, i, rank) = W(i, j);
        }
    }
}
