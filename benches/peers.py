"""Times the workloads of `cargo bench --bench workloads` on another array library.

Prints one line a workload: peer, name, median microseconds a step.
Most peers make one call a step. `graph` and `fori` make one a round, and take only the workloads that carry a state.
SHRINK=k divides the element counts by about k, for CPUs.
"""

import argparse
import importlib
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

# The peers' arrays share operators, but no base class.
Array: TypeAlias = Any
# Takes the state and the inputs, and returns the new state.
Step: TypeAlias = Callable[..., Any]

PEERS = ("numpy", "cupy", "torch", "compile", "jax")
# Those that start a whole round at once, each with the peer that compiles its step.
ROUND_PEERS = {"graph": "compile", "fori": "jax"}
CARRYING = ("tiny_op", "jacobi", "heat", "fdtd", "cg")
ROUNDS = 5
SHRINK = int(os.environ.get("SHRINK", "1"))
N, M, M3 = 2**26 // SHRINK, int(8192 / SHRINK**0.5), int(384 / SHRINK ** (1 / 3))
S = np.s_
RNG = np.random.default_rng(0)


def put_in_place(a: Array, index: Any, value: Array) -> Array:
    a[index] = value
    return a


def add_in_place(a: Array, index: Any, value: Array) -> Array:
    a[index] += value
    return a


@dataclass(frozen=True)
class Peer:
    """A library's spelling of what the libraries spell differently. The defaults are NumPy's."""

    xp: Any = np
    upload: Callable[[Array], Array] = np.array
    download: Callable[[Array], Array] = np.array
    download_into: Callable[[Array, Array], object] = lambda host, a: put_in_place(host, S[:], a)
    sync: Callable[[Any], object] = lambda _: None
    compile: Callable[[Step], Step] = lambda step: step
    reverse: Callable[[Array], Array] = lambda a: a[::-1].copy()
    sort: Callable[[Array], Array] | None = None
    put: Callable[[Array, Any, Array], Array] = put_in_place
    add: Callable[[Array, Any, Array], Array] = add_in_place

    def random(self, *shape: int, dtype: Any = np.float64) -> Array:
        """Uniform numbers from 0.5 to 1.5, on the device."""
        values = RNG.random(shape, dtype=dtype)
        values += dtype(0.5)
        return self.upload(values)


def load_peer(name: str) -> Peer:
    if name == "numpy":
        return Peer()
    if name == "cupy":
        cupy = importlib.import_module("cupy")
        return Peer(
            xp=cupy,
            upload=cupy.asarray,
            download=cupy.asnumpy,
            download_into=lambda host, a: a.get(out=host),
            sync=lambda _: cupy.cuda.Device().synchronize(),
        )
    if name == "jax":
        jax, jnp = importlib.import_module("jax"), importlib.import_module("jax.numpy")
        jax.config.update("jax_enable_x64", True)
        return Peer(
            xp=jnp,
            upload=jnp.asarray,
            download=np.asarray,
            sync=jax.block_until_ready,
            # Donating the state lets JAX update it in place, as the others do.
            compile=lambda step: jax.jit(step, donate_argnums=0),
            put=lambda a, index, value: a.at[index].set(value),
            add=lambda a, index, value: a.at[index].add(value),
        )
    torch = importlib.import_module("torch")
    return Peer(
        xp=torch,
        upload=lambda host: torch.from_numpy(host).cuda(),
        download=lambda a: a.cpu().numpy(),
        download_into=lambda host, a: torch.from_numpy(host).copy_(a),
        sync=lambda _: torch.cuda.synchronize(),
        compile=lambda step: torch.compile(step, dynamic=False) if name == "compile" else step,
        reverse=lambda a: a.flip(0),
        sort=lambda a: torch.sort(a)[0],
    )


@dataclass(frozen=True)
class Program:
    step: Step
    inputs: tuple[Array, ...] = ()
    # What one step hands to the next; None if each makes new results from the inputs.
    state: Any = None
    # A step that touches host memory cannot be compiled.
    uses_host: bool = False


def triad(peer: Peer) -> Program:
    return Program(lambda _, b, c: b + 3.0 * c, (peer.random(N), peer.random(N)))


