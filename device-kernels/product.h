// A batch of matrix products into dense results. A group of 16 x 16 work-items takes a tile, and each of them
// BLOCKS x BLOCKS squares of 4 x 4 elements. The next slices of the operands are loaded while these are multiplied.

#define SIDE (64 * BLOCKS)
#define OWN (4 * BLOCKS)
#define DEPTH (16 / BLOCKS)
#define LOADS (SIDE * DEPTH / 256)
// The row or column of a work-item's element k, within the tile.
#define PLACE(lane, k) ((k) / 4 * 64 + (lane) * 4 + (k) % 4)
// Load k of a work-item: neighbours follow the axis along which the operand runs through memory.
#define ACROSS(is_deep, k) ((is_deep) ? ((k) * 256 + item) / DEPTH : ((k) * 256 + item) % SIDE)
#define ALONG_DEPTH(is_deep, k) ((is_deep) ? ((k) * 256 + item) % DEPTH : ((k) * 256 + item) / SIDE)

KERNEL(256) NAME(GLOBAL T *RESTRICT c, GLOBAL const T *RESTRICT a, GLOBAL const T *RESTRICT b, const Args args) {
    LOCAL T __attribute__((aligned(16))) lefts[DEPTH][SIDE + 4];
    LOCAL T __attribute__((aligned(16))) rights[DEPTH][SIDE + 4];
    const u32 item = ITEM, x = item % 16, y = item / 16;
    const count group = GROUP, rows = args.rows, columns = args.columns, depth = args.depth;
    const count across = (columns + SIDE - 1) / SIDE, down = (rows + SIDE - 1) / SIDE;
    const count left = group % across * SIDE, top = group / across % down * SIDE, matrix = group / across / down;

    // Beyond the edges it reads the last row or column again, for results that are not stored.
    count a_at[LOADS], b_at[LOADS];
#pragma unroll
    for (u32 k = 0; k < LOADS; k++) {
        a_at[k] = args.a_offset + matrix * args.a_matrix + min(top + ACROSS(A_IS_DEEP, k), rows - 1) * args.a_row;
        b_at[k] = args.b_offset + matrix * args.b_matrix + min(left + ACROSS(B_IS_DEEP, k), columns - 1) * args.b_column;
        a_at[k] += ALONG_DEPTH(A_IS_DEEP, k) * args.a_column;
        b_at[k] += ALONG_DEPTH(B_IS_DEEP, k) * args.b_row;
    }
    T sums[OWN][OWN], next_a[LOADS], next_b[LOADS];
#pragma unroll
    for (u32 k = 0; k < OWN * OWN; k++) sums[k / OWN][k % OWN] = real(0);

#define FETCH(first)                                                                       \
    _Pragma("unroll") for (u32 k = 0; k < LOADS; k++) {                                    \
        next_a[k] = (first) + ALONG_DEPTH(A_IS_DEEP, k) < depth ? a[a_at[k]] : real(0);    \
        next_b[k] = (first) + ALONG_DEPTH(B_IS_DEEP, k) < depth ? b[b_at[k]] : real(0);    \
        a_at[k] += DEPTH * (count)args.a_column;                                           \
        b_at[k] += DEPTH * (count)args.b_row;                                              \
    }

    FETCH(0)
    for (count first = 0; first < depth; first += DEPTH) {
#pragma unroll
        for (u32 k = 0; k < LOADS; k++) {
            lefts[ALONG_DEPTH(A_IS_DEEP, k)][ACROSS(A_IS_DEEP, k)] = next_a[k];
            rights[ALONG_DEPTH(B_IS_DEEP, k)][ACROSS(B_IS_DEEP, k)] = next_b[k];
        }
        BARRIER;
        FETCH(first + DEPTH)
#pragma unroll
        for (u32 step = 0; step < DEPTH; step++) {
            T column[OWN], row[OWN];
#pragma unroll
            for (u32 k = 0; k < OWN; k++) column[k] = lefts[step][PLACE(y, k)], row[k] = rights[step][PLACE(x, k)];
#pragma unroll
            for (u32 k = 0; k < OWN * OWN; k++) {
                sums[k / OWN][k % OWN] = times_plus(column[k / OWN], row[k % OWN], sums[k / OWN][k % OWN]);
            }
        }
        BARRIER;
    }
#pragma unroll
    for (u32 k = 0; k < OWN * OWN; k++) {
        const count row = top + PLACE(y, k / OWN), column = left + PLACE(x, k % OWN);
        if (row < rows && column < columns) c[(matrix * rows + row) * columns + column] = sums[k / OWN][k % OWN];
    }
}
