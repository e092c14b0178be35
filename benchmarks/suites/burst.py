"""A burst of 1,000 one-pod AppWrappers, to Completed"""

import time
from collections import defaultdict

from benchmarks import objects
from benchmarks.figures import Figure
from benchmarks.floors.wire import WRAPPERS
from benchmarks.programs import MOORAGE, Program, module, running
from benchmarks.rig import MANAGER, Rig, cluster, in_turns
from controller.testing import Node

JOBS, NODES, WARM_UP = 1_000, 10, 20
MCAD_RATE = 15  # jobs a second, at its best on a machine like that of the docs


async def run(repeats: int) -> list[Figure]:
    commands = {"moorage": MOORAGE, "floor": module("floors.wrappers")}
    seen: dict[tuple[str, str], list[float]] = defaultdict(list)
    for name in in_turns(commands, repeats):
        async with (
            cluster(Node(f"node-{n}") for n in range(NODES)) as rig,
            running(*commands[name], kubeconfig=rig.manager) as program,
        ):
            await program.settle()
            await _complete(rig, program, "warm-up", WARM_UP)
            writes, cpu, server = rig.writes(MANAGER), program.cpu, rig.server_cpu
            seconds = await _complete(rig, program, "job", JOBS)
            seen[name, "time"].append(seconds)
            seen[name, "cpu"].append((program.cpu - cpu) / JOBS * 1e3)
            seen[name, "server"].append((rig.server_cpu - server) / JOBS * 1e3)
            seen[name, "writes"].append((rig.writes(MANAGER) - writes) / JOBS)
    times, cpu_each = seen["moorage", "time"], seen["moorage", "cpu"]
    return [
        Figure("Time", "s", times, "floor", seen["floor", "time"], ("at most", 1.25)),
        Figure(
            "Jobs a second", "", [JOBS / each for each in times], target=("at least", 2 * MCAD_RATE)
        ),
        Figure("Writes for each", "", seen["moorage", "writes"], target=("at most", 5)),
        Figure("Writes for each", "", seen["moorage", "writes"], "floor", seen["floor", "writes"]),
        Figure(
            "CPU for each",
            "ms",
            cpu_each,
            "API server",
            seen["moorage", "server"],
            ("at most", 0.2),
        ),
        Figure("CPU for each", "ms", cpu_each, "floor", seen["floor", "cpu"]),
    ]


async def _complete(rig: Rig, program: Program, prefix: str, count: int) -> float:
    completed = await rig.expect(WRAPPERS, objects.state_is("Completed"), count)
    started = time.perf_counter()
    jobs = (objects.wrapper(f"{prefix}-{n}", objects.ENDS_AT_ONCE) for n in range(count))
    await rig.create(WRAPPERS, jobs)
    ended, _ = await program.during(completed)
    await program.settle()
    return ended - started
