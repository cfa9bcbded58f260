// The pass of `sort_scatter.h`, for groups of 256 on NVIDIA's GPUs. A warp ranks its keys by the whole digit at once.

#define WARPS (ITEMS / 32)

CROWDED_KERNEL(ITEMS, 3) NAME(MOVED_BUFFERS, const Args args) {
    LOCAL KEY tile[TILE];
    LOCAL u16 tile_origins[POSITIONS ? TILE : 1];
    // Each warp's count of each digit, and later where in the tile those keys start.
    LOCAL u16 counters[WARPS][256];
    LOCAL u32 totals[WARPS];
    LOCAL count bases[256];
    const u32 item = ITEM, warp = item / 32, lane = item % 32, shift = args.shift;
    FIND_TILE;
    const u32 first = warp * 32 * PER_ITEM + lane;

    KEY keys[PER_ITEM];
    load_keys(keys, input + start, len, first, 32);
    const count base = DIGIT_START(item);
#pragma unroll
    for (u32 k = 0; k < 8; k++) counters[warp][32 * k + lane] = 0;

    // A mark is a digit, and above it the number of the warp's earlier keys with that.
    u32 marks[PER_ITEM];
#pragma unroll
    for (u32 k = 0; k < PER_ITEM; k++) {
        const u32 digit = DIGIT(keys[k], shift);
        const u32 alike = lanes_alike(digit, 8);
        WARP_BARRIER;
        const u32 rank = counters[warp][digit] + count_ones(alike & ((1u << lane) - 1));
        WARP_BARRIER;
        if (alike >> lane == 1) counters[warp][digit] = rank + 1;
        marks[k] = digit + 256 * rank;
    }
    BARRIER;

    // Each work-item sees to one digit.
    u32 befores[WARPS], total = 0;
#pragma unroll
    for (u32 k = 0; k < WARPS; k++) befores[k] = total, total += counters[k][item];
    const u32 through = sum_through_lane(total);
    if (lane == 31) totals[warp] = through;
    BARRIER;
    u32 before = through - total;
#pragma unroll
    for (u32 k = 0; k < WARPS; k++) before += k < warp ? totals[k] : 0;
#pragma unroll
    for (u32 k = 0; k < WARPS; k++) counters[k][item] = before + befores[k];
    bases[item] = base - before;
    BARRIER;
#pragma unroll
    for (u32 k = 0; k < PER_ITEM; k++) {
        const u32 rank = counters[warp][marks[k] % 256] + marks[k] / 256;
        tile[rank] = keys[k];
        if (POSITIONS) tile_origins[rank] = first + 32 * k;
    }
    BARRIER;
#pragma unroll
    for (u32 k = 0; k < PER_ITEM; k++) {
        const u32 at = k * ITEMS + item;
        const KEY key = tile[at];
        const count target = bases[DIGIT(key, shift)] + at;
        if (at < len) output[target] = key;
        if (at < len) MOVE_POSITION(target, tile_origins[at]);
    }
}
