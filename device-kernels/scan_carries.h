// A chunk's carry at one level: the fold of the totals before its own in its run there. `carries` has each level's
// scanned totals as [outer, count, inner], one level after another.
FUNCTION T carry_at(GLOBAL const T *carries, u32 level, count outer, count place, count column, const Args args) {
    count totals = args.chunks;
    for (u32 lower = 0; lower < level; lower++) {
        carries += args.outer * totals * args.inner;
        totals = (totals + RUN - 1) / RUN;
        place /= RUN;
    }
    return place % RUN == 0 ? IDENTITY : carries[(outer * totals + place - 1) * args.inner + column];
}
