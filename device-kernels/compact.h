// Lists the true elements of a mask: their numbers, or with VALUES the elements of an array at those places. A group takes a
// share of the mask, and `ends` has the count through each share. With COUNTS it gives only its share's own count.
// With IS_SHORT one group takes all, and the count goes after the room for all elements.

#define PER_ITEM 16
#define TILE (ITEMS * PER_ITEM)

KERNEL(ITEMS) NAME(GLOBAL RESULT *RESTRICT output, GLOBAL const u8 *RESTRICT mask, GLOBAL const u64 *RESTRICT ends,
                   GLOBAL const RESULT *RESTRICT values, const Args args) {
    LOCAL T slots[SCAN_SLOTS];
    LOCAL u16 listed[COUNTS ? 1 : TILE];
    const u32 item = ITEM;
    const count group = GROUP, start = group * args.share, len = min((count)args.share, (count)args.len - start);
    count done = COUNTS || group == 0 ? 0 : ends[group - 1];
    for (u32 tile = 0; tile < len; tile += TILE) {
        const u32 first = tile + item * PER_ITEM;
        u32 own = 0, bits = 0;
#pragma unroll
        for (u32 k = 0; k < PER_ITEM; k++) {
            const u32 is_true = (mask[start + min(first + k, (u32)len - 1)] != 0) & (first + k < len);
            own += is_true, bits |= is_true << k;
        }
        scan_group(slots, item, own);
        const u32 total = TOTAL(slots);
#if !COUNTS
        // Through local memory, neighbouring work-items write neighbouring results.
        u32 place = BEFORE(slots, item);
        for (u32 k = 0; k < PER_ITEM; k++) {
            if (bits >> k & 1) listed[place++] = item * PER_ITEM + k;
        }
        BARRIER;
        for (u32 at = item; at < total; at += ITEMS) {
            const count number = start + tile + listed[at];
#if VALUES
            output[done + at] = values[number];
#else
            output[done + at] = number;
#endif
        }
#endif
        done += total;
        BARRIER;
    }
#if COUNTS || IS_SHORT
    if (item == 0) output[COUNTS ? group : len] = done;
#endif
}
