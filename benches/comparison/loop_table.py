"""Writes the loops' figures as Markdown."""

import statistics

from .loop_results import LOOP_GROUPS, LOOP_PEER_TITLES, ROUND_PEER_TITLES, ROUND_STEPS, LoopColumn, Loops, speed_up
from .table import figure_cell, joined, ratio_cell, row, setting_rows


def markdown(loops: Loops, chosen: list[str], machine: dict[str, str]) -> str:
    tried = {name for column in loops.columns().values() for name in (*column.figures, *column.failures)}
    programs = [name for name in chosen if name in tried]
    sections = (steady_calls, means, first_calls, rounds, notes)
    return joined([*(section(loops, programs) for section in sections), setting(loops, machine)])


def heading(caption: str, titles: list[str]) -> list[str]:
    return [caption, "", row("loop", *titles), row("---", *["--:"] * len(titles))]


def our_titles(loops: Loops) -> list[str]:
    return [f"ours, `{device}`" for device in loops.ours]


def pairs(loops: Loops) -> dict[str, tuple[LoopColumn, LoopColumn]]:
    """Each peer with each of our devices, by the title of their speed-up."""
    return {
        f"`{device}` over {LOOP_PEER_TITLES[peer]}": (theirs, ours)
        for device, ours in loops.ours.items()
        for peer, theirs in loops.peers.items()
    }


def steady_calls(loops: Loops, programs: list[str]) -> list[str]:
    lines = heading(
        "Milliseconds of a whole loop, with no `flush`, or of JAX's one jitted call. A ratio is their time over ours.",
        [*our_titles(loops), *(LOOP_PEER_TITLES[peer] for peer in loops.peers), *pairs(loops), "checksums"],
    )
    columns = (loops.ours | loops.peers).values()
    for name in programs:
        times = [figure_cell(column.steady(name), name in column.failures) for column in columns]
        ratios = [
            ratio_cell(speed_up(theirs.steady(name), ours.steady(name))) for theirs, ours in pairs(loops).values()
        ]
        verdict = (
            "**differ**" if not loops.checksums_agree(name) else "agree" if len(loops.checksums(name)) > 1 else "–"
        )
        lines.append(row(name, *times, *ratios, verdict))
    return lines


def means(loops: Loops, programs: list[str]) -> list[str]:
    if not loops.peers:
        return []
    lines = [row("geometric mean of speed-ups", *pairs(loops)), row("---", *["--:"] * len(pairs(loops)))]
    for title, group in LOOP_GROUPS.items():
        names, cells = [name for name in group if name in programs], []
        for theirs, ours in pairs(loops).values():
            ratios = [ratio for name in names if (ratio := speed_up(theirs.steady(name), ours.steady(name)))]
            partial = f" (only {len(ratios)})" if len(ratios) < len(group) else ""
            cells.append(ratio_cell(statistics.geometric_mean(ratios) if ratios else None) + partial)
        if names:
            lines.append(row(f"{title} ({len(group)})", *cells))
    return lines


def first_calls(loops: Loops, programs: list[str]) -> list[str]:
    titles, columns = our_titles(loops), list(loops.ours.values())
    if jax := loops.peers.get("jax"):
        titles += ["JAX", *(f"`{device}` over JAX" for device in loops.ours)]
        columns.append(jax)
    lines = heading(
        "Milliseconds of the first call, in a new process with empty caches. Launches are those of a later call.",
        [*titles, *(f"{count}, `{device}`" for device in loops.ours for count in ("launches", "compiles"))],
    )
    for name in programs:
        cells = [figure_cell(column.first(name), name in column.failures) for column in columns]
        if jax:
            cells += [ratio_cell(speed_up(jax.first(name), ours.first(name))) for ours in loops.ours.values()]
        for ours in loops.ours.values():
            figures = ours.figures.get(name)
            cells += [str(figures.launches), str(figures.compiles)] if figures else ["–", "–"]
        lines.append(row(name, *cells))
    return lines


def rounds(loops: Loops, programs: list[str]) -> list[str]:
    names = [name for name in programs if name in ROUND_STEPS]
    # The peers' rounds are never shortened.
    if not names or not loops.round_peers or loops.shorten > 1:
        return []
    peer_titles = [ROUND_PEER_TITLES[peer] for peer in loops.round_peers]
    lines = heading(
        "Microseconds a step, with no `flush`, beside peers that start a whole round at once.",
        [*our_titles(loops), *peer_titles, *(f"`{device}` over the best" for device in loops.ours)],
    )
    for name in names:
        cells = []
        for column in (loops.ours | loops.round_peers).values():
            time = column.steady(name)
            cells.append(figure_cell(time and time * 1e3 / ROUND_STEPS[name], name in column.failures))
        best = min((time for column in loops.round_peers.values() if (time := column.steady(name))), default=None)
        lines.append(
            row(name, *cells, *(ratio_cell(speed_up(best, ours.steady(name))) for ours in loops.ours.values()))
        )
    return lines


def notes(loops: Loops, programs: list[str]) -> list[str]:
    lines = []
    for name in programs:
        if not loops.checksums_agree(name):
            listed = ", ".join(f"`{side}` {checksum:.9e}" for side, checksum in loops.checksums(name).items())
            lines.append(f"- **The checksums of {name} differ:** {listed}.")
    for side, column in loops.columns().items():
        lines += [f"- `{side}` failed on {name}: {why}" for name, why in column.failures.items() if name in programs]
    if len({column.run for column in loops.columns().values()}) > 1:
        lines.append("- **These columns come from different runs.**")
    return lines


def setting(loops: Loops, machine: dict[str, str]) -> list[str]:
    titles = LOOP_PEER_TITLES | {"graph": "PyTorch", "fori": "JAX"}
    versions = {titles[peer]: column.description for peer, column in (loops.peers | loops.round_peers).items()}
    facts = {
        "Our devices": "; ".join(column.description for column in loops.ours.values()),
        "Peers": ", ".join(f"{title} {version}" for title, version in versions.items()),
        "Lengths": f"`SHORTEN={loops.shorten}`",
    }
    return setting_rows(machine | facts)