def mul_assign(peer: Peer) -> Program:
    def step(a: Array, b: Array) -> Array:
        a *= b
        return a

    return Program(step, (peer.random(N),), state=peer.random(N))


def power(peer: Peer) -> Program:
    return Program(lambda _, a, b: a**b, (peer.random(N), peer.random(N)))


def fill(peer: Peer) -> Program:
    put = peer.put
    return Program(lambda a: put(a, S[...], 2.5), state=peer.random(N))


def reverse(peer: Peer) -> Program:
    reversed_copy = peer.reverse
    return Program(lambda _, a: reversed_copy(a), (peer.random(N),))


def broadcast(peer: Peer) -> Program:
    return Program(lambda _, a, b: a + b, (peer.random(M, M, dtype=np.float32), peer.random(M, dtype=np.float32)))


def transposed(peer: Peer) -> Program:
    return Program(lambda _, a, b: a + b.T, tuple(peer.random(M, M, dtype=np.float32) for _ in range(2)))


def slice_assign(peer: Peer) -> Program:
    put = peer.put
    return Program(lambda a, b: put(a, S[1:-1, 1:-1], b), (peer.random(M - 2, M - 2),), state=peer.random(M, M))


def whole_sum(peer: Peer) -> Program:
    return Program(lambda _, a: a.sum(), (peer.random(N),))


def sum_axis0(peer: Peer) -> Program:
    return Program(lambda _, a: a.sum(0), (peer.random(M, M),))


def sum_axis1(peer: Peer) -> Program:
    return Program(lambda _, a: a.sum(1), (peer.random(M, M),))


def tiny_op(peer: Peer) -> Program:
    def step(a: Array, b: Array) -> Array:
        a += b
        return a

    return Program(step, (peer.random(1024),), state=peer.random(1024))


def options(peer: Peer) -> Program:
    """Black-Scholes prices of calls and puts."""
    xp = peer.xp

    def normal_cdf(d: Array) -> Array:
        k = 1 / (1 + 0.2316419 * abs(d))
        series = 0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429)))
        w = 0.3989422804014327 * xp.exp(-0.5 * d * d) * k * series
        return xp.where(d > 0, 1 - w, w)

    def step(_: None, spot: Array, strike: Array, years: Array) -> tuple[Array, Array]:
        root = xp.sqrt(years)
        d1 = (xp.log(spot / strike) + 0.065 * years) / (0.3 * root)
        d2 = d1 - 0.3 * root
        discounted, c1, c2 = strike * xp.exp(-0.02 * years), normal_cdf(d1), normal_cdf(d2)
        return spot * c1 - discounted * c2, discounted * (1 - c2) - spot * (1 - c1)

    return Program(step, tuple(peer.random(N // 2) for _ in range(3)))


def five_point(a: Array) -> Array:
    return 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])


def jacobi(peer: Peer) -> Program:
    put = peer.put

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        a, b = state
        b = put(b, S[1:-1, 1:-1], five_point(a))
        return put(a, S[1:-1, 1:-1], five_point(b)), b

    return Program(step, state=(peer.random(M, M), peer.random(M, M)))


def seven_point(a: Array) -> Array:
    i = S[1:-1]
    c = a[i, i, i]
    return c + 0.125 * (a[2:, i, i] + a[:-2, i, i] + a[i, 2:, i] + a[i, :-2, i] + a[i, i, 2:] + a[i, i, :-2] - 6 * c)


def heat(peer: Peer) -> Program:
    put = peer.put

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        a, b = state
        inside = S[1:-1, 1:-1, 1:-1]
        b = put(b, inside, seven_point(a))
        return put(a, inside, seven_point(b)), b

    return Program(step, state=(peer.random(M3, M3, M3), peer.random(M3, M3, M3)))


def fdtd(peer: Peer) -> Program:
    """Maxwell's equations in two dimensions, on a staggered grid."""
    add = peer.add

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        ex, ey, hz = state
        ey = add(ey, S[1:, :], -0.5 * (hz[1:, :] - hz[:-1, :]))
        ex = add(ex, S[:, 1:], -0.5 * (hz[:, 1:] - hz[:, :-1]))
        return ex, ey, add(hz, S[:-1, :-1], -0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1]))

    return Program(step, state=tuple(peer.random(M, M) for _ in range(3)))


