// Counts each digit in each tile of each row, into [row, digit, tile].

KERNEL(ITEMS) NAME(GLOBAL count *RESTRICT counts, GLOBAL const KEY *RESTRICT input, const Args args) {
    LOCAL u32 bins[256];
    const u32 item = ITEM, shift = args.shift;
    FIND_TILE;

    KEY keys[PER_ITEM];
    load_keys(keys, input + start, len, item, ITEMS);
    // The last bin starts below zero by the keys that fill up a short tile.
    for (u32 digit = item; digit < 256; digit += ITEMS) bins[digit] = digit == 255 ? len - TILE : 0;
    BARRIER;
#pragma unroll
    for (u32 k = 0; k < PER_ITEM; k++) increment(bins + DIGIT(keys[k], shift));
    BARRIER;
    for (u32 digit = item; digit < 256; digit += ITEMS) counts[(row * 256 + digit) * tiles + place] = bins[digit];
}
