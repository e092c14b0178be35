"""How long `moorage status` takes for 5,000 jobs, on the sandbox's real control plane."""

import asyncio
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import yaml

from controller import Client, Json, logs
from controller.testing import Node, Sandbox
from moorage._install import install
from moorage._samples import sample

JOBS, ROUNDS, WRITERS = 5_000, 5, 16
MOST_SECONDS, MOST_HELP_SECONDS = 3.0, 0.3
PROGRAM = Path(sys.executable).with_name("moorage")
WHY, THEN = "needs 2 nodes with 8 nvidia.com/gpu free; 1 has", "2025-01-01T00:00:00Z"
PENDING = {"type": "Pending", "status": "True", "reason": "InsufficientResources", "message": WHY}
WAITING: dict[str, Json] = {
    "flaky": {"phase": "Queued", "message": WHY, "attempt": 0, "phaseTime": THEN},
    "failing": {
        "state": "Pending",
        "restarts": 0,
        "conditions": [PENDING | {"lastTransitionTime": THEN}],
        "transitions": [{"time": THEN, "controller": "Dispatcher", "state": "Pending"}],
    },
}


async def fill(sandbox: Sandbox) -> None:
    """Half Tasks and half AppWrappers, as a manager leaves them while they wait."""
    await install(sandbox.connection)
    samples = [(yaml.safe_load(sample(name).read_bytes()), WAITING[name]) for name in WAITING]
    numbers = iter(range(JOBS))

    async def write(client: Client) -> None:
        for number in numbers:
            job, status = samples[number % len(samples)]
            metadata = {"name": f"job-{number}", "namespace": "default"}
            created = await client.create(job | {"metadata": metadata})
            await client.patch(created, {"status": status}, subresource="status")

    async with Client(sandbox.connection) as client:
        await asyncio.gather(*(write(client) for _ in range(WRITERS)))


def measure(*args: str) -> tuple[float, float, str]:
    """The medians of its seconds and of its own CPU seconds, and what it printed."""
    elapsed, cpu = [], []
    for _ in range(ROUNDS):
        started, before = time.perf_counter(), children_cpu()
        done = subprocess.run([PROGRAM, *args], check=True, capture_output=True, text=True)
        elapsed.append(time.perf_counter() - started)
        cpu.append(children_cpu() - before)
    return statistics.median(elapsed), statistics.median(cpu), done.stdout


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    logs.configure("error")
    results = {"status --help": measure("status", "--help")}
    with Sandbox([Node(f"node-{n}", gpus=8) for n in range(4)]) as running:
        asyncio.run(fill(running))
        flag = f"--kubeconfig={running.kubeconfig}"
        results["status job-1"] = measure("status", "job-1", flag)
        results["status"] = measure("status", flag)
    print(f"{f'with {JOBS} jobs':16} {'elapsed':>8} {'its CPU':>8}")
    for command, (seconds, own, _) in results.items():
        print(f"{command:16} {seconds:6.2f} s {own:6.2f} s")
    if results["status"][2].count(WHY) != JOBS:
        sys.exit("the table does not show every job")
    if results["status"][0] > MOST_SECONDS or results["status --help"][0] > MOST_HELP_SECONDS:
        sys.exit("the command takes longer than it should")
