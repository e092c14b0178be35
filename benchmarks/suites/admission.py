"""A cycle of admission over 10,000 waiting gangs and 1,000 nodes

This one looks inside: the real queue runs on objects from memory. Times are CPU time.
"""

import asyncio
import gc
import random
import time
from datetime import UTC, datetime

import anyio

from benchmarks.figures import Figure
from controller import Json, Key
from controller._collector import short_pauses
from controller.testing import Node
from reconcilers.admission import AdmissionSettings, Claim, Queue, Stage, shape_of
from reconcilers.admission.driver import run_queue
from reconcilers.workloads import PodSet

NODES, WAITING, RUNNING = 1_000, 10_000, 2_000
LIMIT_MS = 50
GPU = "nvidia.com/gpu"


def pod_spec(gpus: int, millicpus: int, **fields: object) -> Json:
    return {
        "containers": [{"resources": {"limits": {GPU: gpus, "cpu": f"{millicpus}m"}}}],
        **fields,
    }


def scenario(shapes: int, occupied: bool) -> tuple[Queue, set[Key]]:
    queue, pick = Queue(AdmissionSettings(preemption="cluster")), random.Random(1).choice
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


async def longest_stall(shapes: int, occupied: bool) -> float:
    queue, answered = scenario(shapes, occupied)
    done = asyncio.Event()
    queue.after_next_cycle(done.set)
    await anyio.sleep(0.01)  # loads anyio's backend, and lets the last scenario go
    gc.collect()
    task, longest = asyncio.create_task(run_queue(queue, lambda: datetime.now(UTC))), 0.0
    while not done.is_set():
        before = time.thread_time()
        await asyncio.sleep(0)
        longest = max(longest, time.thread_time() - before)
        if task.done():
            task.result()
    task.cancel()
    assert len(answered) >= WAITING
    return longest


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
    return figures
