"""`moorage status`, with 5,000 waiting jobs"""

import asyncio
import subprocess
import time

import yaml

from benchmarks.figures import Figure
from benchmarks.programs import MOORAGE
from controller import Client, Json
from controller.testing import Node, Sandbox
from moorage._install import install
from moorage._samples import sample

JOBS, WRITERS = 5_000, 16
WHY, THEN = (
    "needs 2 nodes with 8 free nvidia.com/gpu each; only 1 node has that many",
    "2025-01-01T00:00:00Z",
)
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


async def run(repeats: int) -> list[Figure]:
    usage, _ = _measure(repeats, "--help")
    with Sandbox([Node(f"node-{n}", gpus=8) for n in range(4)]) as sandbox:
        await _fill(sandbox)
        flag = f"--kubeconfig={sandbox.kubeconfig}"
        one, _ = _measure(repeats, "job-1", flag)
        every, table = _measure(repeats, "--no-fold", flag)
    if table.count(WHY) != JOBS:
        raise RuntimeError("the table does not show every job")
    return [
        Figure("`moorage status --help`", "s", usage, target=("at most", 0.3)),
        Figure("`moorage status NAME`", "s", one),
        Figure("`moorage status`", "s", every, target=("at most", 3)),
    ]


async def _fill(sandbox: Sandbox) -> None:
    """Creates as many Tasks as AppWrappers, as a manager leaves them while they wait."""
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


def _measure(repeats: int, *args: str) -> tuple[list[float], str]:
    """Returns the seconds of each run of `moorage status`, and what the last one printed."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        printed = subprocess.check_output([MOORAGE[0], "status", *args], text=True)
        seconds.append(time.perf_counter() - started)
    return seconds, printed
