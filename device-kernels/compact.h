// One group lists the numbers of a short mask's true elements. Their count goes after the room for all of them.
KERNEL(ITEMS) NAME(GLOBAL T *RESTRICT numbers, GLOBAL const u8 *RESTRICT mask, const Args args) {
    LOCAL T slots[SCAN_SLOTS];
    const u32 item = ITEM, len = args.len, share = (len + ITEMS - 1) / ITEMS;
    const u32 from = min(item * share, len), to = min(from + share, len);
    T own = 0;
    for (u32 at = from; at < to; at++) own += mask[at] != 0;
    scan_group(slots, item, own);
    T place = BEFORE(slots, item);
    for (u32 at = from; at < to; at++) {
        if (mask[at] != 0) numbers[place++] = at;
    }
    if (item == 0) numbers[len] = TOTAL(slots);
}
