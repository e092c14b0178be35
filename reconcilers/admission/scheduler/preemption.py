"""Preemption: which running gangs must leave so that a waiting one can start."""

from bisect import bisect_left
from collections import defaultdict
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import Protocol

from reconcilers.admission.capacity import Capacity
from reconcilers.admission.gangs import Demand, Gang
from reconcilers.admission.scheduler.ordering import Ordering
from reconcilers.admission.scheduler.planner import Assignment
from reconcilers.admission.scheduler.snapshot import Snapshot
from reconcilers.admission.scheduler.victims import Victims
from reconcilers.admission.state import Pausable

_PRIORITY = attrgetter("priority")


class Preemption(Protocol):
    def victims(self, gang: Gang, demand: Demand) -> Pausable[list[Gang]]:
        """The gangs to evict, or none unless the demand then fits."""


class PriorityPreemption:
    """Evicts gangs of lower priority, in the same queue or namespace or in the whole cluster."""

    def __init__(self, snapshot: Snapshot, ordering: Ordering) -> None:
        self._snapshot, self._ordering = snapshot, ordering
        self._running: dict[str, list[Gang]] = {}  # by scope, with the lowest priority first
        self._sums: dict[str, tuple[int, Capacity]] = {}  # what the first so many of those hold
        self._evictions_seen = 0

    def victims(self, gang: Gang, demand: Demand) -> Pausable[list[Gang]]:
        snapshot, ordering = self._snapshot, self._ordering
        if self._evictions_seen != len(snapshot.evicted):
            self._evictions_seen, self._running, self._sums = len(snapshot.evicted), {}, {}
        running = self._running_in(scope := self._scope_of(gang.claim.id.namespace))
        if not (count := bisect_left(running, gang.priority, key=_PRIORITY)):
            return []
        free = snapshot.free_soon.copy()
        free.add((yield from self._held_by_first(count, scope)))
        if not isinstance(snapshot.plan(gang, demand, free), Assignment):
            return []
        victims = Victims(snapshot, gang, demand, snapshot.barred(gang))
        outranked = (other for other in running[:count] if ordering.outranks(gang, other))
        if (yield from victims.add_until_it_fits(ordering.eviction_order(outranked))):
            return (yield from victims.needed())
        return []

    def _scope_of(self, namespace: str) -> str:
        state = self._snapshot.state
        if state.settings.preemption == "queue":
            return state.queues.of(namespace).name
        return namespace if state.settings.preemption == "namespace" else ""

    def _running_in(self, scope: str) -> list[Gang]:
        if scope not in self._running:
            gangs = filter(self._snapshot.may_evict, chain(*self._admitted.get(scope, ())))
            self._running[scope] = sorted(gangs, key=_PRIORITY)
        return self._running[scope]

    @cached_property
    def _admitted(self) -> dict[str, list[set[Gang]]]:
        by_scope = defaultdict(list)
        for namespace, gangs in self._snapshot.state.admitted.items():
            by_scope[self._scope_of(namespace)].append(gangs)
        return by_scope

    def _held_by_first(self, count: int, scope: str) -> Pausable[Capacity]:
        """Adjust the last sum, up or down: the ordering may serve priorities in any sequence."""
        last, held = self._sums.get(scope) or (0, Capacity())
        for gang in self._running[scope][min(last, count) : max(last, count)]:
            held.add(self._snapshot.held_by(gang), 1 if count > last else -1)
            yield
        self._sums[scope] = count, held
        return held
