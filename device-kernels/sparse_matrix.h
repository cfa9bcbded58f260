// A sparse matrix times a dense one, whose rows have `packs` packs. A group takes one tile and one block of columns.
// Each team sums an equal share of the tile's entries, and writes the rows that end there.

KERNEL(ITEMS) NAME(GLOBAL VECTOR *RESTRICT y, GLOBAL VECTOR *RESTRICT carries, GLOBAL const i64 *RESTRICT bounds,
                   GLOBAL const i64 *RESTRICT starts, GLOBAL const u32 *RESTRICT indices, GLOBAL const T *RESTRICT values,
                   GLOBAL const VECTOR *RESTRICT x, const Args args) {
    // Of each entry: its value, its index, and the row that it ends, counted from 1, or else 0.
    LOCAL T factors[TILE];
    LOCAL u32 sources[TILE];
    LOCAL u16 ended[TILE];
    LOCAL u8 is_empty[TILE];
    LOCAL Pack tails[SUM_SLOTS];
    const count packs = args.packs, tile = GROUP % (count)args.tiles, top = bounds[2 * tile], first = bounds[2 * tile + 1];
    const u32 item = ITEM, team = item / LANES, lane = item % LANES;
    const u32 rows = bounds[2 * tile + 2] - top, len = bounds[2 * tile + 3] - first;
    // Lanes beyond the last column repeat it, and write nothing.
    const count wanted = GROUP / (count)args.tiles * LANES + lane, pack = min(wanted, packs - 1);
    const bool writes = wanted == pack;
    y += top * packs + pack, x += pack, starts += top, indices += first, values += first;

    for (u32 at = item; at < TILE; at += ITEMS) ended[at] = 0;
    BARRIER;
    for (u32 batch = item; batch < TILE && len > 0; batch += SHARE * ITEMS) {
        u32 index[SHARE];
        T value[SHARE];
#pragma unroll
        for (u32 k = 0; k < SHARE; k++) value[k] = load_entry(indices, values, min(batch + k * ITEMS, len - 1), &index[k]);
#pragma unroll
        for (u32 k = 0; k < SHARE; k++) factors[batch + k * ITEMS] = value[k], sources[batch + k * ITEMS] = index[k];
    }
    for (u32 row = item; row < rows; row += ITEMS) {
        const u32 start = START(row), end = START(row + 1);
        if (start < end) ended[end - 1] = row + 1;
        is_empty[row] = start == end;
    }
    BARRIER;
    for (u32 row = team; row < rows; row += TEAMS) {
        if (is_empty[row] && writes) y[row * packs] = ZERO(VECTOR);
    }

    // An odd share starts each team in another bank. The first row that a team ends may have begun in earlier teams, so its sum waits.
    const u32 share = ((len + TEAMS - 1) / TEAMS) | 1, end = min(len, (team + 1) * share);
    u32 head_row = 0;
    Pack sum = no_terms(), head = sum;
    for (u32 batch = team * share; batch < end; batch += SHARE) {
        Pack terms[SHARE];
#pragma unroll
        for (u32 k = 0; k < SHARE; k++) terms[k].whole = x[sources[min(batch + k, end - 1)] * packs];
#pragma unroll
        for (u32 k = 0; k < SHARE; k++) {
            if (batch + k >= end) continue;
            const T factor = factors[batch + k];
            const u32 row = ended[batch + k];
#pragma unroll
            for (u32 j = 0; j < WIDTH; j++) sum.at[j] = times_plus(factor, terms[k].at[j], sum.at[j]);
            if (row == 0) continue;
            if (head_row == 0) head = sum, head_row = row;
            else if (writes) y[(row - 1) * packs] = sum.whole;
            sum = no_terms();
        }
    }
    share_sums(tails, item, sum, HAS_LONG_ROWS);
    if (writes && head_row != 0) {
        y[(head_row - 1) * packs] = sum_of(sum_of_teams(tails + lane, START(head_row - 1) / share, team, HAS_LONG_ROWS), head).whole;
    }
    if (writes && HAS_LONG_ROWS && team == TEAMS - 1) {
        carries[tile * packs + pack] = sum_of_teams(tails + lane, START(rows) / share, TEAMS, true).whole;
    }
}
