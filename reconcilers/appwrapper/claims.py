"""What an AppWrapper asks of the queue. Pure."""

from dataclasses import dataclass, replace
from functools import lru_cache
from hashlib import sha256

import orjson

from controller import Key, Kind
from controller.meta import find_condition
from mappers.labels import ASSIGNED_CLUSTER
from reconcilers.admission import AdmissionSettings, Claim, Shape, Stage, declared_shape, shape_of
from reconcilers.api.appwrapper import AppWrapper
from reconcilers.api.codes import HEALING, KEPT, WrapperState, WrapperStep
from reconcilers.api.job import BadSpec
from reconcilers.appwrapper.items import wrapped_items
from reconcilers.resources import Amounts, add, amounts
from reconcilers.times import seconds
from reconcilers.workloads import PodSet, pod_sets, workload_of

_DIGEST_DIGITS = 16
_NEEDS_KEPT = 256


@dataclass(frozen=True, slots=True)
class Needs:
    """The part of a claim that follows from the spec alone."""

    shape: Shape
    endless: bool = False
    items: tuple[int, ...] = ()
    """The index of the item that each pod set comes from."""
    kinds: frozenset[Kind] = frozenset()


def needs_of(wrapper: AppWrapper, settings: AdmissionSettings) -> Needs:
    """Raises `BadSpec`."""
    declared, wrapped = declared_shape(*_declared(wrapper)), wrapped_items(wrapper)
    sets: list[PodSet] = []
    items: list[int] = []
    for item in wrapped:
        try:
            found = pod_sets(item.template)
        except ValueError as error:
            raise BadSpec(f"cannot read {item}: {error}") from None
        sets += found
        items += [item.index] * len(found)
    try:
        shape = shape_of(sets, dict(declared.declared), settings)
    except ValueError as error:
        raise BadSpec(f"cannot read the pod templates: {error}") from None
    workloads = (workload_of(item.template) for item in wrapped)
    endless = any(workload and workload.verdict is None for workload in workloads)
    kinds = frozenset(item.kind for item in wrapped)
    if settings.demand == "declared":
        return _shared(Needs(declared, endless, kinds=kinds))
    return _shared(Needs(shape, endless, tuple(items), kinds))


@lru_cache(_NEEDS_KEPT)
def _shared(needs: Needs) -> Needs:
    """The first that was equal. A long queue holds a few kinds of job, many times over."""
    return needs


def digest(wrapper: AppWrapper) -> str:
    text = orjson.dumps(wrapper.spec.resources.to_json(), option=orjson.OPT_SORT_KEYS)
    return sha256(text).hexdigest()[:_DIGEST_DIGITS]


def _declared(wrapper: AppWrapper) -> tuple[Amounts, Amounts]:
    requests: Amounts = {}
    limits: Amounts = {}
    for index, item in enumerate(wrapper.items):
        for pods in item.custompodresources or ():
            try:
                if pods.replicas < 0:
                    raise ValueError("replicas is negative: ask for 0 or more")
                add(requests, amounts(pods.requests), pods.replicas)
                add(limits, amounts(pods.limits), pods.replicas)
            except (ValueError, TypeError) as error:
                raise BadSpec(f"custompodresources of item {index}: {error}") from None
    return requests, limits


def stage_of(wrapper: AppWrapper) -> Stage | None:
    """Room is held from dispatch until idle."""
    state, step = wrapper.position
    deleted = wrapper.metadata.deletion_timestamp is not None
    if state in (WrapperState.NEW, WrapperState.PENDING):
        return None if deleted else Stage.WAITING
    if step == WrapperStep.IDLE:
        return None
    if deleted:
        return Stage.RELEASING
    if step in (WrapperStep.DELETING, WrapperStep.DELETED):
        return Stage.ENDED if find_condition(wrapper.status.conditions, KEPT) else Stage.RELEASING
    return Stage.ADMITTED if state == WrapperState.RUNNING else Stage.ENDED


def claim_id(wrapper: AppWrapper) -> Key:
    waiting = wrapper.position[0] in (WrapperState.NEW, WrapperState.PENDING)
    return Key(wrapper.metadata.namespace, wrapper.next_run if waiting else wrapper.run)


def claim_of(wrapper: AppWrapper, stage: Stage, needs: Needs) -> Claim:
    status, created = wrapper.status, seconds(wrapper.metadata.creation_timestamp)
    waiting = stage is Stage.WAITING
    assigned = wrapper.metadata.labels.get(ASSIGNED_CLUSTER, "")
    pause = wrapper.requeuing.pause_time_in_seconds
    return Claim(
        id=claim_id(wrapper),
        title=f"AppWrapper {wrapper.key}",
        shape=needs.shape,
        stage=stage,
        priority=wrapper.spec.priority or 0,
        created=created,
        uid=wrapper.metadata.uid,
        since=created if waiting else _entered(wrapper, stage),
        started=not waiting and _has_started(wrapper),
        not_before=seconds(status.requeue_timestamp) + pause
        if waiting and status.requeue_timestamp
        else 0,
        endless=needs.endless or stage is Stage.ENDED,
        ended=frozenset() if waiting else _ended_sets(wrapper, needs),
        holding_since=seconds(status.hold_timestamp) or None,
        cluster=assigned if waiting else status.cluster or assigned,
        last_cluster=status.cluster or "",
    )


def _has_started(wrapper: AppWrapper) -> bool:
    """What MCAD began counts as started, so that a takeover sends nothing back to the queue."""
    status = wrapper.status
    return bool(status.started or find_condition(status.conditions, HEALING) or not status.attempt)


def leftovers_of(wrapper: AppWrapper, waiting: Claim) -> Claim | None:
    """With forcing off, a requeue does not wait for the pods. Their room is still being freed."""
    if not wrapper.status.attempt or wrapper.requeuing.force_deletion_time_in_seconds > 0:
        return None
    id, since = Key(wrapper.metadata.namespace, wrapper.run), _entered(wrapper, Stage.RELEASING)
    leaving = replace(waiting, id=id, shape=Shape(), stage=Stage.RELEASING, since=since)
    return replace(leaving, cluster=waiting.last_cluster)


def _entered(wrapper: AppWrapper, stage: Stage) -> float:
    status = wrapper.status
    if stage is not Stage.RELEASING:
        return seconds(status.dispatch_timestamp)
    last = status.transitions[-1].time if status.transitions else None
    return max(seconds(last), seconds(wrapper.metadata.deletion_timestamp))


def _ended_sets(wrapper: AppWrapper, needs: Needs) -> frozenset[int]:
    if not (endings := wrapper.endings):
        return frozenset()
    items = wrapped_items(wrapper, skip_unusable=True)
    ended = {item.index for item in items if item.identity in endings}
    return frozenset(number for number, index in enumerate(needs.items) if index in ended)
