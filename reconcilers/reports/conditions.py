"""What is wrong with a Queue that the API server could not know."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from reconcilers.admission.nodes import NodeInfo
from reconcilers.admission.queues import QueueIndex, QueueInfo, QuotaInfo
from reconcilers.admission.requirements import listed, quoted
from reconcilers.resources import quantity


class Problem(NamedTuple):
    reason: str
    message: str


class QueueCheck:
    def __init__(self, queues: QueueIndex, nodes: Sequence[NodeInfo]) -> None:
        self._queues, self._nodes = queues, nodes
        self._offered: dict[str, int] = {}  # this and the next are by a quota's key
        self._guaranteed: dict[str, int] = defaultdict(int)
        for quota in (quota for queue in queues.by_name.values() for quota in queue.guarantees):
            self._guaranteed[quota.key] += quota.guarantee

    def namespaces(self, queue: QueueInfo) -> list[str]:
        """Those that are its own."""
        return [name for name in self._named(queue) if self._queues.of(name) is queue]

    def problem(self, queue: QueueInfo) -> Problem | None:
        named = self._named(queue)
        if taken := [name for name in named if self._queues.of(name) is not queue]:
            owner = self._queues.of(taken[0]).name
            message = f"the older Queue {owner} has the namespace {taken[0]}: name it in only one"
            return Problem("NamespaceTaken", message)
        if missing := queue.namespaces - set(named):
            message = f"there is no namespace {listed(missing)}: create it, or correct the name"
            return Problem("NoNamespace", message)
        if not named:
            return Problem("NoNamespace", "it selects no namespace: name one, or label one")
        for quota in queue.quotas:
            if not self._offer(quota):
                message = f"no node offers {quoted(quota.key)}: check the resource and nodeSelector"
                return Problem("NoMatchingNode", message)
        return None

    def overcommitment(self, queue: QueueInfo) -> str | None:
        for quota in queue.guarantees:
            if (promised := self._guaranteed[quota.key]) > (offered := self._offer(quota)):
                return (
                    f"Queues are guaranteed {quantity(quota.resource, promised)} "
                    f"{quoted(quota.key)}, and the nodes have {quantity(quota.resource, offered)}"
                )
        return None

    def _named(self, queue: QueueInfo) -> list[str]:
        existing = self._queues.namespaces
        candidates: Iterable[str] = existing
        if queue.selector is None:
            candidates = queue.namespaces & existing.keys()
        return sorted(name for name in candidates if queue.names(name, existing[name]))

    def _offer(self, quota: QuotaInfo) -> int:
        if quota.key not in self._offered:
            nodes = (node for node in self._nodes if quota.covers(node.labels))
            self._offered[quota.key] = sum(n.allocatable.get(quota.resource, 0) for n in nodes)
        return self._offered[quota.key]
