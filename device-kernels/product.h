// A batch of matrix products into results whose rows have no gaps. A group of DOWN x ACROSS work-items takes a tile, and each of them
// OWN x OWN of its elements. The next slices of the operands, DEPTH deep, are loaded while these are multiplied.
// A group may have several such LAYERS of work-items. Each then takes TALL steps of a slice, and their sums are added at the end.

#define OWN (4 * BLOCKS)
#define TALL (DOWN * OWN)
#define WIDE (ACROSS * OWN)
#define A_LOADS (TALL * DEPTH / ITEMS)
#define B_LOADS (WIDE * DEPTH / ITEMS)
#define LOADS (A_LOADS > B_LOADS ? A_LOADS : B_LOADS)
// Load k of a work-item: neighbours follow the axis along which the operand runs through memory.
#define ON_SIDE(is_deep, side, k) ((is_deep) ? ((k) * ITEMS + item) / DEPTH : ((k) * ITEMS + item) % (side))
#define IN_DEPTH(is_deep, side, k) ((is_deep) ? ((k) * ITEMS + item) % DEPTH : ((k) * ITEMS + item) / (side))
#define A_ROW(k) ON_SIDE(A_IS_DEEP, TALL, k)
#define A_STEP(k) IN_DEPTH(A_IS_DEEP, TALL, k)
#define B_COLUMN(k) ON_SIDE(B_IS_DEEP, WIDE, k)
#define B_STEP(k) IN_DEPTH(B_IS_DEEP, WIDE, k)

typedef T Lefts[DEPTH][TALL + 4];
typedef T Rights[DEPTH][WIDE + 4];

// ROW and COLUMN place a work-item's sums in the tile. `take` loads its factors of one STEP of the depth, and `multiply` adds their products.
#if TENSOR_CORES
// A warp has a half of the rows and a quarter of the columns, and multiplies 16 x 4 by 4 x 8 in one instruction.
#define ROW(k) (item / 128 * (TALL / 2) + (k) * 8 + item % 32 / 4)
#define FIRST_COLUMN(k) (item / 32 % 4 * (WIDE / 4) + (k) / 2 * 8)
#define COLUMN(k) (FIRST_COLUMN(k) + item % 4 * 2 + (k) % 2)
#define STEP 4
#define SLICES 2
// The compiler would put a plain load off until its value is needed, and the tensor cores would wait for it.
#define LOAD(to, from, exists, CHANGE)                                                                                         \
    PTX("{ .reg .pred p; setp.ne.u32 p, %2, 0; mov.f64 %0, 0d0000000000000000; @p ld.global.nc.L2::256B.f64 %0, [%1]; }" \
        : "=d"(to) : "l"(from), "r"((u32)(exists)))

FUNCTION void take(T *column, T *row, LOCAL_POINTER Lefts lefts, LOCAL_POINTER Rights rights, const u32 step, const u32 item) {
#pragma unroll
    for (u32 k = 0; k < OWN; k++) column[k] = lefts[step + item % 4][ROW(k)];
#pragma unroll
    for (u32 k = 0; k < OWN; k += 2) row[k] = rights[step + item % 4][FIRST_COLUMN(k) + item % 32 / 4];
}

FUNCTION void multiply(T sums[OWN][OWN], const T *column, const T *row) {
#pragma unroll
    for (u32 k = 0; k < OWN * OWN / 4; k++) {
        const u32 i = k / (OWN / 2) * 2, j = k % (OWN / 2) * 2;
        PTX("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+d"(sums[i][j]), "+d"(sums[i][j + 1]), "+d"(sums[i + 1][j]), "+d"(sums[i + 1][j + 1])
            : "d"(column[i]), "d"(column[i + 1]), "d"(row[j]));
    }
}
#else
// A work-item has BLOCKS x BLOCKS squares of 4 x 4.
#define LAYER (LAYERS == 1 ? 0 : item / (DOWN * ACROSS))
#define ROW(k) ((k) / 4 * (4 * DOWN) + (item / ACROSS - LAYER * DOWN) * 4 + (k) % 4)
#define COLUMN(k) ((k) / 4 * (4 * ACROSS) + item % ACROSS * 4 + (k) % 4)
#define STEP 1
#define SLICES 1
#define LOAD(to, from, exists, CHANGE) to = (exists) ? CHANGE(*(from)) : real(0)

FUNCTION void take(T *column, T *row, LOCAL_POINTER Lefts lefts, LOCAL_POINTER Rights rights, const u32 step, const u32 item) {
#pragma unroll
    for (u32 k = 0; k < OWN; k++) column[k] = lefts[step][ROW(k)], row[k] = rights[step][COLUMN(k)];
}

FUNCTION void multiply(T sums[OWN][OWN], const T *column, const T *row) {
#pragma unroll
    for (u32 k = 0; k < OWN * OWN; k++) {
        sums[k / OWN][k % OWN] = times_plus(column[k / OWN], row[k % OWN], sums[k / OWN][k % OWN]);
    }
}
#endif

