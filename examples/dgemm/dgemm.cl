// c = alpha · a · b + beta · c, for a of m × k and b of k × n. A group is TILE × TILE, and passes both through local memory.

#pragma OPENCL EXTENSION cl_khr_fp64 : enable

kernel void dgemm(global const double *a, global const double *b, global double *c, long m, long n, long k,
                  double alpha, double beta) {
    local double from_a[TILE][TILE], from_b[TILE][TILE];
    const long x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);
    double sum = 0;
    for (long first = 0; first < k; first += TILE) {
        from_a[y][x] = row < m && first + x < k ? a[row * k + first + x] : 0;
        from_b[y][x] = first + y < k && column < n ? b[(first + y) * n + column] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int inner = 0; inner < TILE; inner++) sum += from_a[y][inner] * from_b[inner][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (row < m && column < n) c[row * n + column] = alpha * sum + beta * c[row * n + column];
}
