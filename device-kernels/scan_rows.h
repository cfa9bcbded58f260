// Scans rows in tiles, one a group. With TOTALS it gives only each tile's fold. With CARRIES it starts from the scan
// of those. With BOARD, on CUDA, the groups pass those to one another within the launch.

#define TILE (ITEMS * PER_ITEM)

#if BOARD
#define WORDS ((sizeof(T) + 3) / 4)
union Words {
    T value;
    u32 words[WORDS];
};

// Each word of a notice has a flag of its own, so that no fence is needed.
FUNCTION void post(volatile u64 *notice, T value) {
    Words own = {};
    own.value = value;
    for (u32 k = 0; k < WORDS; k++) notice[k] = 1ull << 32 | own.words[k];
}

FUNCTION T await_notice(const volatile u64 *notice) {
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

// The fold of the tiles before one, in lane 0 of a warp. Level l of the board has the fold of each run of 32^l tiles,
// which the run's last tile posts. Unlike with a look-back that takes whatever has arrived, the order is fixed.
// Groups start in the order of their numbers, so none waits for one that cannot run.
FUNCTION T look_back(u64 *board, count tiles, count place, T total) {
    const u32 lane = threadIdx.x;
    T before = IDENTITY;
    if (lane == 0) post(board + place * WORDS, total);
    for (bool ends_run = true; place > 0; board += tiles * WORDS, tiles /= 32, place /= 32) {
        const u32 digit = place % 32;
        Words sum;
        sum.value = lane < digit ? await_notice(board + (place - digit + lane) * WORDS) : IDENTITY;
        for (u32 reach = 1; reach < 32; reach *= 2) {
            Words other;
            for (u32 k = 0; k < WORDS; k++) other.words[k] = __shfl_down_sync(~0u, sum.words[k], reach);
            sum.value = combine(sum.value, other.value);
        }
        before = combine(sum.value, before);
        ends_run &= digit == 31;
        if (ends_run && lane == 0) post(board + (tiles + place / 32) * WORDS, combine(before, total));
    }
    return before;
}
#endif

KERNEL(ITEMS) NAME(GLOBAL T *RESTRICT output, GLOBAL const T *RESTRICT input, GLOBAL T *carries, const Args args) {
    // PER_ITEM is odd, so the work-items' runs start in different banks.
    LOCAL T tile[TILE], slots[SCAN_SLOTS];
    const u32 item = ITEM;
    const count group = GROUP, tiles = args.tiles, row = group / tiles, place = group % tiles;
    const count start = row * args.len + place * TILE, rest = args.len - place * TILE;
    const u32 len = rest < TILE ? rest : TILE;
    T own[PER_ITEM];
#pragma unroll
    for (u32 k = 0; k < PER_ITEM; k++) own[k] = input[start + min(k * ITEMS + item, len - 1)];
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
    if (item < 32) {
        const T before = look_back((u64 *)carries + row * 2 * tiles * WORDS, tiles, place, TOTAL(slots));
        __syncwarp();
        if (item == 0) TOTAL(slots) = before;
    }
    BARRIER;
    const T carry = TOTAL(slots);
#else
    const T carry = CARRIES && place > 0 ? carries[group - 1] : IDENTITY;
#endif
    slots[item + item / 16] = combine(carry, BEFORE(slots, item));
    BARRIER;
#pragma unroll
    for (u32 k = 0; k < PER_ITEM; k++) {
        const u32 at = k * ITEMS + item, owner = at / PER_ITEM;
        if (at < len) output[start + at] = combine(slots[owner + owner / 16], tile[at]);
    }
#endif
}
