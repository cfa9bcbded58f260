// <offload/complex.h>: Rust's Complex32 and Complex64 for users' kernels, in OpenCL C and in CUDA C++.
// A number's parts are `.x` and `.y`. Each function is named for its type, as in `complex32_mul(a, b)`.

#ifdef __OPENCL_VERSION__
#define OFFLOAD_FUNCTION static inline
#else
#define OFFLOAD_FUNCTION static __device__ inline
#endif

#define OFFLOAD_COMPLEX(C, R)                                                                                      \
    OFFLOAD_FUNCTION C C##_new(R re, R im) { C z; z.x = re; z.y = im; return z; }                                  \
    OFFLOAD_FUNCTION C C##_add(C a, C b) { return C##_new(a.x + b.x, a.y + b.y); }                                 \
    OFFLOAD_FUNCTION C C##_sub(C a, C b) { return C##_new(a.x - b.x, a.y - b.y); }                                 \
    OFFLOAD_FUNCTION C C##_mul(C a, C b) { return C##_new(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }         \
    OFFLOAD_FUNCTION C C##_scale(C a, R k) { return C##_new(a.x * k, a.y * k); }                                   \
    OFFLOAD_FUNCTION C C##_conj(C a) { return C##_new(a.x, -a.y); }                                                \
    OFFLOAD_FUNCTION R C##_norm_sqr(C a) { return a.x * a.x + a.y * a.y; }                                         \
    OFFLOAD_FUNCTION R C##_abs(C a) { return hypot(a.x, a.y); }                                                    \
    OFFLOAD_FUNCTION R C##_arg(C a) { return atan2(a.y, a.x); }                                                    \
    OFFLOAD_FUNCTION C C##_from_polar(R r, R angle) { return C##_new(r * cos(angle), r * sin(angle)); }            \
    OFFLOAD_FUNCTION C C##_exp(C a) { return C##_from_polar(exp(a.x), a.y); }                                      \
    /* The divisor is scaled first, so that its square neither overflows nor underflows. */                        \
    OFFLOAD_FUNCTION C C##_div(C a, C b) {                                                                         \
        const R size = fmax(fabs(b.x), fabs(b.y));                                                                 \
        const C unit = C##_new(b.x / size, b.y / size), top = C##_mul(a, C##_conj(unit));                          \
        return C##_new(top.x / C##_norm_sqr(unit) / size, top.y / C##_norm_sqr(unit) / size);                      \
    }

typedef float2 complex32;
OFFLOAD_COMPLEX(complex32, float)

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#if defined(cl_khr_fp64) || !defined(__OPENCL_VERSION__)
typedef double2 complex64;
OFFLOAD_COMPLEX(complex64, double)
#endif

#undef OFFLOAD_COMPLEX
#undef OFFLOAD_FUNCTION
