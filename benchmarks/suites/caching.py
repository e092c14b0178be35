"""Caching pods of 4 kB"""

import time
from collections import defaultdict
from pathlib import Path

import orjson

from benchmarks import objects
from benchmarks.figures import Figure
from benchmarks.floors.wire import PODS
from benchmarks.programs import MIB, kopf, module, running
from benchmarks.rig import Rig, cluster, in_turns
from controller.testing import Node

FEW, MANY, NODES = 2_000, 10_000, 100


async def run(repeats: int) -> list[Figure]:
    ours = module("subjects.cache")
    async with cluster(Node(f"node-{n}") for n in range(NODES)) as rig:
        await _add(rig, range(FEW))
        few, _ = await _compare(rig, FEW, repeats, moorage=ours, kopf=kopf("cache"))
        await _add(rig, range(FEW, MANY))
        floor = module("floors.cache")
        many, growth = await _compare(rig, MANY, repeats, moorage=ours, floor=floor)
        size = sum([len(orjson.dumps(page["items"])) async for page in rig.wire.pages(PODS)]) / MIB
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


async def _add(rig: Rig, numbers: range) -> None:
    await rig.create(PODS, (objects.stranger(n, f"node-{n % NODES}") for n in numbers))


async def _compare(
    rig: Rig, count: int, repeats: int, **commands: tuple[str | Path, ...]
) -> tuple[dict[str, list[float]], dict[str, list[float]]]:
    """The seconds and the MiB from the end of each program's imports until its cache is full."""
    seconds, growth = defaultdict(list), defaultdict(list)
    for name in in_turns(commands, repeats):
        async with running(*commands[name], kubeconfig=rig.operator) as program:
            await program.line()
            started, memory = time.perf_counter(), program.memory
            if (cached := await program.line()) != str(count):
                raise RuntimeError(f"{name} has cached {cached or 'no'} pods, and not {count}")
            seconds[name].append(time.perf_counter() - started)
            growth[name].append(program.peak_memory - memory)
    return seconds, growth
