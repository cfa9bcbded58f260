// LU with partial pivoting of up to WIDTH columns, in place. A group takes a matrix. Each work-item takes OWN rows, and holds a
// strip of HELD columns of them in its registers. No row moves here: `swaps` tell how they must, and count from `first` + 1.

#define EACH_ROW _Pragma("unroll") for (u32 r = 0; r < OWN; r++)
#define EACH_COLUMN _Pragma("unroll") for (u32 c = 0; c < HELD; c++)
#define ROW (r * ITEMS + item)
#define LOADED_ROW min(ROW, rows - 1)
#define IS_OPEN ((closed[r / 32] >> r % 32 & 1) == 0)
#define CLOSE_IF(condition) (closed[r / 32] |= (u32)(condition) << r % 32)

// The bits of a size, which order as it does. Those of the lower word that a work-item's number takes are too small to matter.
#if IS_DOUBLE
#define UPPER_WORD(size) ((u32)(f64_to_bits(size) >> 32))
#define LOWER_WORD(size) ((u32)f64_to_bits(size) / ITEMS * ITEMS)
#else
#define UPPER_WORD(size) f32_to_bits(size)
#define LOWER_WORD(size) 0
#endif

KERNEL(ITEMS) NAME(GLOBAL T *a, GLOBAL i64 *swaps, const Args args) {
    // The rows that have been chosen, their numbers, and where the swaps before have left them.
    LOCAL T top[WIDTH][WIDTH + HELD + 1];
    LOCAL u32 chosen[WIDTH], partners[WIDTH], best[WIDTH][2];
    const u32 item = ITEM, rows = args.rows, columns = args.columns;
    const count matrix = GROUP;
    // Only a work-item's first row can be displaced by a swap.
    u32 closed[(OWN + 31) / 32] = {0}, place = item;
    EACH_ROW CLOSE_IF(ROW >= rows);
    if (item < WIDTH) best[item][0] = best[item][1] = 0;
    BARRIER;
    for (u32 start = 0; start < columns; start += HELD) {
        const u32 end = min(start + HELD, columns);
        T strip[OWN][HELD];
        // Loads need no branch: what lies beyond the panel, or in a chosen row, is never stored.
        EACH_ROW EACH_COLUMN strip[r][c] = AT(a, matrix, LOADED_ROW, min(start + c, end - 1));
        for (u32 k = 0; k < start; k++) EACH_ROW {
            const T factor = AT(a, matrix, LOADED_ROW, k);
            EACH_COLUMN strip[r][c] = less_product(strip[r][c], factor, top[k][start + c]);
        }
        // The strip moves left by a column at each step, so that all indices of registers are constants.
        for (u32 j = start; j < end; j++) {
            u32 own = OWN;
            REAL largest = 0;
            EACH_ROW if (IS_OPEN && (own == OWN || size_of(strip[r][0]) > largest)) own = r, largest = size_of(strip[r][0]);
            const u32 upper = UPPER_WORD(largest), lower = LOWER_WORD(largest) + ITEMS - 1 - item;
            raise_local(&best[j][0], upper);
            FULL_BARRIER;
            const bool may_win = own < OWN && upper == best[j][0];
            if (may_win) raise_local(&best[j][1], lower);
            BARRIER;
            if (may_win && lower == best[j][1]) {
                chosen[j] = own * ITEMS + item, partners[j] = own == 0 ? place : own * ITEMS + item;
                EACH_ROW CLOSE_IF(r == own);
                // Of a branch for each row, NVIDIA's OpenCL would make an index, and so move the strip out of the registers.
                EACH_COLUMN {
                    T element = strip[0][c];
                    EACH_ROW {
                        const T candidate = strip[r][c];
                        element = r == own ? candidate : element;
                    }
                    top[j][j + c] = element;
                }
            }
            BARRIER;
            place = place == j ? partners[j] : place;
            const T pivot = top[j][j], inverse = over(real(1), pivot);
            if (is_moderate(pivot)) {
                EACH_ROW strip[r][0] = quickly_over(strip[r][0], pivot, inverse);
            } else {
                EACH_ROW strip[r][0] = multiplier(strip[r][0], pivot);
            }
            EACH_ROW {
                const T factor = strip[r][0];
                if (IS_OPEN) AT(a, matrix, ROW, j) = factor;
                EACH_COLUMN strip[r][c] = c + 1 < HELD ? less_product(strip[r][(c + 1) % HELD], factor, top[j][j + c + 1]) : real(0);
            }
        }
        FULL_BARRIER;
        // The rest of the chosen rows: their multipliers, and their part of U beyond the strip.
        for (u32 k = item; k < (end - start) * WIDTH; k += ITEMS) {
            const u32 j = start + k / WIDTH, c = k % WIDTH;
            if (c < j || c >= end) top[j][c] = c < columns ? AT(a, matrix, chosen[j], c) : real(0);
        }
        BARRIER;
        for (u32 j = start; item >= end && item < columns && j < end; j++) {
            T rest = top[j][item];
#pragma unroll 4
            for (u32 k = 0; k < j; k++) rest = less_product(rest, top[j][k], top[k][item]);
            top[j][item] = rest;
        }
        FULL_BARRIER;
    }
    for (u32 k = item; k < columns * WIDTH; k += ITEMS) {
        const u32 j = k / WIDTH, c = k % WIDTH;
        if (c >= j && c < columns) AT(a, matrix, chosen[j], c) = top[j][c];
        if (c == 0) AT(swaps, matrix, j, 0) = args.first + partners[j] + 1;
    }
}
