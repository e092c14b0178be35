"""A burst of 1,000 one-pod AppWrappers, to Completed"""

import time
from collections import defaultdict

from benchmarks import objects
from benchmarks.cluster import MANAGER, REPORTS, BenchCluster, alternating, real_cluster
from benchmarks.figures import Figure
from benchmarks.floors.client import WRAPPERS
from benchmarks.programs import MOORAGE, Program, module, running
from controller.testing import Node

JOBS, NODES, WARM_UP = 1_000, 10, 20
MCAD_RATE = 15  # MCAD's best rate in jobs a second, on a machine like the one in the docs


async def run(repeats: int) -> list[Figure]:
    commands = {"moorage": MOORAGE, "floor": module("floors.wrappers")}
    seen: dict[tuple[str, str], list[float]] = defaultdict(list)
    for name in alternating(commands, repeats):
        async with (
            real_cluster(Node(f"node-{n}") for n in range(NODES)) as cluster,
            running(*commands[name], kubeconfig=cluster.manager) as program,
        ):
            await program.settle()
            await _complete(cluster, program, "warm-up", WARM_UP)
            writes, cpu, server = cluster.writes(MANAGER), program.cpu, cluster.server_cpu
            seconds = await _complete(cluster, program, "job", JOBS)
            seen[name, "time"].append(seconds)
            seen[name, "cpu"].append((program.cpu - cpu) / JOBS * 1e3)
            seen[name, "server"].append((cluster.server_cpu - server) / JOBS * 1e3)
            written = cluster.written(MANAGER)[writes:]
            seen[name, "writes"].append(len(written) / JOBS)
            seen[name, "reports"].append(written.count(REPORTS))
    times, cpu_each = seen["moorage", "time"], seen["moorage", "cpu"]
    return [
        Figure("Time", "s", times, "floor", seen["floor", "time"], ("at most", 1.25)),
        Figure(
            "Jobs a second", "", [JOBS / each for each in times], target=("at least", 2 * MCAD_RATE)
        ),
        Figure("Writes for each", "", seen["moorage", "writes"], target=("at most", 5)),
        Figure("Writes for each", "", seen["moorage", "writes"], "floor", seen["floor", "writes"]),
        Figure("Writes of the QueueReport, in all", "", seen["moorage", "reports"]),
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


async def _complete(cluster: BenchCluster, program: Program, prefix: str, count: int) -> float:
    completed = await cluster.expect(WRAPPERS, objects.state_is("Completed"), count)
    started = time.perf_counter()
    jobs = (objects.wrapper(f"{prefix}-{n}", objects.ENDS_AT_ONCE) for n in range(count))
    await cluster.create(WRAPPERS, jobs)
    ended, _ = await program.during(completed)
    await program.settle()
    return ended - started
