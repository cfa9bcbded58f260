// Selects by rank a byte at a time, from the most significant: it counts the next digit of the keys that begin as the wanted one does.
// A job is one rank of one row. Without IS_SHARED a group does all of a job.
//
// With it, a launch's groups each count a part of the row into `tallies`, for byte number `counted`. The counts of the bytes before
// that are there already. A last launch, which counts nothing, gives the results.

#define BYTES ((u32)sizeof(KEY))
// The last bin is for whether there is a NaN.
#define BINS 257
#define SHARE (256 / ITEMS)
#define AHEAD 8

KERNEL(ITEMS) NAME(BUFFERS, GLOBAL u32 *tallies, const Args args) {
    LOCAL u32 bins[BINS], slots[SCAN_SLOTS], choice[2];
    const u32 item = ITEM;
    const count parts = args.parts, job = (count)GROUP / parts, row = job / WIDTH, place = job % WIDTH, len = args.len;
    const count start = START(row), first = (count)GROUP % parts * (count)args.share, end = min(first + (count)args.share, len);
    u32 rank = min((count)(HAS_RANKS ? (u64)ranks[row] : args.rank) + place, len - 1), has_nan = 0;
    KEY prefix = 0;
    for (u32 byte = 0; byte < (IS_SHARED ? min((u32)args.counted + 1, BYTES) : BYTES); byte++) {
        const u32 shift = 8 * (BYTES - 1 - byte);
        const bool is_known = IS_SHARED && byte < args.counted;
        GLOBAL u32 *const tally = tallies + (IS_SHARED ? (job * BYTES + byte) * BINS : 0);
        for (u32 bin = item; bin < BINS; bin += ITEMS) bins[bin] = is_known ? tally[bin] : 0;
        BARRIER;
        for (count at = first + item; !is_known && at < end; at += AHEAD * ITEMS) {
            KEY keys[AHEAD];
#pragma unroll
            for (u32 k = 0; k < AHEAD; k++) keys[k] = ordered(input[start + WITHIN(min(at + k * ITEMS, end - 1))]);
#pragma unroll
            for (u32 k = 0; k < AHEAD; k++) {
                if (at + k * ITEMS < end && (KEY)(keys[k] ^ prefix) >> shift < 256) increment(bins + (keys[k] >> shift & 255));
                if (SPREADS_NAN && keys[k] == GREATEST) raise_local(bins + 256, 1u);
            }
        }
        BARRIER;
        for (u32 bin = item; IS_SHARED && !is_known && bin < BINS; bin += ITEMS) {
            if (bins[bin] > 0) add_to(tally + bin, bins[bin]);
        }
        u32 own = 0;
        for (u32 k = 0; k < SHARE; k++) own += bins[item * SHARE + k];
        if (item == 0) choice[0] = choice[1] = 0;
        has_nan |= bins[256];
        scan_group(slots, item, own);
        u32 before = BEFORE(slots, item);
        for (u32 digit = item * SHARE; digit < (item + 1) * SHARE; before += bins[digit++]) {
            if (rank - before < bins[digit] && before <= rank) choice[0] = digit, choice[1] = rank - before;
        }
        BARRIER;
        prefix |= (KEY)choice[0] << shift, rank = choice[1];
    }
    if (item == 0 && (!IS_SHARED || args.counted == BYTES)) output[place * (count)args.rows + row] = unordered(has_nan ? GREATEST : prefix);
}
