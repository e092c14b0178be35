"""The waits of a replay, as an SVG bar chart."""

from collections.abc import Mapping
from typing import TypeAlias

from benchmarks.chart import document, label
from benchmarks.report import number

Waits: TypeAlias = Mapping[str, float]
"""In hours, by scheduler."""

_LABELS, _BARS, _MARGIN, _BAR, _GAP = 150, 520, 150, 13, 10
_COLOURS = ("#2b7bba", "#e08a1e", "#8c959f")


def drawing(sections: Mapping[str, Mapping[str, Waits]]) -> str:
    most = max(max(waits.values()) for rows in sections.values() for waits in rows.values())
    parts, y = [], _GAP
    for title, rows in sections.items():
        y += 2 * _GAP
        parts.append(label(_LABELS, y, f"{title}: mean wait in hours, weighted by GPUs", "start"))
        for name, waits in rows.items():
            y += _GAP
            parts.append(label(_LABELS - 8, y + 2 * _BAR - 2, name, "end"))
            for (scheduler, hours), colour in zip(waits.items(), _COLOURS, strict=True):
                width = round(_BARS * hours / (most or 1))
                bar = f'x="{_LABELS}" y="{y}" width="{width}" height="{_BAR - 2}"'
                y += _BAR
                parts.append(f'<rect {bar} fill="{colour}"/>')
                parts.append(
                    label(_LABELS + width + 6, y - 3, f"{number(hours)} {scheduler}", "start")
                )
    return document(_LABELS + _BARS + _MARGIN, y + _GAP, parts)
