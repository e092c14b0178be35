"""How a running attempt is doing: a pure function of its objects, its pods and the time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, TypeAlias

from controller import Json
from mappers.labels import APPWRAPPER_NAMESPACE, RUN, labels_of
from reconcilers.appwrapper.api import AppWrapper, seconds
from reconcilers.appwrapper.items import Wrapped, has_pod_template
from reconcilers.pods import is_terminating, phase
from reconcilers.workloads import Outcome, Verdict, true_conditions, workload_of

_SUCCESS_KEYS = frozenset({"complete", "succeeded"})


class Counts(NamedTuple):
    pending: int = 0
    running: int = 0
    failed: int = 0
    succeeded: int = 0
    terminating: int = 0


@dataclass(frozen=True)
class Observed:
    item: Wrapped
    obj: Json | None
    """None if it is gone, which a live read has confirmed."""


@dataclass(frozen=True)
class Completed:
    pass


@dataclass(frozen=True)
class Broken:
    reason: str


@dataclass(frozen=True)
class Healthy:
    until: float | None = None
    """When to look again, even if nothing happens."""


Health: TypeAlias = Completed | Broken | Healthy


def pods_of_attempt(wrapper: AppWrapper, labelled: Iterable[Json]) -> list[Json]:
    """Of the pods in its namespace with its name label, those that are not from the past."""

    def counts(pod: Json) -> bool:
        labels = labels_of(pod)
        if RUN in labels:
            return labels[RUN] == wrapper.run
        created = datetime.fromisoformat(pod["metadata"]["creationTimestamp"]).timestamp()
        return created >= seconds(wrapper.status.dispatch_timestamp) and (
            APPWRAPPER_NAMESPACE in labels or phase(pod) in ("Running", "Succeeded")
        )

    return list(filter(counts, labelled))


def count(pods: Iterable[Json]) -> Counts:
    totals = dict.fromkeys(Counts._fields, 0)
    for pod in pods:
        state = phase(pod).lower()
        if state not in ("succeeded", "failed") and is_terminating(pod):
            state = "terminating"
        totals[state if state in totals else "pending"] += 1
    return Counts(**totals)


def has_succeeded(item: Wrapped, obj: Json) -> bool:
    """A known workload is judged by its own status, and any other kind by `completionstatus`."""
    verdict = _verdict(item, obj)
    if verdict is not None and verdict.outcome is not Outcome.SUCCEEDED:
        return False
    if verdict is not None and (
        not item.completion_keys or _SUCCESS_KEYS & {*item.completion_keys}
    ):
        return True
    return any(key in type.lower() for type in true_conditions(obj) for key in item.completion_keys)


def judge(wrapper: AppWrapper, observed: Sequence[Observed], counts: Counts, now: float) -> Health:
    """`status.succeededItems` must be up to date."""
    succeeded = set(wrapper.status.succeeded_items or ())
    open_items = [each for each in observed if each.item.index not in succeeded]
    lost = _affordable_losses(wrapper, open_items, counts)
    open_items = [each for each in open_items if each.item.index not in lost]
    if _is_complete(wrapper, observed, open_items, counts):
        return Completed()
    if wrapper.min_available < 0:
        return Healthy()
    for each in open_items:
        if each.obj is None:
            return Broken(f"{each.item} was deleted by someone else")
        if (verdict := _verdict(each.item, each.obj)) and verdict.outcome is Outcome.FAILED:
            return Broken(verdict.cause)
    removed = sum(each.obj is None and each.item.index in succeeded for each in observed)
    expected, found = max(1, wrapper.min_available), counts.running + counts.succeeded + removed
    if found >= expected:
        return Healthy()
    deadline = seconds(wrapper.status.dispatch_timestamp) + wrapper.requeuing.time_in_seconds
    if now < deadline:
        return Healthy(until=deadline)
    return Broken(f"expected pods {expected} but found pods {found}")


def _verdict(item: Wrapped, obj: Json) -> Verdict | None:
    workload = workload_of(item.template)
    return workload.verdict(obj) if workload and workload.verdict else None


def _affordable_losses(
    wrapper: AppWrapper, open_items: Sequence[Observed], counts: Counts
) -> set[int]:
    """The failed bare pods, if the other pods can still meet an explicit `minAvailable`."""
    if not 0 < wrapper.min_available <= counts.pending + counts.running + counts.succeeded:
        return set()
    return {
        each.item.index
        for each in open_items
        if each.obj and each.item.kind.name == "Pod" and phase(each.obj) == "Failed"
    }


def _is_complete(
    wrapper: AppWrapper,
    observed: Sequence[Observed],
    open_items: Sequence[Observed],
    counts: Counts,
) -> bool:
    if any(workload_of(each.item.template) or each.item.completion_keys for each in open_items):
        return False
    # What is still open has no verdict. If it runs no pods either, the known workloads decide.
    if any(workload_of(each.item.template) for each in observed) and not any(
        has_pod_template(each.item.template) for each in open_items
    ):
        return True
    if counts.succeeded == 0 or counts.succeeded < sum(counts):
        return False
    keyed = any(each.item.completion_keys for each in observed)
    return keyed or 0 <= wrapper.min_available <= counts.succeeded
