"""Ordering: which gang is served next, and which leaves first."""

import heapq
from collections.abc import Iterable
from typing import Protocol, TypeAlias

from controller import Key
from reconcilers.admission.capacity import Capacity
from reconcilers.admission.gangs import Gang
from reconcilers.admission.nodes import NodeConstraints
from reconcilers.admission.queues import QueueInfo, QuotaInfo
from reconcilers.admission.state import ClusterState
from reconcilers.api.summary import priority_rank

_Heap: TypeAlias = list[tuple[object, Gang]]


class Ordering(Protocol):
    def push(self, gang: Gang) -> None:
        """Take the oldest gang of a `PeerGroup`. The next one follows once this one is served."""

    def pop(self) -> Gang | None:
        """The next gang to try, or None to end the cycle."""

    def charge(self, gang: Gang, cost: Capacity) -> None:
        """The gang has been admitted, or capacity that is being freed is reserved for it."""

    def outranks(self, waiting: Gang, running: Gang) -> bool:
        """Whether `waiting` would go first if both waited. If not, evicting `running` is futile."""

    def eviction_order(self, gangs: Iterable[Gang]) -> list[Gang]:
        """The admitted gangs, from the first that should leave to the last."""


class PriorityOrdering:
    """Higher priority goes first, and then the older gang. Gangs leave in the reverse order."""

    def __init__(self, state: ClusterState, now: float) -> None:
        self._heap: _Heap = []

    def push(self, gang: Gang) -> None:
        heapq.heappush(self._heap, (_rank(gang), gang))

    def pop(self) -> Gang | None:
        return heapq.heappop(self._heap)[1] if self._heap else None

    def charge(self, gang: Gang, cost: Capacity) -> None:
        """This order does not depend on use."""

    def outranks(self, waiting: Gang, running: Gang) -> bool:
        return _rank(waiting) < _rank(running)

    def eviction_order(self, gangs: Iterable[Gang]) -> list[Gang]:
        return sorted(gangs, key=_rank, reverse=True)


class FairOrdering(PriorityOrdering):
    """Queues whose next gang fits within their guarantee go first, and then the one with the lowest
    share for its weight. Priority orders the gangs within a queue.

    One small gang of a queue that holds nothing goes before the shares count, so that a busy week
    shuts no team out for days.

    A gang that has evicted others goes before all of these. Otherwise a victim, or a third team,
    could take what was freed, and the gang would have to evict again.
    """

    def __init__(self, state: ClusterState, now: float) -> None:
        super().__init__(state, now)
        self._state, self._shares = state, state.teams.shares(state.queues, now)
        self._by_queue: dict[str, _Heap] = {}
        self._turns: list[tuple[object, int, str]] = []
        self._turn_of: dict[str, int] = {}  # of a queue's entries, only the latest counts
        self._changed: dict[str, QueueInfo] = {}
        self._accepts: dict[tuple[NodeConstraints, QuotaInfo], bool] = {}

    def push(self, gang: Gang) -> None:
        if gang.has_preempted:
            super().push(gang)
        else:
            queue = self._note_change(gang)
            heapq.heappush(self._by_queue.setdefault(queue.name, []), (_rank(gang), gang))

    def pop(self) -> Gang | None:
        if self._heap:
            return super().pop()
        while self._changed:
            name, queue = self._changed.popitem()
            turn = self._turn_of[name] = self._turn_of.get(name, 0) + 1
            if self._by_queue.get(name):
                heapq.heappush(self._turns, (self._standing(queue), turn, name))
        while self._turns:
            _, turn, name = heapq.heappop(self._turns)
            if turn == self._turn_of[name]:
                _, gang = heapq.heappop(self._by_queue[name])
                self._note_change(gang)
                return gang
        return None

    def charge(self, gang: Gang, cost: Capacity) -> None:
        name = self._note_change(gang).name
        self._shares.charge(name, cost.queues.get(name) or gang.shape.size())

    def _note_change(self, gang: Gang) -> QueueInfo:
        queue = self._state.queue_of(gang)
        self._changed[queue.name] = queue
        return queue

    def _standing(self, queue: QueueInfo) -> tuple[bool, bool, float, tuple[float, str, Key]]:
        _, head = self._by_queue[queue.name][0]
        use = self._shares.use.get(queue.name, {})
        covering = queue.covering(head.shape.size(), use) if queue.guarantees else []
        is_owed = covering and all(any(self._could_use(head, q) for q in each) for each in covering)
        is_small_start = self._shares.is_small_start(queue.name, head.shape.size())
        return not is_owed, not is_small_start, self._shares.of(queue.name) / queue.weight, head.age

    def _could_use(self, gang: Gang, quota: QuotaInfo) -> bool:
        """An unused guarantee of one type of GPU buys no place in the line for another."""
        if not quota.selector:
            return True
        pods = (each.pod for each in gang.shape.sets if quota.resource in dict(each.pod.requests))
        for pod in pods:
            if (key := (pod.constraints, quota)) not in self._accepts:
                nodes = (n for n in self._state.nodes.usable.values() if quota.covers(n.labels))
                self._accepts[key] = any(pod.constraints.objection(node) is None for node in nodes)
            if self._accepts[key]:
                return True
        return False


def _rank(gang: Gang) -> tuple[int, float, str, Key]:
    return *priority_rank(gang.priority, gang.claim.created, gang.claim.uid), gang.claim.id
