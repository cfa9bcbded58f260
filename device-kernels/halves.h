// Half floats, as their bits. They round to the nearest, and ties to even.
typedef u16 f16;
typedef u16 bf16;

FUNCTION f32 bf16_to_f32(bf16 x) { return f32_from_bits((u32)x << 16); }
FUNCTION bf16 f32_to_bf16(f32 x) {
    const u32 bits = f32_to_bits(x);
    return x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
