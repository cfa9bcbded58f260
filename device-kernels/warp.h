// Work among the 32 lanes of one of NVIDIA's warps, all of which must take part. Both of its compilers take PTX.

#define WARP_BARRIER PTX("bar.warp.sync 0xffffffff;" ::: "memory")

FUNCTION u32 count_ones(u32 bits) {
    u32 ones;
    PTX("popc.b32 %0, %1;" : "=r"(ones) : "r"(bits));
    return ones;
}

// A bit for each lane whose byte equals this one's. With `match.any`, a sort takes a third longer.
FUNCTION u32 lanes_alike(u32 byte) {
    u32 alike = ~0u;
#pragma unroll
    for (u32 bit = 1; bit < 256; bit *= 2) {
        u32 same;
        PTX("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, 0xffffffff; @!p not.b32 %0, %0; }"
            : "=r"(same) : "r"(byte & bit));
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