KERNEL(ITEMS) NAME(GLOBAL T *RESTRICT c, GLOBAL const T *RESTRICT a, GLOBAL const T *RESTRICT b, const Args args) {
    LOCAL Lefts lefts[SLICES] __attribute__((aligned(16)));
    LOCAL Rights rights[SLICES] __attribute__((aligned(16)));
    const u32 item = ITEM;
    const count group = GROUP, rows = args.rows, columns = args.columns, depth = args.depth;
    const count across = (columns + WIDE - 1) / WIDE, down = (rows + TALL - 1) / TALL;
    const count left = group % across * WIDE, top = group / across % down * TALL, matrix = group / across / down;

    // Beyond the edges it reads the last row or column again, for results that are not stored.
    count a_at[LOADS], b_at[LOADS];
#pragma unroll
    for (u32 k = 0; k < LOADS; k++) {
        a_at[k] = args.a_offset + matrix * args.a_matrix + min(top + A_ROW(k), rows - 1) * args.a_row;
        b_at[k] = args.b_offset + matrix * args.b_matrix + min(left + B_COLUMN(k), columns - 1) * args.b_column;
        a_at[k] += A_STEP(k) * args.a_column;
        b_at[k] += B_STEP(k) * args.b_row;
    }
    T sums[OWN][OWN], next_a[LOADS], next_b[LOADS];
#pragma unroll
    for (u32 k = 0; k < OWN * OWN; k++) sums[k / OWN][k % OWN] = real(0);

#define FETCH(first)                                                                       \
    _Pragma("unroll") for (u32 k = 0; k < LOADS; k++) {                                    \
        if (k < A_LOADS) LOAD(next_a[k], a + a_at[k], (first) + A_STEP(k) < depth, LEFT);  \
        if (k < B_LOADS) LOAD(next_b[k], b + b_at[k], (first) + B_STEP(k) < depth, RIGHT); \
        a_at[k] += DEPTH * (count)args.a_column;                                           \
        b_at[k] += DEPTH * (count)args.b_row;                                              \
    }
#define STORE(slice)                                                        \
    _Pragma("unroll") for (u32 k = 0; k < LOADS; k++) {                     \
        if (k < A_LOADS) lefts[slice][A_STEP(k)][A_ROW(k)] = next_a[k];     \
        if (k < B_LOADS) rights[slice][B_STEP(k)][B_COLUMN(k)] = next_b[k]; \
    }

    T column[SLICES][OWN], row[SLICES][OWN];
    FETCH(0)
#if TENSOR_CORES
#if DEPTH % (2 * STEP) != 0
#error "a slice must have an even number of steps"
#endif
    // A compute unit holds only one group. So each step's factors are taken while those of the one before are multiplied, even
    // across the barrier, and one slice is stored while the other is read.
    STORE(0)
    FETCH(DEPTH)
    BARRIER;
    take(column[0], row[0], lefts[0], rights[0], 0, item);
    u32 slice = 0;
    for (count first = 0; first < depth; first += DEPTH) {
        STORE(slice ^ 1)
        FETCH(first + 2 * DEPTH)
#pragma unroll
        for (u32 k = 0; k < DEPTH / STEP - 1; k++) {
            take(column[~k & 1], row[~k & 1], lefts[slice], rights[slice], (k + 1) * STEP, item);
            multiply(sums, column[k & 1], row[k & 1]);
        }
        slice ^= 1;
        BARRIER;
        take(column[0], row[0], lefts[slice], rights[slice], 0, item);
        multiply(sums, column[1], row[1]);
    }
#else
    for (count first = 0; first < depth; first += DEPTH) {
        STORE(0)
        BARRIER;
        FETCH(first + DEPTH)
#pragma unroll
        for (u32 step = 0; step < DEPTH / LAYERS; step++) {
            take(column[0], row[0], lefts[0], rights[0], step * LAYERS + LAYER, item);
            multiply(sums, column[0], row[0]);
        }
        BARRIER;
    }
#endif

#define PUT(in_rows, in_columns, sum)                                                        \
    {                                                                                        \
        const count row = top + (in_rows), column = left + (in_columns);                     \
        const count at = args.c_offset + matrix * args.c_matrix + row * args.c_row + column; \
        if (row < rows && column < columns) c[at] = SUBTRACTS ? minus(c[at], sum) : sum;     \
    }
#if LAYERS == 1
#pragma unroll
    for (u32 k = 0; k < OWN * OWN; k++) PUT(ROW(k / OWN), COLUMN(k % OWN), sums[k / OWN][k % OWN])
#else
#pragma unroll
    for (u32 k = 0; k < OWN * OWN; k++) rights[0][LAYER * TALL + ROW(k / OWN)][COLUMN(k % OWN)] = sums[k / OWN][k % OWN];
    BARRIER;
#pragma unroll
    for (u32 first = 0; first < TALL * WIDE; first += ITEMS) {
        const u32 i = (first + item) / WIDE, j = (first + item) % WIDE;
        T sum = rights[0][i][j];
#pragma unroll
        for (u32 layer = 1; layer < LAYERS; layer++) sum = plus(sum, rights[0][layer * TALL + i][j]);
        PUT(i, j, sum)
    }
#endif
}
