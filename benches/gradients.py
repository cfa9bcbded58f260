#!/usr/bin/env python3
"""Times a value and its gradient in JAX and PyTorch, beside the same cases in benches/gradients.rs, and prints a table.

Each case is written once for both peers. JAX jits all of it, and PyTorch runs it eagerly. Both multiply in full `f32`, as we do.
"""

import argparse
import importlib
import math
import os
import shlex
import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from comparison.calls import measure_with, ours

WAVE_STEPS = 200

# A step gives the loss, and an array of the gradient.
Step = Callable[[], tuple[Any, Any]]


def pattern(shape: tuple[int, ...], seed: int, dtype: str = "float32") -> Any:
    k = np.arange(math.prod(shape)) + seed
    return ((k * k % 10007 * 31 + k) % 2001 - 1000).astype(dtype).reshape(shape) / 1000


class Jax:
    def __init__(self, on_gpu: bool) -> None:
        os.environ.update(JAX_PLATFORMS="cuda" if on_gpu else "cpu", XLA_PYTHON_CLIENT_PREALLOCATE="false")
        self.jax = importlib.import_module("jax")
        self.jax.config.update("jax_enable_x64", True)
        self.jax.config.update("jax_default_matmul_precision", "highest")
        self.xp, self.jit, self.wait = self.jax.numpy, self.jax.jit, self.jax.block_until_ready
        self.array, self.value_and_grad = self.xp.asarray, self.jax.value_and_grad
        self.relu, self.logsumexp = self.jax.nn.relu, self.jax.nn.logsumexp

    def repeat(self, count: int, step: Callable[[Any], Any], state: Any) -> Any:
        return self.jax.lax.scan(lambda own, _: (step(own), None), state, length=count)[0]

    def substitute(self, root: Any, right: Any) -> Any:
        return self.jax.scipy.linalg.solve_triangular(root, right, lower=True)


