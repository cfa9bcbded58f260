// Copies a library's real results. If it has reported a failure, they become NaN: all, or from the row that `status` counts.

KERNEL(ITEMS) NAME(GLOBAL T *to, GLOBAL const REAL *from, GLOBAL const i32 *status, const Args args) {
    const count own = (count)GROUP * ITEMS + ITEM, matrix = own / (count)args.len, i = own % (count)args.len;
    if (matrix >= args.batch) return;
    const i32 failure = AT(status, matrix, 0, 0);
    const bool is_lost = failure != 0 && (!args.status_is_a_row || (i64)i + 1 >= failure);
    AT(to, matrix, i, 0) = real(is_lost ? NOT_A_NUMBER : AT(from, matrix, i, 0));
}
