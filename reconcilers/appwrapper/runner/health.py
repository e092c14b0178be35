"""How a running attempt is doing: a pure function of its objects, its pods and the time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from controller import Json
from controller.meta import find_condition
from mappers.labels import APPWRAPPER_NAMESPACE, PLACED_AT, POD_SET, RUN, annotations_of, labels_of
from reconcilers.api.appwrapper import AppWrapper, EndedItem, Ending
from reconcilers.api.codes import HEALING, WARMING_UP, WrapperStep
from reconcilers.appwrapper.items import Wrapped, has_pod_template, pod_set_numbers
from reconcilers.appwrapper.runner.policy import Policy
from reconcilers.pods import (
    describe_failure,
    failed_containers,
    is_gated,
    is_terminating,
    is_warming_up,
    phase,
)
from reconcilers.times import created_at, seconds
from reconcilers.workloads import true_conditions, workload_of


class PodCounts(NamedTuple):
    pending: int = 0
    running: int = 0
    failed: int = 0
    succeeded: int = 0
    terminating: int = 0


@dataclass(frozen=True)
class Observed:
    item: Wrapped
    ended: EndedItem | None = None

    @property
    def succeeded(self) -> bool:
        return self.ended is not None and self.ended.outcome == Ending.SUCCEEDED


@dataclass(slots=True)
class AttemptPast:
    """What this process knows of an attempt beyond its status."""

    had_all_pods: bool
    """Whether it has ever had the pods that are expected."""
    first_seen: float = 0.0


@dataclass(frozen=True)
class Completed:
    pass


@dataclass(frozen=True)
class Broken:
    reason: str
    fatal: bool = False


@dataclass(frozen=True)
class Healthy:
    pass


@dataclass(frozen=True)
class Short:
    """It has too few pods, and until when that is tolerated."""

    until: float
    healing: bool = False
    warming_up: bool = False


Health: TypeAlias = Completed | Broken | Healthy | Short


def pods_of_attempt(wrapper: AppWrapper, labelled: Iterable[Json]) -> list[Json]:
    """Of the pods in its namespace with its name label, those of no earlier attempt."""

    def counts(pod: Json) -> bool:
        labels = labels_of(pod)
        if RUN in labels:
            return labels[RUN] == wrapper.run
        return created_at(pod) >= seconds(wrapper.status.dispatch_timestamp) and (
            APPWRAPPER_NAMESPACE in labels or phase(pod) in ("Running", "Succeeded")
        )

    return list(filter(counts, labelled))


def count(pods: Iterable[Json]) -> PodCounts:
    totals = dict.fromkeys(PodCounts._fields, 0)
    for pod in pods:
        state = "terminating" if is_terminating(pod) else phase(pod).lower()
        totals[state if state in totals else "pending"] += 1
    return PodCounts(**totals)


def judge(
    wrapper: AppWrapper,
    observed: Sequence[Observed],
    pods: Sequence[Json],
    past: AttemptPast,
    policy: Policy,
    now: float,
) -> Health:
    counts = count(pods)
    found, expected = _available(observed, pods), max(1, wrapper.min_available)
    can_do_without = 0 < wrapper.min_available <= found + counts.pending
    losses = [
        each.ended
        for each in observed
        if each.ended and each.ended.outcome != Ending.SUCCEEDED
        if not (can_do_without and _is_dispensable(each.item, each.ended))
    ]
    if not losses and _is_complete(wrapper, observed, counts):
        return Completed()
    if wrapper.min_available < 0:
        return Healthy()
    failed = [pod for pod in pods if _failed_by_itself(pod)]
    for pod in failed:
        if any(policy.is_terminal(ended["exitCode"]) for _, ended in failed_containers(pod)):
            return Broken(f"{describe_failure(pod)}, which is not to be retried", fatal=True)
    if losses:
        loss = losses[0]
        explained = loss.kind == "Pod" or loss.outcome == Ending.DELETED or not failed
        return Broken(
            f"{loss.reason}" if explained else f"{loss.reason}; {describe_failure(failed[0])}"
        )
    if found >= expected:
        return Healthy()
    tolerated = _grace_period(wrapper, pods, policy, past, now)
    return tolerated or Broken(f"expected pods {expected} but found pods {found}")


def shows_all_pods(wrapper: AppWrapper) -> bool:
    """By the saved status, which is all that a new process knows of the attempt's past."""
    status = wrapper.status
    credited = sum(ended.pods or 0 for ended in status.ended_items or ())
    # Status does not say whose pods it counts, so some may count twice. At worst it gets more time.
    found = (status.running or 0) + (status.succeeded or 0) + credited
    return found >= max(1, wrapper.min_available)


