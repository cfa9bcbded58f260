// One pass of a Stockham FFT over rows of `len`: transforms of RADIX points, after passes whose radices multiply to
// `done`. A group takes WIDTH neighbouring transforms, and runs each in local memory, in STAGES of the same kind.
// `roots` has the RADIX-th roots of 1, and then the twiddles of each stage side by side.
// The inverse conjugates on the way in and out. With READS_DIRECTLY the first stage loads its own points, and with WRITES_DIRECTLY
// the last one stores them.

#define TILE (WIDTH * RADIX)
// A gap follows each run of points that covers all banks.
#define BANKS (u32)(128 / sizeof(T))
#define PITCH ((RADIX + RADIX / BANKS) | 1)
#define AT(transform, point) ((transform) * PITCH + (point) + (point) / BANKS)
#define ROUNDS(n) (((n) + ITEMS - 1) / ITEMS)
#define CONJUGATED(z) pair((z).x, sign * (z).y)

// A transform of four points that lie `step` apart.
FUNCTION void four(T *results, const T *points, const u32 step) {
    const T even = plus(points[0], points[2 * step]), odd = plus(points[step], points[3 * step]);
    const T low = minus(points[0], points[2 * step]);
    const T high = pair(points[step].y - points[3 * step].y, points[3 * step].x - points[step].x);
    results[0] = plus(even, odd), results[1] = plus(low, high), results[2] = minus(even, odd), results[3] = minus(low, high);
}

FUNCTION void butterfly(T *results, const T *points, GLOBAL const T *roots, const u32 radix) {
    if (radix == 2) {
        results[0] = plus(points[0], points[1]), results[1] = minus(points[0], points[1]);
    } else if (radix == 4) {
        four(results, points, 1);
    } else if (radix == 8) {
        T even[4], odd[4];
        four(even, points, 2), four(odd, points + 1, 2);
        odd[1] = times(odd[1], roots[RADIX / 8]), odd[2] = pair(odd[2].y, -odd[2].x), odd[3] = times(odd[3], roots[3 * (RADIX / 8)]);
#pragma unroll
        for (u32 k = 0; k < 4; k++) results[k] = plus(even[k], odd[k]), results[k + 4] = minus(even[k], odd[k]);
    } else {
#pragma unroll
        for (u32 k = 0; k < radix; k++) {
            results[k] = points[0];
#pragma unroll
            for (u32 n = 1; n < radix; n++) results[k] = times_plus(points[n], roots[k * n % radix * (RADIX / radix)], results[k]);
        }
    }
}

// For a stage that goes to memory, `output` and `input` point to the group's rows, which have `filled` points.
FUNCTION void stage(LOCAL_POINTER T *tile, GLOBAL const T *roots, u32 item, const u32 radix, const u32 done,
                    GLOBAL T *output, GLOBAL const T *input, const u32 filled, const REAL sign) {
    const u32 span = RADIX / radix;
    const bool reads = READS_DIRECTLY && done == 1, writes = WRITES_DIRECTLY && done == span;
    T points[ROUNDS(TILE) + 13];
#pragma unroll
    for (u32 round = 0; round < ROUNDS(TILE / radix); round++) {
        const u32 number = min(round * ITEMS + item, TILE / radix - 1), j = number % span;
        const u32 row = number / span * RADIX < filled ? number / span * RADIX : 0;
#pragma unroll
        for (u32 k = 0; k < radix; k++) {
            const T point = reads ? input[row + j + k * span] : tile[AT(number / span, j + k * span)];
            points[round * radix + k] = reads ? CONJUGATED(point)
                : k == 0 || done == 1 ? point : times(point, roots[RADIX - 1 + k * done + j % done]);
        }
    }
    if (!reads && !writes) BARRIER;
#pragma unroll
    for (u32 round = 0; round < ROUNDS(TILE / radix); round++) {
        const u32 number = round * ITEMS + item, j = number % span, first = (j - j % done) * radix + j % done;
        if (number >= TILE / radix || (writes && number / span * RADIX >= filled)) continue;
        T results[13];
        butterfly(results, points + round * radix, roots, radix);
#pragma unroll
        for (u32 k = 0; k < radix; k++) {
            if (writes) output[number / span * RADIX + first + k * done] = CONJUGATED(results[k]);
            else tile[AT(number / span, first + k * done)] = results[k];
        }
    }
    if (!writes) BARRIER;
}

CROWDED_KERNEL(ITEMS, 3) NAME(GLOBAL T *RESTRICT output, GLOBAL const T *RESTRICT input, GLOBAL const T *RESTRICT roots, const Args args) {
    LOCAL T tile[WIDTH * PITCH];
    const u32 item = ITEM;
    const count first = (count)GROUP * WIDTH, transforms = args.transforms, span = args.len / RADIX, done = args.done;
    const REAL sign = args.is_inverse ? -1 : 1;
    // Where a transform's points are far apart, neighbouring work-items take neighbouring transforms.
    const count own = first + item % WIDTH, row = own / span * args.len, j = own % span, phase = j % done;
    const u32 filled = (transforms - first < WIDTH ? transforms - first : WIDTH) * RADIX;

#if !READS_DIRECTLY
    T points[ROUNDS(TILE)];
#pragma unroll
    for (u32 round = 0; round < ROUNDS(TILE); round++) {
        const u32 at = round * ITEMS + item;
        const bool exists = IS_WHOLE ? at < filled : at < TILE && own < transforms;
        points[round] = input[!exists ? 0 : IS_WHOLE ? first * RADIX + at : row + j + at / WIDTH * span];
    }
#pragma unroll
    for (u32 round = 0; round < ROUNDS(TILE); round++) {
        const u32 at = round * ITEMS + item;
        T point = CONJUGATED(points[round]);
        if (!IS_FIRST) {
            const REAL half_turns = -2 * ((REAL)(at / WIDTH * phase) / (REAL)(done * RADIX));
            point = times(point, pair(cospi(half_turns), sinpi(half_turns)));
        }
        if (at < TILE) tile[IS_WHOLE ? AT(at / RADIX, at % RADIX) : AT(at % WIDTH, at / WIDTH)] = point;
    }
    BARRIER;
#endif
#define STAGE(radix, done) stage(tile, roots, item, radix, done, output + first * RADIX, input + first * RADIX, filled, sign);
    STAGES
#if !WRITES_DIRECTLY
#pragma unroll
    for (u32 round = 0; round < ROUNDS(TILE); round++) {
        const u32 at = round * ITEMS + item;
        if (IS_FIRST ? at >= filled : at >= TILE || own >= transforms) continue;
        const T point = tile[IS_FIRST ? AT(at / RADIX, at % RADIX) : AT(at % WIDTH, at / WIDTH)];
        output[IS_FIRST ? first * RADIX + at : row + (j - phase) * RADIX + phase + at / WIDTH * done] = CONJUGATED(point);
    }
#endif
}
