// c = alpha · a · b + beta · c, for a of m × k and b of k × n. Every argument arrives as a pointer.

#include <stdint.h>

void dgemm(const double *a, const double *b, double *c, const int64_t *m, const int64_t *n, const int64_t *k,
           const double *alpha, const double *beta) {
    for (int64_t row = 0; row < *m; row++) {
        double *restrict out = c + row * *n;
        for (int64_t column = 0; column < *n; column++) out[column] *= *beta;
        for (int64_t inner = 0; inner < *k; inner++) {
            const double factor = *alpha * a[row * *k + inner], *restrict in = b + inner * *n;
            for (int64_t column = 0; column < *n; column++) out[column] += factor * in[column];
        }
    }
}
