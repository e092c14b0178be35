"""5,000 waiting AppWrappers and 5,000 other pods, on 100 nodes"""

import asyncio
import statistics
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path

from benchmarks import objects
from benchmarks.cluster import MANAGER, REPORTS, BenchCluster, alternating, real_cluster
from benchmarks.figures import Figure
from benchmarks.floors.client import MERGE, PODS, WRAPPERS
from benchmarks.programs import MOORAGE, Program, module, running
from controller.testing import Node

JOBS, OTHERS, NODES, GPUS = 5_000, 5_000, 100, 8
ROUNDS, IDLE_S = 15, 60
_LAST_WRITE_S = 6  # pod counts are written up to 5 s late
_PAUSE_S = 0.25  # The pause between two rounds lets the program become idle.


class Backlog:
    """Other pods hold all GPUs but one. Each job wants one, so they run one after another."""

    def __init__(self, cluster: BenchCluster) -> None:
        self._cluster = cluster
        self._numbers = count()
        self._gpu_pod = "other-0"

    async def fill(self) -> list[str]:
        """Returns the resource of each of the manager's writes."""
        cluster = self._cluster
        others = (
            objects.unrelated_pod(n, f"node-{n % NODES}", int(n < NODES * GPUS))
            for n in range(OTHERS)
        )
        await cluster.create(PODS, others)
        async with running(*MOORAGE, kubeconfig=cluster.manager) as program:
            waiting = await cluster.expect(WRAPPERS, objects.state_is("Pending"), JOBS)
            jobs = (
                objects.wrapper(f"job-{n}", objects.ENDED_BY_BENCHMARK, gpus=1) for n in range(JOBS)
            )
            await cluster.create(WRAPPERS, jobs)
            await program.during(waiting)
            await program.settle()
        return cluster.written(MANAGER)

    @asynccontextmanager
    async def restarted(self, *command: str | Path) -> AsyncIterator[tuple[Program, float]]:
        """Frees the GPU and starts the program. Also yields the seconds until a job had its pod."""
        await self._end_gpu_pod()
        start = await self._next_pod()
        async with running(*command, kubeconfig=self._cluster.manager) as program:
            seconds, self._gpu_pod = await program.during(start)
            await program.settle()
            yield program, seconds

    async def gpu_handover(self) -> float:
        """The seconds from the end of the pod that has the GPU until the next is created."""
        start = await self._next_pod()
        await self._end_gpu_pod()
        seconds, self._gpu_pod = await start
        return seconds

    async def small_job(self) -> float:
        """The seconds from the creation of a job that needs no GPU until that of its pod."""
        job = objects.wrapper(f"small-{next(self._numbers)}", objects.ENDS_AT_ONCE)
        start = await self._next_pod()
        await self._cluster.client.send("POST", WRAPPERS, job)
        return (await start)[0]

    async def _next_pod(self) -> Awaitable[tuple[float, str]]:
        """Starts the clock. The result is the seconds until a pod is created, and its name."""
        created = await self._cluster.expect(PODS, lambda pod: "nodeName" not in pod["spec"])
        await asyncio.sleep(_PAUSE_S)
        started = time.perf_counter()

        async def wait() -> tuple[float, str]:
            ended, pod = await created
            name = pod["metadata"]["name"]
            while "nodeName" not in pod["spec"]:
                await asyncio.sleep(_PAUSE_S)
                pod = await self._cluster.client.send("GET", f"{PODS}/{name}")
            return ended - started, name

        return wait()

    async def _end_gpu_pod(self) -> None:
        ending = {"status": {"phase": "Succeeded"}}
        await self._cluster.client.send("PATCH", f"{PODS}/{self._gpu_pod}/status", ending, MERGE)


async def run(repeats: int) -> list[Figure]:
    commands = {"moorage": MOORAGE, "floor": module("floors.wrappers", "--gpu-is-free")}
    seen: dict[tuple[str, str], list[float]] = defaultdict(list)
    async with real_cluster(Node(f"node-{n}", gpus=GPUS) for n in range(NODES)) as cluster:
        backlog = Backlog(cluster)
        written = await backlog.fill()
        for name in alternating(commands, repeats):
            async with backlog.restarted(*commands[name]) as (program, seconds):
                seen[name, "restart"].append(seconds)
                for act in (backlog.small_job, backlog.gpu_handover):
                    times = [await program.during(act()) for _ in range(ROUNDS)]
                    seen[name, act.__name__].append(statistics.median(times) * 1e3)
                if name == "moorage":
                    await program.during(asyncio.sleep(_LAST_WRITE_S))
                    before, cpu = cluster.writes(MANAGER), program.cpu
                    await program.during(asyncio.sleep(IDLE_S))
                    seen[name, "idle cpu"].append((program.cpu - cpu) * 60 / IDLE_S)
                    seen[name, "idle writes"].append(cluster.writes(MANAGER) - before)
                    seen[name, "memory"].append(program.peak_memory)

    def ours(name: str, unit: str, key: str, most: float) -> Figure:
        return Figure(name, unit, seen["moorage", key], target=("at most", most))

    def latency(name: str, key: str) -> Figure:
        return Figure(
            name, "ms", seen["moorage", key], "floor", seen["floor", key], ("at most", 1.5)
        )

    return [
        Figure("Writes for each", "", [len(written) / JOBS], target=("at most", 2)),
        Figure("Writes of the QueueReport, in all", "", [written.count(REPORTS)]),
        ours("Writes while idle", "", "idle writes", 0),
        ours("CPU a minute while idle", "s", "idle cpu", 0.1),
        ours("Peak memory", "MiB", "memory", 150),
        ours("From start to first admission", "s", "restart", 5),
        Figure(
            "From start to first admission",
            "s",
            seen["moorage", "restart"],
            "floor",
            seen["floor", "restart"],
        ),
        latency("From creation to pod", "small_job"),
        latency("From freed GPU to next pod", "gpu_handover"),
    ]