def _available(observed: Sequence[Observed], pods: Sequence[Json]) -> int:
    """An item that has succeeded counts in full, once: its operator or TTL may remove its pods."""
    credited = sum(each.ended.pods or 0 for each in observed if each.ended)
    succeeded = {each.item.identity for each in observed if credited and each.succeeded}
    done = set(map(str, pod_set_numbers([each.item for each in observed], succeeded)))
    others = count(pod for pod in pods if labels_of(pod).get(POD_SET) not in done)
    return credited + others.running + others.succeeded


def _grace_period(
    wrapper: AppWrapper, pods: Sequence[Json], policy: Policy, past: AttemptPast, now: float
) -> Short | None:
    """None once it is over. It counts from a stored condition, so a restart does not renew it."""
    status = wrapper.status
    shortage = find_condition(status.conditions, HEALING)
    healing = past.had_all_pods or shortage is not None
    if healing:
        deadline = (
            seconds(shortage.last_transition_time) if shortage else now
        ) + policy.failure_grace
    else:
        deadline = _free_to_start_at(wrapper, pods, past) + wrapper.requeuing.time_in_seconds
    if now < deadline:
        return Short(deadline, healing)
    extended = find_condition(status.conditions, WARMING_UP) or any(map(is_warming_up, pods))
    if extended and now < deadline + policy.warmup:
        return Short(deadline + policy.warmup, healing, warming_up=True)
    return None


def _free_to_start_at(wrapper: AppWrapper, pods: Sequence[Json], past: AttemptPast) -> float:
    """The time until its objects exist and its gates open is ours: we may have been down."""
    status = wrapper.status
    times = [each.time for each in status.transitions[-1:] if each.step == WrapperStep.CREATED]
    opened = sorted(filter(None, (seconds(annotations_of(pod).get(PLACED_AT)) for pod in pods)))
    return max(
        *map(seconds, [status.dispatch_timestamp, *times]),
        *opened[: max(1, wrapper.min_available)],
        past.first_seen if any(map(is_gated, pods)) else 0.0,
    )


def _failed_by_itself(pod: Json) -> bool:
    """The exit code of a pod that was evicted or deleted says nothing about the program."""
    stopped = is_terminating(pod) or "DisruptionTarget" in true_conditions(pod)
    return phase(pod) == "Failed" and not stopped and not pod["status"].get("reason")


def _is_dispensable(item: Wrapped, ended: EndedItem) -> bool:
    return item.kind.name == "Pod" and ended.outcome == Ending.FAILED and not item.completion_keys


def _is_complete(wrapper: AppWrapper, observed: Sequence[Observed], counts: PodCounts) -> bool:
    open_items = [each.item for each in observed if each.ended is None]
    if any(workload_of(item.template) or item.completion_keys for item in open_items):
        return False
    # What is still open has no verdict. If it runs no pods either, the known workloads decide.
    if any(workload_of(each.item.template) for each in observed) and not any(
        has_pod_template(item.template) for item in open_items
    ):
        return True
    if counts.succeeded == 0 or counts.succeeded < sum(counts):
        return False
    keyed = any(each.item.completion_keys for each in observed)
    return keyed or 0 <= wrapper.min_available <= counts.succeeded
