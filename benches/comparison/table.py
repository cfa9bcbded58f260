"""Writes a comparison as Markdown."""

from .results import ALTERNATIVE_TITLES, GROUPS, PEER_TITLES, Column, Results

# Peers make one call a step, as we do, so these mostly time Python and the peer's dispatch.
DISPATCH_BOUND = ("tiny_op", "cg")


def markdown(results: Results, chosen: list[str]) -> str:
    groups = results.groups(chosen)
    workloads = [name for names in groups.values() for name in names]
    return joined([times(results, workloads), means(results, groups), notes(results, workloads), setting(results)])


def joined(sections: list[list[str]]) -> str:
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def time_cell(column: Column, workload: str) -> str:
    return figure_cell(column.microseconds.get(workload), workload in column.failures)


def figure_cell(time: float | None, has_failed: bool) -> str:
    if time is None:
        return "failed" if has_failed else "–"
    return f"{time:.{2 if time < 10 else 1 if time < 100 else 0}f}"


def ratio_cell(ratio: float | None) -> str:
    if ratio is None:
        return "–"
    if ratio < 0.1:
        return f"{ratio:.2g} (slower)"
    return f"{ratio:.2f} (slower)" if round(ratio, 2) < 1 else f"{ratio:.2f}"


def times(results: Results, workloads: list[str]) -> list[str]:
    timed = [*(f"ours, `{device}`" for device in results.ours), *(PEER_TITLES[peer] for peer in results.peers)]
    timed += [ALTERNATIVE_TITLES[name] for name in results.alternatives]
    lines = [
        "Microseconds a step. The speed-up is the best peer's time over ours.",
        "",
        row("workload", *timed, "best peer", *(f"speed-up, `{device}`" for device in results.ours)),
        row("---", *["--:"] * len(timed), "---", *["--:"] * len(results.ours)),
    ]
    for name in workloads:
        best = results.best_peer(name)
        lines.append(
            row(
                f"{name} †" if name in DISPATCH_BOUND else name,
                *(time_cell(column, name) for column in results.columns()),
                PEER_TITLES[best] if best else "–",
                *(ratio_cell(results.speed_up(device, name)) for device in results.ours),
            )
        )
    return lines


def means(results: Results, groups: dict[str, list[str]]) -> list[str]:
    if not results.peers:
        return []
    lines = [
        row("geometric mean of speed-ups", *(f"`{device}`" for device in results.ours)),
        row("---", *["--:"] * len(results.ours)),
    ]
    for title, names in groups.items():
        cells = []
        for device in results.ours:
            count = len(results.speed_ups(device, names))
            partial = f" (only {count})" if count < len(GROUPS[title]) else ""
            cells.append(ratio_cell(results.geometric_mean(device, names)) + partial)
        lines.append(row(f"{title} ({len(GROUPS[title])})", *cells))
    return lines


def notes(results: Results, workloads: list[str]) -> list[str]:
    lines = []
    if any(name in DISPATCH_BOUND for name in workloads):
        lines.append("- † Peers make one call a step, as we do, so this largely times their dispatch.")
    for device in results.ours:
        ratios = results.speed_ups(device, workloads)
        if losses := sorted((ratio, name) for name, ratio in ratios.items() if round(ratio, 2) < 1):
            listed = ", ".join(f"{name} {ratio:.2f}" for ratio, name in losses)
            lines.append(f"- `{device}` is slower than the best peer on {len(losses)} of {len(ratios)}: {listed}.")
    for title, column in (results.ours | results.peers).items():
        lines += [f"- `{title}` failed on {name}: {why}" for name, why in column.failures.items() if name in workloads]
    if len({column.run for column in results.columns()}) > 1:
        lines.append("- **These columns come from different runs.**")
    return lines


def setting(results: Results) -> list[str]:
    facts = results.machine | {
        "Our devices": "; ".join(column.description for column in results.ours.values()),
        "Peers": ", ".join(f"{PEER_TITLES[peer]} {column.description}" for peer, column in results.peers.items()),
        "Sizes": f"`SHRINK={results.shrink}`",
    }
    return setting_rows(facts)


def setting_rows(facts: dict[str, str]) -> list[str]:
    return [row("setting", "value"), row("---", "---"), *(row(name, fact) for name, fact in facts.items() if fact)]