def softmax(peer: Peer) -> Program:
    xp = peer.xp

    def step(_: None, x: Array) -> Array:
        e = xp.exp(x - xp.amax(x, 1)[:, None])
        return e / e.sum(1)[:, None]

    return Program(step, (peer.random(M, M, dtype=np.float32),))


def nbody(peer: Peer) -> Program:
    """The pull of all bodies on each."""
    xp = peer.xp

    def step(_: None, x: Array, y: Array, z: Array, mass: Array) -> tuple[Array, Array, Array]:
        dx, dy, dz = x[None, :] - x[:, None], y[None, :] - y[:, None], z[None, :] - z[:, None]
        square = dx * dx + dy * dy + dz * dz + 0.01
        weight = mass[None, :] / (square * xp.sqrt(square))
        return (dx * weight).sum(1), (dy * weight).sum(1), (dz * weight).sum(1)

    return Program(step, tuple(peer.random(M) for _ in range(4)))


def cg(peer: Peer) -> Program:
    """Conjugate gradients for Poisson's equation. The scalars never leave the device."""
    put = peer.put

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, residual, p, q, norm = state
        q = put(q, S[1:-1, 1:-1], 4 * p[1:-1, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:] - p[2:, 1:-1] - p[:-2, 1:-1])
        alpha = norm / (p * q).sum()
        x += alpha * p
        residual -= alpha * q
        new_norm = (residual * residual).sum()
        return x, residual, residual + (new_norm / norm) * p, q, new_norm

    b = np.pad(RNG.random((510, 510)), 1)
    return Program(step, state=tuple(map(peer.upload, (b * 0, b, b.copy(), b * 0, np.array((b * b).sum())))))


