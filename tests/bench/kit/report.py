"""Turns measurements into ratios, a table and a chart."""

import math
import statistics
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

Series = Sequence[float]


class Finding(NamedTuple):
    """`ours` and `theirs` have a value for each round. Without `theirs`, the target is absolute."""

    name: str
    unit: str
    ours: Series
    theirs: Series | None
    at_least: float = 0
    at_most: float = 0

    @property
    def result(self) -> float:
        return statistics.median(self.ours) / statistics.median(self.theirs or [1])

    @property
    def margin(self) -> float:
        """1 at the target, and more where it is beaten."""
        if self.at_least:
            return self.result / self.at_least
        return self.at_most / self.result if self.result > 0 else math.inf

    @property
    def target(self) -> str:
        return f"≥ {self.at_least:g}" if self.at_least else f"≤ {self.at_most:g}"

    def row(self) -> str:
        cells = [f"{self.name}, {self.unit}", summary(self.ours), summary(self.theirs)]
        verdict = f"{self.result:.2f}" if self.margin >= 1 else f"**{self.result:.2f}, missed**"
        return f"| {' | '.join(cells)} | {verdict} | {self.target} |"


def summary(series: Series | None) -> str:
    """The median, and the median distance from it."""
    if not series:
        return ""
    median = statistics.median(series)
    spread = statistics.median(abs(value - median) for value in series) / abs(median or 1)
    number = f"{median:,.0f}" if abs(median) >= 100 else f"{median:.3g}"
    return f"{number} ±{spread:.0%}" if len(series) > 1 else number


def table(findings: Sequence[Finding]) -> str:
    heading = ["| Measure | oncegate | Yardstick | Result | Target |", "|---|--:|--:|--:|--:|"]
    return "\n".join(heading + [finding.row() for finding in findings])


_ROW, _AXIS, _PER_DOUBLING, _WIDTH = 20, 640, 70, 1000


def _bar(finding: Finding, top: int) -> str:
    length = _PER_DOUBLING * math.log2(min(max(finding.margin, 1 / 4), 8))
    colour = "#3a7d44" if finding.margin >= 1 else "#c0392b"
    label = escape(f"{finding.name}, {finding.unit}")
    return (
        f'<text x="10" y="{top + 14}">{label}</text>'
        f'<rect x="{_AXIS + min(length, 0):.0f}" y="{top + 3}" width="{abs(length) + 1:.0f}" '
        f'height="14" fill="{colour}"/>'
        f'<text x="{_AXIS + max(length, 0) + 6:.0f}" y="{top + 14}">'
        f"{finding.result:.2f} (target {finding.target})</text>"
    )


def chart(findings: Sequence[Finding]) -> str:
    """An SVG with a bar for each finding, from its target to its result, on a log scale."""
    height = _ROW * (len(findings) + 2)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_AXIS - 6}" y="18" text-anchor="end">← missed</text>',
        f'<text x="{_AXIS + 6}" y="18">better than the target →</text>',
        *(_bar(finding, _ROW * row + 26) for row, finding in enumerate(findings)),
        f'<path d="M{_AXIS} 6V{height - 6}" stroke="black"/>',
        "</svg>",
    ]
    return "\n".join(lines) + "\n"
