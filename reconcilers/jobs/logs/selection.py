"""Which logs a pod has, and of which the end is kept with the job. Pure."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from controller import Json
from mappers.labels import ATTEMPT, QUEUED, RUN, TASK, labels_of
from reconcilers.api.saved_logs import LogId
from reconcilers.pods import container_statuses, failed_containers, name_of
from reconcilers.times import created_at
from reconcilers.workloads.pod_identity import index_of, label_number, main_container, role_of


class Keep(Enum):
    """Which logs have their end kept with the job. A data store gets all of them in any case."""

    UNSUCCESSFUL = auto()
    """Those that failed or are being stopped. A rank that hangs never fails by itself."""
    FAILED = auto()
    """For a job that has succeeded, and whose remaining pods were only its helpers."""
    NONE = auto()
    """For a job that goes along with its pods."""


class ContainerRun(NamedTuple):
    id: LogId
    failed: bool
    keeps_tail: bool
    is_running: bool = False
    is_previous: bool = False
    """Whether the container has been restarted since."""


def runs_of(pod: Json, keep: Keep, job_attempt: int, primary: str | None) -> Iterator[ContainerRun]:
    """Yields each run that a kubelet has a log of: a container's latest, and the one before."""
    main, failed = main_container(pod, primary), dict(failed_containers(pod))
    for status in container_statuses(pod):
        name, state = status["name"], status.get("state", {})
        earlier = status.get("lastState", {}).get("terminated")
        is_running, has_exited = "running" in state, "terminated" in state
        if not (is_running or has_exited or earlier):
            continue
        restarts = status.get("restartCount", 0)
        log = LogId(
            pod_index=index_of(pod),
            pod=name_of(pod),
            attempt=_attempt_of(pod, job_attempt),
            created=int(created_at(pod)),
            uid=pod["metadata"]["uid"],
            container=name,
            restarts=restarts,
            is_main=name == main,
            role=role_of(pod),
        )
        has_failed, had_failed = name in failed, bool(earlier and earlier.get("exitCode"))
        if not (is_running or has_exited):  # It waits to be restarted, and has that run's log.
            has_failed = had_failed
        elif earlier and restarts:
            keeps_tail = had_failed and keep is not Keep.NONE
            previous = log._replace(restarts=restarts - 1)
            yield ContainerRun(previous, had_failed, keeps_tail, is_previous=True)
        is_stopped = is_running and name == main and keep is Keep.UNSUCCESSFUL
        keeps_tail = is_stopped or (has_failed and keep is not Keep.NONE)
        yield ContainerRun(log, has_failed, keeps_tail, is_running)


def first_failure(pod: Json) -> str:
    """A key that sorts failed pods first, and among them the one that took the others down."""
    return min((each.get("finishedAt") or "" for _, each in failed_containers(pod)), default="~")


def _attempt_of(pod: Json, job_attempt: int) -> int:
    labels = labels_of(pod)
    if TASK in labels:
        return label_number(labels.get(ATTEMPT, "")) or 0
    if QUEUED in labels:  # All attempts of a labelled job have one run label.
        return job_attempt
    return label_number(labels.get(RUN, "").rpartition("-")[2]) or 0
