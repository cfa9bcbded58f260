// A batch of matrix products into results whose rows have no gaps. A group of SQUARE x SQUARE work-items takes a tile, and each of them
// OWN x OWN of its elements. The next slices of the operands, DEPTH deep, are loaded while these are multiplied.

#define OWN (4 * BLOCKS)
#define SIDE (SQUARE * OWN)
#define LOADS (SIDE * DEPTH / ITEMS)
// Load k of a work-item: neighbours follow the axis along which the operand runs through memory.
#define ACROSS(is_deep, k) ((is_deep) ? ((k) * ITEMS + item) / DEPTH : ((k) * ITEMS + item) % SIDE)
#define ALONG_DEPTH(is_deep, k) ((is_deep) ? ((k) * ITEMS + item) % DEPTH : ((k) * ITEMS + item) / SIDE)

typedef T Slice[DEPTH][SIDE + 4];

// ROW and COLUMN place a work-item's sums in the tile.
#if TENSOR_CORES
// A warp has a half of the rows and a quarter of the columns, and multiplies 16 x 4 by 4 x 8 in one instruction.
#define ROW(k) (item / 128 * (SIDE / 2) + (k) * 8 + item % 32 / 4)
#define FIRST_COLUMN(k) (item / 32 % 4 * (SIDE / 4) + (k) / 2 * 8)
#define COLUMN(k) (FIRST_COLUMN(k) + item % 4 * 2 + (k) % 2)

FUNCTION void multiply(T sums[OWN][OWN], LOCAL_POINTER Slice lefts, LOCAL_POINTER Slice rights, const u32 item) {
#pragma unroll
    for (u32 step = 0; step < DEPTH; step += 4) {
        LOCAL_POINTER const T *left = lefts[step + item % 4], *right = rights[step + item % 4] + item % 32 / 4;
#pragma unroll
        for (u32 k = 0; k < OWN * OWN / 4; k++) {
            const u32 i = k / (OWN / 2) * 2, j = k % (OWN / 2) * 2;
            PTX("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                : "+d"(sums[i][j]), "+d"(sums[i][j + 1]), "+d"(sums[i + 1][j]), "+d"(sums[i + 1][j + 1])
                : "d"(left[ROW(i)]), "d"(left[ROW(i + 1)]), "d"(right[FIRST_COLUMN(j)]));
        }
    }
}
#else
// A work-item has BLOCKS x BLOCKS squares of 4 x 4.
#define ROW(k) ((k) / 4 * (4 * SQUARE) + item / SQUARE * 4 + (k) % 4)
#define COLUMN(k) ((k) / 4 * (4 * SQUARE) + item % SQUARE * 4 + (k) % 4)

FUNCTION void multiply(T sums[OWN][OWN], LOCAL_POINTER Slice lefts, LOCAL_POINTER Slice rights, const u32 item) {
#pragma unroll
    for (u32 step = 0; step < DEPTH; step++) {
        T column[OWN], row[OWN];
#pragma unroll
        for (u32 k = 0; k < OWN; k++) column[k] = lefts[step][ROW(k)], row[k] = rights[step][COLUMN(k)];
#pragma unroll
        for (u32 k = 0; k < OWN * OWN; k++) {
            sums[k / OWN][k % OWN] = times_plus(column[k / OWN], row[k % OWN], sums[k / OWN][k % OWN]);
        }
    }
}
#endif

KERNEL(ITEMS) NAME(GLOBAL T *RESTRICT c, GLOBAL const T *RESTRICT a, GLOBAL const T *RESTRICT b, const Args args) {
    LOCAL Slice lefts __attribute__((aligned(16)));
    LOCAL Slice rights __attribute__((aligned(16)));
    const u32 item = ITEM;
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
        next_a[k] = (first) + ALONG_DEPTH(A_IS_DEEP, k) < depth ? LEFT(a[a_at[k]]) : real(0);  \
        next_b[k] = (first) + ALONG_DEPTH(B_IS_DEEP, k) < depth ? RIGHT(b[b_at[k]]) : real(0); \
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
        multiply(sums, lefts, rights, item);
        BARRIER;
    }
#pragma unroll
    for (u32 k = 0; k < OWN * OWN; k++) {
        const count row = top + ROW(k / OWN), column = left + COLUMN(k % OWN);
        const count at = args.c_offset + matrix * args.c_matrix + row * args.c_row + column;
        if (row < rows && column < columns) c[at] = SUBTRACTS ? minus(c[at], sums[k / OWN][k % OWN]) : sums[k / OWN][k % OWN];
    }
}
