"""What the client tells of a job, in the same form for every kind."""

from dataclasses import dataclass, field
from datetime import datetime
from time import time

from controller import Json
from moorage._jobs.job import JobView
from moorage._jobs.pods import PodView
from moorage._jobs.reports import Reports
from moorage._jobs.table import reason


@dataclass(frozen=True)
class JobAttempt:
    number: int
    started: datetime | None
    ended: datetime | None
    node: str
    exit_code: int | None
    error: str


@dataclass(frozen=True)
class JobPod:
    name: str
    state: str
    """The STATUS that `kubectl get pods` would show."""
    node: str
    attempt: int
    index: int | None
    role: str


@dataclass(frozen=True)
class JobStatus:
    """A job at one moment."""

    state: str
    """In the words of its kind, as `moorage status` shows it."""
    reason: str
    """Why it is in that state, for a person to read."""
    finished: bool
    succeeded: bool
    error: str
    """The last error, which may be that of an earlier attempt."""
    position: int | None
    """Its place in the queue of the whole cluster, if it waits and the manager has reported one."""
    created: datetime = field(repr=False)
    attempts: tuple[JobAttempt, ...] = field(repr=False)
    """The last few attempts of a Task that is not an array. Other jobs record none."""
    object: Json = field(repr=False)
    """The whole object, as the API server stores it."""


def status_of(job: JobView, reports: Reports) -> JobStatus:
    entry = reports.entry(job)
    return JobStatus(
        state=str(job.summary.state),
        reason=reason(job, time()),
        finished=job.summary.finished,
        succeeded=job.summary.succeeded,
        error=job.last_error,
        position=entry["position"] if entry else None,
        created=datetime.fromisoformat(job.metadata["creationTimestamp"]),
        attempts=tuple(map(_attempt, job.attempts)),
        object=job.obj,
    )


def pod_of(pod: PodView) -> JobPod:
    return JobPod(pod.name, pod.state, pod.node, pod.attempt, pod.index, pod.role)


def _attempt(record: Json) -> JobAttempt:
    start, end, error = map(record.get, ("startTime", "endTime", "error"))
    return JobAttempt(
        number=record["number"],
        started=datetime.fromisoformat(start) if start else None,
        ended=datetime.fromisoformat(end) if end else None,
        node=record.get("node", ""),
        exit_code=record.get("exitCode"),
        error=f"{error['code']}: {error['message']}" if error else "",
    )
