"""Tasks by phase, as running totals."""

from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from controller import Event, Key
from reconcilers.api.codes import TaskPhase
from reconcilers.api.summary import NEW, TASK, summarize
from reconcilers.jobs import JobMetrics


class TaskMetrics:
    def __init__(self, metrics: JobMetrics) -> None:
        self._metrics = metrics
        self._phases: dict[Key, str] = {}
        self._counts = {phase.value: 0 for phase in TaskPhase}
        metrics.add_gauges(self._collect)

    def on_task(self, event: Event) -> None:
        summary = summarize(event.new) if event.new else None
        if before := self._phases.pop(event.key, None):
            self._counts[before] -= 1
        phase = summary and (TaskPhase.QUEUED if summary.state == NEW else summary.state)
        if phase and phase in self._counts:
            self._phases[event.key] = phase
            self._counts[phase] += 1
        self._metrics.set_waiting(TASK.name, event.key, summary and summary.waiting)

    def _collect(self) -> Iterator[Metric]:
        tasks = GaugeMetricFamily("moorage_tasks", "Tasks, by phase", labels=["phase"])
        for phase, count in self._counts.items():
            tasks.add_metric([phase], count)
        yield tasks
