#!/usr/bin/env python3
"""Times single routines in NumPy or CuPy, beside the same cases in benches/routines, and prints a table.

Our `argsort` is stable, so the peer's is asked to be. NumPy's threads follow OMP_NUM_THREADS, and ours OFFLOAD_THREADS.
"""

import importlib
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

from comparison import sparse
from comparison.calls import measure, ours, parse_options, print_header, print_row

TYPES = {"u8": "uint8", "i16": "int16", "i32": "int32", "i64": "int64", "f32": "float32", "f64": "float64"}
# Shrinking leaves a length at least so long.
SHORT = 16


def make_step(xp: ModuleType, name: str, shrink: int) -> Callable[[], Any]:
    call, element, first_shape, detail = name.split("/")
    random, dtype = xp.random.default_rng(1), TYPES[element]

    def lengths(text: str) -> list[int]:
        return [max(length // math.isqrt(shrink), min(length, SHORT)) for length in map(int, text.split("x"))]

    def values(shape: list[int]) -> Any:
        if dtype.startswith("float"):
            return random.standard_normal(shape, dtype=dtype)
        return random.integers(-(2**62), 2**62, shape).astype(dtype)

    shape = lengths(first_shape)
    if call.startswith("sparse"):
        return sparse.make_step(xp, call, dtype, shape, detail)
    a = values(shape)
    if call in ("argmax", "cumsum", "sort", "argsort"):
        options = {"axis": None if detail == "-" else int(detail), **({"kind": "stable"} if call == "argsort" else {})}
        return lambda: getattr(xp, call)(a, **options)
    if call in ("filter", "nonzero"):
        mask = random.random(shape) < float(detail)
        return (lambda: a[mask]) if call == "filter" else mask.nonzero
    if call in ("put", "scatter_add", "bincount"):
        [bins] = lengths(detail)
        indices, target = random.integers(0, bins, shape[0]), values([bins, *shape[1:]])
        writes: dict[str, Callable[[], Any]] = {
            "put": lambda: target.__setitem__(indices, a),
            "scatter_add": lambda: xp.add.at(target, indices, a),
            "bincount": lambda: xp.bincount(indices, minlength=bins),
        }
        return writes[call]
    if call == "matmul":
        b = values(lengths(detail))
        return lambda: a @ b
    if call == "searchsorted":
        edges = xp.sort(values(lengths(detail)))
        return lambda: xp.searchsorted(edges, a)
    if call == "fft":
        z = a + 1j * values(shape)
        return lambda: xp.fft.fft(z)
    x, y = values(shape[1:]), values(shape[:1])
    steps: dict[str, Callable[[], Any]] = {
        "copy": a.copy,
        "gram": lambda: a.T @ a,
        "column_block": lambda: a[:, 0] @ a[:, 1:],
        "both_ways": lambda: (a @ x, a.T @ y),
        "there_and_back": lambda: a.T @ (a @ x),
    }
    return steps[call]


def main() -> None:
    options = parse_options(__doc__, "routines", "cuda,cuda-own,opencl")
    xp = importlib.import_module(options.peer)
    results = [ours([*options.command, *options.names], device, options.shrink) for device in options.devices]
    print_header(options)
    for name in results[0]:
        print_row(name, measure(xp, make_step(xp, name, options.shrink)), results)


if __name__ == "__main__":
    main()
