// A scan over the ITEMS work-items of a group, of values of T under `combine`, which IDENTITY does not change.

#define RUNS (ITEMS / 16)
#define SCAN_SLOTS (17 * RUNS + RUNS + 1)

// After `scan_group`: the fold of the work-items before one and then of a value, that fold alone, and that of all.
#define CONTINUED(slots, item, value) combine(slots[17 * RUNS + (item) / 16], combine(slots[(item) + (item) / 16], value))
#define BEFORE(slots, item) CONTINUED(slots, item, IDENTITY)
#define TOTAL(slots) slots[SCAN_SLOTS - 1]

FUNCTION T scan_run(LOCAL_POINTER T *run, const u32 len) {
    T sum = IDENTITY;
#pragma unroll
    for (u32 k = 0; k < len; k++) {
        const T next = combine(sum, run[k]);
        run[k] = sum;
        sum = next;
    }
    return sum;
}

// Runs of 16 are padded, so that they start in different banks.
FUNCTION void scan_group(LOCAL_POINTER T *slots, u32 item, T own) {
    slots[item + item / 16] = own;
    BARRIER;
    if (item < RUNS) slots[17 * RUNS + item] = scan_run(slots + 17 * item, 16);
    BARRIER;
    if (item == 0) TOTAL(slots) = scan_run(slots + 17 * RUNS, RUNS);
    BARRIER;
}
