"""Runs our loops and the peers'. Where a first call is reported, its program had a new process and empty caches."""

import sys
import tempfile
from pathlib import Path

from . import timing
from .loop_results import ITERATE, ROUND_STEPS, Figures, LoopColumn

# Our own cache of kernels, and those of NVIDIA's driver, PoCL and Mesa.
CACHE_VARIABLES = ("OFFLOAD_CACHE_DIR", "CUDA_CACHE_PATH", "POCL_CACHE_DIR", "MESA_SHADER_CACHE_DIR")


def run_cold(command: list[str], programs: list[str], environment: dict[str, str]) -> list[str]:
    """The lines that a command prints for each program in turn."""
    lines = []
    for program in programs:
        with tempfile.TemporaryDirectory() as folder:
            caches = {variable: tempfile.mkdtemp(dir=folder) for variable in CACHE_VARIABLES}
            caches["JAX_ENABLE_COMPILATION_CACHE"] = "false"
            lines += timing.run_aloud([*command, program], environment | caches)
    return lines


def time_ours(binary: Path, device: str | None, programs: list[str], run: str) -> LoopColumn:
    lines = run_cold([str(binary.resolve())], programs, {"OFFLOAD_DEVICE": device} if device else {})
    name, on_gpu = timing.device_in(lines, device)
    return filled(LoopColumn(name, run, on_gpu), lines, programs, is_cold=True)


def plain(names: list[str]) -> list[str]:
    """The peers' programs that stand beside some of ours."""
    return list(dict.fromkeys(name.removesuffix(ITERATE) for name in names))


def beside(names: list[str], column: LoopColumn) -> LoopColumn:
    """Enters a peer's figures under the names of our programs."""
    twins = {name: name.removesuffix(ITERATE) for name in names}
    column.figures = {name: column.figures[twin] for name, twin in twins.items() if twin in column.figures}
    column.failures = {name: column.failures[twin] for name, twin in twins.items() if twin in column.failures}
    return column


def time_peer(peer: str, on_gpu: bool, names: list[str], run: str) -> LoopColumn:
    programs = plain(names)
    command, is_cold = [sys.executable, str(timing.BENCHES / "loops.py"), peer], peer == "jax"
    if is_cold:
        lines = run_cold(command, programs, timing.jax_platform(on_gpu))
    else:
        lines = timing.run_aloud([*command, *programs], {})
    lines = [line.removeprefix(f"{peer} ") for line in lines]
    return beside(names, filled(LoopColumn(timing.version_of(peer), run, on_gpu), lines, programs, is_cold))


def time_rounds(peer: str, on_gpu: bool, names: list[str], run: str) -> LoopColumn:
    """A whole round of each workload, on a peer of peers.py. Its inputs are random, so it has no checksum."""
    steps = timing.time_peer(peer, on_gpu, plain(names), run)
    figures = {name: Figures(time * ROUND_STEPS[name] / 1e3) for name, time in steps.microseconds.items()}
    return beside(names, LoopColumn(steps.description, run, on_gpu, figures, steps.failures))


def filled(column: LoopColumn, lines: list[str], programs: list[str], is_cold: bool) -> LoopColumn:
    """Enters each program's `name first steady checksum [launches compiles]` line, or its failure."""
    reports = {name: report for name, _, report in (line.partition(" ") for line in lines)}
    for name in programs:
        report = reports.get(name, "its process ended first")
        try:
            first, steady, checksum, *counts = map(float, report.split())
            column.figures[name] = Figures(steady, first if is_cold else None, checksum, *map(int, counts))
        except ValueError:
            column.failures[name] = report.removeprefix("failed: ")
    return column
