"""Preemption: which running gangs must leave so that a waiting one can start."""

from bisect import bisect_left
from functools import cache
from operator import attrgetter
from typing import Protocol

from reconcilers.admission.capacity import Capacity
from reconcilers.admission.gangs import Demand, Gang
from reconcilers.admission.scheduler.ordering import Ordering
from reconcilers.admission.scheduler.planner import Assignment
from reconcilers.admission.scheduler.snapshot import Snapshot
from reconcilers.admission.state import Pausable

_PRIORITY = attrgetter("priority")


class Preemption(Protocol):
    def victims(self, gang: Gang, demand: Demand) -> Pausable[list[Gang]]:
        """The gangs to evict, or none unless the demand then fits. Name none twice in a cycle."""


class PriorityPreemption:
    """Evicts gangs of lower priority, in the same namespace or in the whole cluster."""

    def __init__(self, snapshot: Snapshot, ordering: Ordering) -> None:
        self._snapshot, self._ordering = snapshot, ordering
        self._held_by = cache(snapshot.held_by)
        self._running: dict[str, list[Gang]] = {}  # by scope, with the lowest priority first
        self._sums: dict[str, tuple[int, Capacity]] = {}  # what the first so many of those hold

    def victims(self, gang: Gang, demand: Demand) -> Pausable[list[Gang]]:
        snapshot, ordering = self._snapshot, self._ordering
        scope = gang.claim.id.namespace if snapshot.state.settings.preemption == "namespace" else ""
        running = self._running_in(scope)
        if not (count := bisect_left(running, gang.priority, key=_PRIORITY)):
            return []

        def fits(free: Capacity) -> bool:
            return isinstance(snapshot.plan(gang, demand, free), Assignment)

        free = snapshot.free_soon.copy()
        free.add((yield from self._held_by_first(count, scope)))
        if not fits(free):
            return []
        free, chosen = snapshot.free_soon.copy(), []
        outranked = (other for other in running[:count] if ordering.outranks(gang, other))
        for victim in ordering.eviction_order(outranked):
            free.add(self._held_by(victim))
            chosen.append(victim)
            if fits(free):
                break
            yield
        else:
            return []
        # Packing is greedy, so sparing one gang can make another needless. Repeat until none is.
        before = 0
        while before != len(chosen):
            before = len(chosen)
            for victim in chosen[::-1]:
                free.add(self._held_by(victim), -1)
                if fits(free):
                    chosen.remove(victim)
                else:
                    free.add(self._held_by(victim))
                yield
        self._running[scope] = [other for other in running if other not in chosen]
        del self._sums[scope]
        return chosen

    def _running_in(self, scope: str) -> list[Gang]:
        if scope not in self._running:
            admitted = self._snapshot.state.admitted
            gangs = admitted.get(scope, ()) if scope else set().union(*admitted.values())
            self._running[scope] = sorted(gangs, key=_PRIORITY)
        return self._running[scope]

    def _held_by_first(self, count: int, scope: str) -> Pausable[Capacity]:
        """Adjust the last sum, up or down: the ordering may serve priorities in any sequence."""
        last, held = self._sums.get(scope) or (0, Capacity())
        for gang in self._running[scope][min(last, count) : max(last, count)]:
            held.add(self._held_by(gang), 1 if count > last else -1)
            yield
        self._sums[scope] = count, held
        return held
