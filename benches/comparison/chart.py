"""Draws a comparison's speed-ups as an SVG bar chart, on a log scale."""

import math
from html import escape

from .results import Results

WIDTH, LEFT, RIGHT = 680, 150, 630
ROW, HEADING = 20, 28
# Mid-tones on no background, which read on light and dark pages alike.
INK = "#768390"
COLOURS = ("#2f81f7", "#d9822b", "#2da44e", "#a371f7")


def text(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(content)}</text>'


def rectangle(x: float, y: float, width: float, height: float, attributes: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" {attributes}/>'


def svg(results: Results, chosen: list[str]) -> str:
    ratios = {device: results.speed_ups(device, chosen) for device in results.ours}
    exponents = [math.log2(ratio) for by_name in ratios.values() for ratio in by_name.values()]
    if not exponents:
        raise SystemExit("cannot draw a chart: no workload was timed both on our side and on a peer")
    low, high = min(-1, math.floor(min(exponents))), max(1, math.ceil(max(exponents)))

    def x_of(ratio: float) -> float:
        return LEFT + (math.log2(ratio) - low) / (high - low) * (RIGHT - LEFT)

    colours = {device: COLOURS[number % len(COLOURS)] for number, device in enumerate(ratios)}
    parts = [text(8, 18, "Speed-up over the best peer (left of the line, we are slower)", 'font-weight="600"')]
    y = 18.0
    for device, column in results.ours.items():
        y += ROW
        parts += [rectangle(8, y - 9, 10, 10, f'fill="{colours[device]}"'), text(23, y, column.description)]
    y = grid_top = y + HEADING

    thickness = 13 if len(ratios) == 1 else 10
    row_height = max(ROW, thickness * len(ratios) + 6)
    for title, names in results.groups(chosen).items():
        means = [f"{mean:.2f}×" for device in ratios if (mean := results.geometric_mean(device, names))]
        parts.append(text(8, y + HEADING - 9, title, 'font-weight="600"'))
        parts.append(text(RIGHT - 6, y + HEADING - 9, f"geometric mean {', '.join(means)}", 'text-anchor="end"'))
        y += HEADING
        for name in names:
            parts.append(text(20, y + row_height / 2 + 4, name))
            for number, (device, by_name) in enumerate(ratios.items()):
                top = y + (row_height - thickness * len(ratios)) / 2 + thickness * number
                if ratio := by_name.get(name):
                    start, end = sorted((x_of(1), x_of(ratio)))
                    anchor = "start" if ratio >= 1 else "end"
                    label_x = end + 5 if ratio >= 1 else start - 5
                    parts += [
                        rectangle(start, top, max(end - start, 1), thickness - 1, f'fill="{colours[device]}"'),
                        text(
                            label_x, top + thickness / 2 + 3, f"{ratio:.2f}", f'font-size="10" text-anchor="{anchor}"'
                        ),
                    ]
            y += row_height

    grid = []
    for exponent in range(low, high + 1):
        x = x_of(2.0**exponent)
        grid.append(rectangle(x - 0.5, grid_top, 1, y - grid_top, f'opacity="{0.15 if exponent else 1}"'))
        label = f"{2**exponent}×" if exponent >= 0 else f"1/{2**-exponent}×"
        grid.append(text(x, grid_top - 6, label, 'text-anchor="middle"'))
    height = round(y) + 8
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" '
        f'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{INK}" role="img">'
    )
    return "\n".join([opening, "<title>Speed-up over the best peer, by workload</title>", *grid, *parts, "</svg>\n"])
