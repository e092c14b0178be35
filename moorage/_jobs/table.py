"""Many jobs, a line for each. Pure."""

from collections import Counter
from collections.abc import Sequence

from controller import Json
from moorage._jobs.job import Job
from moorage._jobs.lines import Line, Piece, columns, heading, span, state

_UNSEEN_AFTER_S = 10  # a manager that runs answers within a second
# As wide as their usual values, so that the columns of a watch stay where they are.
_STATE, _AGE = "STATE".ljust(len("Succeeded")), "AGE".ljust(len("119s"))
_LONGEST_REASON = 300  # characters; the job's own view has the rest


def in_order(jobs: Sequence[Job]) -> list[Job]:
    """The ended, the running, and then the queue, which so stays on the screen."""
    return sorted(
        jobs,
        key=lambda job: (2, job.rank) if job.waiting else (not job.finished, (0, *job.rank[1:])),
    )


def table(jobs: Sequence[Job], now: float, *, namespaces: bool, positions: bool) -> list[Line]:
    """A heading, and a line for each job. With `positions`, they must be `in_order`."""
    rows = [heading("NAMESPACE", "NAME", "KIND", _STATE, "POSITION", "PRIORITY", _AGE, "REASON")]
    position = 0
    for job in jobs:
        position += (waiting := job.waiting)
        why = reason(job, now).partition("\n")[0]
        row: list[Piece | str] = [job.namespace, job.name, job.kind.name, state(job.state)]
        row += str(position) if waiting else "-", str(job.priority), span(now - job.created)
        row.append(why if len(why) <= _LONGEST_REASON else f"{why[:_LONGEST_REASON]}...")
        rows.append(row)
    for row in rows:
        if not positions:
            del row[4:6]
        if not namespaces:
            del row[0]
    return columns(rows)


def reason(job: Job, now: float) -> str:
    if job.is_new and now - job.created > _UNSEEN_AFTER_S:
        return "no manager has seen it: is `moorage run` running for this namespace?"
    if job.array and (job.state == "Running" or not job.why):
        return counts(job.array)
    return job.why


def counts(array: Json) -> str:
    others = (f"{array[key]} {key}" for key in ("failed", "aborted", "active") if array[key])
    return ", ".join([f"{array['succeeded']} of {array['total']} succeeded", *others])


def summary(jobs: Sequence[Job]) -> str:
    states = Counter(job.state for job in jobs)
    return "Jobs: " + ", ".join(f"{count} {name}" for name, count in states.items())
