"""The ratios that have a target, as an SVG bar chart."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from xml.sax.saxutils import escape

from benchmarks.figures import Figure
from benchmarks.report import number

_LABELS, _BARS, _MARGIN, _ROW = 400, 380, 50, 26
_TICK = 0.25
_MET, _MISSED, _INK, _GRID = "#2b7bba", "#e08a1e", "#24292f", "#d8dee4"
_LEGEND = (
    "Moorage over its baseline: median, range, and a triangle at the target. Orange is a miss."
)


def chart(suites: Mapping[str, Sequence[Figure]]) -> str:
    rows = [
        (f"{suite}: {each.name} / {each.baseline}", each)
        for suite, figures in suites.items()
        for each in figures
        if each.baseline and each.target
    ]
    most = max(max(*each.ratios, each.target[1]) for _, each in rows if each.target)
    ticks = math.ceil(most / _TICK)
    scale, bottom = _BARS / (ticks * _TICK), _ROW * (len(rows) + 1)
    width, height = _LABELS + _BARS + _MARGIN, bottom + 2 * _ROW
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
        f' font-family="sans-serif" font-size="13" fill="{_INK}">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        _text(width / 2, height - 10, _LEGEND, "middle"),
    ]
    for tick in range(ticks + 1):
        x, colour = _LABELS + tick * _TICK * scale, _INK if tick * _TICK == 1 else _GRID
        parts.append(f'<path d="M{x:.0f} {_ROW // 2}V{bottom - 8}" stroke="{colour}"/>')
        parts.append(_text(x, bottom + 8, f"{tick * _TICK:g}", "middle"))
    for row, (label, figure) in enumerate(rows, 1):
        parts += _bar(label, figure, row * _ROW, scale)
    return "\n".join([*parts, "</svg>\n"])


def _bar(label: str, figure: Figure, y: int, scale: float) -> Iterator[str]:
    assert figure.target
    median = statistics.median(figure.ratios)
    least, most, target = (
        round(_LABELS + each * scale)
        for each in (min(figure.ratios), max(figure.ratios), figure.target[1])
    )
    label += " (more is better)" if figure.target[0] == "at least" else ""
    colour = _MET if figure.is_met else _MISSED
    yield _text(_LABELS - 8, y + 4, label, "end")
    yield f'<path d="M{_LABELS} {y}h{median * scale:.0f}" stroke="{colour}" stroke-width="14"/>'
    yield f'<path d="M{least} {y}H{most}" stroke="{_INK}" stroke-width="2"/>'
    yield f'<path d="M{target} {y - 3}l-5 -9h10z"/>'
    yield _text(_LABELS + _BARS + 8, y + 4, number(median), "start")


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(text)}</text>'
