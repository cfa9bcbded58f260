// Work among the 32 lanes of one of NVIDIA's warps, all of which must take part. Both of its compilers take PTX.

#define WARP_BARRIER PTX("bar.warp.sync 0xffffffff;" ::: "memory")

FUNCTION u32 count_ones(u32 bits) {
    u32 ones;
    PTX("popc.b32 %0, %1;" : "=r"(ones) : "r"(bits));
    return ones;
}

// A bit for each lane that gives true.
FUNCTION u32 lanes_where(bool holds) {
    u32 lanes;
    PTX("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, 0xffffffff; }" : "=r"(lanes) : "r"((u32)holds));
    return lanes;
}

// The first of the lanes that have a bit, or 32 if there is none.
FUNCTION u32 lowest_lane(u32 lanes) { return count_ones(~lanes & (lanes - 1)); }

// The lane counts modulo 32.
FUNCTION u32 word_of_lane(u32 own, u32 lane) {
    PTX("shfl.sync.idx.b32 %0, %0, %1, 31, 0xffffffff;" : "+r"(own) : "r"(lane));
    return own;
}

// A bit for each lane whose number, of so many bits, equals this one's. With `match.any`, a sort takes a third longer.
FUNCTION u32 lanes_alike(u32 number, const u32 bits) {
    u32 alike = ~0u;
#pragma unroll
    for (u32 bit = 1; bit < 1u << bits; bit *= 2) {
        u32 same;
        PTX("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, 0xffffffff; @!p not.b32 %0, %0; }"
            : "=r"(same) : "r"(number & bit));
        alike &= same;
    }
    return alike;
}

// The sum over this lane and those before it.
FUNCTION u32 sum_through_lane(u32 own) {
#pragma unroll
    for (u32 step = 1; step < 32; step *= 2) {
        PTX("{ .reg .pred p; .reg .u32 r; shfl.sync.up.b32 r|p, %0, %1, 0, 0xffffffff; @p add.u32 %0, %0, r; }"
            : "+r"(own) : "r"(step));
    }
    return own;
}
