// Scans the middle axis of [outer, len, inner] in chunks, one a work-item. With TOTALS it gives only each chunk's
// fold. With CARRIES it starts from the scan of those.
KERNEL(ITEMS) NAME(GLOBAL T *RESTRICT output, GLOBAL const T *RESTRICT input, GLOBAL const T *RESTRICT carries, const Args args) {
    const count number = (count)GROUP * ITEMS + ITEM, inner = args.inner, chunks = args.chunks;
    if (number >= args.items) return;
    const count chunk = number / inner % chunks, first = chunk * args.chunk, rest = args.len - first;
    const count len = rest < args.chunk ? rest : args.chunk;
    const count start = (number / inner / chunks * args.len + first) * inner + number % inner;
    const bool is_carried = CARRIES && chunk > 0;
    const T carry = is_carried ? carries[number - inner] : IDENTITY;
    T sum = IDENTITY;
#pragma unroll 8
    for (count k = 0; k < len; k++) {
        const T element = input[start + k * inner];
        sum = k == 0 ? element : combine(sum, element);
        if (!TOTALS) output[start + k * inner] = is_carried ? combine(carry, sum) : sum;
    }
    if (TOTALS) output[number] = sum;
}
