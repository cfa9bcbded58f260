"""What NumPy, CuPy and JAX spell differently, and the loops' inputs, which are those of benches/loops/inputs.rs."""

import importlib
import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

# The peers' arrays share operators, but no base class.
Array: TypeAlias = Any
# An int in a plain loop, and a traced 0-d array in JAX.
Index: TypeAlias = Any
# The timed function, and its arguments.
Program: TypeAlias = tuple[Callable[..., Array], list[Array]]
State = TypeVar("State")

MIN_LENGTH = 4
MODULUS = 1021


class Peer:
    """NumPy or CuPy, which run plain loops and write in place."""

    # Whether a loop's step is traced once, so that no length may depend on the step's number.
    is_traced = False

    def __init__(self, module: str, shorten: int, shrink: int) -> None:
        self.xp: Any = importlib.import_module(module)
        self.shorten, self.shrink = shorten, shrink

    def length(self, full: int) -> int:
        """A number of steps, or a side that sets it, divided by SHORTEN."""
        return max(full // self.shorten, MIN_LENGTH)

    def side(self, full: int, axes: int) -> int:
        """The side of a large cube with so many axes, whose elements are divided by SHRINK."""
        return max(int(full / math.pow(self.shrink, 1 / axes)), MIN_LENGTH)

    def integers(self, seed: int, length: int) -> Array:
        """Scattered integers from 0 to 1020."""
        counter = self.xp.arange(seed, seed + length, dtype="int64")
        return (counter % 1009 * (counter % 1013) + counter) % MODULUS

    def noise(self, seed: int, *shape: int) -> Array:
        """Scattered numbers from 0 to 1."""
        return (self.integers(seed, math.prod(shape)) / MODULUS).reshape(shape)

    def shuffled(self, length: int, limit: int) -> Array:
        """Indices below the limit, which repeat only after all have come."""
        return self.xp.arange(length, dtype="int64") * 7919 % limit

    def compile(self, function: Callable[..., Array]) -> Callable[..., Array]:
        return function

    def sync(self, _arrays: object) -> None:
        if self.xp.__name__ == "cupy":
            self.xp.cuda.Device().synchronize()

    def put(self, a: Array, index: Index, value: Array) -> Array:
        a[index] = value
        return a

    def add(self, a: Array, index: Index, value: Array) -> Array:
        a[index] += value
        return a

    def window(self, a: Array, starts: tuple[Index, ...], shape: tuple[int, ...]) -> Array:
        return a[tuple(slice(start, start + length) for start, length in zip(starts, shape, strict=True))]

    def repeat(self, first: Index, end: Index, step: Callable[[Index, State], State], state: State) -> State:
        for i in range(first, end):
            state = step(i, state)
        return state

    def repeat_while(self, goes_on: Callable[[State], Array], step: Callable[[State], State], state: State) -> State:
        while goes_on(state):
            state = step(state)
        return state


class Jax(Peer):
    """JAX, which compiles a whole program into one call."""

    is_traced = True

    def __init__(self, shorten: int, shrink: int) -> None:
        self.jax: Any = importlib.import_module("jax")
        self.jax.config.update("jax_enable_x64", True)
        super().__init__("jax.numpy", shorten, shrink)

    def compile(self, function: Callable[..., Array]) -> Callable[..., Array]:
        compiled: Callable[..., Array] = self.jax.jit(function)
        return compiled

    def sync(self, arrays: object) -> None:
        self.jax.block_until_ready(arrays)

    def put(self, a: Array, index: Index, value: Array) -> Array:
        return a.at[index].set(value)

    def add(self, a: Array, index: Index, value: Array) -> Array:
        return a.at[index].set(a[index] + value)

    def window(self, a: Array, starts: tuple[Index, ...], shape: tuple[int, ...]) -> Array:
        return self.jax.lax.dynamic_slice(a, starts, shape)

    def repeat(self, first: Index, end: Index, step: Callable[[Index, State], State], state: State) -> State:
        state = self.jax.lax.fori_loop(first, end, step, state)
        return state

    def repeat_while(self, goes_on: Callable[[State], Array], step: Callable[[State], State], state: State) -> State:
        state = self.jax.lax.while_loop(goes_on, step, state)
        return state
