// Short transforms of any length, which is an argument, so that a loop over lengths compiles once. A group takes `width` rows,
// and runs Stockham's stages on them in local memory. A stage's radix may be any number: each point is a sum of so many.
// `radices` has RADIX_BITS for each stage. The inverse conjugates on the way in and out.

#if IS_REAL
#define INPUT REAL
#define COMPLEX(point) pair(point, 0)
#else
#define INPUT T
#define COMPLEX(point) pair((point).x, sign * (point).y)
#endif

// A long sum is added in runs of so many terms, which keeps its error small.
#define RUN 16

KERNEL(ITEMS) NAME(GLOBAL T *RESTRICT output, GLOBAL const INPUT *RESTRICT input, const Args args) {
    LOCAL T tiles[2][TILE], roots[TILE];
    const u32 item = ITEM, len = args.len, first = GROUP * (u32)args.width, kept = args.kept;
    const u32 rows = min((u32)args.width, (u32)args.transforms - first), points = rows * len;
    const REAL sign = args.is_inverse ? -1 : 1;
    for (u32 k = item; k < len; k += ITEMS) {
        // An angle between -π and π rounds least.
        const REAL half_turns = (REAL)(2 * k > len ? 2 * (i32)(len - k) : -2 * (i32)k) / (REAL)len;
        roots[k] = pair(cospi(half_turns), sinpi(half_turns));
    }
    for (u32 at = item; at < points; at += ITEMS) tiles[0][at] = COMPLEX(input[first * len + at]);
    BARRIER;
    u32 from = 0, done = 1;
    for (u64 radices = args.radices; radices != 0; radices >>= RADIX_BITS, from ^= 1) {
        const u32 radix = radices & ((1 << RADIX_BITS) - 1), period = done * radix, span = len / radix;
        for (u32 at = item; at < points; at += ITEMS) {
            const u32 own = at % len, step = own % period * (len / period);
            const u32 start = at - own + own / period * done + own % done;
            T sum = NOTHING, run = tiles[from][start];
            for (u32 k = 1, root = step; k < radix; k++, root += root + step < len ? step : step - len) {
                if (k % RUN == 0) sum = plus(sum, run), run = NOTHING;
                const T term = tiles[from][start + k * span];
                run = root == 0 ? plus(term, run) : times_plus(term, roots[root], run);
            }
            tiles[from ^ 1][at] = plus(sum, run);
        }
        done = period;
        BARRIER;
    }
    for (u32 at = item; at < rows * kept; at += ITEMS) {
        const u32 own = at % kept;
        const T point = tiles[from][at / kept * len + own];
        output[first * kept + at] = pair(point.x, IS_REAL && (own == 0 || 2 * own == len) ? 0 : sign * point.y);
    }
}
