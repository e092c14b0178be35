"""Tasks by phase, and those that wait, as running totals."""

from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from controller import Event, Json, Key
from reconcilers.api.codes import TaskPhase, TaskStep
from reconcilers.jobs.metrics import Job, JobMetrics, Requeue, Waiting, timestamp
from reconcilers.task.phases import ErrorKind, Failure


class Totals:
    def __init__(self, metrics: JobMetrics) -> None:
        self._metrics = metrics
        self._phases: dict[Key, str] = {}
        self._counts = {phase.value: 0 for phase in TaskPhase}
        metrics.add_gauges(self._collect)

    def on_task(self, event: Event) -> None:
        key, task = event.key, event.new
        if before := self._phases.pop(key, None):
            self._counts[before] -= 1
        if task:
            phase = (task.get("status") or {}).get("phase") or TaskPhase.QUEUED
            if phase in self._counts:
                self._phases[key] = phase
                self._counts[phase] += 1
        self._metrics.set_waiting(Job.TASK, key, _waiting(task) if task else None)

    def _collect(self) -> Iterator[Metric]:
        tasks = GaugeMetricFamily("moorage_tasks", "Tasks, by phase", labels=["phase"])
        for phase, count in self._counts.items():
            tasks.add_metric([phase], count)
        yield tasks


def requeue_after(failure: Failure) -> Requeue:
    return Requeue.SYSTEM_FAILURE if failure.kind == ErrorKind.SYSTEM else Requeue.FAILURE


def _waiting(task: Json) -> Waiting | None:
    status = task.get("status") or {}
    if "phaseTime" not in status or "deletionTimestamp" in task["metadata"]:
        return None
    phase, message = status.get("phase"), status.get("message", "")
    if phase == TaskPhase.WAITING_FOR_RESOURCES:
        return Waiting(TaskPhase.WAITING_FOR_RESOURCES.value, timestamp(status["phaseTime"]))
    # An array has a step from the start, and is Queued while none of its members is admitted.
    admitted = status.get("step") in (TaskStep.CREATING, TaskStep.CREATED) and "array" not in status
    if phase != TaskPhase.QUEUED or admitted:
        return None
    last = (status.get("attempts") or [{}])[-1].get("error") or {}
    paused = message.startswith("attempt ") or message == last.get("message")
    return Waiting(
        "Requeued"
        if paused
        else "InsufficientQuota"
        if "ResourceQuota" in message
        else "InsufficientResources",
        timestamp(status["phaseTime"]),
    )
