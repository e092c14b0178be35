"""From a job's state to its claim, and from a decision to its status. All of it is pure."""

from collections.abc import Sequence
from datetime import UTC, datetime
from math import ceil

from controller import Key, Resource
from reconcilers.admission import (
    Admit,
    Claim,
    Decision,
    Evict,
    Extension,
    Shape,
    Stage,
    TopologyLabels,
    Wait,
)
from reconcilers.api.codes import RequeueReason
from reconcilers.api.job import QueueStatus, Topology
from reconcilers.jobs.adapter import JobState
from reconcilers.jobs.backoff import note_end, pause_before_next
from reconcilers.times import seconds

_NO_NODES = frozenset[str]()  # All claims share it, since an empty set takes 216 bytes.
_REFUSED_NODES_KEPT = 16


def claim_of(
    job: Resource,
    state: JobState,
    status: QueueStatus,
    shape: Shape,
    topology: Topology | None = None,
) -> Claim:
    since = state.since // 1  # as it is stored
    is_waiting = state.stage is Stage.WAITING
    pause = pause_before_next(status, state.pause) if is_waiting else 0.0
    return Claim(
        id=Key(job.metadata.namespace, state.run),
        title=f"{job.kind} {job.key}",
        shape=shape,
        stage=state.stage,
        priority=state.priority,
        created=seconds(job.metadata.creation_timestamp),
        uid=job.metadata.uid,
        since=since,
        job=(job.kind, job.metadata.name),
        time_limit=state.time_limit if is_waiting or _extension(state, status) else 0.0,
        deadline=0.0 if is_waiting else seconds(status.deadline),
        extension=_extension(state, status),
        not_before=since + pause if pause else 0.0,
        may_preempt=status.may_preempt is not False,
        has_preempted=is_waiting and bool(status.has_preempted),
        started=not is_waiting and bool(status.started),
        at_most=() if is_waiting else tuple(status.remaining_pods or ()),
        holding_since=seconds(status.hold_timestamp) or None,
        reserved_start=seconds(status.reserved_start) or None,
        topology=TopologyLabels.of(topology),
        placement=status.placement if state.stage is Stage.ADMITTED else None,
        strandings=status.strandings or 0,
        refused_nodes=frozenset(status.refused_nodes) if status.refused_nodes else _NO_NODES,
    )


def _extension(state: JobState, status: QueueStatus) -> float:
    granted = status.time_limit_seconds if state.stage is Stage.ADMITTED else None
    return max(ceil(state.time_limit) - granted, 0) if granted else 0


def record(decision: Decision | None, state: JobState, status: QueueStatus, now: float) -> bool:
    """Returns False for a decision that is of an earlier stage, and so is recorded already."""
    match decision, state.stage:
        case Wait() as wait, Stage.WAITING:
            status.has_preempted = status.has_preempted or wait.has_preempted or None
            status.placement = status.preferred_nodes = None
            _note_reservation(status, wait)
        case Admit() as admit, Stage.WAITING:
            status.hold_timestamp = status.reserved_start = None
            status.started = status.requeue_reason = None
            status.placement, status.preferred_nodes = admit.placement, admit.preferred_nodes
            status.remaining_pods, status.has_preempted = None, admit.has_preempted or None
            set_time_limit(status, admit.time_limit, now)
        case Evict(reason=reason, refused_nodes=refused), Stage.ADMITTED:
            ran_for = 0.0 if reason is RequeueReason.NOT_STARTED else now - state.since
            note_end(status, reason, ran_for)
            if reason is RequeueReason.STRANDED:
                status.strandings = (status.strandings or 0) + 1
                nodes = dict.fromkeys([*(status.refused_nodes or ()), *sorted(refused)])
                status.refused_nodes = list(nodes)[-_REFUSED_NODES_KEPT:] or None
        case Extension(limit, refusal), Stage.ADMITTED if limit > (status.time_limit_seconds or 0):
            if not refusal:
                start = seconds(status.deadline) - (status.time_limit_seconds or 0)
                set_time_limit(status, limit, start)
        case _:
            return False
    return True


def _note_reservation(status: QueueStatus, wait: Wait) -> None:
    if wait.holding_since and wait.holding_since != seconds(status.hold_timestamp):
        status.hold_timestamp = datetime.fromtimestamp(wait.holding_since, UTC)
        status.reserved_start = None
    if wait.reserved_start and not status.reserved_start:
        status.reserved_start = datetime.fromtimestamp(ceil(wait.reserved_start), UTC)


def set_time_limit(status: QueueStatus, limit: float, start: float) -> None:
    status.time_limit_seconds = ceil(limit) or None
    status.deadline = datetime.fromtimestamp(ceil(start + limit), UTC) if limit else None


def fewer_pods(
    status: QueueStatus, admitted: Sequence[int], remaining: Sequence[int]
) -> list[int] | None:
    """The new `remaining_pods`. They never rise, since others may have been given that capacity."""
    before = status.remaining_pods or admitted
    if not len(before) == len(admitted) == len(remaining):
        return status.remaining_pods
    counts = list(map(min, before, remaining))
    return None if counts == list(admitted) else counts
