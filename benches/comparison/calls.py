"""Times single calls of ours and of a peer's, for the benchmarks that have a table of those."""

import argparse
import math
import os
import shlex
import statistics
import subprocess
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

ROUNDS = 5


def measure(xp: ModuleType, step: Callable[[], Any]) -> float:
    return measure_with(step, lambda _: xp.cuda.Device().synchronize() if xp.__name__ == "cupy" else None)


def measure_with(step: Callable[[], Any], wait: Callable[[Any], Any]) -> float:
    """Microseconds, by the method of `time_call`: the median of five rounds of 10 ms, or the better of two long calls."""

    def seconds(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps - 1):
            step()
        wait(step())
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


def print_header(options: argparse.Namespace) -> None:
    print(f"| case | {options.peer}, µs | " + " | ".join(f"{own}, µs | speed-up" for own in options.devices) + " |")
    print("|---|--:|" + "--:|--:|" * len(options.devices))


def print_row(name: str, theirs: float, results: list[dict[str, float]]) -> list[float]:
    """Gives each device's speed-up."""
    cells = " | ".join(f"{own[name]:.0f} | {theirs / own[name]:.2f}" for own in results)
    print(f"| {name} | {theirs:.0f} | {cells} |", flush=True)
    return [theirs / own[name] for own in results]


def parse_options(description: str, benchmark: str, devices: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help="parts of the names of the cases to time")
    parser.add_argument("--peer", choices=["numpy", "cupy"], default="cupy")
    parser.add_argument(
        "--devices", default=devices, type=lambda text: text.split(","), help="as for OFFLOAD_DEVICE, with commas"
    )
    parser.add_argument("--shrink", type=int, default=1, help="divides the number of elements")
    parser.add_argument(
        "--command", default=f"cargo bench --quiet --bench {benchmark} --", type=shlex.split, help="what runs ours"
    )
    return parser.parse_args()
