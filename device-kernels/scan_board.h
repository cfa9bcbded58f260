// On NVIDIA's GPUs, the groups of one launch pass their tiles' totals to one another. Level l of a row's board has the total of
// each run of 32^l tiles, which the run's last tile posts. Unlike with a look-back that takes whatever has arrived,
// the order of the terms is fixed.

#define WORDS ((sizeof(T) + 3) / 4)
typedef union {
    u32 words[WORDS];
    T value;
} Words;

// Each word of a notice has a flag of its own, so that no fence is needed.
FUNCTION void post(GLOBAL volatile u64 *notice, T value) {
    Words own = {{0}};
    own.value = value;
    for (u32 k = 0; k < WORDS; k++) notice[k] = (u64)1 << 32 | own.words[k];
}

FUNCTION T await_notice(GLOBAL const volatile u64 *notice) {
    Words own;
    for (bool is_whole = false; !is_whole;) {
        is_whole = true;
        for (u32 k = 0; k < WORDS; k++) {
            const u64 word = notice[k];
            own.words[k] = (u32)word;
            is_whole &= word >> 32 != 0;
        }
    }
    return own.value;
}

// A warp folds, one after another, the totals that come before `place` in its run of one level.
// With shuffles in place of local memory, the scan takes a quarter longer.
FUNCTION T fold_run(GLOBAL const u64 *level, count place, LOCAL_POINTER T *totals) {
    const u32 lane = ITEM % 32, digit = place % 32;
    const T own = lane < digit ? await_notice(level + (place - digit + lane) * WORDS) : IDENTITY;
    WARP_BARRIER;
    totals[lane] = own;
    WARP_BARRIER;
    T sum = totals[0];
#pragma unroll
    for (u32 k = 1; k < 31; k++) sum = combine(sum, totals[k]);
    return sum;
}

// Warp l finds a tile's carry at level l. If the tile ends a run there, it posts the run's total a level higher.
// `totals` is room for 32 of the warp's own.
FUNCTION T look_back(GLOBAL u64 *board, count tiles, count place, T total, LOCAL_POINTER T *totals) {
    if (ITEM == 0) post(board + place * WORDS, total);
    const u32 level = ITEM / 32;
    const bool ends_run = (((u64)place + 1) & (((u64)32 << 5 * level) - 1)) == 0;
    T carry;
    for (u32 lower = 0; lower <= level; lower++, board += tiles * WORDS, tiles /= 32, place /= 32) {
        if (lower == level || ends_run) {
            carry = fold_run(board, place, totals);
            total = combine(carry, total);
        }
    }
    if (ends_run && ITEM % 32 == 0) post(board + place * WORDS, total);
    return carry;
}

// The number of a group's tile. Groups may start in any order, so they draw their numbers: then each waits only for
// groups that are running already. Meanwhile it asks the cache for a tile, which some group is about to draw.
FUNCTION count draw_tile(GLOBAL u64 *counter, GLOBAL const T *input, const count len, const count tiles, LOCAL_POINTER u32 *ticket) {
    const count skipped = ITEM * (128 / sizeof(T)), first = (count)GROUP % tiles * TILE + skipped;
    if (skipped < TILE && first < len) PTX("prefetch.global.L2 [%0];" ::"l"(input + GROUP / tiles * len + first));
    if (ITEM == 0) *ticket = increment((GLOBAL u32 *)counter);
    BARRIER;
    return *ticket;
}
