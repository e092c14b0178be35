"""The ratios that have a target, as an SVG bar chart."""

import math
from collections.abc import Iterable, Iterator
from xml.sax.saxutils import escape

from benchmarks.report import Ratio, number, ratios_in

_LABELS, _BARS, _MARGIN, _ROW = 400, 380, 50, 26
_TICK = 0.25
_MET, _MISSED, _INK, _GRID = "#2b7bba", "#e08a1e", "#24292f", "#d8dee4"
_LEGEND = (
    "Moorage over its baseline: median, range, and a triangle at the target. Orange is a miss."
)


def chart(page: str) -> str:
    """It is drawn from the page's tables, so that one suite can be published alone."""
    rows = list(ratios_in(page))
    ticks = math.ceil(max(max(each.most, each.target) for each in rows) / _TICK)
    scale, bottom = _BARS / (ticks * _TICK), _ROW * (len(rows) + 1)
    width, height = _LABELS + _BARS + _MARGIN, bottom + 2 * _ROW
    parts = [label(width / 2, height - 10, _LEGEND, "middle")]
    for tick in range(ticks + 1):
        x, colour = _LABELS + tick * _TICK * scale, _INK if tick * _TICK == 1 else _GRID
        parts.append(f'<path d="M{x:.0f} {_ROW // 2}V{bottom - 8}" stroke="{colour}"/>')
        parts.append(label(x, bottom + 8, f"{tick * _TICK:g}", "middle"))
    for row, ratio in enumerate(rows, 1):
        parts += _bar(ratio, row * _ROW, scale)
    return document(width, height, parts)


def document(width: int, height: int, parts: Iterable[str]) -> str:
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}"'
        f' font-family="sans-serif" font-size="13" fill="{_INK}">'
    )
    background = f'<rect width="{width}" height="{height}" fill="white"/>'
    return "\n".join([opening, background, *parts, "</svg>\n"])


def label(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(text)}</text>'


def _bar(ratio: Ratio, y: int, scale: float) -> Iterator[str]:
    least, most, target = (
        round(_LABELS + each * scale) for each in (ratio.least, ratio.most, ratio.target)
    )
    colour, length = _MET if ratio.is_met else _MISSED, ratio.median * scale
    yield label(_LABELS - 8, y + 4, ratio.name, "end")
    yield f'<path d="M{_LABELS} {y}h{length:.0f}" stroke="{colour}" stroke-width="14"/>'
    yield f'<path d="M{least} {y}H{most}" stroke="{_INK}" stroke-width="2"/>'
    yield f'<path d="M{target} {y - 3}l-5 -9h10z"/>'
    yield label(_LABELS + _BARS + 8, y + 4, number(ratio.median), "start")
