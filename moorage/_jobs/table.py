"""Formats many jobs as a table, with a line for each."""

from collections import Counter
from collections.abc import Sequence

from controller import Json
from moorage._jobs.job import JobView
from moorage._jobs.lines import (
    StyledLine,
    StyledText,
    columns,
    heading,
    short_duration,
    styled_state,
)
from reconcilers.api.codes import TaskPhase
from reconcilers.api.summary import NEW
from reconcilers.times import created_at

_UNSEEN_AFTER_S = 10  # A running manager writes a status within a second.
# These headings are as wide as their usual values, so that the columns of a watch do not move.
_STATE, _AGE = "STATE".ljust(len(TaskPhase.SUCCEEDED)), "AGE".ljust(len("119s"))
_LONGEST_REASON = 300  # characters; `moorage status NAME` shows the rest


def in_order(jobs: Sequence[JobView]) -> list[JobView]:
    """Finished jobs come first, then running ones. The queue is last, so it stays on screen."""

    def order(job: JobView) -> tuple[int, tuple[int, float, str]]:
        rank = job.summary.rank
        return (2, rank) if job.summary.is_queued else (not job.summary.finished, (0, *rank[1:]))

    return sorted(jobs, key=order)


def table(
    jobs: Sequence[JobView], now: float, *, namespaces: bool, positions: bool
) -> list[StyledLine]:
    """Returns a heading and a line for each job. With `positions`, pass the jobs `in_order`."""
    rows = [heading("NAMESPACE", "NAME", "KIND", _STATE, "POSITION", "PRIORITY", _AGE, "REASON")]
    position = 0
    for job in jobs:
        position += (waiting := job.summary.is_queued)
        why = reason(job, now).partition("\n")[0]
        row: list[StyledText | str] = [
            job.namespace,
            job.name,
            job.kind.name,
            styled_state(job.summary.state),
        ]
        row += (
            str(position) if waiting else "-",
            str(job.priority),
            short_duration(now - created_at(job.obj)),
        )
        row.append(why if len(why) <= _LONGEST_REASON else f"{why[:_LONGEST_REASON]}...")
        rows.append(row)
    for row in rows:
        if not positions:
            del row[4:6]
        if not namespaces:
            del row[0]
    return columns(rows)


def reason(job: JobView, now: float) -> str:
    if job.summary.state == NEW and now - created_at(job.obj) > _UNSEEN_AFTER_S:
        return "no manager has seen it: is `moorage run` running for this namespace?"
    if job.array and (job.summary.state == TaskPhase.RUNNING or not job.summary.message):
        return counts(job.array)
    return job.summary.message


def counts(array: Json) -> str:
    others = (f"{array[key]} {key}" for key in ("failed", "aborted", "active") if array[key])
    return ", ".join([f"{array['succeeded']} of {array['total']} succeeded", *others])


def state_totals(jobs: Sequence[JobView]) -> str:
    states = Counter(job.summary.state for job in jobs)
    return "Jobs: " + ", ".join(f"{count} {name}" for name, count in states.items())
