"""Builds and runs our benchmark and the peers, each in a process of its own, and describes the machine."""

import importlib.util
import json
import os
import platform
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from .results import Column

BENCHES = Path(__file__).resolve().parent.parent
MODULES = {"numpy": "numpy", "cupy": "cupy", "torch": "torch", "compile": "torch", "jax": "jax"}
MODULES |= {"graph": "torch", "fori": "jax"}


def build(benchmark: str, option: str) -> Path:
    """Builds a benchmark, and returns its executable. `option` is the one that would name it instead."""
    command = ["cargo", "bench", "--bench", benchmark, "--no-run", "--message-format=json-render-diagnostics"]
    try:
        built = subprocess.run(command, cwd=BENCHES.parent, stdout=subprocess.PIPE, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(f"cannot build the benchmark ({error}); {option} takes one built elsewhere") from error
    messages = map(json.loads, built.stdout.splitlines())
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def installed_peers(on_gpu: bool) -> list[str]:
    rivals = ("cupy", "torch", "compile", "jax", "graph", "fori") if on_gpu else ("numpy", "jax", "fori")
    return [peer for peer in rivals if importlib.util.find_spec(MODULES[peer])]


def time_ours(binary: Path, device: str | None, workloads: list[str], run: str) -> Column:
    lines = run_aloud([str(binary.resolve()), *workloads], {"OFFLOAD_DEVICE": device} if device else {})
    name, on_gpu = device_in(lines, device)
    return filled(Column(name, run, on_gpu), lines, workloads)


def device_in(lines: list[str], device: str | None) -> tuple[str, bool]:
    """The name that a benchmark printed for its device, and whether that is a GPU."""
    heading = next((line for line in lines if line.startswith(("GPU: ", "CPU: "))), None)
    if heading is None:
        raise SystemExit(f"the benchmark did not start on {device or 'the best device'}")
    kind, _, name = heading.partition(": ")
    return name, kind == "GPU"


def time_alternative(binary: Path, way: str, workloads: list[str], run: str) -> Column:
    lines = run_aloud([str(binary.resolve()), *workloads], {"OFFLOAD_DEVICE": "cpu", "ALTERNATIVE": way})
    written = [name for name in workloads if any(line.startswith(f"{name} ") for line in lines)]
    return filled(Column(way, run, on_gpu=False), lines, written)


def time_peer(peer: str, on_gpu: bool, workloads: list[str], run: str) -> Column:
    lines = run_aloud([sys.executable, str(BENCHES / "peers.py"), peer, *workloads], jax_platform(on_gpu))
    return filled(Column(version_of(peer), run, on_gpu), [line.removeprefix(f"{peer} ") for line in lines], workloads)


def jax_platform(on_gpu: bool) -> dict[str, str]:
    """Left to choose, JAX would fall back to the CPU without failing."""
    return {"JAX_PLATFORMS": "cuda" if on_gpu else "cpu"}


def version_of(peer: str) -> str:
    # CuPy's distribution is named after its CUDA version.
    distributions = metadata.packages_distributions().get(MODULES[peer], [])
    return metadata.version(distributions[0]) if distributions else "(version unknown)"


def run_aloud(command: list[str], environment: dict[str, str]) -> list[str]:
    """The lines that a command prints. They are echoed on stderr, to show progress."""
    lines = []
    with subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout or ():
            print(line, end="", file=sys.stderr, flush=True)
            lines.append(line.rstrip())
    return lines


def filled(column: Column, lines: list[str], workloads: list[str]) -> Column:
    """Enters each workload's `name microseconds` line, or its failure."""
    figures = {name: figure for name, _, figure in (line.partition(" ") for line in lines)}
    for name in workloads:
        figure = figures.get(name, "its process ended first")
        try:
            column.microseconds[name] = float(figure)
        except ValueError:
            column.failures[name] = figure.removeprefix("failed: ")
    return column


def output_of(*command: str) -> str:
    """What a command prints; nothing if it is missing or fails."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return ""


def describe_machine() -> dict[str, str]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    model = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), "")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    gpus = output_of("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader").splitlines()
    facts = {
        "GPU": "; ".join(gpu.replace(", ", ", driver ") for gpu in gpus),
        "CPU": f"{model or platform.machine()}, {cores} cores",
        "System": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
    }
    return {name: fact for name, fact in facts.items() if fact}
