"""How a running attempt is doing: a pure function of its objects, its pods and the time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, TypeAlias

from controller import Json
from mappers.labels import APPWRAPPER_NAMESPACE, RUN, labels_of
from reconcilers.appwrapper.api import AppWrapper, EndedItem, Ending, seconds
from reconcilers.appwrapper.items import Wrapped, has_pod_template
from reconcilers.pods import is_terminating, phase
from reconcilers.workloads import workload_of


class Counts(NamedTuple):
    pending: int = 0
    running: int = 0
    failed: int = 0
    succeeded: int = 0
    terminating: int = 0


@dataclass(frozen=True)
class Observed:
    item: Wrapped
    ended: EndedItem | None = None
    removed: bool = False
    """Its object is gone or going."""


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
        state = "terminating" if is_terminating(pod) else phase(pod).lower()
        totals[state if state in totals else "pending"] += 1
    return Counts(**totals)


def judge(wrapper: AppWrapper, observed: Sequence[Observed], counts: Counts, now: float) -> Health:
    removed = sum(each.ended.pods or 0 for each in observed if each.ended and each.removed)
    found = counts.running + counts.succeeded + removed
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
    if losses:
        return Broken(losses[0].reason or "")
    expected = max(1, wrapper.min_available)
    if found >= expected:
        return Healthy()
    deadline = seconds(wrapper.status.dispatch_timestamp) + wrapper.requeuing.time_in_seconds
    if now < deadline:
        return Healthy(until=deadline)
    return Broken(f"expected pods {expected} but found pods {found}")


def _is_dispensable(item: Wrapped, ended: EndedItem) -> bool:
    return item.kind.name == "Pod" and ended.outcome == Ending.FAILED and not item.completion_keys


def _is_complete(wrapper: AppWrapper, observed: Sequence[Observed], counts: Counts) -> bool:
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
