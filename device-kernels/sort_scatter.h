// One stable pass of a radix sort. A group sorts its tile by the digit, four bits at a time, and then writes each
// digit's keys as one run.

#if PER_ITEM >= 16
#error "a work-item's count of a half digit has four bits"
#endif

#define PADDED(k) ((k) + (k) / 32)

KERNEL(ITEMS) NAME(MOVED_BUFFERS, const Args args) {
    // PER_ITEM is odd, so the work-items' runs start in different banks.
    LOCAL KEY tile[TILE];
    LOCAL u16 tile_origins[POSITIONS ? TILE : 1];
    // Word [d % 8, item] has a work-item's count of the half digit d in its half d / 8.
    LOCAL u32 counters[PADDED(8 * ITEMS)], slots[SCAN_SLOTS];
    LOCAL count bases[256];
    const u32 item = ITEM, shift = args.shift;
    FIND_TILE;

    KEY keys[PER_ITEM];
#pragma unroll
    for (u32 k = 0; k < PER_ITEM; k++) keys[k] = input[start + min(k * ITEMS + item, len - 1)];
    for (u32 digit = item; digit < 256; digit += ITEMS) bases[digit] = DIGIT_START(digit);
#pragma unroll
    for (u32 k = 0; k < PER_ITEM; k++) tile[k * ITEMS + item] = k * ITEMS + item < len ? keys[k] : LAST_KEY;

#pragma unroll
    for (u32 part = 0; part < 2; part++) {
        BARRIER;
        // A work-item has fewer than 16 keys, so its sixteen counts fit one word. A mark is a half digit, and above it
        // the number of the work-item's earlier keys with that.
        u64 seen = 0;
        u32 marks[PER_ITEM], origins[PER_ITEM];
#pragma unroll
        for (u32 k = 0; k < PER_ITEM; k++) {
            keys[k] = tile[item * PER_ITEM + k];
            origins[k] = POSITIONS && part == 1 ? tile_origins[item * PER_ITEM + k] : item * PER_ITEM + k;
            const u32 digit = DIGIT(keys[k], shift + 4 * part) & 15;
            marks[k] = digit | ((u32)(seen >> 4 * digit) & 15) << 4;
            seen += (u64)1 << 4 * digit;
        }
#pragma unroll
        for (u32 k = 0; k < 8; k++) {
            counters[PADDED(k * ITEMS + item)] = ((u32)seen >> 4 * k & 15) | ((u32)(seen >> 32) >> 4 * k & 15) << 16;
        }
        BARRIER;
        u32 words[8], sum = 0;
#pragma unroll
        for (u32 k = 0; k < 8; k++) words[k] = sum, sum += counters[PADDED(8 * item) + k];
        scan_group(slots, item, sum);
        const u32 before = BEFORE(slots, item) + (TOTAL(slots) << 16);
#pragma unroll
        for (u32 k = 0; k < 8; k++) counters[PADDED(8 * item) + k] = before + words[k];
        BARRIER;
#pragma unroll
        for (u32 k = 0; k < PER_ITEM; k++) {
            const u32 word = counters[(marks[k] & 7) * PADDED(ITEMS) + PADDED(item)];
            const u32 rank = (marks[k] & 8 ? word >> 16 : word & 0xffff) + (marks[k] >> 4);
            tile[rank] = keys[k];
            if (POSITIONS) tile_origins[rank] = origins[k];
        }
    }

    BARRIER;
    u32 digits[PER_ITEM];
#pragma unroll
    for (u32 k = 0; k < PER_ITEM; k++) {
        const u32 at = k * ITEMS + item;
        keys[k] = tile[at];
        digits[k] = DIGIT(keys[k], shift);
        if (at > 0 && DIGIT(tile[at - 1], shift) != digits[k]) bases[digits[k]] -= at;
    }
    BARRIER;
#pragma unroll
    for (u32 k = 0; k < PER_ITEM; k++) {
        const u32 at = k * ITEMS + item;
        const count target = bases[digits[k]] + at;
        if (at < len) output[target] = keys[k];
        if (at < len) MOVE_POSITION(target, tile_origins[at]);
    }
}
