"""Draws the standings as an SVG whose colours read on both light and dark pages."""

import math
from xml.sax.saxutils import escape

from ratios import Case, Standing

WIDTH, LEFT, RIGHT, TOP, ROW = 720, 210, 640, 58, 42
TEXT, BAR, DOT = "#768390", "#3b82f6", "#e8890c"
RATIO_TICKS = 0.1, 0.25, 0.5, 0.7, 0.8, 0.9, 1, 1.1, 1.25, 1.5, 2, 3, 4


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def draw(standings: list[Standing], gpu: str) -> str:
    """A bar for each contest's geometric mean and a dot for each case, on a logarithmic axis around 1."""
    shown = [s for s in standings if s.contest.charted]
    # Of the types that were timed, the first is the one that the peers use.
    shown = [s for s in shown if s.side == min(other.side for other in shown if other.contest == s.contest)]
    logs = [math.log2(ratio) for s in shown for ratio in s.ratios.values()]
    low, high = math.floor(min([*logs, -1])), math.ceil(max([*logs, 1]))
    bottom = TOP + ROW * len(shown)

    def x(ratio: float) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log2(ratio) - low) / (high - low)

    parts = [
        text(8, 20, f"warpweft's speed over its peers on {gpu}", 'font-size="15" font-weight="600"'),
        text(8, 39, "Bars are geometric means and dots are cases. Right of 1×, warpweft is faster."),
    ]
    for power in range(low, high + 1, 1 + (high - low) // 8):
        at = x(2.0**power)
        parts.append(f'<path d="M{at:.0f} {TOP}V{bottom}" stroke="{TEXT}" opacity=".25"/>')
        parts.append(text(at, bottom + 16, f"{2.0**power:.4g}×", 'text-anchor="middle"'))
    for index, standing in enumerate(shown):
        y = TOP + ROW * (index + 0.5)
        start, end = sorted([x(1), x(standing.mean)])
        title = standing.contest.title + (" (in part)" if standing.caveat else "")
        parts += [
            text(8, y - 2, title, 'font-size="13" font-weight="600"'),
            text(8, y + 13, f"vs {standing.contest.against}"),
            f'<rect x="{start:.1f}" y="{y - 11:.0f}" width="{end - start:.1f}" height="14" fill="{BAR}"/>',
            *(
                f'<circle cx="{x(r):.1f}" cy="{y + 9:.0f}" r="2.5" fill="{DOT}" opacity=".8"/>'
                for r in standing.ratios.values()
            ),
            text(
                WIDTH - 8,
                y + 3,
                f"{standing.mean:.2f}×",
                f'font-size="15" font-weight="600" text-anchor="end" fill="{BAR}"',
            ),
        ]
    parts.append(f'<path d="M{x(1):.0f} {TOP}V{bottom}" stroke="{TEXT}"/>')
    return document(parts, bottom + 26)


def draw_by_rows(standing: Standing, cases: list[Case], gpu: str) -> str:
    """A dot for each case's ratio against its M. Both axes are logarithmic, and losses have their own colour."""
    left, right, bottom = 56, WIDTH - 24, 340
    points = [(case["m"], standing.ratios[case["name"]]) for case in cases if case["name"] in standing.ratios]
    widest = max(math.ceil(math.log2(m)) for m, _ in [*points, (2, 1)])
    ratios = [0.8, 1.25, *(ratio for _, ratio in points)]
    low, high = min(ratios) / 1.03, max(ratios) * 1.03

    def x(m: float) -> float:
        return left + (right - left) * math.log2(m) / widest

    def y(ratio: float) -> float:
        return bottom - (bottom - TOP) * math.log(ratio / low) / math.log(high / low)

    losses = sum(ratio < 1 for _, ratio in points)
    title = f"warpweft's speed over {standing.contest.against} on {gpu}, by the rows of A"
    parts = [
        text(8, 20, title, 'font-size="15" font-weight="600"'),
        text(
            8,
            39,
            f"Each dot is one shape. warpweft is slower on the {losses} of {len(points)} below the line.",
        ),
    ]
    for ratio in (tick for tick in RATIO_TICKS if low <= tick <= high):
        opacity = 1 if ratio == 1 else 0.25
        parts.append(f'<path d="M{left} {y(ratio):.0f}H{right}" stroke="{TEXT}" opacity="{opacity}"/>')
        parts.append(text(left - 8, y(ratio) + 4, f"{ratio:g}×", 'text-anchor="end"'))
    parts += [
        text(x(2**power), bottom + 16, f"{2**power:,}", 'text-anchor="middle"') for power in range(widest + 1)
    ]
    parts += [
        f'<circle cx="{x(m):.1f}" cy="{y(ratio):.1f}" r="3" fill="{DOT if ratio < 1 else BAR}" opacity=".8"/>'
        for m, ratio in points
    ]
    return document(parts, bottom + 26)


def document(parts: list[str], height: int) -> str:
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    font = f'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{TEXT}"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {font}>', *parts, "</svg>\n"]
    )
