"""A set of gangs to evict for one that waits, as it is being chosen."""

from collections.abc import Iterable

from reconcilers.admission.gangs import Demand, Gang
from reconcilers.admission.scheduler.planner import Assignment, Barred, Shortfall
from reconcilers.admission.scheduler.snapshot import Snapshot
from reconcilers.admission.state import Pausable


class Victims:
    def __init__(self, snapshot: Snapshot, gang: Gang, demand: Demand, barred: Barred) -> None:
        self._snapshot, self._demand, self._barred = snapshot, demand, barred
        self._namespace = gang.claim.id.namespace
        self.free = snapshot.free_soon.copy()
        """What there would be once they have left."""
        self.chosen: dict[Gang, None] = {}  # an ordered set

    def add(self, victim: Gang) -> None:
        self.chosen[victim] = None
        self.free.add(self._snapshot.held_by(victim))

    def plan(self) -> Assignment | Shortfall:
        return self._snapshot.planner.plan(self._demand, self._namespace, self.free, self._barred)

    def add_until_it_fits(self, candidates: Iterable[Gang]) -> Pausable[bool]:
        for victim in (each for each in candidates if each not in self.chosen):
            self.add(victim)
            if isinstance(self.plan(), Assignment):
                return True
            yield
        return False

    def needed(self) -> Pausable[list[Gang]]:
        """Spare each victim without which the gang still fits, the last chosen first."""
        # Packing is greedy, so sparing one gang can make another needless. Repeat until none is.
        before = 0
        while before != len(self.chosen):
            before = len(self.chosen)
            for victim in list(reversed(self.chosen)):
                self.free.add(self._snapshot.held_by(victim), -1)
                if isinstance(self.plan(), Assignment):
                    del self.chosen[victim]
                else:
                    self.free.add(self._snapshot.held_by(victim))
                yield
        return list(self.chosen)