def mandelbrot(peer: Peer) -> Program:
    xp = peer.xp

    def step(_: None, c: Array) -> Array:
        z, rounds = c, xp.zeros_like(c.real)
        for _round in range(16):
            live = abs(z) < 2
            z = xp.where(live, z * z + c, z)
            rounds = rounds + live
        return rounds

    return Program(step, (peer.random(M // 4, M // 4) * 2 - 2.5 + 1j * (peer.random(M // 4, M // 4) * 2 - 2),))


def offload(peer: Peer) -> Program:
    """y += 3x, from host memory to host memory."""

    def step(y: Array, x: Array) -> Array:
        total = peer.upload(y)
        total += 3.0 * peer.upload(x)
        peer.download_into(y, total)
        return y

    return Program(step, (RNG.random(N),), state=RNG.random(N), uses_host=True)


def upload(peer: Peer) -> Program:
    def step(_: None, x: Array) -> Array:
        a = peer.upload(x)
        peer.sync(a)
        return a

    return Program(step, (RNG.random(N),), uses_host=True)


def download(peer: Peer) -> Program:
    return Program(lambda _, a: peer.download(a + 1.0), (peer.random(N),), uses_host=True)


def dgemm(peer: Peer) -> Program:
    return Program(lambda _, a, b: a @ b, (peer.random(M // 2, M // 2), peer.random(M // 2, M // 2)))


def fft(peer: Peer) -> Program:
    transform = peer.xp.fft.fft
    return Program(lambda _, z: transform(z), (peer.random(N // 8192, 2048) + 1j * peer.random(N // 8192, 2048),))


def cumsum(peer: Peer) -> Program:
    xp = peer.xp
    return Program(lambda _, a: xp.cumsum(a, 0), (peer.random(N),))


def sort(peer: Peer) -> Program:
    in_order = peer.sort or peer.xp.sort
    return Program(lambda _, a: in_order(a), (peer.random(N, dtype=np.float32),))


def gather(peer: Peer) -> Program:
    return Program(lambda _, a, indices: a[indices], (peer.random(N), peer.upload(RNG.integers(0, N, N))))


# Each workload's program, and its steps a round.
WORKLOADS: dict[str, tuple[Callable[[Peer], Program], int]] = {
    "triad": (triad, 20),
    "mul_assign": (mul_assign, 20),
    "pow": (power, 20),
    "fill": (fill, 20),
    "reverse": (reverse, 20),
    "broadcast": (broadcast, 20),
    "transposed": (transposed, 20),
    "slice_assign": (slice_assign, 20),
    "sum": (whole_sum, 20),
    "sum_axis0": (sum_axis0, 20),
    "sum_axis1": (sum_axis1, 20),
    "tiny_op": (tiny_op, 2000),
    "options": (options, 5),
    "jacobi": (jacobi, 5),
    "heat": (heat, 5),
    "fdtd": (fdtd, 5),
    "softmax": (softmax, 10),
    "nbody": (nbody, 5),
    "cg": (cg, 100),
    "mandelbrot": (mandelbrot, 5),
    "offload": (offload, 2),
    "upload": (upload, 2),
    "download": (download, 2),
    "dgemm": (dgemm, 3),
    "fft": (fft, 5),
    "cumsum": (cumsum, 5),
    "sort": (sort, 2),
    "gather": (gather, 2),
}


def round_as_fori_loop(peer: Peer, program: Program, steps: int) -> Step:
    fori_loop = importlib.import_module("jax.lax").fori_loop

    def run(state: Any, *inputs: Array) -> Any:
        return fori_loop(0, steps, lambda _, state: program.step(state, *inputs), state)

    return peer.compile(run)


def round_as_graph(peer: Peer, program: Program, steps: int) -> Step:
    """Captures the launches of torch.compile's steps in a CUDA graph. Each replay starts from the same buffers."""
    step, graph = peer.compile(program.step), peer.xp.cuda.CUDAGraph()
    # Nothing may compile during a capture, and a step's own results may make it compile again.
    first = step(step(program.state, *program.inputs), *program.inputs)
    peer.sync(first)
    with peer.xp.cuda.graph(graph):
        last = first
        for _ in range(steps):
            last = step(last, *program.inputs)

    def run(*_: Any) -> Any:
        graph.replay()
        # The graph holds only the addresses of these.
        return first, last

    return run


def microseconds_a_step(name: str, peer: Peer, program: Program, steps: int) -> float:
    """One round to warm up, then the median of five."""
    if name in ROUND_PEERS:
        step, calls = (round_as_graph if name == "graph" else round_as_fori_loop)(peer, program, steps), 1
    else:
        step, calls = program.step if program.uses_host else peer.compile(program.step), steps
    state, inputs, carried = program.state, program.inputs, program.state is not None
    rounds = []
    for _ in range(1 + ROUNDS):
        peer.sync(state)
        start = time.perf_counter()
        for _ in range(calls):
            state = step(state if carried else None, *inputs)
        peer.sync(state)
        rounds.append((time.perf_counter() - start) / steps)
    return statistics.median(rounds[1:]) * 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    meanings = "`compile` is torch.compile, `jax` jax.jit, `graph` a CUDA graph, and `fori` a jitted lax.fori_loop"
    parser.add_argument("peer", choices=(*PEERS, *ROUND_PEERS), help=meanings)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="default: all")
    arguments = parser.parse_args()
    known = CARRYING if arguments.peer in ROUND_PEERS else tuple(WORKLOADS)
    if unknown := [name for name in arguments.workloads if name not in known]:
        parser.error(f"{arguments.peer} has no workload named `{unknown[0]}`; there are: {', '.join(known)}")
    try:
        peer = load_peer(ROUND_PEERS.get(arguments.peer, arguments.peer))
    except ImportError as error:
        parser.exit(1, f"cannot load {arguments.peer}: {error}\n")

    failed = False
    for name, (build, steps) in WORKLOADS.items():
        if name not in (arguments.workloads or known):
            continue
        try:
            figure = f"{microseconds_a_step(arguments.peer, peer, build(peer), steps):.2f}"
        except Exception as error:  # noqa: BLE001 - each library has its own, and one failure must not stop the rest
            figure, failed = "failed: " + str(error)[:100].replace("\n", " "), True
        print(arguments.peer, name, figure, flush=True)
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
