"""Figures as Markdown tables, and their place in the docs."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from benchmarks.figures import Figure

_HEAD = "", "Moorage", "Baseline", "Ratio", "Target"
_TABLE = r"<!-- ({}) -->\n((?:\|.*\n)*)"
_WITH_TARGET = re.compile(
    r"\| (?P<name>[^|]+) \| [^|]+ \| (?P<baseline>[^|:]+): [^|]+ \| (?P<median>[\d.]+)"
    r"(?: \((?P<least>[\d.]+) to (?P<most>[\d.]+)\))? "
    r"\| at (?P<side>\w+) (?P<target>[\d.]+): (?P<verdict>\S+) \|"
)


class Ratio(NamedTuple):
    name: str
    median: float
    least: float
    most: float
    target: float
    is_met: bool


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
    found = re.search(_TABLE.format(name), page)
    if not found:
        raise ValueError(f"the page has no place for the table {name}: add <!-- {name} -->")
    return f"{page[: found.start(2)]}{text}\n{page[found.end(2) :]}"


def ratios_in(page: str) -> Iterator[Ratio]:
    """Those of its tables that have a target."""
    for place, rows in re.findall(_TABLE.format(r"\w+"), page):
        for row in _WITH_TARGET.finditer(rows):
            name = f"{place}: {row['name']} / {row['baseline']}"
            name += " (more is better)" if row["side"] == "least" else ""
            median, least, most, target = (
                float(row[part] or row["median"]) for part in ("median", "least", "most", "target")
            )
            yield Ratio(name, median, least, most, target, row["verdict"] == "met")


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
