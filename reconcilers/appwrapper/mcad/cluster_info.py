"""Keeps the status of each ClusterInfo current: the capacity that AppWrappers can use.

Moorage itself does not read it. It is for dashboards and tools that were written for MCAD.
"""

from controller import Context, Controller, Event, Json, Key, Manager, Result
from mappers.labels import APPWRAPPER, labels_of
from reconcilers.admission import node_info, watch_nodes
from reconcilers.api.cluster_info import ClusterInfo
from reconcilers.appwrapper.mcad.usage import RequestTotals
from reconcilers.pods import watch_pods
from reconcilers.resources import Amounts, add, amounts, quantity
from reconcilers.times import seconds


class CapacityReporter:
    def __init__(self, manager: Manager, interval: float) -> None:
        self._interval = interval
        self._allocatable: dict[str, Amounts] = {}
        self._used = RequestTotals(_node_unless_wrapped)
        self._reports = manager.watch(ClusterInfo)
        self._controller = Controller(ClusterInfo, self._reconcile)
        manager.add(self._controller)
        watch_nodes(manager).subscribe(self._on_node)
        watch_pods(manager).subscribe(self._on_pod)

    def by_node(self) -> dict[str, Amounts]:
        nodes = {}
        for name, allocatable in self._allocatable.items():
            free = add(dict(allocatable), self._used.by_group.get(name, {}), -1)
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

    def _on_node(self, event: Event) -> None:
        before = self._allocatable.pop(event.key.name, None)
        if event.new and (node := node_info(event.new)).is_usable:
            self._allocatable[node.name] = node.allocatable
        if before != self._allocatable.get(event.key.name):
            self._report_soon()

    def _on_pod(self, event: Event) -> None:
        if self._used.update(event):
            self._report_soon()

    def _report_soon(self) -> None:
        for report in self._reports.peek():
            self._controller.enqueue(Key.of(report))


def _node_unless_wrapped(pod: Json) -> str | None:
    return None if APPWRAPPER in labels_of(pod) else pod["spec"]["nodeName"]
