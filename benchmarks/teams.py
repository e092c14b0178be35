"""A full cluster with many Queues, and the real reporter on a manager that stores nothing."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from datetime import UTC, datetime
from typing import cast

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.registry import Collector

from benchmarks.objects import GPU, team_queue
from controller import Json, Key, Manager, Resource
from controller.testing import Node
from mappers.labels import POD_SET, RUN
from reconcilers.admission import AdmissionQueue, AdmissionSettings, Claim, Stage, shape_of
from reconcilers.api.queue import Queue
from reconcilers.jobs import JobMetrics
from reconcilers.reports.reporter import Reporter
from reconcilers.workloads import PodSet

_GUARANTEE, _HOUR_S = 8, 3600
_ONE_IN = 20  # of the queues, one in so many has lent its whole guarantee to its neighbour
_SIZES = ((1, 1), (1, 2), (1, 4), (1, 8), (4, 8))  # pods, and the GPUs of each


def shared_cluster(queues: int, waiting: int) -> AdmissionQueue:
    """There is a node of 8 GPUs for each Queue, and two running jobs fill it.

    Two in three jobs have a time limit, and all have waited long enough to reserve.
    """
    queue, now = AdmissionQueue(AdmissionSettings()), time.time()

    def put(id: Key, stage: Stage, spec: Json, count: int, hours: int) -> None:
        shape, limit = shape_of([PodSet({"spec": spec}, count)]), hours * _HOUR_S
        deadline = now + limit if limit and stage is Stage.ADMITTED else 0
        job = "Task", id.name
        claim = Claim(
            id, id.name, shape, stage, 0, now - 700, id.name, now - 700, job, limit, deadline
        )
        queue.put(claim, lambda decision: None)

    for number in range(queues):
        team, node = f"team-{number}", Node(f"node-{number}", 64, "512Gi", _GUARANTEE).manifest()
        queue.set_node(Key.of(node), node)
        queue.teams.set_namespace(Key("", team), {"metadata": {"name": team}})
        queue.teams.set_queue(Key("", team), team_queue(team, _GUARANTEE))
    for number in range(2 * queues):
        home, spec = number // 2, _spec(_GUARANTEE // 2, 8000)
        id = Key(f"team-{home - (home % _ONE_IN == 1)}", f"running-{number}")
        put(id, Stage.ADMITTED, spec, 1, number % 3 and 1 + number % 24)
        metadata = {"labels": {RUN: id.name, POD_SET: "0"}}
        queue.set_pod(id, {"metadata": metadata, "spec": spec | {"nodeName": f"node-{home}"}})
    for number in range(waiting):
        turn, team_number = divmod(number, queues)
        count, gpus = _SIZES[(turn + team_number) % len(_SIZES)]
        id, spec = Key(f"team-{team_number}", f"waiting-{number}"), _spec(gpus, 1000 + number % 5)
        put(id, Stage.WAITING, spec, count, turn % 3 and 4)
    queue.start()
    return queue


def _spec(gpus: int, millicpus: int) -> Json:
    return {"containers": [{"resources": {"limits": {GPU: gpus, "cpu": f"{millicpus}m"}}}]}


class Reporting:
    """It stands in for the reporter's manager, client and metrics. A write is only serialized."""

    run: Callable[[], Awaitable[None]]
    collect: Callable[[], Iterable[Metric]]

    def __init__(self, queue: AdmissionQueue) -> None:
        self.client, self.is_done = self, asyncio.Event()
        self._writes_left = 2 * len(queue.teams.index.by_name)  # a report and a status for each
        Reporter(cast(Manager, self), queue.teams, queue.settings, cast(JobMetrics, self))
        queue.teams.on_cycle()

    def scrape(self) -> bytes:
        registry = CollectorRegistry()
        registry.register(cast(Collector, self))
        return generate_latest(registry)

    def clock(self) -> datetime:
        return datetime.now(UTC)

    def watch(self, kind: object, *, optional: bool) -> "Reporting":
        return self

    def subscribe(self, handler: object) -> None:
        """Nothing changes."""

    def add(self, run: Callable[[], Awaitable[None]]) -> None:
        self.run = run

    def add_gauges(self, collect: Callable[[], Iterable[Metric]]) -> None:
        self.collect = collect

    async def find(self, kind: object, name: str, namespace: str = "") -> Queue | None:
        return Queue.model_validate(team_queue(name, _GUARANTEE)) if kind is Queue else None

    async def create(self, resource: Resource) -> None:
        resource.to_json()
        self._writes_left -= 1
        if not self._writes_left:
            self.is_done.set()

    async def update(self, resource: Resource, subresource: str = "") -> None:
        await self.create(resource)
