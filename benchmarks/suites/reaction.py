"""How quickly the manager reacts, on the sandbox's real control plane.

The baseline, in the same run, is one write and the arrival of its own event.
"""

import asyncio
import statistics
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable

from controller import Client, Informer, Json, Kind, Manager, logs
from controller.manifests import to_yaml
from controller.testing import Node, Sandbox
from moorage import manifests, wiring
from moorage.settings import Settings

ROUNDS = 10
POD, WRAPPER = Kind("v1", "Pod"), Kind("workload.codeflare.dev/v1beta1", "AppWrapper")


def pod(name: str, gpus: int, **spec: object) -> Json:
    container = {"name": "main", "image": "job", "resources": {"limits": {"nvidia.com/gpu": gpus}}}
    annotations = {"sandbox.moorage.dev/manual": "true"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", "annotations": annotations},
        "spec": {"restartPolicy": "Never", "containers": [container], **spec},
    }


def wrapper(name: str) -> Json:
    return {
        "apiVersion": WRAPPER.api_version,
        "kind": WRAPPER.name,
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"resources": {"GenericItems": [{"generictemplate": pod(name, 6)}]}},
    }


async def until(
    informer: Informer, name: str, check: Callable[[Json], object], act: Awaitable[object]
) -> float:
    """The seconds from the start of an action until an event passes the check."""
    seen = asyncio.Event()
    informer.subscribe(
        lambda e: seen.set() if e.key.name == name and e.new and check(e.new) else None
    )
    started = time.perf_counter()
    await act
    async with asyncio.timeout(60):
        await seen.wait()
    return time.perf_counter() - started


async def one_round(
    client: Client, pods: Informer, wrappers: Informer, name: str
) -> dict[str, float]:
    def ending(obj: Json, phase: str) -> Awaitable[object]:
        return client.patch(obj, {"status": {"phase": phase}}, subresource="status")

    def step(obj: Json) -> str:
        return f"{obj.get('status', {}).get('state')}/{obj.get('status', {}).get('step', '')}"

    blocker, times = pod(f"{name}-blocker", 5, nodeName="a"), {}
    times["one write and its event"] = await until(
        pods, f"{name}-blocker", bool, client.create(blocker)
    )
    await asyncio.sleep(0.1)
    await until(wrappers, name, lambda w: step(w) == "Pending/", client.create(wrapper(name)))
    times["room appears, to pod scheduled"] = await until(
        pods, name, lambda p: p["spec"].get("nodeName"), ending(blocker, "Succeeded")
    )
    times["pod fails, to gang requeued"] = await until(
        wrappers,
        name,
        lambda w: step(w) == "Pending/" and w["status"]["restarts"],
        ending(pod(name, 6), "Failed"),
    )
    await client.delete(wrapper(name))
    return times


async def measure(sandbox: Sandbox) -> None:
    observer = Manager("benchmark", connection=sandbox.connection)
    pods, wrappers, samples = observer.watch(POD), observer.watch(WRAPPER), defaultdict(list)
    async with (
        observer.running(),
        wiring.build(Settings(), connection=sandbox.connection).running(),
    ):
        await observer.client.create(pod("resident", 5, nodeName="b"))
        for number in range(ROUNDS):
            for what, seconds in (
                await one_round(observer.client, pods, wrappers, f"gang-{number}")
            ).items():
                samples[what].append(seconds * 1e3)
    floor = statistics.median(samples["one write and its event"])
    print(f"{'':32} {'median':>9} {'slowest':>9} {'ratio':>6}")
    for what, times in samples.items():
        median = statistics.median(times)
        print(f"{what:32} {median:6.0f} ms {max(times):6.0f} ms {median / floor:6.1f}")


if __name__ == "__main__":
    logs.configure("error")
    with Sandbox([Node("a", gpus=8), Node("b", gpus=8)]) as running:
        running.kubectl("create", "-f", "-", input=to_yaml(manifests.crds()))
        asyncio.run(measure(running))
