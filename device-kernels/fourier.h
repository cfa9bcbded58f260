// One pass of a Stockham FFT over rows of `len`: transforms of RADIX points, after passes whose radices multiply to
// `done`. A group takes WIDTH neighbouring transforms, and runs each in local memory, in STAGES of the same kind.
// `roots` has the RADIX-th roots of 1, and then the twiddles of each stage side by side.
// The inverse conjugates on the way in and out.

#define TILE (WIDTH * RADIX)
#define PITCH ((RADIX + RADIX / 16) | 1)
#define AT(transform, point) ((transform) * PITCH + (point) + (point) / 16)
#define ROUNDS(n) (((n) + ITEMS - 1) / ITEMS)

FUNCTION void stage(LOCAL_POINTER T *tile, GLOBAL const T *RESTRICT roots, u32 item, const u32 radix, const u32 done) {
    const u32 span = RADIX / radix;
    T points[ROUNDS(TILE) + 13];
#pragma unroll
    for (u32 round = 0; round < ROUNDS(TILE / radix); round++) {
        const u32 number = min(round * ITEMS + item, TILE / radix - 1), j = number % span;
#pragma unroll
        for (u32 k = 0; k < radix; k++) {
            const T point = tile[AT(number / span, j + k * span)];
            points[round * radix + k] = k == 0 || done == 1 ? point : times(point, roots[RADIX - 1 + k * done + j % done]);
        }
    }
    BARRIER;
#pragma unroll
    for (u32 round = 0; round < ROUNDS(TILE / radix); round++) {
        const u32 number = round * ITEMS + item, j = number % span, first = (j - j % done) * radix + j % done;
        if (number >= TILE / radix) continue;
#define IN(k) points[round * radix + (k)]
#define OUT(k) tile[AT(number / span, first + (k) * done)]
        if (radix == 2) {
            OUT(0) = plus(IN(0), IN(1)), OUT(1) = minus(IN(0), IN(1));
        } else if (radix == 4) {
            const T even = plus(IN(0), IN(2)), odd = plus(IN(1), IN(3)), low = minus(IN(0), IN(2));
            const T high = pair(IN(1).y - IN(3).y, IN(3).x - IN(1).x);
            OUT(0) = plus(even, odd), OUT(1) = plus(low, high), OUT(2) = minus(even, odd), OUT(3) = minus(low, high);
        } else {
#pragma unroll
            for (u32 k = 0; k < radix; k++) {
                T sum = IN(0);
#pragma unroll
                for (u32 n = 1; n < radix; n++) sum = times_plus(IN(n), roots[k * n % radix * span], sum);
                OUT(k) = sum;
            }
        }
    }
    BARRIER;
}

KERNEL(ITEMS) NAME(GLOBAL T *RESTRICT output, GLOBAL const T *RESTRICT input, GLOBAL const T *RESTRICT roots, const Args args) {
    LOCAL T tile[WIDTH * PITCH];
    const u32 item = ITEM;
    const count first = (count)GROUP * WIDTH, transforms = args.transforms, span = args.len / RADIX, done = args.done;
    const REAL sign = args.is_inverse ? -1 : 1;
    // Where a transform's points are far apart, neighbouring work-items take neighbouring transforms.
    const count own = first + item % WIDTH, row = own / span * args.len, j = own % span, phase = j % done;
    const u32 filled = (transforms - first < WIDTH ? transforms - first : WIDTH) * RADIX;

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
        T point = pair(points[round].x, sign * points[round].y);
        if (!IS_FIRST) {
            const REAL half_turns = -2 * ((REAL)(at / WIDTH * phase) / (REAL)(done * RADIX));
            point = times(point, pair(cospi(half_turns), sinpi(half_turns)));
        }
        if (at < TILE) tile[IS_WHOLE ? AT(at / RADIX, at % RADIX) : AT(at % WIDTH, at / WIDTH)] = point;
    }
    BARRIER;
#define STAGE(radix, done) stage(tile, roots, item, radix, done);
    STAGES
#pragma unroll
    for (u32 round = 0; round < ROUNDS(TILE); round++) {
        const u32 at = round * ITEMS + item;
        if (IS_FIRST ? at >= filled : at >= TILE || own >= transforms) continue;
        const T point = tile[IS_FIRST ? AT(at / RADIX, at % RADIX) : AT(at % WIDTH, at / WIDTH)];
        output[IS_FIRST ? first * RADIX + at : row + (j - phase) * RADIX + phase + at / WIDTH * done] = pair(point.x, sign * point.y);
    }
}
