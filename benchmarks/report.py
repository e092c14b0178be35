"""Figures as Markdown tables, and their place in the docs."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from benchmarks.figures import Figure

_HEAD = "", "Moorage", "Baseline", "Ratio", "Target"


def table(figures: Sequence[Figure]) -> str:
    """A column that would be empty is left out."""
    columns = [each for each in zip(_HEAD, *map(_cells, figures), strict=True) if any(each[1:])]
    return markdown(zip(*columns, strict=True))


def markdown(rows: Iterable[Iterable[str]]) -> str:
    head, *body = (f"| {' | '.join(cells)} |" for cells in rows)
    return "\n".join([head, "|---" * (head.count("|") - 1) + "|", *body])


def with_tables(page: str, suites: Mapping[str, Sequence[Figure]]) -> str:
    places: dict[str, list[Figure]] = defaultdict(list)
    for suite, figures in suites.items():
        for figure in figures:
            places[figure.place or suite].append(figure)
    for name, figures in places.items():
        page = with_table(page, name, table(figures))
    return page


def with_table(page: str, name: str, text: str) -> str:
    """It replaces the table that follows the comment with its name."""
    found = re.search(rf"<!-- {name} -->\n((?:\|.*\n)*)", page)
    if not found:
        raise ValueError(f"the page has no place for the table {name}: add <!-- {name} -->")
    return f"{page[: found.start(1)]}{text}\n{page[found.end(1) :]}"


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
