"""Figures as Markdown tables, and their place in the docs."""

import math
import re
import statistics
from collections.abc import Mapping, Sequence

from benchmarks.figures import Figure

_HEAD = "| | Moorage | Baseline | Ratio | Target |", "|---|---|---|---|---|"


def table(figures: Sequence[Figure]) -> str:
    return "\n".join([*_HEAD, *(f"| {' | '.join(_cells(each))} |" for each in figures)])


def with_tables(page: str, suites: Mapping[str, Sequence[Figure]]) -> str:
    """Each replaces the table that follows the comment with its suite's name."""
    for name, figures in suites.items():
        found = re.search(rf"<!-- {name} -->\n((?:\|.*\n)*)", page)
        if not found:
            raise ValueError(f"the page has no place for the suite {name}: add <!-- {name} -->")
        page = f"{page[: found.start(1)]}{table(figures)}\n{page[found.end(1) :]}"
    return page


def number(value: float) -> str:
    """Three significant digits, and never an exponent."""
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{min(max(decimals, 0), 3)}f}"


def _cells(figure: Figure) -> list[str]:
    baseline = ratio = target = ""
    if figure.baseline:
        median = number(statistics.median(figure.baseline_samples))
        baseline = f"{figure.baseline}: {median} {figure.unit}".rstrip()
        ratio = _with_spread(figure.ratios)
    if figure.target:
        side, bound = figure.target
        target = f"{side} {bound:g}: {'met' if figure.is_met else '**missed**'}"
    return [figure.name, _with_spread(figure.samples, figure.unit), baseline, ratio, target]


def _with_spread(samples: Sequence[float], unit: str = "") -> str:
    median = f"{number(statistics.median(samples))} {unit}".rstrip()
    least, most = number(min(samples)), number(max(samples))
    return median if least == most else f"{median} ({least} to {most})"
