#!/usr/bin/env python3
"""Times dense linear algebra in NumPy or CuPy, beside the same calls in benches/linalg.rs, and prints a table.

Neither has tridiagonal solvers for stacks, so those are set beside our copy of as many bytes as they must move.
"""

import argparse
import importlib
import math
import os
import shlex
import statistics
import subprocess
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

TYPES = {"f32": "float32", "f64": "float64", "c128": "complex128"}
# How many arrays a solver reads or writes, where a copy has two.
ARRAYS_MOVED = {"tridiagonal": 5, "constant": 2}
ROUNDS = 5


def shrunk(shape: str, shrink: int) -> list[int]:
    lengths = [int(length) for length in shape.split("x")]
    if len(lengths) == 3:
        return [math.ceil(lengths[0] / shrink), *lengths[1:]]
    return [math.ceil(length / math.isqrt(shrink)) for length in lengths]


def make_step(xp: ModuleType, call: str, dtype: str, shape: list[int]) -> Callable[[], Any]:
    random, rows = xp.random.default_rng(1), shape[-2]

    def normal(lengths: list[int]) -> Any:
        real = random.standard_normal(lengths)
        return (real + 1j * random.standard_normal(lengths) if dtype == "complex128" else real).astype(dtype)

    a = normal(shape)
    if call in ("cholesky", "eigh"):
        a = a @ a.swapaxes(-1, -2) + xp.eye(rows, dtype=dtype)
    elif call in ("solve", "solve150", "inv"):
        a = a + xp.eye(rows, dtype=dtype)[::-1] * (4 + 2 * math.sqrt(rows))
    b = normal(shape if call == "matmul" else [*shape[:-1], 150 if call == "solve150" else 1])
    steps: dict[str, Callable[[], Any]] = {
        "solve": lambda: xp.linalg.solve(a, b),
        "solve150": lambda: xp.linalg.solve(a, b),
        "lstsq": lambda: xp.linalg.lstsq(a, b, rcond=None),
        "svd": lambda: xp.linalg.svd(a, full_matrices=False),
        "matmul": lambda: a @ b,
        "copy": a.copy,
    }
    return steps.get(call, lambda: getattr(xp.linalg, call)(a))


def measure(xp: ModuleType, step: Callable[[], Any]) -> float:
    """Microseconds, by the method of linalg.rs: the median of five rounds of 10 ms, or the better of two long calls."""

    def seconds(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            step()
        if xp.__name__ == "cupy":
            xp.cuda.Device().synchronize()
        return (time.perf_counter() - start) / steps

    seconds(1)
    once = seconds(1)
    if once > 0.1:
        return 1e6 * min(once, seconds(1))
    return 1e6 * statistics.median(seconds(math.ceil(0.01 / once)) for _ in range(ROUNDS))


def ours(command: list[str], device: str, shrink: int) -> dict[str, float]:
    """A device that ends in `-own` uses none of its maker's libraries."""
    settings = {"OFFLOAD_DEVICE": device.removesuffix("-own"), "SHRINK": str(shrink)}
    if device.endswith("-own"):
        settings["OFFLOAD_VENDOR_LIBRARIES"] = "0"
    output = subprocess.check_output(command, env={**os.environ, **settings}, text=True)
    return {name: float(value) for name, value in map(str.split, output.splitlines())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of the cases to time")
    parser.add_argument("--peer", choices=["numpy", "cupy"], default="cupy")
    parser.add_argument("--devices", default="cuda,cuda-own,opencl", help="as for OFFLOAD_DEVICE, with commas between")
    parser.add_argument("--shrink", type=int, default=1, help="divides the number of elements")
    parser.add_argument("--command", default="cargo bench --quiet --bench linalg --", help="what runs ours")
    options = parser.parse_args()
    xp, devices = importlib.import_module(options.peer), options.devices.split(",")
    command = shlex.split(options.command)
    results = [ours([*command, *options.names], device, options.shrink) for device in devices]
    print(f"| case | {options.peer}, µs | " + " | ".join(f"{device}, µs | speed-up" for device in devices) + " |")
    print("|---|--:|" + "--:|--:|" * len(devices))
    stacks: dict[str, list[list[float]]] = {}
    for name in results[0]:
        call, dtype, shape = name.split("_")
        if arrays := ARRAYS_MOVED.get(call[:-1]):
            [copy] = ours([*command, f"copy_{dtype}"], devices[0], options.shrink).values()
            theirs = copy * arrays / 2
        else:
            theirs = measure(xp, make_step(xp, call, TYPES[dtype], shrunk(shape, options.shrink)))
        cells = " | ".join(f"{own[name]:.0f} | {theirs / own[name]:.2f}" for own in results)
        print(f"| {name} | {theirs:.0f} | {cells} |", flush=True)
        if shape.count("x") == 2:
            stacks.setdefault(f"{dtype}_{shape}", []).append([theirs / own[name] for own in results])
    for name, rows in stacks.items():
        means = " | ".join(f"| {statistics.geometric_mean(column):.2f}" for column in zip(*rows))
        print(f"| geometric mean of {name} | | {means} |")


if __name__ == "__main__":
    main()
