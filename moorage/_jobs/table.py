"""Formats many jobs as a table, with a line for each."""

from collections import Counter
from collections.abc import Sequence
from math import inf
from os.path import commonprefix

from controller import Json
from moorage._jobs.job import JobView
from moorage._jobs.lines import (
    Row,
    StyledLine,
    columns,
    heading,
    short_duration,
    styled_state,
)
from moorage._jobs.reports import Reports
from reconcilers.api.codes import TaskPhase
from reconcilers.times import created_at

_UNSEEN_AFTER_S = 10  # A running manager writes a status within a second.
# These headings are as wide as their usual values, so that the columns of a watch do not move.
_STATE, _AGE = "STATE".ljust(len(TaskPhase.SUCCEEDED)), "AGE".ljust(len("119s"))
_LONGEST_REASON = 300  # characters; `moorage status NAME` shows the rest


def in_order(jobs: Sequence[JobView], reports: Reports) -> list[JobView]:
    """Finished jobs come first, then running ones. The queue is last, so it stays on screen."""

    def order(job: JobView) -> tuple[int, float, tuple[float, str]]:
        if not job.summary.is_queued:
            return not job.summary.finished, 0, job.summary.rank[1:]
        entry = reports.entry(job)
        return 2, entry["position"] if entry else inf, job.summary.rank[1:]

    return sorted(jobs, key=order)


def table(
    jobs: Sequence[JobView], now: float, *, namespaces: bool, reports: Reports | None = None
) -> list[StyledLine]:
    """Returns a heading and a line for each job. `reports` adds the columns about the queue."""
    return grouped_table([[job] for job in jobs], now, namespaces=namespaces, reports=reports)


def grouped_table(
    groups: Sequence[Sequence[JobView]], now: float, *, namespaces: bool, reports: Reports | None
) -> list[StyledLine]:
    """The line of a group is that of its first job, with the count and the names of them all."""
    of_queue = ("POSITION", "PRIORITY", "GPUS", "START") if reports else ()
    rows = [heading("NAMESPACE", "NAME", "KIND", _STATE, *of_queue, _AGE, "REASON")]
    for group in groups:
        job = group[0]
        name, why = job.name, short_reason(job, now)
        if len(group) > 1:
            prefix = commonprefix([each.name for each in group])  # noqa: RUF071 (not paths)
            name = f"{prefix}* ({len(group)} jobs)"
        row: Row = [job.namespace, name, job.kind.name]
        row.append(styled_state(job.summary.state))
        if reports:
            row += reports.position(job), str(reports.priority(job))
            row += job.gpus, reports.start(job, now)
            if behind := (reports.entry(job) or {}).get("behind"):
                why = f"{why} (behind {behind})".lstrip()
        rows.append([*row, short_duration(now - created_at(job.obj)), why])
    return columns(rows if namespaces else [row[1:] for row in rows])


def reason(job: JobView, now: float) -> str:
    if job.is_unseen and now - created_at(job.obj) > _UNSEEN_AFTER_S:
        return "no manager has seen it: is `moorage run` running for this namespace?"
    if job.array and (job.summary.state == TaskPhase.RUNNING or not job.summary.message):
        return counts(job.array)
    return job.summary.message


def short_reason(job: JobView, now: float) -> str:
    why = reason(job, now).partition("\n")[0]
    return why if len(why) <= _LONGEST_REASON else f"{why[:_LONGEST_REASON]}..."


def counts(array: Json) -> str:
    others = (f"{array[key]} {key}" for key in ("failed", "aborted", "active") if array[key])
    return ", ".join([f"{array['succeeded']} of {array['total']} succeeded", *others])


def state_totals(jobs: Sequence[JobView]) -> str:
    states = Counter(job.summary.state for job in jobs)
    return "Jobs: " + ", ".join(f"{count} {name}" for name, count in states.items())
