// Scans rows in tiles, one a group. `ops/scan/routine.rs` tells what each pass does.
CROWDED_KERNEL(ITEMS, 6) NAME(GLOBAL T *RESTRICT output, GLOBAL const T *RESTRICT input, GLOBAL T *side, const Args args) {
    // PER_ITEM is odd, so the work-items' runs start in different banks.
    LOCAL T tile[TILE], slots[SCAN_SLOTS], carries[LEVELS + 1];
    const u32 item = ITEM;
    const count tiles = args.chunks;
#if BOARD
    LOCAL T runs[LEVELS][32] __attribute__((aligned(16)));
    LOCAL u32 ticket;
    const count group = draw_tile((GLOBAL u64 *)side, input, args.len, tiles, &ticket);
#else
    const count group = GROUP;
#endif
    const count row = group / tiles, place = group % tiles;
    const count start = row * args.len + place * TILE, rest = args.len - place * TILE;
    const u32 len = rest < TILE ? rest : TILE;
    T own[PER_ITEM];
#pragma unroll
    for (u32 k = 0; k < PER_ITEM; k++) own[k] = input[start + min(k * ITEMS + item, len - 1)];
#if !BOARD
    if (item < LEVELS) carries[item] = carry_at(side, item, row, place, 0, args);
#endif
#pragma unroll
    for (u32 k = 0; k < PER_ITEM; k++) tile[k * ITEMS + item] = k * ITEMS + item < len ? own[k] : IDENTITY;
    BARRIER;
    T sum = tile[item * PER_ITEM];
#pragma unroll
    for (u32 k = 1; k < PER_ITEM; k++) {
        sum = combine(sum, tile[item * PER_ITEM + k]);
        if (!TOTALS) tile[item * PER_ITEM + k] = sum;
    }
    scan_group(slots, item, sum);
#if TOTALS
    if (item == 0) output[group] = TOTAL(slots);
#else
#if BOARD
    if (item / 32 < LEVELS) {
        const T carry = look_back((GLOBAL u64 *)side + 1 + row * 2 * tiles * WORDS, tiles, place, TOTAL(slots), runs[item / 32]);
        if (item % 32 == 0) carries[item / 32] = carry;
    }
    BARRIER;
#endif
#pragma unroll
    for (u32 k = 0; k < PER_ITEM; k++) {
        const u32 at = k * ITEMS + item;
        T carried = CONTINUED(slots, at / PER_ITEM, tile[at]);
#pragma unroll
        for (u32 level = 0; level < LEVELS; level++) carried = combine(carries[level], carried);
        if (at < len) output[start + at] = carried;
    }
#endif
}
