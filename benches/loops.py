"""Times the programs of `cargo bench --bench loops` on another array library.

NumPy and CuPy run the plain loop, and JAX runs each program as one jitted call. A line holds the peer, the name, the
first call's milliseconds, the later calls' median, and a checksum. SHORTEN=k divides the loops' lengths by k, and
SHRINK=k the sweeps' elements.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable

from loop_programs import elements, lengths, products, stepping, sweeps
from loop_programs.peer import Jax, Peer, Program

PROGRAMS: dict[str, Callable[[Peer], Program]] = {
    program.__name__: program
    for program in (
        *(stepping.lorenz, stepping.plate, stepping.settle, elements.thomas, lengths.substitute, lengths.eliminate),
        *(elements.align, elements.pool, products.train, stepping.tiny_op, stepping.cg, stepping.cavity),
        *(lengths.sparse_rows, products.matrix_chain, products.complex_chain, lengths.covariance),
        *(products.gram_schmidt, lengths.durbin, elements.seidel, elements.masked_means, elements.trace, elements.crc),
        *(lengths.survivors, lengths.shapes),
        *(sweeps.sweeps2, sweeps.sweeps3, sweeps.line, sweeps.wave, sweeps.maxwell, sweeps.water, sweeps.torus),
        *(sweeps.blur, sweeps.sound),
    )
}
# After the first call, a program is called so many times, or until those calls have taken so long.
LATER_CALLS = 5
ENOUGH_MILLISECONDS = 1000


def measure(peer: Peer, program: Program) -> str:
    function, inputs = peer.compile(program[0]), program[1]
    times: list[float] = []
    while len(times) <= LATER_CALLS and sum(times[1:]) < ENOUGH_MILLISECONDS:
        # A plain loop writes to its inputs.
        copies = [array.copy() for array in inputs]
        peer.sync(copies)
        start = time.perf_counter()
        result = function(*copies)
        peer.sync(result)
        times.append((time.perf_counter() - start) * 1e3)
    return f"{times[0]:.3f} {statistics.median(times[1:]):.3f} {float((result * result).sum()):.9e}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=("numpy", "cupy", "jax"))
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help="default: all")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.programs if name not in PROGRAMS]:
        parser.error(f"no program named `{unknown[0]}`; there are: {', '.join(PROGRAMS)}")
    divisors = [os.environ.get(variable, "1") for variable in ("SHORTEN", "SHRINK")]
    if not all(text.isdecimal() and int(text) > 0 for text in divisors):
        parser.error("SHORTEN and SHRINK must be positive integers")
    shorten, shrink = map(int, divisors)
    try:
        peer = Jax(shorten, shrink) if arguments.peer == "jax" else Peer(arguments.peer, shorten, shrink)
    except ImportError as error:
        parser.exit(1, f"cannot load {arguments.peer}: {error}\n")

    failed = False
    for name in arguments.programs or PROGRAMS:
        try:
            figures = measure(peer, PROGRAMS[name](peer))
        except Exception as error:  # noqa: BLE001 - each library has its own, and one failure must not stop the rest
            figures, failed = "failed: " + str(error)[:100].replace("\n", " "), True
        print(arguments.peer, name, figures, flush=True)
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
