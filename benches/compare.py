"""Times the workloads on this library and on whichever peers are installed, and prints a Markdown table.

SHRINK=k divides the element counts by about k, for CPUs. Progress goes to stderr.
"""

import argparse
import os
from datetime import datetime, timezone
from pathlib import Path

from comparison import chart, table, timing
from comparison.results import ALTERNATIVE_TITLES, PEER_TITLES, WORKLOADS, Results


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip() not in ("", "none")]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help="default: all")
    add("--devices", type=names, help="our devices, such as cuda,opencl (default: the best)")
    add("--peers", type=names, help=f"of {','.join(PEER_TITLES)}, or none (default: those that suit the first device)")
    add("--binary", type=Path, metavar="PATH", help="a built workloads benchmark, to use in place of cargo")
    add("--save", type=Path, metavar="FILE.json", help="save the figures")
    add("--load", type=Path, metavar="FILE.json", help="take saved figures; time only the --devices and --peers given")
    add("--chart", type=Path, metavar="FILE.svg", help="draw the speed-ups")
    arguments = parser.parse_intermixed_args()
    for kind, given, known in (("workload", arguments.workloads, WORKLOADS), ("peer", arguments.peers, PEER_TITLES)):
        if unknown := [name for name in given or () if name not in known]:
            parser.error(f"no {kind} named `{unknown[0]}`; there are: {', '.join(known)}")
    # Minutes of timing should not end in a mistyped folder.
    for path in (arguments.save, arguments.chart):
        if path and not path.parent.is_dir():
            parser.error(f"cannot write {path}: its folder does not exist")
    if not os.environ.get("SHRINK", "1").isdecimal():
        parser.error("SHRINK must be a positive integer")
    return arguments


def starting_point(saved: Path | None) -> Results:
    if saved is None:
        return Results(int(os.environ.get("SHRINK", "1")), timing.describe_machine())
    try:
        return Results.load(saved)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise SystemExit(f"{saved} was not written by --save: {error!r}") from error


def main() -> int:
    arguments = parse_arguments()
    workloads: list[str] = arguments.workloads or WORKLOADS
    results = starting_point(arguments.load)
    os.environ["SHRINK"] = str(results.shrink)
    run = datetime.now(timezone.utc).isoformat(timespec="seconds")

    def save() -> None:
        if arguments.save:
            results.save(arguments.save)

    devices: list[str | None] = arguments.devices or ([] if arguments.load else [None])
    if devices:
        binary: Path = arguments.binary or timing.build()
        for device in devices:
            column = timing.time_ours(binary, device, workloads, run)
            results.ours[device or column.description.split()[0].partition(":")[0]] = column
            save()
        if not any(column.on_gpu for column in results.ours.values()):
            for way in ALTERNATIVE_TITLES:
                results.alternatives[way] = timing.time_alternative(binary, way, workloads, run)
    on_gpu = next(iter(results.ours.values())).on_gpu
    default_peers = [] if arguments.load else timing.installed_peers(on_gpu)
    for peer in default_peers if arguments.peers is None else arguments.peers:
        results.peers[peer] = timing.time_peer(peer, on_gpu, workloads, run)
        save()
    save()

    print(table.markdown(results, workloads))
    if arguments.chart:
        arguments.chart.write_text(chart.svg(results, workloads), encoding="utf-8")
    return int(any(column.failures for column in results.ours.values()))


if __name__ == "__main__":
    try:
        raise SystemExit(main())
    except OSError as error:
        raise SystemExit(f"error: {error}") from error
