"""Keeps the status of each ClusterInfo current: the room that is there for AppWrappers.

Moorage itself does not read it. It is for dashboards and tools that were written for MCAD.
"""

from controller import (
    Context,
    Controller,
    Event,
    Key,
    Manager,
    Result,
)
from mappers.labels import APPWRAPPER, labels_of
from reconcilers.admission import usable_node, watch_nodes
from reconcilers.api.cluster_info import ClusterInfo
from reconcilers.pods import has_ended, watch_pods
from reconcilers.resources import Amounts, add, amounts, pod_requests, quantity
from reconcilers.times import seconds


class Capacity:
    def __init__(self, manager: Manager, interval: float) -> None:
        self._interval = interval
        self._allocatable: dict[str, Amounts] = {}
        self._pods: dict[Key, tuple[str, Amounts]] = {}
        self._used: dict[str, Amounts] = {}
        self._reports: set[Key] = set()
        self._controller = Controller(ClusterInfo, self._reconcile)
        manager.add(self._controller)
        manager.watch(ClusterInfo).subscribe(self._on_report)
        watch_nodes(manager).subscribe(self._on_node)
        watch_pods(manager).subscribe(self._on_pod)

    def by_node(self) -> dict[str, Amounts]:
        nodes = {}
        for name, allocatable in self._allocatable.items():
            free = add(dict(allocatable), self._used.get(name, {}), -1)
            nodes[name] = {resource: amount for resource, amount in free.items() if amount > 0}
        return nodes

    async def _reconcile(self, info: ClusterInfo, ctx: Context) -> Result | None:
        if (wait := seconds(info.status.time) + self._interval - ctx.now().timestamp()) > 0:
            return Result(requeue_after=min(wait, self._interval))
        total: Amounts = {}
        for free in self.by_node().values():
            add(total, free)
        names = {name for allocatable in self._allocatable.values() for name in allocatable}
        capacity = {name: quantity(name, total.get(name, 0)) for name in sorted(names)}
        shown = {name: str(amount) for name, amount in info.status.capacity.items()}
        if info.status.time is None or (set(shown), amounts(shown)) != (names, total):
            status = {
                "capacity": dict.fromkeys(shown) | capacity,
                "time": ctx.now().replace(microsecond=0),
            }
            await ctx.client.patch(info, {"status": status}, subresource="status")
        return None

    def _on_report(self, event: Event) -> None:
        (self._reports.discard if event.type == "delete" else self._reports.add)(event.key)

    def _on_node(self, event: Event) -> None:
        before = self._allocatable.pop(event.key.name, None)
        if node := usable_node(event.new):
            self._allocatable[node.name] = node.allocatable
        if before != (node and node.allocatable):
            self._changed()

    def _on_pod(self, event: Event) -> None:
        before, pod = self._pods.pop(event.key, None), event.new
        if (
            pod
            and pod["spec"].get("nodeName")
            and not (has_ended(pod) or APPWRAPPER in labels_of(pod))
        ):
            self._pods[event.key] = pod["spec"]["nodeName"], pod_requests(pod["spec"])
        if before != (after := self._pods.get(event.key)):
            for usage, sign in ((before, -1), (after, 1)):
                if usage and not add(self._used.setdefault(usage[0], {}), usage[1], sign):
                    del self._used[usage[0]]
            self._changed()

    def _changed(self) -> None:
        for key in self._reports:
            self._controller.enqueue(key)
