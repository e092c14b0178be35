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
        for what in (_SCHEDULED, _REQUEUED)
    ]


async def _round(cluster: BenchCluster, name: str) -> dict[str, float]:
    async def until(
        path: str, name: str, check: Callable[[Json], object], act: Awaitable[object]
    ) -> float:
        seen = await cluster.expect(
            path, lambda obj: obj["metadata"]["name"] == name and check(obj)
        )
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

    blocker, times = f"{name}-blocker", {}
    pod = objects.pod(blocker, objects.ENDED_BY_BENCHMARK, gpus=5, nodeName="a")
    job = objects.wrapper(name, objects.ENDED_BY_BENCHMARK, gpus=6)
    times[_WRITE] = await until(PODS, blocker, bool, cluster.client.send("POST", PODS, pod))
    await until(
        WRAPPERS, name, objects.state_is("Pending"), cluster.client.send("POST", WRAPPERS, job)
    )
    times[_SCHEDULED] = await until(
        PODS, name, lambda pod: pod["spec"].get("nodeName"), end(blocker, "Succeeded")
    )
    times[_REQUEUED] = await until(WRAPPERS, name, is_requeued, end(name, "Failed"))
    await cluster.client.send("DELETE", f"{WRAPPERS}/{name}")
    return times
