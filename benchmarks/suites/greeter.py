"""The example operator, with 2,000 objects"""

import subprocess
import sys
from collections import defaultdict

from benchmarks.cluster import OPERATOR, BenchCluster, alternating, real_cluster
from benchmarks.figures import Figure
from benchmarks.floors.client import GREETINGS, Json
from benchmarks.programs import QUIET_FLAGS, ROOT, Program, kopf, module, running

OBJECTS, WARM_UP = 2_000, 20
GREETER = sys.executable, ROOT / "examples" / "greeter.py"


async def run(repeats: int) -> list[Figure]:
    commands = {
        "moorage": (*GREETER, *QUIET_FLAGS),
        "floor": module("floors.greeter"),
        "kopf": kopf("greeter"),
    }
    cpu: dict[str, list[float]] = defaultdict(list)
    writes: dict[str, list[float]] = defaultdict(list)
    for name in alternating(commands, repeats):
        async with real_cluster() as cluster:
            _install(cluster)
            async with running(*commands[name], kubeconfig=cluster.operator) as program:
                await _greet(cluster, program, "warm-up", WARM_UP)
                before = program.cpu, cluster.writes(OPERATOR)
                await _greet(cluster, program, "greeting", OBJECTS)
                cpu[name].append((program.cpu - before[0]) / OBJECTS * 1e3)
                writes[name].append((cluster.writes(OPERATOR) - before[1]) / OBJECTS)
    return [
        Figure("CPU for each", "ms", cpu["moorage"], "floor", cpu["floor"], ("at most", 1.4)),
        Figure("CPU for each", "ms", cpu["moorage"], "kopf", cpu["kopf"], ("at most", 0.65)),
        Figure("Writes for each", "", writes["moorage"], "floor", writes["floor"]),
        Figure("Writes for each", "", writes["moorage"], "kopf", writes["kopf"]),
    ]


def _install(cluster: BenchCluster) -> None:
    manifests = subprocess.check_output([*GREETER, "manifests"], text=True)
    cluster.sandbox.kubectl("create", "-f", "-", input=manifests)
    cluster.sandbox.kubectl("wait", "--for=condition=Established", "crd/greetings.example.com")


async def _greet(cluster: BenchCluster, program: Program, prefix: str, count: int) -> None:
    def greeting(number: int) -> Json:
        return {
            "apiVersion": "example.com/v1",
            "kind": "Greeting",
            "metadata": {"name": f"{prefix}-{number}"},
            "spec": {"message": f"Hello, number {number}"},
        }

    greeted = await cluster.expect(GREETINGS, lambda obj: "status" in obj, count)
    await cluster.create(GREETINGS, map(greeting, range(count)))
    await program.during(greeted)
    await program.settle()
