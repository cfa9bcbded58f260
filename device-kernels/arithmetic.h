// Arithmetic on T, which is an unsigned integer, a float, or with IS_COMPLEX a pair of the float REAL.

#if IS_COMPLEX
FUNCTION T pair(REAL re, REAL im) {
    T z;
    z.x = re;
    z.y = im;
    return z;
}
FUNCTION T real(REAL x) { return pair(x, 0); }
FUNCTION T plus(T a, T b) { return pair(a.x + b.x, a.y + b.y); }
FUNCTION T minus(T a, T b) { return pair(a.x - b.x, a.y - b.y); }
FUNCTION T conjugate(T z) { return pair(z.x, -z.y); }
FUNCTION T times(T a, T b) { return pair(fma(a.x, b.x, -a.y * b.y), fma(a.x, b.y, a.y * b.x)); }
FUNCTION T times_plus(T a, T b, T c) { return pair(fma(a.x, b.x, fma(-a.y, b.y, c.x)), fma(a.x, b.y, fma(a.y, b.x, c.y))); }
#define NOTHING pair(-(REAL)0, -(REAL)0)
#elif IS_FLOAT
FUNCTION T real(T x) { return x; }
FUNCTION T plus(T a, T b) { return a + b; }
FUNCTION T minus(T a, T b) { return a - b; }
FUNCTION T conjugate(T x) { return x; }
FUNCTION T times(T a, T b) { return a * b; }
FUNCTION T times_plus(T a, T b, T c) { return fma(a, b, c); }
#define NOTHING (-(T)0)
#else
FUNCTION T real(T x) { return x; }
FUNCTION T plus(T a, T b) { return a + b; }
FUNCTION T minus(T a, T b) { return a - b; }
FUNCTION T conjugate(T x) { return x; }
// A narrow type would be promoted to a signed one, which may overflow.
FUNCTION T times(T a, T b) { return 1u * a * b; }
FUNCTION T times_plus(T a, T b, T c) { return 1u * a * b + c; }
#define NOTHING ((T)0)
#endif
