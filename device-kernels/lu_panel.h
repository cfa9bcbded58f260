// LU with partial pivoting of up to WIDTH columns of any height, in place. A group takes a matrix. A column is left as it is
// until its turn (Crout's order), so each element is written only twice. `swaps` count from `first` + 1, as LAPACK's do from 1.

#define FINALISTS 32

KERNEL(ITEMS) NAME(GLOBAL T *a, GLOBAL i64 *swaps, const Args args) {
    // The rows that have been chosen.
    LOCAL T top[WIDTH][WIDTH + 1];
    LOCAL REAL sizes[ITEMS];
    LOCAL u32 places[ITEMS];
    const u32 item = ITEM, rows = args.rows, columns = args.columns;
    const count matrix = GROUP;
#define CONSIDER(size, place) if ((size) > largest) largest = (size), chosen = (place)
    for (u32 j = 0; j < columns; j++) {
        u32 chosen = j;
        REAL largest = -1;
        for (u32 i = item < j ? item + ITEMS : item; i < rows; i += ITEMS) {
            T left[WIDTH], rest = AT(a, matrix, i, j);
            // The column before has waited for its pivot until now.
            const T last = j > 0 ? AT(a, matrix, i, j - 1) : rest;
#pragma unroll
            for (u32 k = 0; k + 2 < WIDTH; k++) left[k] = k + 1 < j ? AT(a, matrix, i, k) : rest;
#pragma unroll
            for (u32 k = 0; k + 2 < WIDTH; k++) rest = k + 1 < j ? less_product(rest, left[k], top[k][j]) : rest;
            if (j > 0) {
                const T factor = AT(a, matrix, i, j - 1) = multiplier(last, top[j - 1][j - 1]);
                AT(a, matrix, i, j) = rest = less_product(rest, factor, top[j - 1][j]);
            }
            CONSIDER(size_of(rest), i);
        }
        sizes[item] = largest, places[item] = chosen;
        FULL_BARRIER;
        if (item < FINALISTS) {
#pragma unroll
            for (u32 k = FINALISTS; k < ITEMS; k += FINALISTS) CONSIDER(sizes[item + k], places[item + k]);
            sizes[item] = largest, places[item] = chosen;
        }
        BARRIER;
        if (item < columns) {
            largest = -1, chosen = j;
#pragma unroll
            for (u32 k = 0; k < FINALISTS; k++) CONSIDER(sizes[k], places[k]);
            const T displaced = AT(a, matrix, j, item);
            top[j][item] = AT(a, matrix, chosen, item);
            AT(a, matrix, chosen, item) = displaced;
            if (item == 0) AT(swaps, matrix, j, 0) = args.first + chosen + 1;
        }
        BARRIER;
        if (item < columns) {
            T rest = top[j][item];
            for (u32 k = 0; item > j && k < j; k++) rest = less_product(rest, top[j][k], top[k][item]);
            if (item > j) top[j][item] = rest;
            AT(a, matrix, j, item) = rest;
        }
        FULL_BARRIER;
    }
    for (u32 i = columns + item; i < rows; i += ITEMS) {
        AT(a, matrix, i, columns - 1) = multiplier(AT(a, matrix, i, columns - 1), top[columns - 1][columns - 1]);
    }
}
