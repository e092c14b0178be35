"""Ordering: which gang is served next, and which leaves first."""

import heapq
from collections.abc import Iterable
from typing import Protocol

from controller import Key
from reconcilers.admission.capacity import Capacity
from reconcilers.admission.gangs import Gang
from reconcilers.admission.state import ClusterState
from reconcilers.api.summary import priority_rank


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
        self._heap: list[tuple[object, Gang]] = []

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


def _rank(gang: Gang) -> tuple[int, float, str, Key]:
    return *priority_rank(gang.priority, gang.claim.created, gang.claim.uid), gang.claim.id
