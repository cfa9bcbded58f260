// c = alpha · a · b + beta · c, for a of m × k and b of k × n. A block is TILE × TILE, and passes both through shared memory.

template <class T>
__global__ void gemm(const T *a, const T *b, T *c, long long m, long long n, long long k, T alpha, T beta) {
    __shared__ T from_a[TILE][TILE], from_b[TILE][TILE];
    const long long x = threadIdx.x, y = threadIdx.y, column = blockIdx.x * TILE + x, row = blockIdx.y * TILE + y;
    T sum = 0;
    for (long long first = 0; first < k; first += TILE) {
        from_a[y][x] = row < m && first + x < k ? a[row * k + first + x] : 0;
        from_b[y][x] = first + y < k && column < n ? b[(first + y) * n + column] : 0;
        __syncthreads();
        for (int inner = 0; inner < TILE; inner++) sum += from_a[y][inner] * from_b[inner][x];
        __syncthreads();
    }
    if (row < m && column < n) c[row * n + column] = alpha * sum + beta * c[row * n + column];
}
