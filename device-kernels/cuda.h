typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef uint2 u32x2;
typedef uint4 u32x4;
typedef ulonglong2 u64x2;
typedef float f32;
typedef float2 c32;
typedef double f64;
typedef double2 c64;
#define KERNEL(items) extern "C" __global__ __launch_bounds__(items) void
// A kernel whose registers must leave room for so many groups on a compute unit.
#define CROWDED_KERNEL(items, groups) extern "C" __global__ __launch_bounds__(items, groups) void
#define FUNCTION static __device__ __forceinline__
#define exp64(x) exp(x)
#define fma32(a, b, c) fmaf(a, b, c)
#define GLOBAL
#define LOCAL __shared__
#define RESTRICT __restrict__
#define GROUP blockIdx.x
#define ITEM threadIdx.x
#define BARRIER __syncthreads()
#define PTX asm volatile
#define high_product(a, b) __umulhi(a, b)
#define ZERO(type) type{}
#define funnel(low, high, bits) __funnelshift_r(low, high, bits)
#define f32_from_bits(x) __uint_as_float(x)
#define f64_from_bits(x) __longlong_as_double((i64)(x))
#define f32_to_bits(x) __float_as_uint(x)
#define f64_to_bits(x) ((u64)__double_as_longlong(x))

FUNCTION f32 f16_to_f32(u16 bits) {
    f32 x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}
FUNCTION u16 f32_to_f16(f32 x) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

#define GROUP_KERNEL(x, y, z) KERNEL(x * y * z)
#define LOCAL_POINTER
#define ALONG(axis, sizes) (axis == 0 ? sizes.x : axis == 1 ? sizes.y : sizes.z)
#define GROUP_ID(axis) ALONG(axis, blockIdx)
#define LOCAL_ID(axis) ALONG(axis, threadIdx)
#define GROUP_COUNT(axis) ALONG(axis, gridDim)
#define FULL_BARRIER __syncthreads()

#define swap_if32(place, old, next) atomicCAS(place, old, next)
#define swap_if64(place, old, next) atomicCAS(place, old, next)
#define increment(place) atomicAdd(place, 1u)
#define add_to(place, value) atomicAdd(place, value)
#define raise_local(place, value) atomicMax(place, value)

// The compiler cannot tell where an address that it has loaded points.
FUNCTION u8 *IN_GLOBAL(u8 *address) {
    __builtin_assume(__isGlobal(address));
    return address;
}

// Whether the other `groups` - 1 have all been here, and their writes can be seen. The counter then wraps to 0.
FUNCTION bool is_last_group(u32 *counter, u32 groups) {
    __syncthreads();
    bool is_last = false;
    if (threadIdx.x == 0) {
        __threadfence();
        is_last = atomicInc(counter, groups - 1) == groups - 1;
        __threadfence();
    }
    return __syncthreads_or(is_last);
}
