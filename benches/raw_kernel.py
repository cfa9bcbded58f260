"""Times the launch of `cargo bench --bench invoke` through CuPy's RawKernel. Prints a `name value unit` line."""

import statistics
import time

import cupy
import numpy as np

LEN, LAUNCHES, ROUNDS = 256, 5000, 5
SOURCE = """extern "C" __global__ void axpy(float *y, const float *x, float a, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}"""


def main() -> None:
    axpy = cupy.RawKernel(SOURCE, "axpy")
    arguments = (cupy.zeros(LEN, np.float32), cupy.ones(LEN, np.float32), np.float32(1), np.uint32(LEN))
    rounds = []
    for _ in range(1 + ROUNDS):
        start = time.perf_counter()
        for _ in range(LAUNCHES):
            axpy((1,), (LEN,), arguments)
        cupy.cuda.Device().synchronize()
        rounds.append((time.perf_counter() - start) / LAUNCHES)
    print(f"cupy_raw_kernel {statistics.median(rounds[1:]) * 1e6:.2f} µs")


if __name__ == "__main__":
    main()
