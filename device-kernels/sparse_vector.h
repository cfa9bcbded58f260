// A sparse matrix times a vector. A group takes one tile: it loads the terms side by side, and an item then sums each row.
// A long row is summed from the sums of its shares of SHARE terms, so no row takes much longer than another.

#define SHORT_ROW 32

KERNEL(ITEMS) NAME(GLOBAL T *RESTRICT y, GLOBAL T *RESTRICT carries, GLOBAL const i64 *RESTRICT bounds,
                   GLOBAL const i64 *RESTRICT starts, GLOBAL const u32 *RESTRICT indices, GLOBAL const T *RESTRICT values,
                   GLOBAL const T *RESTRICT x, const Args args) {
    LOCAL T terms[TILE];
    LOCAL Pack sums[HAS_LONG_ROWS ? SUM_SLOTS : 1];
    const count tile = GROUP, top = bounds[2 * tile], first = bounds[2 * tile + 1];
    const u32 item = ITEM, rows = bounds[2 * tile + 2] - top, len = bounds[2 * tile + 3] - first;
    y += top, starts += top, indices += first, values += first;

    u32 start = START(min(item, rows)), end = item < rows ? START(item + 1) : len;
    for (u32 batch = item; batch < TILE && len > 0; batch += SHARE * ITEMS) {
        u32 index[SHARE];
        T value[SHARE];
#pragma unroll
        for (u32 k = 0; k < SHARE; k++) value[k] = load_entry(indices, values, min(batch + k * ITEMS, len - 1), &index[k]);
#pragma unroll
        for (u32 k = 0; k < SHARE; k++) terms[batch + k * ITEMS] = times(value[k], x[index[k]]);
    }
    BARRIER;
    const u32 share = TILE / ITEMS;
    if (HAS_LONG_ROWS) {
        T sum = ZERO(T);
#pragma unroll
        for (u32 k = 0; k < share; k++) sum = plus(sum, len > 0 ? terms[item * share + k] : ZERO(T));
        share_sums(sums, item, pack_of(sum), true);
    }
    for (u32 row = item; row < rows + HAS_LONG_ROWS; row += ITEMS) {
        if (row != item) start = START(row), end = row < rows ? START(row + 1) : len;
        T sum = ZERO(T);
        if (HAS_LONG_ROWS && end - start > SHORT_ROW) {
            const u32 first_whole = (start + share - 1) / share;
            for (u32 k = start; k < first_whole * share; k++) sum = plus(sum, terms[k]);
            sum = plus(sum, sum_of_teams(sums, first_whole, end / share, true).whole);
            start = end / share * share;
        }
        // Rows of such a length would start in few banks, so each begins at another term, and wraps around.
        const u32 left = end - start, turn = left % 4 == 0 && left > 0 ? start + item % left : start;
#pragma unroll 4
        for (u32 k = turn; k < turn + left; k++) sum = plus(sum, terms[k < end ? k : k - left]);
        if (row < rows) y[row] = sum;
        else carries[tile] = sum;
    }
}
