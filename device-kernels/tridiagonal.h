// Tridiagonal systems, by elimination with partial pivoting. A work-item takes a system: a column of a matrix of the stack.
// Storing the eliminated rows would cost more than reading the bands twice. So the way down keeps one row for each CHUNK,
// and the way back eliminates each chunk but the last again, in registers.
//
// With IS_STAGED each matrix has one column, and a group reads and writes its chunks side by side, through local memory.

// The row that is left after those before it: p x[i] + q x[i + 1] = r.
typedef struct {
    T p, q, r;
} Row;

// Takes in the next row of the system, and leaves in its place the row of the unknown before: x + diagonal x' + above x'' = right.
// Gives the pivot.
FUNCTION T eliminate(Row *left, T below, T *diagonal, T *above, T *right, REAL *terms) {
    const bool swaps = size_of(below) > size_of(left->p);
    const T pivot = swaps ? below : left->p, other = swaps ? left->p : below, inverse = over(real(1), pivot);
    const Row rest = {swaps ? left->q : *diagonal, swaps ? real(0) : *above, swaps ? left->r : *right};
    *diagonal = times(swaps ? *diagonal : left->q, inverse);
    *above = swaps ? times(*above, inverse) : real(0);
    *right = times(swaps ? *right : left->r, inverse);
    left->p = less_product(rest.p, other, *diagonal);
    left->q = less_product(rest.q, other, *above);
    left->r = less_product(rest.r, other, *right);
    *terms = size_of(other) * size_of(*diagonal);
    return pivot;
}

#define EACH_ROW _Pragma("unroll") for (u32 k = 0; k < CHUNK; k++)

#if IS_STAGED
#define STAGED_SYSTEM ((k * ITEMS + item) / CHUNK)
#define FETCH(name, number)                                                                    \
    EACH_ROW tiles[number][STAGED_SYSTEM][item % CHUNK] =                                      \
        AT(name, min(system - item + STAGED_SYSTEM, systems - 1), min(first + item % CHUNK, len - 1), 0)
#define LOAD(name, number) tiles[number][item][k]
#define FETCH_ALL \
    BARRIER; FETCH(below, 0); FETCH(diagonal, 1); FETCH(above, 2); FETCH(right, 3); BARRIER
#else
#define LOAD(name, number) AT(name, matrix, min(first + k, len - 1), column)
#define FETCH_ALL
#endif

// `unfit` gets the number of the first pivot that is 0, not finite or within its rounding error, or else -1.
KERNEL(ITEMS) NAME(GLOBAL T *RESTRICT x, GLOBAL T *RESTRICT unfit, GLOBAL T *RESTRICT kept, GLOBAL const T *RESTRICT below,
                   GLOBAL const T *RESTRICT diagonal, GLOBAL const T *RESTRICT above, GLOBAL const T *RESTRICT right, const Args args) {
#if IS_STAGED
    LOCAL T tiles[4][ITEMS][CHUNK + 1];
#endif
    const u32 item = ITEM;
    const count len = args.len, columns = args.columns, systems = args.batch * columns, system = (count)GROUP * ITEMS + item;
    const bool is_busy = system < systems;
    const count matrix = min(system, systems - 1) / columns, column = min(system, systems - 1) % columns;
    const count last = (len - 1) / CHUNK;
    const REAL noise = f32_from_bits((u32)args.noise);

    Row left = {real(1), real(0), real(0)};
    T next = real(0), after = real(0);
    REAL terms = 0;
    // Counted from 1, as the pivot of a row is known at the next.
    count failure = 0;
#define JUDGE(size, error, number) if (!((size) > (error) && isfinite(size)) && failure == 0) failure = (number)
    for (count step = 0; step <= 2 * last; step++) {
        const count chunk = step < last ? step : 2 * last - step, first = chunk * CHUNK;
        if (is_busy && step < last) AT(kept, chunk, 0, system) = left.p, AT(kept, chunk, 1, system) = left.q, AT(kept, chunk, 2, system) = left.r;
        if (is_busy && step > last) left.p = AT(kept, chunk, 0, system), left.q = AT(kept, chunk, 1, system), left.r = AT(kept, chunk, 2, system);
        T l[CHUNK], d[CHUNK], u[CHUNK], b[CHUNK];
        FETCH_ALL;
        EACH_ROW l[k] = LOAD(below, 0), d[k] = LOAD(diagonal, 1), u[k] = LOAD(above, 2), b[k] = LOAD(right, 3);
        // Beyond the system's ends lie rows of the identity.
        if (first == 0) l[0] = real(0);
        if (step == last) EACH_ROW {
            if (first + k >= len) l[k] = b[k] = real(0), d[k] = real(1);
            if (first + k + 1 >= len) u[k] = real(0);
        }
        EACH_ROW {
            // A pivot from the band below has no error.
            const REAL error = size_of(l[k]) > size_of(left.p) ? 0 : noise * terms;
            const REAL size = size_of(eliminate(&left, l[k], &d[k], &u[k], &b[k], &terms));
            JUDGE(size, error, first + k);
        }
        if (step == last) {
            JUDGE(size_of(left.p), noise * terms, len);
            if (is_busy) AT(unfit, matrix, 0, column) = real((REAL)min(failure, len) - 1);
            next = over(left.r, left.p);
        }
        if (step >= last) EACH_ROW {
            const u32 back = CHUNK - 1 - k;
            const T before = less_product(less_product(b[back], u[back], after), d[back], next);
            b[back] = after = next;
            next = before;
        }
#if IS_STAGED
        if (step >= last) EACH_ROW tiles[3][item][k] = b[k];
        BARRIER;
        if (step >= last) EACH_ROW if (system - item + STAGED_SYSTEM < systems && first + item % CHUNK < len) {
            AT(x, system - item + STAGED_SYSTEM, first + item % CHUNK, 0) = tiles[3][STAGED_SYSTEM][item % CHUNK];
        }
#else
        if (step >= last) EACH_ROW if (is_busy && first + k < len) AT(x, matrix, first + k, column) = b[k];
#endif
    }
}
