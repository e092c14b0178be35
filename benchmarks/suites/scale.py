"""Ten times larger, on replayed events"""

import asyncio
import re
import socket
import statistics
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count

import aiohttp

from benchmarks import objects
from benchmarks.cluster import real_cluster
from benchmarks.figures import Figure
from benchmarks.floors.client import PODS, WRAPPERS, Json
from benchmarks.programs import MOORAGE, Program, module, running
from benchmarks.replay import ReplayServer
from benchmarks.subjects.timed import STALL
from controller.testing import Node
from reconcilers.copies import json_copy

SMALL, LARGE = 5_000, 50_000
"""The number of waiting jobs. There are as many other pods, and an array of twice that size."""
PODS_PER_NODE, GPUS, PARALLELISM = 50, 8, 500
EVENTS, EVENTS_A_SECOND = 2_000, 200
ROUNDS = 15
_PAUSE_S = 0.3  # between two rounds
_JOB_EVERY = 10  # A new job arrives after this many pods were replaced.


@dataclass(frozen=True)
class Recording:
    """Objects as a real server holds them, of which the replay makes copies."""

    gpu_pod: Json
    unrelated_pod: Json
    waiting: Json
    succeeded: Json


@dataclass
class Measures:
    event_ms: list[float] = field(default_factory=list)
    member_ms: list[float] = field(default_factory=list)
    start_ms: list[float] = field(default_factory=list)
    stall_ms: dict[str, list[float]] = field(default_factory=dict)
    memory: float = 0.0
    peak: float = 0.0


async def run(repeats: int) -> list[Figure]:
    recording = await _record()
    none, small, large = [await _measure(recording, size, repeats) for size in (0, SMALL, LARGE)]

    def each(size: int, measures: Measures) -> list[float]:
        return [(measures.memory - none.memory) * 1024 / size]

    tenth = "a tenth"
    return [
        Figure("CPU for an event", "ms", large.event_ms, tenth, small.event_ms, ("at most", 1.5)),
        Figure("CPU for a member", "ms", large.member_ms, tenth, small.member_ms, ("at most", 1.5)),
        Figure("From creation to pod, under events", "ms", large.start_ms, tenth, small.start_ms),
        Figure(
            "Memory for a job and a pod",
            "KiB",
            each(LARGE, large),
            tenth,
            each(SMALL, small),
            ("at most", 1.1),
        ),
        *(
            Figure(f"Longest stall {when}", "ms", stalls, target=("at most", 100), worst=True)
            for when, stalls in large.stall_ms.items()
        ),
        *(
            Figure(
                f"{size:,} waiting jobs, {size:,} other pods",
                "MiB",
                [measures.peak],
                place="sizing",
            )
            for size, measures in ((0, none), (SMALL, small), (LARGE, large))
        ),
    ]


async def _record() -> Recording:
    async with (
        real_cluster([Node("node-0", gpus=1)]) as cluster,
        running(*MOORAGE, kubeconfig=cluster.manager) as program,
    ):
        others = [
            await cluster.client.send("POST", PODS, objects.unrelated_pod(n, "node-0", n))
            for n in (1, 0)
        ]
        waiting = await cluster.expect(WRAPPERS, objects.state_is("Pending"))
        ended = await cluster.expect(PODS, lambda pod: pod["status"]["phase"] == "Succeeded")
        await cluster.client.send(
            "POST", WRAPPERS, objects.wrapper("job-0", objects.ENDED_BY_BENCHMARK, 1)
        )
        await cluster.client.send("POST", PODS, objects.pod("short", objects.ENDS_AT_ONCE))
        (_, job), (_, pod) = await program.during(asyncio.gather(waiting, ended))
    return Recording(others[0], others[1], job, pod["status"])


