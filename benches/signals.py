#!/usr/bin/env python3
"""Times statistics, filters and sampling in NumPy and SciPy or in CuPy, beside benches/signals.rs, and prints a table.

Where the peer has several ways, its fastest counts.
"""

import importlib
import math
import statistics
from collections.abc import Callable
from types import ModuleType
from typing import Any

from comparison.calls import measure, ours, parse_options, print_header, print_row

# These are not in the geometric mean.
EXTRAS = {"half_triad"}


def make_cases(xp: ModuleType, side: int) -> dict[str, list[Callable[[], Any]]]:
    scipy = "cupyx.scipy" if xp.__name__ == "cupy" else "scipy"
    ndimage, signal = (importlib.import_module(f"{scipy}.{name}") for name in ("ndimage", "signal"))
    random = xp.random.default_rng(1)
    image, weights = (random.standard_normal(shape, dtype="float32") for shape in ((side, side), 63 * 63))
    values, halves = image.ravel(), image.astype("float16")
    labels, knots = random.integers(0, 100_000, side * side, dtype="int32"), xp.linspace(-2, 2, 1000, dtype="float32") ** 3
    centred = xp.arange(side, dtype="float32") - side // 2
    places = xp.stack([0.8 * centred[:, None] - 0.6 * centred, 0.6 * centred[:, None] + 0.8 * centred]) + side // 2

    def convolutions(array: Any, taps: Any) -> list[Callable[[], Any]]:
        ways = [lambda: signal.fftconvolve(array, taps, "same"), lambda: signal.oaconvolve(array, taps, "same")]
        direct = [lambda: ndimage.convolve(array, taps, mode="constant")]
        if array.ndim == 1:
            direct.append(lambda: xp.convolve(array, taps, "same"))
        return direct if taps.size < 10 else ways if taps.size > 1000 else direct + ways

    def top_k() -> Any:
        indices = xp.argpartition(values, -100)[-100:]
        return values[indices[xp.argsort(-values[indices])]]

    return {
        "median": [lambda: xp.median(values)],
        "median_rows": [lambda: xp.median(image, axis=1)],
        "median_filter3": [lambda: ndimage.median_filter(image, 3)],
        "median_filter5": [lambda: ndimage.median_filter(image, 5)],
        **{f"convolve{n}": convolutions(image, weights[: n * n].reshape(n, n)) for n in (3, 7, 63)},
        "fir129": convolutions(values, weights[:129]),
        "histogram": [lambda: xp.histogram(values, 256, (-4, 4))],
        "unique": [lambda: xp.unique(labels, return_counts=True)],
        "top_k": [top_k],
        "interp": [lambda: xp.interp(values, knots, weights[:1000])],
        "sample": [lambda: ndimage.map_coordinates(image, places, order=1)],
        "sum_axes": [lambda: image.reshape(side // 16, 256, side // 16).sum((0, 2))],
        "half_triad": [lambda: halves * halves + 1],
    }


def main() -> None:
    options = parse_options(__doc__, "signals", "cuda,opencl")
    xp = importlib.import_module(options.peer)
    results = [ours([*options.command, *options.names], device, options.shrink) for device in options.devices]
    cases, rows = make_cases(xp, max(256 // math.isqrt(options.shrink), 4) * 16), []
    print_header(options)
    for name in results[0]:
        speed_ups = print_row(name, min(measure(xp, step) for step in cases[name]), results)
        rows += [speed_ups] * (name not in EXTRAS)
    print("| geometric mean | | " + " | ".join(f"| {statistics.geometric_mean(own):.2f}" for own in zip(*rows)) + " |")


if __name__ == "__main__":
    main()
