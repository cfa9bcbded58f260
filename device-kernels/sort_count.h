// Counts each digit in each tile of each row, into [row, digit, tile].

#define TILE (ITEMS * PER_ITEM)

KERNEL(ITEMS) NAME(GLOBAL count *RESTRICT counts, GLOBAL const KEY *RESTRICT input, const Args args) {
    LOCAL u32 bins[256];
    const u32 item = ITEM, shift = args.shift;
    const count group = GROUP, tiles = args.tiles, row = group / tiles, place = group % tiles;
    const count start = row * args.len + place * TILE, rest = args.len - place * TILE;
    const u32 len = rest < TILE ? rest : TILE;

    KEY keys[PER_ITEM];
    GLOBAL const KEY *const own = input + start + item;
    if (len == TILE) {
#pragma unroll
        for (u32 k = 0; k < PER_ITEM; k++) keys[k] = own[k * ITEMS];
    } else {
#pragma unroll
        for (u32 k = 0; k < PER_ITEM; k++) keys[k] = k * ITEMS + item < len ? own[k * ITEMS] : LAST_KEY;
    }
    // The last bin starts below zero by the keys that fill up a short tile.
    for (u32 digit = item; digit < 256; digit += ITEMS) bins[digit] = digit == 255 ? len - TILE : 0;
    BARRIER;
#pragma unroll
    for (u32 k = 0; k < PER_ITEM; k++) increment(bins + DIGIT(keys[k], shift));
    BARRIER;
    for (u32 digit = item; digit < 256; digit += ITEMS) counts[(row * 256 + digit) * tiles + place] = bins[digit];
}
