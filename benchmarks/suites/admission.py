"""A cycle of admission on 1,000 nodes: over 10,000 waiting gangs, and 50,000 in 1,000 Queues

This one looks inside: the real queue runs on objects from memory. Times are CPU time.
"""

import asyncio
import gc
import random
import time
from collections.abc import Awaitable
from datetime import UTC, datetime

import anyio

from benchmarks.figures import Figure
from benchmarks.teams import Reporting, shared_cluster
from controller import Json, Key
from controller._collector import short_pauses
from controller.testing import Node
from reconcilers.admission import AdmissionQueue, AdmissionSettings, Claim, Stage, shape_of
from reconcilers.admission.driver import run_queue
from reconcilers.workloads import PodSet

NODES, WAITING, RUNNING = 1_000, 10_000, 2_000
LIMIT_MS = 50
QUEUES, WAITING_IN_QUEUES, QUEUES_LIMIT_MS = 1_000, 50_000, 100
GPU = "nvidia.com/gpu"


def pod_spec(gpus: int, millicpus: int, **fields: object) -> Json:
    return {
        "containers": [{"resources": {"limits": {GPU: gpus, "cpu": f"{millicpus}m"}}}],
        **fields,
    }


def scenario(shapes: int, occupied: bool) -> tuple[AdmissionQueue, set[Key]]:
    queue, pick = AdmissionQueue(AdmissionSettings(preemption="cluster")), random.Random(1).choice
    answered: set[Key] = set()

    def put(name: str, stage: Stage, spec: Json, count: int, priority: int) -> Key:
        id = Key(f"team-{len(name) % 3}", name)
        shape = shape_of([PodSet({"spec": spec}, count)])
        claim = Claim(id, name, shape, stage, priority, time.time(), name, time.time() - 700)
        queue.put(claim, lambda decision: answered.add(id))
        return id

    for number in range(NODES):
        node = Node(f"node-{number}", 64, "512Gi", 8, labels={"zone": str(number % 4)}).manifest()
        queue.set_node(Key.of(node), node)
    for number in range(RUNNING if occupied else 0):
        name, spec = f"running-{number}", pod_spec(pick((3, 4)), 8000)
        id = put(name, Stage.ADMITTED, spec, 1, 0 if number < 200 else 9)
        metadata = {"labels": {"moorage.dev/run": name, "moorage.dev/pod-set": "0"}}
        queue.set_pod(
            id, {"metadata": metadata, "spec": spec | {"nodeName": f"node-{number // 2}"}}
        )
    for number in range(WAITING):
        kind = number % shapes
        selector = {"zone": str(kind % 4)} if kind % 3 == 0 else {}
        spec = pod_spec((2, 4, 8)[kind % 3], 1000 + kind, nodeSelector=selector)
        put(f"waiting-{number}", Stage.WAITING, spec, (1, 2, 4, 16, 64)[kind % 5], kind % 4)
    queue.start()
    return queue, answered


async def measure(work: Awaitable[None], done: asyncio.Event) -> tuple[float, float]:
    """The longest stall and the whole CPU time, until it is done."""
    await anyio.sleep(0.01)  # loads anyio's backend, and lets the last scenario go
    gc.collect()
    task, longest, started = asyncio.ensure_future(work), 0.0, time.thread_time()
    while not done.is_set():
        before = time.thread_time()
        await asyncio.sleep(0)
        longest = max(longest, time.thread_time() - before)
        if task.done():
            task.result()
    task.cancel()
    return longest, time.thread_time() - started


async def measure_cycle(queue: AdmissionQueue) -> tuple[float, float]:
    done = asyncio.Event()
    queue.after_next_cycle(done.set)
    return await measure(run_queue(queue, lambda: datetime.now(UTC)), done)


async def longest_stall(shapes: int, occupied: bool) -> float:
    queue, answered = scenario(shapes, occupied)
    longest, _ = await measure_cycle(queue)
    assert len(answered) >= WAITING
    return longest


async def with_queues() -> dict[str, tuple[float, float]]:
    """By part of the work, what `measure` returns."""
    queue = shared_cluster(QUEUES, WAITING_IN_QUEUES)
    parts = {"first cycle": await measure_cycle(queue)}
    assert queue.teams.reclaims
    queue.teams.announce()  # as any change does, this makes it decide anew
    parts["next cycle"] = await measure_cycle(queue)
    reporting = Reporting(queue)
    parts["survey and reports"] = await measure(reporting.run(), reporting.is_done)
    before = time.thread_time()
    reporting.scrape()  # a manager answers a scrape in one turn of its loop
    parts["a scrape of the queues' metrics"] = (took := time.thread_time() - before), took
    return parts


async def unbroken(shapes: int, occupied: bool) -> float:
    queue, _ = scenario(shapes, occupied)
    before = time.thread_time()
    for _step in queue.cycle(time.time()):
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
                    Figure(f"Whole cycle: {cluster} cluster, {shapes:,} shapes", "ms", whole),
                ]
        samples = [await with_queues() for _ in range(repeats)]
    for part in samples[0]:
        stalls, whole = ([each[part][column] * 1e3 for each in samples] for column in (0, 1))
        target, place = QUEUES_LIMIT_MS, "admission_queues"
        name = f"Longest stall: {part}"
        figures.append(
            Figure(name, "ms", stalls, target=("at most", target), worst=True, place=place)
        )
        if whole != stalls:
            figures.append(Figure(f"CPU in all: {part}", "ms", whole, place=place))
    return figures
