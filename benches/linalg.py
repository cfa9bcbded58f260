#!/usr/bin/env python3
"""Times dense linear algebra in NumPy or CuPy, beside the same calls in benches/linalg.rs, and prints a table.

Neither has tridiagonal solvers for stacks, so those are set beside our copy of as many bytes as they must move.
"""

import importlib
import math
import statistics
from collections.abc import Callable
from types import ModuleType
from typing import Any

from comparison.calls import measure, ours, parse_options, print_header, print_row

TYPES = {"f32": "float32", "f64": "float64", "c128": "complex128"}
# How many arrays a solver reads or writes, where a copy has two.
ARRAYS_MOVED = {"tridiagonal": 5, "constant": 2}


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


def main() -> None:
    options = parse_options(__doc__, "linalg", "cuda,cuda-own,opencl")
    xp, devices, command = importlib.import_module(options.peer), options.devices, options.command
    results = [ours([*command, *options.names], device, options.shrink) for device in devices]
    print_header(options)
    stacks: dict[str, list[list[float]]] = {}
    for name in results[0]:
        call, dtype, shape = name.split("_")
        if arrays := ARRAYS_MOVED.get(call[:-1]):
            [copy] = ours([*command, f"copy_{dtype}"], devices[0], options.shrink).values()
            theirs = copy * arrays / 2
        else:
            theirs = measure(xp, make_step(xp, call, TYPES[dtype], shrunk(shape, options.shrink)))
        speed_ups = print_row(name, theirs, results)
        if shape.count("x") == 2:
            stacks.setdefault(f"{dtype}_{shape}", []).append(speed_ups)
    for name, rows in stacks.items():
        means = " | ".join(f"| {statistics.geometric_mean(column):.2f}" for column in zip(*rows))
        print(f"| geometric mean of {name} | | {means} |")


if __name__ == "__main__":
    main()