class Torch:
    def __init__(self, on_gpu: bool) -> None:
        self.xp, self.on_gpu = importlib.import_module("torch"), on_gpu
        self.relu, self.logsumexp = self.xp.relu, self.xp.logsumexp

    def array(self, host: Any) -> Any:
        return self.xp.as_tensor(host, device="cuda" if self.on_gpu else "cpu")

    def jit(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def wait(self, _: Any) -> None:
        if self.on_gpu:
            self.xp.cuda.synchronize()

    def value_and_grad(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def both(inputs: list[Any], *others: Any) -> Any:
            inputs = [own.detach().requires_grad_() for own in inputs]
            loss = function(inputs, *others)
            return loss.detach(), self.xp.autograd.grad(loss, inputs)

        return both

    def repeat(self, count: int, step: Callable[[Any], Any], state: Any) -> Any:
        for _ in range(count):
            state = step(state)
        return state

    def substitute(self, root: Any, right: Any) -> Any:
        return self.xp.linalg.solve_triangular(root, right[:, None], upper=False)


def network(peer: Jax | Torch) -> Step:
    images, labels = peer.array(pattern((256, 784), 1)), peer.array(np.eye(10, dtype="float32")[np.arange(256) % 10])
    shapes = [(784, 256), (256, 256), (256, 10)]
    weights = [peer.array(own) for shape in shapes for own in (pattern(shape, 2) * 0.1, np.zeros(shape[1], "float32"))]

    def loss(own: list[Any], x: Any, labels: Any) -> Any:
        logits = peer.relu(peer.relu(x @ own[0] + own[1]) @ own[2] + own[3]) @ own[4] + own[5]
        return (peer.logsumexp(logits, 1) - (logits * labels).sum(1)).mean()

    def descend(own: list[Any], x: Any, labels: Any) -> Any:
        value, slopes = peer.value_and_grad(loss)(own, x, labels)
        return [weight - 0.01 * slope for weight, slope in zip(own, slopes, strict=True)], value, slopes[5]

    jitted = peer.jit(descend)

    def step() -> tuple[Any, Any]:
        weights[:], value, slopes = jitted(weights, images, labels)
        return value, slopes

    return step


def of_one_input(peer: Jax | Torch, loss: Callable[..., Any], *hosts: Any) -> Step:
    jitted, (first, *others) = peer.jit(peer.value_and_grad(loss)), map(peer.array, hosts)

    def step() -> tuple[Any, Any]:
        value, [slopes] = jitted([first], *others)
        return value, slopes

    return step


def wave(peer: Jax | Torch) -> Step:
    def loss(inputs: list[Any], start: Any) -> Any:
        def step(state: tuple[Any, Any]) -> tuple[Any, Any]:
            (before, u), roll = state, peer.xp.roll
            around = roll(u, 1, 0) + roll(u, -1, 0) + roll(u, 1, 1) + roll(u, -1, 1)
            return u, 2 * u - before + inputs[0] * (around - 4 * u)

        return (peer.repeat(WAVE_STEPS, step, (start, start))[1] ** 2).mean()

    return of_one_input(peer, loss, pattern((1024, 1024), 2) * 0.05 + 0.2, pattern((1024, 1024), 1))


def gaussian_process(peer: Jax | Torch) -> Step:
    xp, eye = peer.xp, np.eye(2048)

    def loss(inputs: list[Any], points: Any, seen: Any, eye: Any) -> Any:
        scales = xp.exp(inputs[0])
        scaled = points / scales[:4, None]
        squares = ((scaled[:, :, None] - scaled[:, None, :]) ** 2).sum(0)
        root = xp.linalg.cholesky(scales[4] * xp.exp(-0.5 * squares) + scales[5] * eye)
        return 0.5 * (peer.substitute(root, seen) ** 2).sum() + xp.log(root.diagonal()).sum()

    shapes = [((6,), 3), ((4, 2048), 1), ((2048,), 2)]
    return of_one_input(peer, loss, *(pattern(shape, seed, "float64") for shape, seed in shapes), eye)


CASES: dict[str, Callable[[Jax | Torch], Step]] = {"network": network, "wave": wave, "gaussian_process": gaussian_process}


def timed(peer: Jax | Torch) -> Iterator[tuple[str, float]]:
    for name, prepare in CASES.items():
        step = prepare(peer)
        value, slopes = step()
        yield f"{name}/check", float(value) * float((slopes**2).sum()) ** 0.5
        yield name, measure_with(step, peer.wait)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", default="cuda", help="as for OFFLOAD_DEVICE, with commas; `cpu` stands alone")
    parser.add_argument("--command", default="cargo bench --quiet --bench gradients --", type=shlex.split, help="what runs ours")
    options = parser.parse_args()
    devices = options.devices.split(",")
    results = [ours(options.command, device, 1) for device in devices]
    peers = [dict(timed(peer(devices != ["cpu"]))) for peer in (Jax, Torch)]
    print("| case | JAX, µs | PyTorch, µs | " + " | ".join(f"{own}, µs | speed-up" for own in devices) + " |")
    print("|---|--:|--:|" + "--:|--:|" * len(devices))
    ratios = {}
    for name in (own for own in results[0] if not own.endswith("/check")):
        case = name.split("/")[0]
        checks = [own[f"{name}/check"] for own in results] + [own[f"{case}/check"] for own in peers]
        if not np.allclose(checks, checks[0], rtol=2e-3, atol=0):
            sys.exit(f"the results of {name} differ: {checks}")
        ratios[name] = [min(own[case] for own in peers) / own[name] for own in results]
        cells = [f"{own[case]:.0f}" for own in peers]
        cells += [f"{own[name]:.0f} | {ratio:.2f}" for own, ratio in zip(results, ratios[name], strict=True)]
        print(f"| {name} | {' | '.join(cells)} |")
    means = (statistics.geometric_mean(ratios[case][number] for case in CASES) for number in range(len(devices)))
    print("| geometric mean, with the plain loop | | | " + " | ".join(f"| {mean:.2f}" for mean in means) + " |")


if __name__ == "__main__":
    main()
