"""A bar chart as SVG."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from benchmarks.figures import rounded

_LABELS, _BARS, _ROW = 330, 380, 26


class Bar(NamedTuple):
    label: str
    value: float
    is_ours: bool


def bars(rows: Sequence[Bar]) -> str:
    scale = _BARS / max(row.value for row in rows)
    size = f'width="{_LABELS + _BARS + 70}" height="{_ROW * (len(rows) + 2)}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">',
        f'<rect {size} fill="white"/>',
        '<text x="10" y="22" font-weight="bold">Pod-seconds lost (simulated)</text>',
    ]
    for number, row in enumerate(rows):
        y, width = _ROW * (number + 1.5), max(1, round(row.value * scale))
        colour = "#2e7d32" if row.is_ours else "#9e9e9e"
        lines += [
            f'<text x="{_LABELS - 8}" y="{y + 14}" text-anchor="end">{escape(row.label)}</text>',
            f'<rect x="{_LABELS}" y="{y}" width="{width}" height="18" fill="{colour}"/>',
            f'<text x="{_LABELS + width + 6}" y="{y + 14}">{rounded(row.value)}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])
