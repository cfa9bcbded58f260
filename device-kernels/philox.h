// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). Each argument and the result are two words, the first lowest.
FUNCTION u64 philox(u64 counter_low, u64 counter_high, u64 key, bool wants_high) {
    u32 a = (u32)counter_low, b = (u32)(counter_low >> 32), c = (u32)counter_high, d = (u32)(counter_high >> 32);
#pragma unroll
    for (u32 round = 0; round < 10; round++) {
        const u64 first = (u64)a * 0xD2511F53u, second = (u64)c * 0xCD9E8D57u;
        a = (u32)(second >> 32) ^ b ^ ((u32)key + round * 0x9E3779B9u);
        c = (u32)(first >> 32) ^ d ^ ((u32)(key >> 32) + round * 0xBB67AE85u);
        b = (u32)second;
        d = (u32)first;
    }
    return wants_high ? (u64)d << 32 | c : (u64)b << 32 | a;
}
