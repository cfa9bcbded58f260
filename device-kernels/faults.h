typedef struct {
    u32 site, other_site;
    i64 index;
    u64 items[2];
} Fault;

// Of all the work-items that fail a check, one fills in the launch's record.
FUNCTION void report(GLOBAL Fault *record, u32 site, i64 index) {
    if (site != 0 && swap_if32(&record->site, 0u, site) == 0) record->index = index;
}
