// Scans the middle axis of [outer, len, inner] in chunks, one a work-item. `ops/scan/routine.rs` tells what each pass does.
KERNEL(ITEMS) NAME(GLOBAL T *RESTRICT output, GLOBAL const T *RESTRICT input, GLOBAL T *RESTRICT side, const Args args) {
    const count number = (count)GROUP * ITEMS + ITEM, inner = args.inner, chunks = args.chunks;
    if (number >= args.outer * chunks * inner) return;
    const count outer = number / inner / chunks, chunk = number / inner % chunks, column = number % inner;
    const count first = chunk * args.chunk, rest = args.len - first, len = rest < args.chunk ? rest : args.chunk;
    const count start = (outer * args.len + first) * inner + column;
    T carries[LEVELS + 1], sum = IDENTITY;
#pragma unroll
    for (u32 level = 0; level < LEVELS; level++) carries[level] = carry_at(side, level, outer, chunk, column, args);
    output += args.offset;
#pragma unroll 8
    for (count k = 0; k < len; k++) {
        const T element = input[start + k * inner];
        T carried = sum = k == 0 ? element : combine(sum, element);
#pragma unroll
        for (u32 level = 0; level < LEVELS; level++) carried = combine(carries[level], carried);
        if (!TOTALS) output[start + k * inner] = chunk == 0 ? sum : carried;
    }
    if (TOTALS) output[number] = sum;
    if (RUNS_OF_TOTALS && chunks > 1) side[number] = sum;
}
