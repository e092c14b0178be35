"""Feeds a queue from informers, and runs its cycles on the event loop."""

import asyncio
import time
from collections.abc import Callable
from datetime import datetime
from typing import cast

import anyio

from controller import Cluster, Informer, Json, Key, Kind, Manager
from controller.manifests import READ, allow
from reconcilers.admission.nodes import trim_node
from reconcilers.admission.queue import AdmissionQueue
from reconcilers.admission.quotas import trim_quota
from reconcilers.admission.resolver import trim_volume, trim_volume_claim
from reconcilers.admission.settings import AdmissionSettings
from reconcilers.admission.state import Pausable, T
from reconcilers.admission.teams import Teams
from reconcilers.api.queue import Queue, QueueReport
from reconcilers.pods import POD, watch_pods

NODE, QUOTA = Kind("v1", "Node", "nodes"), Kind("v1", "ResourceQuota", "resourcequotas")
NAMESPACE = Kind("v1", "Namespace", "namespaces")
LIMIT_RANGE = Kind("v1", "LimitRange", "limitranges")
RUNTIME_CLASS = Kind("node.k8s.io/v1", "RuntimeClass", "runtimeclasses")
VOLUME = Kind("v1", "PersistentVolume", "persistentvolumes")
VOLUME_CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
CLUSTER_WIDE = (NODE, POD, NAMESPACE, RUNTIME_CLASS, VOLUME)
"""The queue must see all of these, whichever namespaces are served."""
PERMISSIONS = tuple(allow(kind, READ) for kind in (*CLUSTER_WIDE, QUOTA, LIMIT_RANGE, VOLUME_CLAIM))

SLICE_S = 0.004  # of work, between two turns of the event loop
_SHARE = 0.05  # of one core, under a steady stream of events
_BURST_S = 0.02  # of work that may be done at once, so that a lone event never waits
_LONGEST_REST_S = 0.25


def watch_nodes(source: Manager | Cluster) -> Informer:
    return source.watch(NODE, transform=trim_node)


def watch_volume_claims(source: Manager | Cluster) -> Informer:
    return source.watch(VOLUME_CLAIM, transform=trim_volume_claim)


def add_teams(manager: Manager, settings: AdmissionSettings) -> Teams:
    teams = Teams(settings.usage_half_life)
    _feed(manager.watch(Queue, optional=True), teams.set_queue)
    _feed(manager.watch(QueueReport, optional=True), teams.set_report)
    _feed(manager.watch(NAMESPACE, metadata_only=True), teams.set_namespace)
    return teams


def add_queue(
    manager: Manager,
    settings: AdmissionSettings,
    source: Manager | Cluster | None,
    teams: Teams | None = None,
) -> AdmissionQueue:
    """A queue for the cluster `source`. With none, call `set_total`."""
    queue = AdmissionQueue(settings, teams=teams)
    manager.add(lambda: run_queue(queue, manager.clock), leader_only=False)
    if source:
        _feed(watch_nodes(source), queue.set_node)
        _feed(watch_pods(source), queue.set_pod)
        _feed(source.watch(QUOTA, transform=trim_quota), queue.set_quota)
        _feed(source.watch(NAMESPACE, metadata_only=True), queue.set_namespace)
        _feed(source.watch(LIMIT_RANGE), queue.set_limit_range)
        _feed(source.watch(RUNTIME_CLASS), queue.set_runtime_class)
        _feed(watch_volume_claims(source), queue.set_volume_claim)
        _feed(source.watch(VOLUME, transform=trim_volume), queue.set_volume)
    return queue


def _feed(informer: Informer, setter: Callable[[Key, Json | None], None]) -> None:
    informer.subscribe(lambda event: setter(event.key, event.new))


async def run_queue(queue: AdmissionQueue, clock: Callable[[], datetime]) -> None:
    """Run a cycle after each change and at each deadline, until cancelled."""
    changed, budget = asyncio.Event(), CpuBudget()
    queue.on_change = changed.set
    while True:
        async with queue.teams.lock:
            changed.clear()
            cycle = queue.cycle(clock().timestamp())
            deadline = await in_slices(cycle, budget if queue.is_started else None)
        await asyncio.sleep(budget.rest())
        with anyio.move_on_after(deadline and deadline - clock().timestamp()):
            await changed.wait()


class CpuBudget:
    """Paces work whose cost does not depend on how many changes it takes in at once."""

    def __init__(self) -> None:
        self._left, self._as_of = _BURST_S, time.perf_counter()

    def spend(self, seconds: float) -> None:
        now = time.perf_counter()
        earned = min(self._left + (now - self._as_of) * _SHARE, _BURST_S)
        self._left, self._as_of = max(earned - seconds, -_LONGEST_REST_S * _SHARE), now

    def rest(self) -> float:
        """The seconds until what was spent has been earned."""
        return max(-self._left / _SHARE, 0)


async def in_slices(work: Pausable[T], budget: CpuBudget | None = None) -> T:
    """Do the work, and let the event loop turn every few milliseconds."""
    while True:
        cpu, pause_at = time.thread_time(), time.perf_counter() + SLICE_S
        try:
            while time.perf_counter() < pause_at:
                next(work)
        except StopIteration as end:
            return cast(T, end.value)
        finally:
            if budget:
                budget.spend(time.thread_time() - cpu)
        await asyncio.sleep(0)
