// Sorts rows that are padded to `width`, a power of two, with a bitonic network. A group takes SLOTS / width of them.
// Ties are broken by position. With POSITIONS it gives those, and else the keys.
KERNEL(ITEMS) NAME(GLOBAL RESULT *RESTRICT output, GLOBAL const KEY *RESTRICT input, const Args args) {
    LOCAL KEY keys[SLOTS];
    LOCAL u16 origins[SLOTS];
    const u32 item = ITEM, bits = args.bits, width = 1u << bits, len = args.len;
    const count first_row = (count)GROUP * (SLOTS >> bits);
    for (u32 at = item; at < SLOTS; at += ITEMS) {
        const count row = first_row + (at >> bits), column = at & (width - 1);
        keys[at] = row < args.rows && column < len ? ordered(input[row * len + column]) : GREATEST;
        origins[at] = column;
    }
    for (u32 size = 2; size <= width; size *= 2) {
        for (u32 reach = size / 2; reach > 0; reach /= 2) {
            BARRIER;
            for (u32 pair = item; pair < SLOTS / 2; pair += ITEMS) {
                // The first step of a merge mirrors, so that every comparison points the same way.
                const u32 low = 2 * pair - (pair & (reach - 1)), high = low ^ (2 * reach == size ? size - 1 : reach);
                const KEY first = keys[low], second = keys[high];
                const u16 first_origin = origins[low], second_origin = origins[high];
                if (first > second || (first == second && first_origin > second_origin)) {
                    keys[low] = second, origins[low] = second_origin;
                    keys[high] = first, origins[high] = first_origin;
                }
            }
        }
    }
    BARRIER;
    for (u32 at = item; at < SLOTS; at += ITEMS) {
        const count row = first_row + (at >> bits), column = at & (width - 1);
        if (row < args.rows && column < len) output[row * len + column] = POSITIONS ? origins[at] : input[row * len + origins[at]];
    }
}
