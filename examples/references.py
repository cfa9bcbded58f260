"""The examples poisson, flow and monte_carlo in NumPy. Prints the figures that they check theirs against."""

import numpy as np
from numpy.typing import NDArray

Field = NDArray[np.float64]
Spectrum = NDArray[np.complex128]


def poisson(side: int = 255) -> tuple[int, float, float]:
    def laplace(u: Field) -> Field:
        r = np.pad(u, 1)
        return (4 * u - r[:-2, 1:-1] - r[2:, 1:-1] - r[1:-1, :-2] - r[1:-1, 2:]) * (side + 1) ** 2

    bells = [np.exp(-200 * (np.arange(1, side + 1) / (side + 1) - centre) ** 2) for centre in (0.3, 0.4, 0.7, 0.55)]
    charge = 100 * np.outer(*bells[:2]) - 60 * np.outer(*bells[2:])
    potential, residual, direction = np.zeros_like(charge), charge.copy(), charge.copy()
    norm, steps = np.vdot(residual, residual), 0
    goal = 1e-20 * norm
    while steps % 50 or norm > goal:
        image = laplace(direction)
        length = norm / np.vdot(direction, image)
        potential += length * direction
        residual -= length * image
        old_norm, norm = norm, np.vdot(residual, residual)
        direction = residual + norm / old_norm * direction
        steps += 1
    return steps, float(potential.max()), float((potential * charge).mean() / 2)


def flow(side: int = 256) -> tuple[float, float]:
    kx, ky = np.fft.rfftfreq(side, 1 / side), np.fft.fftfreq(side, 1 / side)[:, None]
    squared, kept = kx**2 + ky**2, np.maximum(kx, abs(ky)) < side / 3
    inverse = np.divide(1, squared, out=np.zeros_like(squared), where=squared > 0)

    def velocity(w: Spectrum) -> tuple[Field, Field]:
        return np.fft.irfft2(1j * ky * w * inverse), -np.fft.irfft2(1j * kx * w * inverse)

    def euler(w: Spectrum) -> Spectrum:
        u, v = velocity(w)
        carried = u * np.fft.irfft2(1j * kx * w) + v * np.fft.irfft2(1j * ky * w)
        return w + 0.01 * (-np.fft.rfft2(carried) * kept - 5e-4 * squared * w)

    x = np.arange(side) * 2 * np.pi / side
    upper, lower = (15 / np.pi / np.cosh((x[:, None] - height * np.pi) * 15 / np.pi) ** 2 for height in (1.5, 0.5))
    w = np.fft.rfft2(upper - lower + 0.05 * np.cos(x))
    for _ in range(800):
        w = (w + 2 * euler(0.75 * w + 0.25 * euler(euler(w)))) / 3
    u, v = velocity(w)
    return float((u * u + v * v).mean() / 2), float((np.fft.irfft2(w) ** 2).mean() / 2)


def normal(seed: int, draw: int, count: int) -> Field:
    """What `Random::normal` gives. NumPy's own Philox is the variant with 64-bit words."""
    a, b, c, d = np.arange(count, dtype=np.uint64), np.uint64(0), np.uint64(draw), np.uint64(0)
    for k in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, c = second >> 32 ^ b ^ (seed + k * 0x9E3779B9) % 2**32, first >> 32 ^ d ^ k * 0xBB67AE85 % 2**32
        b, d = second & 0xFFFFFFFF, first & 0xFFFFFFFF
    radius = np.sqrt(-2 * np.log(((b << 32 | a) >> 1 | 1) / 2**63))
    return radius * np.cos(np.pi * ((d << 32 | c) >> 11) / 2**53)


def monte_carlo(paths: int = 2**22, dates: int = 16) -> tuple[float, ...]:
    drift = 0.03 - 0.25**2 / 2
    moves = drift / dates + 0.25 / dates**0.5 * normal(2024, 1, paths).reshape(-1, dates)
    samples = (drift + 0.25 * normal(2024, 0, paths), moves.cumsum(1).mean(1))
    return tuple(float(np.maximum(100 * np.exp(x) - 105, 0).mean() * np.exp(-0.03)) for x in samples)


if __name__ == "__main__":
    for example in (poisson, flow, monte_carlo):
        print(example.__name__, *example())
