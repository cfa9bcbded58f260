// Adds terms [outer, len, inner] into tables [outer, parts, bins, inner]. A group is one of NVIDIA's warps. It takes one part of
// the terms of one column, and a window of 2^BITS bins, which it holds in local memory. So nothing races, and the order is fixed.

#define WINDOW (1u << BITS)
// So many terms of each lane are loaded at once, since few warps fit on a compute unit.
#define AHEAD 16
#define NO_LANE 32

FUNCTION T term_of_lane(T own, u32 lane) {
    union {
        T value;
        u32 words[(sizeof(T) + 3) / 4];
    } both;
    both.value = own;
#pragma unroll
    for (u32 k = 0; k < (sizeof(T) + 3) / 4; k++) both.words[k] = word_of_lane(both.words[k], lane);
    return both.value;
}

KERNEL(ITEMS) NAME(GLOBAL T *RESTRICT tables, GLOBAL const INDEX *RESTRICT indices, GLOBAL const T *RESTRICT terms, const Args args) {
    LOCAL T table[WINDOW];
    const u32 lane = ITEM, bins = args.bins, windows = (bins + WINDOW - 1) / WINDOW;
    const count group = GROUP, inner = args.inner, parts = args.parts, run = args.run;
    const count column = group / windows % inner, part = group / windows / inner % parts, slab = group / windows / inner / parts;
    const u32 lowest = group % windows * WINDOW, len = min(run, (count)args.len - part * run);
    indices += part * run, terms += (slab * args.len + part * run) * inner + column;
    for (u32 bin = lane; bin < WINDOW; bin += 32) table[bin] = NOTHING;

    INDEX next_indices[AHEAD];
    T next_terms[AHEAD];
#define FETCH(first)                                             \
    _Pragma("unroll") for (u32 k = 0; k < AHEAD; k++) {          \
        const u32 at = min((first) + 32 * k + lane, len - 1);    \
        next_indices[k] = indices[at], next_terms[k] = terms[at * inner]; \
    }

    FETCH(0)
    for (u32 first = 0; first < len; first += 32 * AHEAD) {
        u32 own_bins[AHEAD], alike[AHEAD];
        T sums[AHEAD];
#pragma unroll
        for (u32 k = 0; k < AHEAD; k++) {
            own_bins[k] = first + 32 * k + lane < len ? min(next_indices[k] - lowest, WINDOW) : WINDOW;
            sums[k] = next_terms[k];
        }
        FETCH(first + 32 * AHEAD)
#pragma unroll
        for (u32 k = 0; k < AHEAD; k++) alike[k] = lanes_alike(own_bins[k], BITS + 1);
#pragma unroll
        for (u32 k = 0; k < AHEAD; k++) {
            // The lanes of one bin form a list. In each round a lane adds the sum of the one that it points to, and then points beyond that.
            u32 next = lowest_lane(own_bins[k] < WINDOW ? alike[k] & (~1u << lane) : 0);
            while (lanes_where(next != NO_LANE) != 0) {
                const T other = term_of_lane(sums[k], next);
                const u32 beyond = word_of_lane(next, next);
                if (next != NO_LANE) sums[k] = plus(sums[k], other), next = beyond;
            }
            WARP_BARRIER;
            if (own_bins[k] < WINDOW && (alike[k] & ((1u << lane) - 1)) == 0) table[own_bins[k]] = plus(table[own_bins[k]], sums[k]);
        }
    }
    WARP_BARRIER;
    tables += ((slab * parts + part) * bins + lowest) * inner + column;
    for (u32 bin = lane; bin < min(WINDOW, bins - lowest); bin += 32) tables[bin * inner] = table[bin];
}
