"""`moorage usage`."""

import csv
import json
import re
import sys
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Literal, NamedTuple

from controller import Json
from controller.errors import Error
from controller.logs import printable
from moorage._jobs.cluster import ClusterAccess
from moorage._jobs.lines import StyledLine, columns, heading
from moorage._jobs.screen import Screen, note
from reconcilers.api.queue import ReportedUsage
from reconcilers.api.usage import DAYS_KEPT, UsageHistory
from reconcilers.resources import is_gpu

_UNIT_S = {"w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}
_TERM = r"([0-9]{1,9}(?:\.[0-9]+)?)([wdhms])"
_GIB = 2**30
_DECIMALS = 4  # for scripts; this is a third of a second
_FIELDS = "namespace", "queue", "gpuHours", "cpuHours", "memoryGiBHours"
_FORMULA_STARTS = "=", "+", "-", "@"


class NamespaceUsage(NamedTuple):
    namespace: str
    queue: str
    hours: tuple[float, ...]
    """Of GPUs, of CPUs and of GiB of memory."""


def first_day(since: str, now: float) -> date:
    """Returns the UTC day in which the period begins. Raises `Error`."""
    if re.fullmatch(f"(?:{_TERM})+", since):
        ago = sum(float(count) * _UNIT_S[unit] for count, unit in re.findall(_TERM, since))
        return _day(max(now - ago, 0))
    with suppress(ValueError):
        if (day := date.fromisoformat(since)) <= _day(now):
            return day
        raise Error(f"--since {since} is in the future. Give {_day(now)} (UTC) or an earlier date")
    raise Error(
        f"--since {since!r} is neither a duration nor a date. "
        f"Write one such as 7d, 36h or {_day(now).replace(day=1)}"
    )


async def show_usage(
    cluster: ClusterAccess, *, since: date, everywhere: bool, output: Literal["json", "csv"] | None
) -> None:
    reports = await cluster.reports("" if everywhere else cluster.namespace)
    now = time.time()
    if since < (oldest := _day(now) - timedelta(DAYS_KEPT - 1)):
        note(f"usage is kept for {DAYS_KEPT} days, so this counts from {oldest}")
        since = oldest
    rows = [_usage_of(report, since, now) for report in reports]
    rows.sort(key=lambda row: ([-each for each in row.hours], row.namespace))
    if not rows:
        where = "" if everywhere else f" for the namespace {cluster.namespace}"
        note(f"no usage is recorded{where}. The record begins with a namespace's first job")
    until = f"{datetime.fromtimestamp(now, UTC):%Y-%m-%dT%H:%M:%SZ}"
    period = {"since": f"{since}T00:00:00Z", "until": until}
    if output == "json":
        print(json.dumps(period | {"namespaces": list(map(_record, rows))}, indent=2))
    elif output == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow([*_FIELDS, *period])
        writer.writerows(map(_cell, (_record(row) | period).values()) for row in rows)
    elif rows:
        Screen(sys.stdout).print([*_table(rows), [], [(f"From {since} 00:00 UTC until now", "")]])


def _day(time: float) -> date:
    return datetime.fromtimestamp(time, UTC).date()


def hours_by_day(report: Json, now: float) -> dict[str, dict[str, float]]:
    """Returns the resource-hours of a report's namespace, by UTC day and then by resource."""
    if not (usage := report.get("usage")):
        return {}
    return UsageHistory.from_report(ReportedUsage.model_validate(usage)).hours_until(now)


def gpu_hours(hours: Mapping[str, float]) -> float:
    return sum(amount for resource, amount in hours.items() if is_gpu(resource))


def _usage_of(report: Json, since: date, now: float) -> NamespaceUsage:
    total = Counter[str]()
    for day, hours in hours_by_day(report, now).items():
        if day >= since.isoformat():
            total.update(hours)
    amounts = gpu_hours(total), total["cpu"], total["memory"] / _GIB
    return NamespaceUsage(report["metadata"]["namespace"], report["queue"]["name"], amounts)


def _record(row: NamespaceUsage) -> Json:
    hours = (round(float(each), _DECIMALS) for each in row.hours)
    return dict(zip(_FIELDS, (row.namespace, row.queue, *hours), strict=True))


def _cell(value: str | float) -> str | float:
    """A spreadsheet would run text that begins like a formula, unless an apostrophe precedes it."""
    if not isinstance(value, str):
        return value
    text = printable(value).encode("ascii", "backslashreplace").decode()
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _table(rows: Sequence[NamespaceUsage]) -> list[StyledLine]:
    if len(rows) > 1:
        totals = tuple(map(sum, zip(*(row.hours for row in rows), strict=True)))
        rows = [*rows, NamespaceUsage("TOTAL", "", totals)]
    titles = "GPU-HOURS", "CPU-HOURS", "GIB-HOURS"
    numbers = [[f"{each:.1f}" for each in row.hours] for row in rows]
    width = max(len(text) for texts in (titles, *numbers) for text in texts)
    cells = (
        [row.namespace, row.queue, *(text.rjust(width) for text in texts)]
        for row, texts in zip(rows, numbers, strict=True)
    )
    return columns([heading("NAMESPACE", "QUEUE", *(t.rjust(width) for t in titles)), *cells])
