"""MCAD's metrics, under its names, as running totals."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from controller import Event, Json, Key
from mappers.labels import APPWRAPPER, labels_of
from reconcilers.admission import Shape
from reconcilers.api.codes import PENDING, WaitReason, WrapperState, WrapperStep
from reconcilers.jobs.metrics import Job, JobMetrics, Waiting, timestamp
from reconcilers.pods import has_ended
from reconcilers.resources import ONE, Amounts, add, larger, pod_requests

_RESOURCES = {"cpu": "cpu", "memory": "memory", "gpu": "nvidia.com/gpu"}  # by the metric's suffix
_STATES, _STEPS = frozenset(WrapperState), frozenset(WrapperStep)
# As in workqueue_depth. A label is never taken back, or churn would make series without end.
_MOST_PRIORITIES, _OTHER_PRIORITIES = 25, "exceeded_cardinality_limit"


class _Position(NamedTuple):
    state: str
    step: str
    priority: str


class Totals:
    def __init__(self, metrics: JobMetrics, shape: Callable[[Key], Shape | None]) -> None:
        """`shape` gives the room that an AppWrapper holds, and must have heard each event first."""
        self._metrics, self._shape = metrics, shape
        self._positions: dict[Key, _Position] = {}
        self._counts = Counter({_Position(WrapperState.PENDING, WrapperStep.IDLE, "0"): 0})
        self._pods: dict[Key, tuple[Key, Amounts]] = {}
        self._used: dict[Key, Amounts] = {}
        self._admitted: dict[Key, Amounts] = {}
        self._requested: dict[str, Amounts] = {"0": {}}  # by priority
        metrics.add_gauges(self._collect)

    def on_wrapper(self, event: Event) -> None:
        key, wrapper = event.key, event.new
        self._book(key, -1)
        self._admitted.pop(key, None)
        if before := self._positions.pop(key, None):
            self._counts[before] -= 1
        if wrapper:
            self._positions[key] = position = self._position(wrapper)
            self._counts[position] += 1
            if (shape := self._shape(key)) is not None:
                self._admitted[key] = larger(shape.total(), dict(shape.declared))
        self._book(key, 1)
        self._metrics.set_waiting(Job.APPWRAPPER, key, _waiting(wrapper) if wrapper else None)

    def on_pod(self, event: Event) -> None:
        before, after, pod = self._pods.pop(event.key, None), None, event.new
        name = labels_of(pod).get(APPWRAPPER) if pod else None
        if pod and name and pod["spec"].get("nodeName") and not has_ended(pod):
            after = Key(event.key.namespace, name), pod_requests(pod["spec"])
            self._pods[event.key] = after
        for usage, sign in ((before, -1), (after, 1)) if before != after else ():
            if usage:
                owner, requests = usage
                self._book(owner, -1)
                if not add(self._used.setdefault(owner, {}), requests, sign):
                    del self._used[owner]
                self._book(owner, 1)

    def _book(self, key: Key, sign: int) -> None:
        if key in self._admitted:
            held = larger(self._admitted[key], self._used.get(key, {}))
            add(self._requested[self._positions[key].priority], held, sign)

    def _position(self, wrapper: Json) -> _Position:
        status = wrapper.get("status") or {}
        state, step = status.get("state", ""), status.get("step", "")
        priority = str((wrapper.get("spec") or {}).get("priority") or 0)
        if priority not in self._requested and len(self._requested) >= _MOST_PRIORITIES:
            priority = _OTHER_PRIORITIES
        self._requested.setdefault(priority, {})
        return _Position(
            state if state in _STATES else "Unknown",
            step if step in _STEPS else "unknown",
            priority,
        )

    def _collect(self) -> Iterator[Metric]:
        counts = GaugeMetricFamily(
            "mcad_appwrappers_count", "AppWrappers", labels=_Position._fields
        )
        for position, count in self._counts.items():
            counts.add_metric([str(label) for label in position], count)
        yield counts
        yield from _by_resource(
            "requested", "held by dispatched AppWrappers", "priority", self._requested
        )


def capacity_gauges(by_node: Mapping[str, Amounts]) -> Iterator[Metric]:
    return _by_resource("capacity", "that is there for AppWrappers", "node", by_node)


def _by_resource(name: str, text: str, label: str, rows: Mapping[str, Amounts]) -> Iterator[Metric]:
    for suffix, resource in _RESOURCES.items():
        family = GaugeMetricFamily(f"mcad_{name}_{suffix}", f"{resource} {text}", labels=[label])
        for value, amounts in rows.items():
            family.add_metric([value], amounts.get(resource, 0) / ONE)
        yield family


def _waiting(wrapper: Json) -> Waiting | None:
    status, metadata = wrapper.get("status") or {}, wrapper["metadata"]
    if status.get("state") != WrapperState.PENDING or "deletionTimestamp" in metadata:
        return None
    told = (each.get("reason") for each in status.get("conditions", ()) if each["type"] == PENDING)
    reason = next(told, None)
    requeued = (status.get("attempt") or status.get("restarts")) and status.get("transitions")
    since = status["transitions"][-1]["time"] if requeued else metadata["creationTimestamp"]
    return Waiting(
        reason
        if reason in (WaitReason.INSUFFICIENT_QUOTA, "Requeued")
        else WaitReason.INSUFFICIENT_RESOURCES,
        timestamp(since),
    )
