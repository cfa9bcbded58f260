// A batch of matrix products that would leave most of a tile empty. A work-item takes OWN elements of a column.

KERNEL(ITEMS) NAME(GLOBAL T *RESTRICT c, GLOBAL const T *RESTRICT a, GLOBAL const T *RESTRICT b, const Args args) {
    const count own = (count)GROUP * ITEMS + ITEM, rows = args.rows, columns = args.columns, down = (rows + OWN - 1) / OWN;
    const count column = own % columns, top = own / columns % down * OWN, matrix = own / columns / down;
    if (matrix >= args.batch) return;
    count a_at[OWN], b_at = args.b_offset + matrix * args.b_matrix + column * args.b_column;
    T sums[OWN];
#pragma unroll
    for (u32 k = 0; k < OWN; k++) {
        a_at[k] = args.a_offset + matrix * args.a_matrix + min(top + k, rows - 1) * args.a_row;
        sums[k] = real(0);
    }
#pragma unroll 4
    for (u32 step = 0; step < (u32)args.depth; step++) {
        const T right = RIGHT(b[b_at + step * (count)args.b_row]);
#pragma unroll
        for (u32 k = 0; k < OWN; k++) sums[k] = times_plus(LEFT(a[a_at[k] + step * (count)args.a_column]), right, sums[k]);
    }
#pragma unroll
    for (u32 k = 0; k < OWN; k++) {
        const count at = args.c_offset + matrix * args.c_matrix + (top + k) * args.c_row + column;
        if (top + k < rows) c[at] = SUBTRACTS ? minus(c[at], sums[k]) : sums[k];
    }
}
