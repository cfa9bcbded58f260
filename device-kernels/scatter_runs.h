// One level of a tree that folds terms [outer, len, inner], sorted by their indices, into a target. A work-item takes a chunk of
// one column. A run of one index that lies inside that goes to the target. Its first and last runs may go on in its neighbours, so
// they become two terms of the next level. With HAS_ORDER, nothing has been moved by the sort, and `order` tells where each term is.

#if IS_PUT
#define combine(a, b) (b)
#elif IS_SUM
#define combine plus
#else
// NaN wins, and -0 is below +0.
FUNCTION T combine(T a, T b) {
    const KEY first = ordered(a), second = ordered(b);
    if (INFINITE && (first == GREATEST || second == GREATEST)) return first == GREATEST ? a : b;
    return (first == second ? (a & SIGN) != 0 : first < second) == IS_MIN ? a : b;
}
#endif

#define PLACE(at) (HAS_ORDER ? order[at] : (at))

KERNEL(ITEMS) NAME(GLOBAL T *RESTRICT target, GLOBAL INDEX *RESTRICT next_indices, GLOBAL T *RESTRICT next_terms,
                   GLOBAL const INDEX *RESTRICT indices, GLOBAL const T *RESTRICT terms, GLOBAL const POSITION *RESTRICT order,
                   const Args args) {
    const count own = (count)GROUP * ITEMS + ITEM, len = args.len, inner = args.inner, chunks = (len + CHUNK - 1) / CHUNK;
    const count column = own % inner, chunk = own / inner % chunks, slab = own / inner / chunks, first = chunk * CHUNK;
    if (slab >= args.outer) return;
    const u32 last = min(len - first, (count)CHUNK) - 1;
    GLOBAL T *const elements = target + (i64)(args.offset + slab * args.slab_stride + column * args.column_stride);

    // Places beyond the end repeat the last term.
    INDEX index[CHUNK + 1];
    T sums[CHUNK], old[CHUNK];
#pragma unroll
    for (u32 k = 0; k <= CHUNK; k++) {
        const count place = PLACE(min(first + k, len - 1));
        index[k] = indices[place];
        if (k < CHUNK) sums[k] = terms[(slab * len + place) * inner + column];
    }
#pragma unroll
    for (u32 k = 1; k < CHUNK; k++) {
        sums[k] = k > last ? sums[k - 1] : index[k] == index[k - 1] ? combine(sums[k - 1], sums[k]) : sums[k];
    }
#define ENDS_RUN(k) (index[k] != index[(k) + 1] || first + (k) + 1 == len)
#define IS_DONE(k) (ENDS_RUN(k) && (IS_PUT || chunks == 1 || (index[k] != index[0] && (k) < last)))
#define ELEMENT(k) elements[(i64)index[k] * (i64)args.index_stride]
    // All loads come first, so that none waits for a store.
    T first_run = sums[0];
#pragma unroll
    for (u32 k = 0; k < CHUNK; k++) {
        old[k] = !IS_PUT && IS_DONE(k) ? ELEMENT(k) : sums[k];
        if (index[k] == index[0]) first_run = sums[k];
    }
#pragma unroll
    for (u32 k = 0; k < CHUNK; k++) {
        if (IS_DONE(k)) ELEMENT(k) = combine(old[k], sums[k]);
    }
    if (IS_PUT || chunks == 1) return;
    const count at = (slab * chunks + chunk) * 2 * inner + column;
    next_terms[at] = first_run;
    next_terms[at + inner] = IS_SUM && index[CHUNK - 1] == index[0] ? NOTHING : sums[CHUNK - 1];
    if (slab == 0 && column == 0) next_indices[2 * chunk] = index[0], next_indices[2 * chunk + 1] = index[CHUNK - 1];
}
