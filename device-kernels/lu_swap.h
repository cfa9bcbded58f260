// Makes a panel's `width` swaps of rows, from row `first` on, in all columns. A team takes a column, and each of its
// work-items one end of a swap: it finds the element that belongs there after all of them.

KERNEL(ITEMS) NAME(GLOBAL T *a, GLOBAL const i64 *swaps, const Args args) {
    const u32 first = args.first, width = args.width;
    JOIN_TEAM(job, args.batch * args.len);
    const count matrix = job / (count)args.len, column = job % (count)args.len;
#define PARTNER(k) ((u32)AT(swaps, matrix, first + (k), 0) - 1)
    const u32 to = lane < width ? first + lane : PARTNER(lane % width);
    u32 from = to;
#pragma unroll 4
    for (u32 k = width; k-- > 0;) from = from == first + k ? PARTNER(k) : from == PARTNER(k) ? first + k : from;
    const bool moves = is_busy && lane < 2 * width && from != to;
    const T element = moves ? AT(a, matrix, from, column) : real(0);
    FULL_BARRIER;
    if (moves) AT(a, matrix, to, column) = element;
}
