"""What a member of an array costs, at two sizes in one run, on the sandbox's real control plane."""

import asyncio
import sys
import time

from controller import Client, Kind, logs
from controller.manifests import to_yaml
from controller.testing import Node, Sandbox
from moorage import manifests, wiring
from moorage.settings import Settings

SIZES, PARALLELISM = (1_000, 10_000), 200
MOST_CPU_RATIO, MOST_WRITES = 1.3, 2.2
TASK = Kind("moorage.dev/v1alpha1", "Task")
MANAGER = f"system:serviceaccount:{manifests.NAMESPACE}:{manifests.ACCOUNT}"


async def run(sandbox: Sandbox, client: Client, size: int) -> tuple[float, float, float]:
    """Members a second, and the manager's CPU seconds and writes for each."""
    name, resources = f"sweep-{size}", {"requests": {"cpu": "10m", "memory": "1Mi"}}
    annotations = {"sandbox.moorage.dev/run-for": "0"}
    task = {
        "apiVersion": TASK.api_version,
        "kind": TASK.name,
        "metadata": {"name": name, "namespace": "default", "annotations": annotations},
        "spec": {
            "container": {"image": "job", "resources": resources},
            "array": {"size": size, "parallelism": PARALLELISM},
        },
    }
    earlier = sum(request.is_write for request in sandbox.requests(MANAGER))
    started, cpu = time.perf_counter(), time.process_time()
    await client.create(task)
    async with asyncio.timeout(1800):
        while True:
            await asyncio.sleep(0.5)
            status = (await client.get(TASK, name, namespace="default")).get("status", {})
            if status.get("completionTime") and not status.get("step"):
                break
    elapsed, cpu = time.perf_counter() - started, time.process_time() - cpu
    if status["array"]["succeeded"] != size:
        sys.exit(f"the array ended as {status['phase']}: {status.get('message')}")
    writes = sum(request.is_write for request in sandbox.requests(MANAGER)) - earlier
    return size / elapsed, cpu / size, writes / size


async def measure(sandbox: Sandbox) -> None:
    account = sandbox.service_account(manifests.NAMESPACE, manifests.ACCOUNT)
    manager = wiring.build(Settings(), connection=account)
    async with Client(sandbox.connection) as client, manager.running():
        results = [await run(sandbox, client, size) for size in SIZES]
    print(f"{'members':>8} {'a second':>9} {'CPU each':>9} {'ratio':>6} {'writes each':>12}")
    for size, (rate, cpu, writes) in zip(SIZES, results, strict=True):
        print(f"{size:8} {rate:9.0f} {cpu * 1e3:6.2f} ms {cpu / results[0][1]:6.2f} {writes:12.2f}")
    if results[-1][1] > MOST_CPU_RATIO * results[0][1] or results[-1][2] > MOST_WRITES:
        sys.exit("a member costs more than it should")


if __name__ == "__main__":
    logs.configure("error")
    with Sandbox([Node(f"node-{n}") for n in range(4)], audit=True) as running:
        objects = [*manifests.crds(), *manifests.rbac(Settings())]
        running.kubectl("create", "-f", "-", input=to_yaml(objects))
        asyncio.run(measure(running))
