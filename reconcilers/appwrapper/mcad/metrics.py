"""MCAD's metrics, under its names, as running totals."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from controller import Event, Json, Key
from mappers.appwrapper import by_labels
from reconcilers.admission import Shape
from reconcilers.api.codes import WrapperState, WrapperStep
from reconcilers.api.summary import APPWRAPPER, summarize
from reconcilers.appwrapper.mcad.usage import RequestTotals
from reconcilers.jobs import JobMetrics
from reconcilers.resources import ONE, Amounts, add, larger

_RESOURCES = {"cpu": "cpu", "memory": "memory", "gpu": "nvidia.com/gpu"}  # by the metric's suffix
_STATES, _STEPS = frozenset(WrapperState), frozenset(WrapperStep)
# As in workqueue_depth. A label is never taken back, or churn would make series without end.
_MOST_PRIORITIES, _OTHER_PRIORITIES = 25, "exceeded_cardinality_limit"


class _Position(NamedTuple):
    state: str
    step: str
    priority: str


class WrapperMetrics:
    def __init__(self, metrics: JobMetrics, admitted_shape: Callable[[Key], Shape | None]) -> None:
        self._metrics, self._admitted_shape = metrics, admitted_shape
        self._positions: dict[Key, _Position] = {}
        self._counts = Counter({_Position(WrapperState.PENDING, WrapperStep.IDLE, "0"): 0})
        self._dispatched: set[Key] = set()
        self._priorities = {"0"}
        self._used = RequestTotals(_wrapper_of)
        metrics.add_gauges(self._collect)

    def on_wrapper(self, event: Event) -> None:
        key, wrapper = event.key, event.new
        self._dispatched.discard(key)
        if before := self._positions.pop(key, None):
            self._counts[before] -= 1
        if wrapper:
            self._positions[key] = position = self._position(wrapper)
            self._counts[position] += 1
            if position.step:
                self._dispatched.add(key)
        waiting = summarize(wrapper).waiting if wrapper else None
        self._metrics.set_waiting(APPWRAPPER.name, key, waiting)

    def on_pod(self, event: Event) -> None:
        self._used.update(event)

    def _position(self, wrapper: Json) -> _Position:
        status = wrapper.get("status") or {}
        state, step = status.get("state", ""), status.get("step", "")
        priority = str((wrapper.get("spec") or {}).get("priority") or 0)
        if priority not in self._priorities and len(self._priorities) >= _MOST_PRIORITIES:
            priority = _OTHER_PRIORITIES
        self._priorities.add(priority)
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
        held: dict[str, Amounts] = {priority: {} for priority in self._priorities}
        for key in self._dispatched:
            if shape := self._admitted_shape(key):
                admitted = larger(shape.total(), dict(shape.declared))
                used = self._used.by_group.get(key, {})
                add(held[self._positions[key].priority], larger(admitted, used))
        yield from _by_resource("requested", "held by dispatched AppWrappers", "priority", held)


def capacity_gauges(by_node: Mapping[str, Amounts]) -> Iterator[Metric]:
    return _by_resource("capacity", "that is there for AppWrappers", "node", by_node)


def _by_resource(name: str, text: str, label: str, rows: Mapping[str, Amounts]) -> Iterator[Metric]:
    for suffix, resource in _RESOURCES.items():
        family = GaugeMetricFamily(f"mcad_{name}_{suffix}", f"{resource} {text}", labels=[label])
        for value, amounts in rows.items():
            family.add_metric([value], amounts.get(resource, 0) / ONE)
        yield family


def _wrapper_of(pod: Json) -> Key | None:
    return next(iter(by_labels(pod)), None)
