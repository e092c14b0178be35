"""A gang that waits for GPUs, gets them, and fails"""

import asyncio
import statistics
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable

from benchmarks import objects
from benchmarks.cluster import BenchCluster, real_cluster
from benchmarks.figures import Figure
from benchmarks.floors.client import MERGE, PODS, WRAPPERS, Json
from benchmarks.programs import MOORAGE, running
from controller.testing import Node

ROUNDS = 10
_WRITE = "a write and its event"
_SCHEDULED, _REQUEUED = "From freed GPUs to scheduled pod", "From failed pod to requeued gang"
_THROUGH_GATE = "From freed GPUs to a Job's scheduled pod"
_PAUSE_S = 0.1


async def run(repeats: int) -> list[Figure]:
    medians: dict[str, list[float]] = defaultdict(list)
    async with (
        real_cluster([Node("a", gpus=8), Node("b", gpus=8)]) as cluster,
        running(*MOORAGE, kubeconfig=cluster.manager) as program,
    ):
        await cluster.client.send("POST", PODS, objects.unrelated_pod(0, "b", gpus=5))
        await program.settle()
        for repeat in range(repeats):
            rounds = [
                await program.during(_round(cluster, f"job-{repeat}-{n}")) for n in range(ROUNDS)
            ]
            for what in rounds[0]:
                medians[what].append(statistics.median(each[what] for each in rounds) * 1e3)
    return [
        Figure(what, "ms", medians[what], _WRITE, medians[_WRITE])
        for what in (_SCHEDULED, _THROUGH_GATE, _REQUEUED)
    ]


async def _round(cluster: BenchCluster, name: str) -> dict[str, float]:
    async def until(
        path: str, name: str, check: Callable[[Json], object], act: Awaitable[object]
    ) -> float:
        seen = await cluster.expect(path, lambda obj: name in _names(obj) and check(obj))
        await asyncio.sleep(_PAUSE_S)
        started = time.perf_counter()
        await act
        return (await seen)[0] - started

    def end(pod: str, phase: str) -> Awaitable[object]:
        return cluster.client.send(
            "PATCH", f"{PODS}/{pod}/status", {"status": {"phase": phase}}, MERGE
        )

    def is_requeued(job: Json) -> bool:
        status = job["status"]
        return status["state"] == "Pending" and status["restarts"] and not status.get("step")

    async def from_freed_gpus(job: Json) -> float:
        name, send = job["metadata"]["name"], cluster.client.send
        blocker = f"{name}-blocker"
        pod = objects.pod(blocker, objects.ENDED_BY_BENCHMARK, gpus=5, nodeName="a")
        times[_WRITE] = await until(PODS, blocker, bool, send("POST", PODS, pod))
        await until(WRAPPERS, name, objects.state_is("Pending"), send("POST", WRAPPERS, job))
        freeing = end(blocker, "Succeeded")
        return await until(PODS, name, lambda pod: pod["spec"].get("nodeName"), freeing)

    times: dict[str, float] = {}
    times[_SCHEDULED] = await from_freed_gpus(objects.wrapper(name, objects.ENDED_BY_BENCHMARK, 6))
    times[_REQUEUED] = await until(WRAPPERS, name, is_requeued, end(name, "Failed"))
    await cluster.client.send("DELETE", f"{WRAPPERS}/{name}")
    name, is_done = f"{name}-job", objects.state_is("Completed")
    completed = await cluster.expect(WRAPPERS, lambda job: name in _names(job) and is_done(job))
    times[_THROUGH_GATE] = await from_freed_gpus(objects.wrapped_job(name, objects.ENDS_AT_ONCE, 6))
    await completed
    await cluster.client.send("DELETE", f"{WRAPPERS}/{name}")
    return times


def _names(obj: Json) -> tuple[str, str | None]:
    return obj["metadata"]["name"], obj["metadata"].get("labels", {}).get("job-name")
