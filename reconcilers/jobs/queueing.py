"""From a job's state to its claim, and from a decision to its status. All of it is pure."""

from datetime import UTC, datetime

from controller import Key, Resource
from reconcilers.admission import (
    MOST_PINS,
    Admit,
    Claim,
    Decision,
    Evict,
    Shape,
    Stage,
    TopologyLabels,
    Wait,
)
from reconcilers.api.codes import RequeueReason
from reconcilers.api.job import QueueStatus, Topology
from reconcilers.jobs.adapter import JobState
from reconcilers.times import seconds

_LONGEST_PAUSE_S = 90.0  # an AppWrapper's default
_REFUSED_NODES_KEPT = 16


def claim_of(
    job: Resource,
    state: JobState,
    status: QueueStatus,
    shape: Shape,
    topology: Topology | None = None,
) -> Claim:
    since = state.since // 1  # as it is stored
    pause = _pause(state, status) if state.stage is Stage.WAITING else 0.0
    return Claim(
        id=Key(job.metadata.namespace, state.run),
        title=f"{job.kind} {job.key}",
        shape=shape,
        stage=state.stage,
        priority=state.priority,
        created=seconds(job.metadata.creation_timestamp),
        uid=job.metadata.uid,
        since=since,
        not_before=since + pause if pause else 0.0,
        may_preempt=state.is_checked,
        started=state.stage is not Stage.WAITING and bool(status.started),
        holding_since=seconds(status.hold_timestamp) or None,
        topology=TopologyLabels.of(topology),
        placement=status.placement if state.stage is Stage.ADMITTED else None,
        strandings=status.strandings or 0,
        refused_nodes=frozenset(status.refused_nodes or ()),
    )


def _pause(state: JobState, status: QueueStatus) -> float:
    """The back-off before the next attempt, in seconds."""
    was_stranded = status.requeue_reason == RequeueReason.STRANDED
    if was_stranded and (status.strandings or 0) <= MOST_PINS:  # the next try will differ
        return 0.0
    if state.pause is not None:
        return state.pause
    if state.refusals:  # no pod ran, so nothing else would slow the retries down
        return min(2.0 ** min(state.refusals, 10), _LONGEST_PAUSE_S)
    return _LONGEST_PAUSE_S if was_stranded else 0.0


def record(decision: Decision | None, stage: Stage, status: QueueStatus) -> bool:
    """Returns False for a decision that is of an earlier stage, and so is recorded already."""
    match decision, stage:
        case Wait(holding_since=since), Stage.WAITING:
            status.placement = status.preferred_nodes = None
            if since:
                status.hold_timestamp = datetime.fromtimestamp(since, UTC)
        case Admit(placement=placement, preferred_nodes=preferred), Stage.WAITING:
            status.hold_timestamp = status.started = status.requeue_reason = None
            status.placement, status.preferred_nodes = placement, preferred
        case Evict(reason=reason, refused_nodes=refused), Stage.ADMITTED:
            status.requeue_reason = reason
            if reason is RequeueReason.STRANDED:
                status.strandings = (status.strandings or 0) + 1
                nodes = dict.fromkeys([*(status.refused_nodes or ()), *sorted(refused)])
                status.refused_nodes = list(nodes)[-_REFUSED_NODES_KEPT:] or None
        case _:
            return False
    return True
