"""Which gangs must leave so that one of higher priority can start."""

from bisect import bisect_left
from operator import attrgetter

from reconcilers.admission.gangs import Demand, Gang
from reconcilers.admission.planner import Closed, Plan, Planner
from reconcilers.admission.promises import Outlook
from reconcilers.admission.room import Room
from reconcilers.admission.steps import Steps


class Preemption:
    """For one pass."""

    def __init__(self, planner: Planner, outlook: Outlook) -> None:
        self._planner = planner
        self._outlook = outlook
        self._scope = planner.ledger.settings.preemption
        self._running: dict[str, list[Gang]] = {}
        self._holdings: dict[Gang, Room] = {}
        self._without: dict[str, tuple[int, Room]] = {}

    def victims(
        self, demand: Demand, namespace: str, priority: int, closed: Closed
    ) -> Steps[list[Gang]]:
        """Empty unless the newcomer then fits. Their room is added to what is coming."""
        if self._scope == "never":
            return []
        scope = namespace if self._scope == "namespace" else ""
        running = self._lowest_first(scope)
        candidates = running[: bisect_left(running, priority, key=attrgetter("priority"))]
        if not candidates:
            return []

        def fits(room: Room) -> bool:
            return isinstance(self._planner.plan(demand, namespace, room, closed), Plan)

        room = self._outlook.soon.copy()
        freed = yield from self._freed_by_all(scope, candidates)
        room.add(freed)
        if not fits(room):
            return []
        room, chosen = self._outlook.soon.copy(), []
        for gang in candidates:
            room.add(self._holdings[gang])
            chosen.append(gang)
            if fits(room):
                break
            yield
        # Packing is greedy, so sparing one gang can make another needless: go on until none is.
        count = 0
        while count != len(chosen):
            count = len(chosen)
            for gang in chosen[::-1]:
                room.add(self._holdings[gang], -1)
                if fits(room):
                    chosen.remove(gang)
                else:
                    room.add(self._holdings[gang])
                yield
        self._outlook.soon, self._outlook.expects_room = room, True
        self._running[scope] = [gang for gang in running if gang not in chosen]
        self._without.pop(scope, None)
        return chosen

    def _lowest_first(self, scope: str) -> list[Gang]:
        """And the newest first among equals."""
        if scope not in self._running:
            admitted = self._planner.ledger.admitted
            groups = [admitted.get(scope, {})] if scope else admitted.values()
            gangs = (gang for group in groups for gang in group.values())
            self._running[scope] = sorted(gangs, key=attrgetter("rank"), reverse=True)
        return self._running[scope]

    def _freed_by_all(self, scope: str, candidates: list[Gang]) -> Steps[Room]:
        """A pass goes down in priority, so each set of candidates is a part of the last."""
        count, freed = self._without.get(scope, (0, Room()))
        for gang in candidates[count:]:
            if gang not in self._holdings:
                self._holdings[gang] = self._outlook.holding(gang)
            freed.add(self._holdings[gang])
            yield
        for gang in self._running[scope][len(candidates) : count]:
            freed.add(self._holdings[gang], -1)
            yield
        self._without[scope] = len(candidates), freed
        return freed
