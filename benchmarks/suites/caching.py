"""Caching pods of 4 kB"""

import time
from collections import defaultdict
from pathlib import Path

import orjson

from benchmarks import objects
from benchmarks.cluster import BenchCluster, alternating, real_cluster
from benchmarks.figures import Figure
from benchmarks.floors.client import PODS
from benchmarks.programs import MIB, kopf, module, running
from controller.testing import Node

FEW, MANY, NODES = 2_000, 10_000, 100


async def run(repeats: int) -> list[Figure]:
    ours = module("subjects.cache")
    async with real_cluster(Node(f"node-{n}") for n in range(NODES)) as cluster:
        await _add(cluster, range(FEW))
        few, _ = await _compare(cluster, FEW, repeats, moorage=ours, kopf=kopf("cache"))
        await _add(cluster, range(FEW, MANY))
        floor = module("floors.cache")
        many, growth = await _compare(cluster, MANY, repeats, moorage=ours, floor=floor)
        size = (
            sum([len(orjson.dumps(page["items"])) async for page in cluster.client.pages(PODS)])
            / MIB
        )
    return [
        Figure("Time for 10,000", "s", many["moorage"], "floor", many["floor"], ("at most", 1.5)),
        Figure(
            "Growth of peak memory",
            "MiB",
            growth["moorage"],
            "their JSON",
            [size] * repeats,
            ("at most", 1),
        ),
        Figure("Time for 2,000", "s", few["moorage"], "kopf", few["kopf"], ("at most", 0.1)),
    ]


async def _add(cluster: BenchCluster, numbers: range) -> None:
    await cluster.create(PODS, (objects.unrelated_pod(n, f"node-{n % NODES}") for n in numbers))


async def _compare(
    cluster: BenchCluster, count: int, repeats: int, **commands: tuple[str | Path, ...]
) -> tuple[dict[str, list[float]], dict[str, list[float]]]:
    """The seconds and the MiB from the end of each program's imports until its cache is full."""
    seconds, growth = defaultdict(list), defaultdict(list)
    for name in alternating(commands, repeats):
        async with running(*commands[name], kubeconfig=cluster.operator) as program:
            await program.line()
            started, memory = time.perf_counter(), program.memory
            if (cached := await program.line()) != str(count):
                raise RuntimeError(f"{name} has cached {cached or 'no'} pods, and not {count}")
            seconds[name].append(time.perf_counter() - started)
            growth[name].append(program.peak_memory - memory)
    return seconds, growth
