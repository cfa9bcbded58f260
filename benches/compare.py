"""Times the workloads and the loops on this library and on whichever peers are installed, and prints Markdown tables.

SHRINK=k divides the workloads' element counts by about k, for CPUs, and SHORTEN=k the loops' lengths, for a quick
check. Progress goes to stderr. It fails if one of our programs does, or if a loop's checksums differ.
"""

import argparse
import os
from collections.abc import Callable, Container
from datetime import datetime, timezone
from pathlib import Path

from comparison import chart, loop_table, loop_timing, table, timing
from comparison.loop_results import LOOP_PEER_TITLES, LOOPS, ROUND_PEER_TITLES, ROUND_STEPS, Loops
from comparison.results import ALTERNATIVE_TITLES, PEER_TITLES, WORKLOADS, Results

PEERS = [*PEER_TITLES, *ROUND_PEER_TITLES]


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip() not in ("", "none")]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="of workloads and loops (default: all)")
    add("--only", choices=("workloads", "loops"), help="leave the other kind out")
    add("--devices", type=names, help="our devices, such as cuda,opencl (default: the best)")
    add("--peers", type=names, help=f"of {','.join(PEERS)}, or none (default: those that suit the first device)")
    add("--binary", type=Path, metavar="PATH", help="a built workloads benchmark, to use in place of cargo")
    add("--loops-binary", type=Path, metavar="PATH", help="the same for the loops benchmark")
    add("--save", type=Path, metavar="FILE.json", help="save the figures")
    add("--load", type=Path, metavar="FILE.json", help="take saved figures; time only the --devices and --peers given")
    add("--chart", type=Path, metavar="FILE.svg", help="draw the workloads' speed-ups")
    arguments = parser.parse_intermixed_args()
    workloads, loops = [] if arguments.only == "loops" else WORKLOADS, [] if arguments.only == "workloads" else LOOPS
    programs = list(dict.fromkeys([*workloads, *loops]))
    for kind, given, known in (("program", arguments.names, programs), ("peer", arguments.peers, PEERS)):
        if unknown := [name for name in given or () if name not in known]:
            parser.error(f"no {kind} named `{unknown[0]}`; there are: {', '.join(known)}")
    # Minutes of timing should not end in a mistyped folder.
    for path in (arguments.save, arguments.chart):
        if path and not path.parent.is_dir():
            parser.error(f"cannot write {path}: its folder does not exist")
    for variable in ("SHRINK", "SHORTEN"):
        if not (text := os.environ.get(variable, "1")).isdecimal() or int(text) == 0:
            parser.error(f"{variable} must be a positive integer")
    arguments.workloads = [name for name in workloads if name in (arguments.names or workloads)]
    arguments.loops = [name for name in loops if name in (arguments.names or loops)]
    if arguments.chart and not arguments.workloads:
        parser.error("--chart draws the workloads, and none is chosen")
    # None stands for the best device.
    arguments.devices = arguments.devices or ([] if arguments.load else [None])
    return arguments


def starting_point(saved: Path | None) -> Results:
    if saved is None:
        shrink, shorten = (int(os.environ.get(variable, "1")) for variable in ("SHRINK", "SHORTEN"))
        return Results(shrink, timing.describe_machine(), loops=Loops(shorten))
    try:
        return Results.load(saved)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise SystemExit(f"{saved} was not written by --save: {error!r}") from error


def time_workloads(
    arguments: argparse.Namespace, results: Results, binary: Path | None, run: str, save: Callable[[], None]
) -> None:
    workloads: list[str] = arguments.workloads
    if binary:
        for device in arguments.devices:
            column = timing.time_ours(binary, device, workloads, run)
            results.ours[device or back_end_of(column.description)] = column
            save()
        if not any(column.on_gpu for column in results.ours.values()):
            for way in ALTERNATIVE_TITLES:
                results.alternatives[way] = timing.time_alternative(binary, way, workloads, run)
    if results.ours:
        on_gpu = next(iter(results.ours.values())).on_gpu
        for peer in chosen_peers(arguments, on_gpu, PEER_TITLES):
            results.peers[peer] = timing.time_peer(peer, on_gpu, workloads, run)
            save()


def time_loops(
    arguments: argparse.Namespace, loops: Loops, binary: Path | None, run: str, save: Callable[[], None]
) -> None:
    programs: list[str] = arguments.loops
    if binary:
        for device in arguments.devices:
            column = loop_timing.time_ours(binary, device, programs, run)
            loops.ours[device or back_end_of(column.description)] = column
            save()
    if loops.ours:
        on_gpu = next(iter(loops.ours.values())).on_gpu
        for peer in chosen_peers(arguments, on_gpu, LOOP_PEER_TITLES):
            loops.peers[peer] = loop_timing.time_peer(peer, on_gpu, programs, run)
            save()
        if rounds := [name for name in programs if name in ROUND_STEPS]:
            for peer in chosen_peers(arguments, on_gpu, ROUND_PEER_TITLES):
                loops.round_peers[peer] = loop_timing.time_rounds(peer, on_gpu, rounds, run)
                save()


def chosen_peers(arguments: argparse.Namespace, on_gpu: bool, able: Container[str]) -> list[str]:
    default = [] if arguments.load else timing.installed_peers(on_gpu)
    return [peer for peer in (default if arguments.peers is None else arguments.peers) if peer in able]


def back_end_of(description: str) -> str:
    return description.split()[0].partition(":")[0]


def main() -> int:
    arguments = parse_arguments()
    results = starting_point(arguments.load)
    os.environ |= {"SHRINK": str(results.shrink), "SHORTEN": str(results.loops.shorten)}
    run = datetime.now(timezone.utc).isoformat(timespec="seconds")

    def save() -> None:
        if arguments.save:
            results.save(arguments.save)

    # Minutes of timing should not end in a failed build.
    binary = loops_binary = None
    if arguments.devices and arguments.workloads:
        binary = arguments.binary or timing.build("workloads", "--binary")
    if arguments.devices and arguments.loops:
        loops_binary = arguments.loops_binary or timing.build("loops", "--loops-binary")
    if arguments.workloads:
        time_workloads(arguments, results, binary, run, save)
    if arguments.loops:
        time_loops(arguments, results.loops, loops_binary, run, save)
    save()

    tables = []
    if arguments.workloads and results.ours:
        tables.append(table.markdown(results, arguments.workloads))
    if arguments.loops and results.loops.ours:
        tables.append(loop_table.markdown(results.loops, arguments.loops, results.machine))
    print("\n\n".join(tables))
    if arguments.chart:
        arguments.chart.write_text(chart.svg(results, arguments.workloads), encoding="utf-8")
    failures = [column.failures for column in results.ours.values()]
    failures += [column.failures for column in results.loops.ours.values()]
    return int(any(failures) or not all(map(results.loops.checksums_agree, arguments.loops)))


if __name__ == "__main__":
    try:
        raise SystemExit(main())
    except OSError as error:
        raise SystemExit(f"error: {error}") from error
