// Ends a sparse product: where a tile's first row began in earlier tiles, it adds their carries to that row.
// A group takes SPAN tiles and one block of columns, with a team for each tile. At most one of those rows has more than SPAN carries,
// and all teams share that one.

FUNCTION Pack sum_of_carries(GLOBAL const VECTOR *carries, count packs, count first, count end, const u32 step) {
    Pack sum = no_terms();
#pragma unroll 8
    for (count tile = first; tile < end; tile += step) sum = sum_of(sum, pack_of(carries[tile * packs]));
    return sum;
}

KERNEL(ITEMS) NAME(GLOBAL VECTOR *RESTRICT y, GLOBAL const VECTOR *RESTRICT carries, GLOBAL const i64 *RESTRICT bounds,
                   GLOBAL const i64 *RESTRICT starts, const Args args) {
    LOCAL Pack sums[SUM_SLOTS];
    LOCAL count long_range[2];
    const u32 item = ITEM, team = item / LANES, lane = item % LANES;
    const count packs = args.packs, tiles = args.tiles, spans = (tiles + SPAN - 1) / SPAN;
    const count tile = GROUP % spans * SPAN + team, wanted = GROUP / spans * LANES + lane, pack = min(wanted, packs - 1);
    carries += pack;

    count row = 0, first = tile;
    if (team < SPAN && tile < tiles) {
        row = bounds[2 * tile];
        if (bounds[2 * tile + 2] > row && starts[row] < bounds[2 * tile + 1]) first = (starts[row] + row) / STEP;
    }
    const bool is_long = tile - first > SPAN;
    if (item == 0) long_range[0] = 0, long_range[1] = 0;
    BARRIER;
    if (is_long && lane == 0) long_range[0] = first, long_range[1] = tile;
    BARRIER;
    share_sums(sums, item, sum_of_carries(carries, packs, long_range[0] + team, long_range[1], TEAMS), true);
    if (first < tile && wanted == pack) {
        const Pack sum = is_long ? sum_of_teams(sums + lane, 0, TEAMS, true) : sum_of_carries(carries, packs, first, tile, 1);
        y[row * packs + pack] = sum_of(sum, pack_of(y[row * packs + pack])).whole;
    }
}
