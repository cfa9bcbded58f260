// Counts each digit in each tile of each row, into [row, digit, tile].
KERNEL(ITEMS) NAME(GLOBAL count *RESTRICT counts, GLOBAL const KEY *RESTRICT input, const Args args) {
    LOCAL u32 bins[256];
    const u32 item = ITEM, shift = args.shift;
    const count group = GROUP, tiles = args.tiles, row = group / tiles, place = group % tiles;
    const count start = row * args.len + place * (ITEMS * PER_ITEM), rest = args.len - place * (ITEMS * PER_ITEM);
    KEY keys[PER_ITEM];
#pragma unroll
    for (u32 k = 0; k < PER_ITEM; k++) keys[k] = input[start + (k * ITEMS + item < rest ? k * ITEMS + item : 0)];
    for (u32 digit = item; digit < 256; digit += ITEMS) bins[digit] = 0;
    BARRIER;
#pragma unroll
    for (u32 k = 0; k < PER_ITEM; k++) {
        if (k * ITEMS + item < rest) increment(bins + DIGIT(keys[k], shift));
    }
    BARRIER;
    for (u32 digit = item; digit < 256; digit += ITEMS) counts[(row * 256 + digit) * tiles + place] = bins[digit];
}
