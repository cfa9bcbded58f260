// What a sparse product's kernels share. An item holds a pack: WIDTH neighbouring columns, which are loaded as one VECTOR.
// A team of LANES items holds a block of columns.

#define TEAMS (ITEMS / LANES)

typedef union {
    VECTOR whole;
    T at[WIDTH];
} Pack;

FUNCTION Pack pack_of(VECTOR whole) {
    Pack pack;
    pack.whole = whole;
    return pack;
}

FUNCTION Pack no_terms() { return pack_of(ZERO(VECTOR)); }

FUNCTION Pack sum_of(Pack a, Pack b) {
#pragma unroll
    for (u32 j = 0; j < WIDTH; j++) a.at[j] = plus(a.at[j], b.at[j]);
    return a;
}

// The teams' sums are followed by the sum of each run of so many, which a long row takes whole.
#define RUN 16
#define SUM_SLOTS (ITEMS + ITEMS / RUN)

FUNCTION void share_sums(LOCAL_POINTER Pack *sums, u32 item, Pack own, const bool with_runs) {
    sums[item] = own;
    BARRIER;
    if (!with_runs || TEAMS < RUN) return;
    if (item < ITEMS / RUN) {
        own = no_terms();
#pragma unroll
        for (u32 k = 0; k < RUN; k++) own = sum_of(own, sums[(item / LANES * RUN + k) * LANES + item % LANES]);
        sums[ITEMS + item] = own;
    }
    BARRIER;
}

// After `share_sums`: the sum of the teams from `team` up to `end`. `sums` begins at the item's lane.
FUNCTION Pack sum_of_teams(LOCAL_POINTER const Pack *sums, u32 team, u32 end, const bool with_runs) {
    Pack sum = no_terms();
    while (team < end) {
        const bool is_run = with_runs && team % RUN == 0 && team + RUN <= end;
        sum = sum_of(sum, sums[(is_run ? TEAMS + team / RUN : team) * LANES]);
        team += is_run ? RUN : 1;
    }
    return sum;
}

// Loads an entry of the matrix. One that is too large for the cache should not push the dense operand out of it.
FUNCTION T load_entry(GLOBAL const u32 *indices, GLOBAL const T *values, u32 at, u32 *index) {
#if IS_STREAMED
    union {
        T value;
        u32 word;
        u64 words[2];
    } both;
    PTX("ld.global.cs.b32 %0, [%1];" : "=r"(*index) : "l"(indices + at));
    if (sizeof(T) == 4) PTX("ld.global.cs.b32 %0, [%1];" : "=r"(both.word) : "l"(values + at));
    if (sizeof(T) == 8) PTX("ld.global.cs.b64 %0, [%1];" : "=l"(both.words[0]) : "l"(values + at));
    if (sizeof(T) == 16) PTX("ld.global.cs.v2.b64 {%0, %1}, [%2];" : "=l"(both.words[0]), "=l"(both.words[1]) : "l"(values + at));
    return both.value;
#else
    *index = indices[at];
    return values[at];
#endif
}

// Where a row starts among the entries of a tile, which begin at `first`. The rows count from the tile's first.
#define START(row) (u32)max(starts[row] - (i64)first, (i64)0)
