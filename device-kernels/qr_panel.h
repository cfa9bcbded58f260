// Householder's QR of up to WIDTH columns of any height. It leaves R in the upper triangle of `a`, and Q as I - V T V^H.
// A team takes a matrix, and SHARERS of its work-items a column. No element is far above 1.

#define SHARERS (TEAM / WIDTH)

KERNEL(ITEMS) NAME(GLOBAL T *a, GLOBAL T *v, GLOBAL T *t, const Args args) {
    LOCAL T sums[TEAMS][WIDTH][SHARERS + 1];
    // The products of two reflectors, with their factors on the diagonal.
    LOCAL T products[TEAMS][WIDTH][WIDTH + 1];
    JOIN_TEAM(matrix, args.batch);
    const u32 c = lane / SHARERS, share = lane % SHARERS, columns = args.columns;
    const count rows = args.rows;
    const bool has_column = is_busy && c < columns;
    for (u32 j = 0; j < columns; j++) {
        // A column that has had its turn stands for its reflector.
        GLOBAL T *own = c < j ? &AT(v, matrix, 0, c) : &AT(a, matrix, 0, min(c, columns - 1));
        GLOBAL const T *x = &AT(a, matrix, 0, j);
        T sum = real(0), alpha = sum, head = sum;
        if (has_column) {
            alpha = x[j], head = own[j];
#pragma unroll 4
            for (count i = j + 1 + share; i < rows; i += SHARERS) sum = times_plus(conjugate(x[i]), own[i], sum);
        }
        sums[team][c][share] = sum;
        FULL_BARRIER;
        if (share == 0) {
            for (u32 k = 1; k < SHARERS; k++) sum = plus(sum, sums[team][c][k]);
            sums[team][c][SHARERS] = sum;
        }
        BARRIER;
        const REAL tail = real_part(sums[team][j][SHARERS]), square = squared(alpha) + tail;
        REAL beta = real_part(alpha);
        T tau = real(0), scale = tau;
        if (square > NEGLIGIBLE && (tail != 0 || imaginary_part(alpha) != 0)) {
            beta = -copysign(sqrt(square), beta);
            tau = divided(minus(real(beta), alpha), beta);
            scale = over(real(1), minus(alpha, real(beta)));
        }
        const T product = times_plus(conjugate(scale), sums[team][c][SHARERS], head);
        if (has_column && c > j) {
            const T factor = times(conjugate(tau), product), step = times(scale, factor);
            if (share == 0) own[j] = minus(head, factor);
            // Loads come first, since the compiler cannot tell that the stores leave them alone.
            for (count first = j + 1 + share; first < rows; first += 4 * SHARERS) {
                T next[4];
#define EACH_ROW _Pragma("unroll") for (u32 k = 0; k < 4; k++) if (first + k * SHARERS < rows)
                EACH_ROW next[k] = less_product(own[first + k * SHARERS], x[first + k * SHARERS], step);
                EACH_ROW own[first + k * SHARERS] = next[k];
            }
        } else if (has_column && c == j && share == 0) {
            own[j] = real(beta);
        }
        for (count i = lane; is_busy && i < rows && c < columns; i += columns * SHARERS) {
            AT(v, matrix, i, j) = i > j ? times(x[i], scale) : real(i == j);
        }
        if (share == 0 && c <= j) products[team][c][j] = c == j ? tau : conjugate(product);
        FULL_BARRIER;
    }
    for (u32 j = 0; has_column && share == 0 && j < columns; j++) {
        T sum = real(j == c);
        for (u32 k = c; k < j; k++) sum = less_product(sum, AT(t, matrix, c, k), products[team][k][j]);
        AT(t, matrix, c, j) = times(sum, products[team][j][j]);
    }
}
