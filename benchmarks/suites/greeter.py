"""The example operator, with 2,000 objects"""

import subprocess
import sys
from collections import defaultdict

from benchmarks.figures import Figure
from benchmarks.floors.wire import GREETINGS, Json
from benchmarks.programs import QUIETLY, ROOT, Program, kopf, module, running
from benchmarks.rig import OPERATOR, Rig, cluster, in_turns

OBJECTS, WARM_UP = 2_000, 20
GREETER = sys.executable, ROOT / "examples" / "greeter.py"


async def run(repeats: int) -> list[Figure]:
    commands = {
        "moorage": (*GREETER, *QUIETLY),
        "floor": module("floors.greeter"),
        "kopf": kopf("greeter"),
    }
    cpu: dict[str, list[float]] = defaultdict(list)
    writes: dict[str, list[float]] = defaultdict(list)
    for name in in_turns(commands, repeats):
        async with cluster() as rig:
            _install(rig)
            async with running(*commands[name], kubeconfig=rig.operator) as program:
                await _greet(rig, program, "warm-up", WARM_UP)
                before = program.cpu, rig.writes(OPERATOR)
                await _greet(rig, program, "greeting", OBJECTS)
                cpu[name].append((program.cpu - before[0]) / OBJECTS * 1e3)
                writes[name].append((rig.writes(OPERATOR) - before[1]) / OBJECTS)
    return [
        Figure("CPU for each", "ms", cpu["moorage"], "floor", cpu["floor"], ("at most", 1.4)),
        Figure("CPU for each", "ms", cpu["moorage"], "kopf", cpu["kopf"], ("at most", 0.65)),
        Figure("Writes for each", "", writes["moorage"], "floor", writes["floor"]),
        Figure("Writes for each", "", writes["moorage"], "kopf", writes["kopf"]),
    ]


def _install(rig: Rig) -> None:
    manifests = subprocess.check_output([*GREETER, "manifests"], text=True)
    rig.sandbox.kubectl("create", "-f", "-", input=manifests)
    rig.sandbox.kubectl("wait", "--for=condition=Established", "crd/greetings.example.com")


async def _greet(rig: Rig, program: Program, prefix: str, count: int) -> None:
    def greeting(number: int) -> Json:
        return {
            "apiVersion": "example.com/v1",
            "kind": "Greeting",
            "metadata": {"name": f"{prefix}-{number}"},
            "spec": {"message": f"Hello, number {number}"},
        }

    greeted = await rig.expect(GREETINGS, lambda obj: "status" in obj, count)
    await rig.create(GREETINGS, map(greeting, range(count)))
    await program.during(greeted)
    await program.settle()
