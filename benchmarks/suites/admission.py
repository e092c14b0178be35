"""A pass of admission over 10,000 waiting gangs and 1,000 nodes

This one looks inside: the real queue runs on events from memory. Times are CPU time.
"""

import asyncio
import gc
import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from types import SimpleNamespace
from typing import Any, cast

import anyio

from benchmarks.figures import Figure
from controller import Event, Json, Key, Manager
from controller._collector import short_pauses
from controller.testing import Node
from reconcilers.admission import AdmissionSettings, Claim, Queue, Stage, add_queue, shape_of
from reconcilers.workloads import PodSet

NODES, WAITING, RUNNING = 1_000, 10_000, 2_000
LIMIT_MS = 50
GPU = "nvidia.com/gpu"


class Feed:
    """Stands in for a manager and its informers."""

    def __init__(self) -> None:
        self.handlers: dict[str, list[Callable[[Event], None]]] = defaultdict(list)
        self.clock = lambda: datetime.now(UTC)
        self._tasks: list[Callable[[], Awaitable[None]]] = []

    def watch(self, kind: Any, **options: object) -> SimpleNamespace:
        return SimpleNamespace(subscribe=self.handlers[kind.name].append)

    def add(self, task: Callable[[], Awaitable[None]], **options: object) -> None:
        self._tasks.append(task)

    async def run(self) -> None:
        await asyncio.gather(*(task() for task in self._tasks))

    def send(self, kind: str, obj: Json) -> None:
        for handler in self.handlers[kind]:
            handler(Event(Key.of(obj), None, obj))


def pod_spec(gpus: int, millicpus: int, **fields: object) -> Json:
    return {
        "containers": [{"resources": {"limits": {GPU: gpus, "cpu": f"{millicpus}m"}}}],
        **fields,
    }


def scenario(shapes: int, occupied: bool) -> tuple[Feed, Queue, set[Key]]:
    feed, settings, answered = Feed(), AdmissionSettings(preemption="cluster"), set()
    queue, pick = (
        add_queue(cast(Manager, feed), settings, cast(Manager, feed)),
        random.Random(1).choice,
    )

    def put(name: str, stage: Stage, spec: Json, count: int, priority: int) -> None:
        id, shape = (
            Key(f"team-{len(name) % 3}", name),
            shape_of([PodSet({"spec": spec}, count)], {}, settings),
        )
        claim = Claim(id, name, shape, stage, priority, time.time(), name, time.time() - 700)
        queue.put(claim, lambda decision: answered.add(id))

    for number in range(NODES):
        feed.send(
            "Node",
            Node(f"node-{number}", 64, "512Gi", 8, labels={"zone": str(number % 4)}).manifest(),
        )
    for number in range(RUNNING if occupied else 0):
        name, spec = f"running-{number}", pod_spec(pick((3, 4)), 8000)
        put(name, Stage.ADMITTED, spec, 1, 0 if number < 200 else 9)
        labels = {"moorage.dev/run": name, "moorage.dev/pod-set": "0"}
        metadata = {"name": name, "namespace": f"team-{len(name) % 3}", "labels": labels}
        feed.send("Pod", {"metadata": metadata, "spec": spec | {"nodeName": f"node-{number // 2}"}})
    for number in range(WAITING):
        kind = number % shapes
        selector = {"zone": str(kind % 4)} if kind % 3 == 0 else {}
        spec = pod_spec((2, 4, 8)[kind % 3], 1000 + kind, nodeSelector=selector)
        put(f"waiting-{number}", Stage.WAITING, spec, (1, 2, 4, 16, 64)[kind % 5], kind % 4)
    queue.start()
    return feed, queue, answered


async def longest_stall(shapes: int, occupied: bool) -> float:
    feed, queue, answered = scenario(shapes, occupied)
    await anyio.sleep(0.01)  # loads anyio's backend, and lets the last scenario go
    gc.collect()
    task, longest = asyncio.ensure_future(feed.run()), 0.0
    while len(answered) < WAITING or queue._undecided:
        before = time.thread_time()
        await asyncio.sleep(0)
        longest = max(longest, time.thread_time() - before)
        if task.done():
            task.result()
    task.cancel()
    return longest


async def unbroken(shapes: int, occupied: bool) -> float:
    _, queue, _ = scenario(shapes, occupied)
    before = time.thread_time()
    for _ in queue._round():
        pass
    return time.thread_time() - before


async def run(repeats: int) -> list[Figure]:
    figures = []
    with short_pauses():  # as in `moorage run`
        for cluster, occupied in (("empty", False), ("full", True)):
            for shapes in (30, WAITING):
                whole = [await unbroken(shapes, occupied) * 1e3 for _ in range(repeats)]
                stalls = [await longest_stall(shapes, occupied) * 1e3 for _ in range(repeats)]
                name = f"Longest stall: {cluster} cluster, {shapes:,} shapes"
                figures += [
                    Figure(name, "ms", stalls, target=("at most", LIMIT_MS), worst=True),
                    Figure(f"Whole pass: {cluster} cluster, {shapes:,} shapes", "ms", whole),
                ]
    return figures