class SimulatedCluster:
    def __init__(self, recording: Recording, size: int) -> None:
        self.server, self._recording, self._size = (
            ReplayServer(recording.succeeded),
            recording,
            size,
        )
        self._nodes = size // PODS_PER_NODE
        for number in range(self._nodes):
            self.server.add("nodes", Node(f"node-{number}", gpus=GPUS).manifest())
        for number in range(size):
            self.server.add("pods", self._pod(number))
            self.server.add("appwrappers", _copy(recording.waiting, f"job-{number}"))

    def churn(self) -> Iterator[None]:
        """Pods that hold no GPU end and are replaced, and now and then a new job arrives."""
        server, first = self.server, self._nodes * GPUS
        for step in count():
            pod = server.get("pods", f"other-{first + step % (self._size - first)}")
            server.change("pods", pod | {"status": self._recording.succeeded})
            yield
            server.change("pods", pod, "DELETED")
            yield
            server.add("pods", pod)
            yield
            if step % _JOB_EVERY == 0:
                job = objects.wrapper(f"late-{step}", objects.ENDED_BY_BENCHMARK, gpus=1)
                server.add("appwrappers", _in_default(job))
                yield

    def _pod(self, number: int) -> Json:
        has_gpu = number < self._nodes * GPUS
        pod = _copy(
            self._recording.gpu_pod if has_gpu else self._recording.unrelated_pod, f"other-{number}"
        )
        pod["spec"]["nodeName"] = f"node-{number % self._nodes}"
        return pod


async def _measure(recording: Recording, size: int, repeats: int) -> Measures:
    simulated, measures, address = SimulatedCluster(recording, size), Measures(), _free_address()
    server = simulated.server

    async def note_stall(when: str) -> None:
        await program.settle()
        async with aiohttp.request("GET", f"http://{address}/metrics") as answer:
            longest = float(re.findall(rf"(?m)^{STALL} (.+)", await answer.text())[0])
        measures.stall_ms.setdefault(when, []).append(longest * 1e3)

    async with server.serving(), running(*module("subjects.timed", server.url, address)) as program:
        await program.during(server.watching())
        await note_stall("at the start")
        measures.memory, churn = program.memory, simulated.churn()
        for _ in range(repeats if size else 0):
            measures.event_ms.append(await _events(server, program, churn))
            measures.start_ms.append(await program.during(_starts(server, churn)))
            await note_stall("under events")
            await program.during(server.relist())
            await note_stall("in a relist")
        if size:
            server.add("tasks", _in_default(objects.array("sweep", 2 * size, PARALLELISM)))
            for part in range(1, repeats + 1):
                measures.member_ms.append(
                    await _members(server, program, 2 * size * part // repeats)
                )
            await note_stall("in the array")
        measures.peak = program.peak_memory
    return measures


async def _send_events(churn: Iterator[None], numbers: Iterable[int]) -> None:
    started = time.perf_counter()
    for number in numbers:
        await asyncio.sleep(started + number / EVENTS_A_SECOND - time.perf_counter())
        next(churn)


async def _events(server: ReplayServer, program: Program, churn: Iterator[None]) -> float:
    """Returns the CPU milliseconds for each event. One pass may cover several events."""
    cpu, events = program.cpu, server.events
    await _send_events(churn, range(EVENTS))
    await program.settle()
    return (program.cpu - cpu) / (server.events - events) * 1e3


async def _starts(server: ReplayServer, churn: Iterator[None]) -> float:
    """The median milliseconds from the creation of a job that needs no GPU to that of its pod."""
    sending, times = asyncio.create_task(_send_events(churn, count())), []
    for _ in range(ROUNDS):
        await asyncio.sleep(_PAUSE_S)
        name, started = f"small-{server.events}", time.perf_counter()
        server.add("appwrappers", _in_default(objects.wrapper(name, objects.ENDS_AT_ONCE)))
        while not server.has("pods", name):  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        times.append(time.perf_counter() - started)
    sending.cancel()
    return statistics.median(times) * 1e3


async def _members(server: ReplayServer, program: Program, until: int) -> float:
    """Returns the CPU milliseconds for each member, from now until `until` have succeeded."""

    def succeeded() -> int:
        status = server.get("tasks", "sweep").get("status", {})
        if status.get("phase") == "Failed":
            raise RuntimeError(f"the array has failed: {status.get('message')}")
        return int(status.get("array", {}).get("succeeded", 0))

    cpu, before = program.cpu, succeeded()
    while succeeded() < until:
        await program.during(asyncio.sleep(0.1))
    return (program.cpu - cpu) / (succeeded() - before) * 1e3


def _copy(obj: Json, name: str) -> Json:
    copy = json_copy(obj)
    copy["metadata"]["name"] = name
    return copy


def _in_default(obj: Json) -> Json:
    obj["metadata"]["namespace"] = "default"
    return obj


def _free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"
