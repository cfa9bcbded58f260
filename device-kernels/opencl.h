#pragma OPENCL FP_CONTRACT OFF
typedef char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;
typedef uint2 u32x2;
typedef uint4 u32x4;
typedef ulong2 u64x2;
typedef float f32;
typedef float2 c32;
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
typedef double2 c64;
#endif
#define KERNEL(items) kernel __attribute__((reqd_work_group_size(items, 1, 1))) void
#define CROWDED_KERNEL(items, groups) KERNEL(items)
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL global
#define LOCAL local
#define RESTRICT restrict
#define GROUP get_group_id(0)
#define ITEM get_local_id(0)
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define PTX __asm__ volatile
#ifdef POCL_DEVICE_ADDRESS_BITS
// PoCL's overflows a little early.
#define exp64(x) (exp((x) > 709.0 ? (x) - 1.0 : (x)) * ((x) > 709.0 ? M_E : 1.0))
// Its `atan2` and `erf` carry corrections far below their arguments, which are lost where subnormals are flushed.
#define FOR_TINY_ARGUMENTS(T, tiny, slope)                                     \
    FUNCTION __attribute__((overloadable)) T scaled_atan2(T y, T x) {          \
        const T scale = fabs(x) < tiny && fabs(y) < tiny ? 1 / tiny : 1;       \
        return fabs(y) * (1 / tiny) < x ? y / x : atan2(y * scale, x * scale); \
    }                                                                          \
    FUNCTION __attribute__((overloadable)) T scaled_erf(T x) { return fabs(x) < tiny ? x * slope : erf(x); }
FOR_TINY_ARGUMENTS(f32, 0x1p-40f, M_2_SQRTPI_F)
#ifdef cl_khr_fp64
FOR_TINY_ARGUMENTS(f64, 0x1p-400, M_2_SQRTPI)
#endif
#undef atan2
#undef erf
#define atan2 scaled_atan2
#define erf scaled_erf
#else
#define exp64(x) exp(x)
#endif
#ifdef EMULATED_FMA
// Mesa's emulation gives -0 for -0 + 0.
#define fma32(a, b, c) ((a) == 0 || (b) == 0 ? (a) * (b) + (c) : fma(a, b, c))
#else
#define fma32(a, b, c) fma(a, b, c)
#endif
#define high_product(a, b) mul_hi(a, b)
#define ZERO(type) (type)(0)
#define funnel(low, high, bits) ((u32)(upsample(high, low) >> (bits)))
#define f32_from_bits(x) as_float(x)
#define f64_from_bits(x) as_double(x)
#define f32_to_bits(x) as_uint(x)
#define f64_to_bits(x) as_ulong(x)

// These need no extension.
FUNCTION f32 f16_to_f32(u16 bits) { return vload_half(0, (private const half *)&bits); }
FUNCTION u16 f32_to_f16(f32 x) {
    u16 bits;
    vstore_half_rte(x, 0, (private half *)&bits);
    return bits;
}

#define GROUP_KERNEL(x, y, z) kernel __attribute__((reqd_work_group_size(x, y, z))) void
#define LOCAL_POINTER local
#define IN_GLOBAL(address) address
#define GROUP_ID(axis) get_group_id(axis)
#define LOCAL_ID(axis) get_local_id(axis)
#define GROUP_COUNT(axis) get_num_groups(axis)
#define FULL_BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif
#define swap_if32(place, old, next) atomic_cmpxchg(place, old, next)
#define swap_if64(place, old, next) atom_cmpxchg(place, old, next)
#define increment(place) atomic_inc(place)
#define add_to(place, value) atomic_add(place, value)
#define raise_local(place, value) atomic_max(place, value)
