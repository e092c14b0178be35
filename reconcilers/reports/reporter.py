"""Keeps each QueueReport and the status of each Queue current, and writes only what has changed."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import structlog
from prometheus_client import Metric

from controller import Event, Manager, ObjectMeta, Quantity
from controller.errors import DecodeError, Error, NotFound, UnknownKind
from controller.manifests import READ, allow
from controller.meta import set_condition
from reconcilers.admission import AdmissionQueue, AdmissionSettings, Teams
from reconcilers.api.queue import (
    REPORT_NAME,
    Queue,
    QueueReport,
    QueueStanding,
    QueueState,
    ReportedQueue,
)
from reconcilers.jobs import JobMetrics
from reconcilers.reports.conditions import Problem, QueueCheck
from reconcilers.reports.metrics import queue_metrics
from reconcilers.reports.survey import Survey, take_survey
from reconcilers.resources import is_device

PERMISSIONS = (
    allow(Queue, READ),
    allow(Queue, ["update"], subresource="status"),
    allow(QueueReport, [*READ, "create", "update"]),
)
_NAMESPACES_LISTED = 100
_NO_PROBLEM = Problem("Ready", "its namespaces and nodes exist")


class Reporter:
    def __init__(
        self, manager: Manager, teams: Teams, settings: AdmissionSettings, metrics: JobMetrics
    ) -> None:
        self._manager, self._client, self._teams = manager, manager.client, teams
        self._interval = settings.report_interval
        self._survey: Survey | None = None
        self._is_due = asyncio.Event()
        teams.on_cycle = self._is_due.set
        manager.watch(QueueReport, optional=True).subscribe(self._on_report)
        metrics.add_gauges(self._collect)
        manager.add(self._run)

    def _on_report(self, event: Event) -> None:
        if event.new is None:
            self._is_due.set()

    def _collect(self) -> Iterator[Metric]:
        if self._survey:
            yield from queue_metrics(self._teams, self._survey, self._manager.clock().timestamp())

    async def _run(self) -> None:
        """One write at a time, so that a thousand teams do not delay the start of a job."""
        while await self._is_due.wait():
            self._is_due.clear()
            clusters = [each for each in self._teams.clusters if isinstance(each, AdmissionQueue)]
            now = self._manager.clock().timestamp()
            survey = self._survey = await take_survey(self._teams, clusters, now)
            await self._each(sorted(self._teams.reported), partial(self._write_report, survey))
            nodes = [node for each in clusters for node in each.state.nodes.known.values()]
            names, check = (
                [*survey.queues.by_name, *self._teams.invalid],
                QueueCheck(survey.queues, nodes),
            )
            await self._each(names, partial(self._write_status, survey, check))
            await asyncio.sleep(self._interval)

    async def _each(self, names: Iterable[str], write: Callable[[str], Awaitable[None]]) -> None:
        for name in names:
            try:
                await write(name)
            except UnknownKind:  # the manager has said at its start that the CRDs are stale
                return
            except Error as error:
                structlog.get_logger().warning("cannot report", name=name, error=str(error))
                self._is_due.set()
            await asyncio.sleep(0)

    async def _write_report(self, survey: Survey, namespace: str) -> None:
        queue, history = survey.queues.of(namespace), self._teams.history.get(namespace)
        stored = await self._client.find(QueueReport, REPORT_NAME, namespace=namespace)
        report = QueueReport(
            metadata=stored.metadata
            if stored
            else ObjectMeta(name=REPORT_NAME, namespace=namespace),
            queue=ReportedQueue(name=queue.name, **dict(survey.standing(queue))),
            usage=history.to_report(self._teams.half_life) if history else None,
            waiting_jobs=len(survey.lineup.jobs.get(namespace, ())),
            waiting=survey.first_waiting(namespace),
            reservations=survey.reservations.get(namespace),
        )
        if stored is None:
            with suppress(NotFound):  # its namespace has gone
                await self._client.create(report)
        elif _content(report) != _content(stored):
            await self._client.update(report)

    async def _write_status(self, survey: Survey, check: QueueCheck, name: str) -> None:
        with suppress(DecodeError):
            if (stored := await self._client.find(Queue, name)) is None:
                return
            status, problem, excess = QueueState(), None, None
            if queue := survey.queues.by_name.get(name):
                status = _state_of(survey.standing(queue), check.namespaces(queue))
                problem, excess = check.problem(queue), check.overcommitment(queue)
            else:
                problem = Problem("Invalid", f"it is ignored: {self._teams.invalid.get(name)}")
            status.conditions = [each.model_copy() for each in stored.status.conditions]
            note = partial(set_condition, status.conditions, now=self._manager.clock())
            note("Ready", problem is None, *(problem or _NO_PROBLEM))
            note(
                "Overcommitted",
                bool(excess),
                "Overcommitted" if excess else "Covered",
                excess or "",
            )
            if _content(status) != _content(stored.status):
                stored.status = status
                await self._client.update(stored, subresource="status")


def _state_of(standing: QueueStanding, namespaces: Sequence[str]) -> QueueState:
    def summary(amounts: Iterable[tuple[Quantity | None, str]]) -> str | None:
        return (
            ", ".join(f"{amount} {what}" for amount, what in amounts if amount is not None) or None
        )

    named = [
        (each, " ".join([each.resource, *(each.node_selector or {}).values()]))
        for each in standing.quotas
    ]
    devices = [(amount, name) for name, amount in standing.used.items() if is_device(name)]
    return QueueState(
        **dict(standing),
        namespaces=list(namespaces[:_NAMESPACES_LISTED]),
        guarantee_summary=summary((each.guarantee, what) for each, what in named),
        use_summary=summary([(each.used, what) for each, what in named] or devices),
    )


def _content(model: QueueReport | QueueState) -> object:
    return model.model_dump(mode="json", exclude={"metadata"})
