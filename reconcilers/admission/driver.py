"""Feeds a queue from informers, and runs its cycles on the event loop."""

import asyncio
from collections.abc import Callable
from datetime import datetime

import anyio

from controller import Cluster, Informer, Kind, Manager
from controller.manifests import READ, allow
from reconcilers.admission.nodes import trim_node
from reconcilers.admission.queue import Queue
from reconcilers.admission.quotas import trim_quota
from reconcilers.admission.settings import AdmissionSettings
from reconcilers.admission.steps import CpuBudget, in_slices
from reconcilers.pods import POD, watch_pods

NODE, QUOTA = Kind("v1", "Node", "nodes"), Kind("v1", "ResourceQuota", "resourcequotas")
PERMISSIONS = (allow(NODE, READ), allow(POD, READ), allow(QUOTA, READ))


def watch_nodes(source: Manager | Cluster) -> Informer:
    return source.watch(NODE, transform=trim_node)


def add_queue(
    manager: Manager, settings: AdmissionSettings, source: Manager | Cluster | None
) -> Queue:
    """A queue for the nodes, pods and quotas of `source`. With none, call `set_total`."""
    queue = Queue(settings)
    manager.add(lambda: run_queue(queue, manager.clock), leader_only=False)
    if source:
        watch_nodes(source).subscribe(lambda event: queue.set_node(event.key, event.new))
        watch_pods(source).subscribe(lambda event: queue.set_pod(event.key, event.new))
        quotas = source.watch(QUOTA, transform=trim_quota)
        quotas.subscribe(lambda event: queue.set_quota(event.key, event.new))
    return queue


async def run_queue(queue: Queue, clock: Callable[[], datetime]) -> None:
    """Run a cycle after each change and at each deadline, until cancelled."""
    changed, budget = asyncio.Event(), CpuBudget()
    queue.on_change = changed.set
    while True:
        changed.clear()
        cycle = queue.cycle(clock().timestamp())
        deadline = await in_slices(cycle, budget if queue.is_started else None)
        await asyncio.sleep(budget.rest())
        with anyio.move_on_after(deadline and deadline - clock().timestamp()):
            await changed.wait()
