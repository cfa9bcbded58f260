"""The figures of a comparison, and the speed-ups that follow from them."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .loop_results import Loops

GROUPS = {
    "single operations": (
        *("triad", "mul_assign", "pow", "fill", "reverse", "broadcast", "transposed", "slice_assign"),
        *("sum", "sum_axis0", "sum_axis1", "tiny_op"),
    ),
    "programs": ("options", "jacobi", "heat", "fdtd", "softmax", "nbody", "cg", "mandelbrot"),
    "host traffic": ("offload", "upload", "download"),
    "routines": ("dgemm", "fft", "cumsum", "sort", "gather"),
}
WORKLOADS = [name for names in GROUPS.values() for name in names]
# What a Rust user would write instead. They are shown, but are not among the peers.
ALTERNATIVE_TITLES = {"ndarray": "ndarray", "zip": "parallel `Zip`"}
PEER_TITLES = {"numpy": "NumPy", "cupy": "CuPy", "torch": "PyTorch", "compile": "torch.compile", "jax": "jax.jit"}


@dataclass
class Column:
    """One of our devices, or one peer."""

    # The device's name, or the peer's version.
    description: str
    # When the comparison that timed it began.
    run: str
    on_gpu: bool
    microseconds: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


@dataclass
class Results:
    shrink: int
    machine: dict[str, str]
    ours: dict[str, Column] = field(default_factory=dict)
    peers: dict[str, Column] = field(default_factory=dict)
    alternatives: dict[str, Column] = field(default_factory=dict)
    loops: Loops = field(default_factory=Loops)

    @staticmethod
    def load(path: Path) -> "Results":
        saved = json.loads(path.read_text(encoding="utf-8"))
        sides = [saved[side] for side in ("ours", "peers", "alternatives")]
        columns = ({name: Column(**column) for name, column in side.items()} for side in sides)
        ours, peers, alternatives = columns
        loops = Loops.from_saved(saved["loops"]) if "loops" in saved else Loops()
        return Results(saved["shrink"], saved["machine"], ours, peers, alternatives, loops)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n", encoding="utf-8")

    def columns(self) -> list[Column]:
        return [*self.ours.values(), *self.peers.values(), *self.alternatives.values()]

    def best_peer(self, workload: str) -> str | None:
        timed = [name for name, column in self.peers.items() if workload in column.microseconds]
        return min(timed, key=lambda name: self.peers[name].microseconds[workload], default=None)

    def speed_up(self, device: str, workload: str) -> float | None:
        """The best peer's time over ours."""
        peer, ours = self.best_peer(workload), self.ours[device].microseconds.get(workload)
        return self.peers[peer].microseconds[workload] / ours if peer and ours else None

    def speed_ups(self, device: str, workloads: list[str]) -> dict[str, float]:
        return {name: ratio for name in workloads if (ratio := self.speed_up(device, name))}

    def geometric_mean(self, device: str, workloads: list[str]) -> float | None:
        ratios = self.speed_ups(device, workloads).values()
        return statistics.geometric_mean(ratios) if ratios else None

    def groups(self, chosen: list[str]) -> dict[str, list[str]]:
        """The chosen workloads that were tried, by group."""
        tried = {name for column in self.columns() for name in (*column.microseconds, *column.failures)}
        groups = {title: [name for name in names if name in tried & set(chosen)] for title, names in GROUPS.items()}
        return {title: names for title, names in groups.items() if names}
