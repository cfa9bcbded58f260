"""The figures of the loops, and the speed-ups and checks that follow from them."""

import math
from dataclasses import dataclass, field
from typing import Any

LOOP_GROUPS: dict[str, tuple[str, ...]] = {
    "basic loops": ("lorenz", "plate", "settle", "thomas", "substitute", "eliminate", "align", "pool", "train"),
    "rounds of workloads": ("tiny_op", "cg"),
    "varied loops": (
        *("cavity", "sparse_rows", "matrix_chain", "complex_chain", "covariance", "gram_schmidt", "durbin", "seidel"),
        *("masked_means", "trace", "crc", "survivors", "shapes"),
    ),
    "sweeps": ("sweeps2", "sweeps3"),
    "varied sweeps": ("line", "wave", "maxwell", "water", "torus", "blur", "sound"),
}
# Our versions with `iterate`. A peer has one program for both.
ITERATE = ".iterate"
LOOP_GROUPS |= {
    f"{title} with `iterate`": tuple(name + ITERATE for name in LOOP_GROUPS[title])
    for title in ("basic loops", "rounds of workloads", "sweeps")
}
LOOPS = [name for names in LOOP_GROUPS.values() for name in names]
LOOP_PEER_TITLES = {"numpy": "NumPy", "cupy": "CuPy", "jax": "JAX"}
# The loops that are a round of a workload, with their steps, and the peers of peers.py that start a round at once.
ROUND_STEPS = {name + way: steps for way in ("", ITERATE) for name, steps in (("tiny_op", 2000), ("cg", 100))}
ROUND_PEER_TITLES = {"graph": "CUDA graph", "fori": "`fori_loop`"}
# Libraries add in different orders, and some contract into FMA.
CHECKSUM_TOLERANCE = 1e-8


@dataclass
class Figures:
    """One program on one side. Times are in milliseconds."""

    steady: float
    first: float | None = None
    checksum: float | None = None
    launches: int | None = None
    compiles: int | None = None


@dataclass
class LoopColumn:
    """One of our devices, or one peer."""

    # The device's name, or the peer's version.
    description: str
    # When the comparison that timed it began.
    run: str
    on_gpu: bool
    figures: dict[str, Figures] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def from_saved(saved: dict[str, Any]) -> "LoopColumn":
        return LoopColumn(**saved | {"figures": {name: Figures(**own) for name, own in saved["figures"].items()}})

    def steady(self, program: str) -> float | None:
        return self.figures[program].steady if program in self.figures else None

    def first(self, program: str) -> float | None:
        return self.figures[program].first if program in self.figures else None


@dataclass
class Loops:
    shorten: int = 1
    ours: dict[str, LoopColumn] = field(default_factory=dict)
    peers: dict[str, LoopColumn] = field(default_factory=dict)
    round_peers: dict[str, LoopColumn] = field(default_factory=dict)

    @staticmethod
    def from_saved(saved: dict[str, Any]) -> "Loops":
        sides = [saved[side] for side in ("ours", "peers", "round_peers")]
        columns = ({name: LoopColumn.from_saved(column) for name, column in side.items()} for side in sides)
        return Loops(saved["shorten"], *columns)

    def columns(self) -> dict[str, LoopColumn]:
        return self.ours | self.peers | self.round_peers

    def checksums(self, program: str) -> dict[str, float]:
        timed = {side: column.figures[program] for side, column in self.columns().items() if program in column.figures}
        return {side: figures.checksum for side, figures in timed.items() if figures.checksum is not None}

    def checksums_agree(self, program: str) -> bool:
        sums = self.checksums(program).values()
        return all(math.isclose(a, b, rel_tol=CHECKSUM_TOLERANCE) for a in sums for b in sums)


def speed_up(theirs: float | None, ours: float | None) -> float | None:
    return theirs / ours if theirs and ours else None
