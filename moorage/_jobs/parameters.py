"""Names the members of a sweep by their parameters."""

import shlex
from collections.abc import Mapping
from itertools import chain, islice

from moorage._jobs.job import JobView
from moorage._jobs.lines import INDENT, StyledLine, columns, text_of
from reconcilers.api import ranges
from reconcilers.api.sweep import Sweep

_MOST_MEMBERS = 10
_LONGEST_VALUE = 60  # characters


def sweep_of(job: JobView) -> Sweep | None:
    return Sweep.of(job.spec.get("array") or {})


def params_in_words(params: Mapping[str, str]) -> str:
    """As in `lr=0.1 note='a b'`."""
    return " ".join(f"{name}={shlex.quote(_shortened(value))}" for name, value in params.items())


def members(sweep: Sweep, indexes: str, style: str = "") -> list[StyledLine]:
    """A line for each of the first members in a list of indexes, which may end in three dots."""
    spans = ranges.parse_shown(indexes)
    first = islice(chain(*spans), _MOST_MEMBERS)
    rows = [((str(index), style), params_in_words(sweep.params(index))) for index in first]
    lines = columns(rows, INDENT)
    more = sum(map(len, spans)) - len(lines)
    if more or indexes.endswith(ranges.MORE):
        count = f"over {more}" if indexes.endswith(ranges.MORE) else more
        lines.append([(f"{INDENT}and {count} more", "dim")])
    return lines


def rerun_notes(retry: JobView) -> list[str]:
    """Says which members a new retry runs, if it is one of a sweep."""
    if (sweep := sweep_of(retry)) is None:
        return []
    indexes = retry.spec["array"].get("indexes") or ranges.show([range(sweep.size)])
    count = sum(map(len, ranges.parse(indexes)))
    heading = f"{retry.name} runs {count} of the sweep's {sweep.size} members:"
    return [heading, *map(text_of, members(sweep, indexes))]


def _shortened(value: str) -> str:
    return value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}..."
