"""The room that a pass starts from, once every admitted gang has what it was promised.

Promises are placed anew for each pass and never stored. So when the scheduler puts a pod somewhere
other than we planned, there is no plan to repair: the next pass starts from where it really is.
"""

from collections.abc import Iterable

from controller import Key
from reconcilers.admission.claims import Stage
from reconcilers.admission.gangs import Gang, Rank
from reconcilers.admission.planner import Plan, Planner
from reconcilers.admission.room import Room, quota_place
from reconcilers.admission.shapes import Pod
from reconcilers.admission.steps import Steps


class Outlook:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._ledger = ledger = planner.ledger
        self._real = ledger.allocatable.less(ledger.used)
        self.now = self._real.copy()
        """What a gang could take this instant."""
        self.soon = Room()
        """That, and what is being freed."""
        self.expects_room = False
        """If not, `soon` is the same as `now`."""
        self.unreserved: Room | None = None
        """What `now` would be with nothing reserved, once something is."""
        self.deadlines: list[float] = []
        self.promised: dict[Key, Plan] = {}
        self.homeless: set[Key] = set()
        """Admitted gangs with a pod for which there is no room, now or soon."""
        self.contested: set[str] = set()
        """Nodes that promises may need in another arrangement than the one that we found."""

    def survey(self, namespaces: Iterable[str], now: float) -> Steps[None]:
        """Quotas are counted only in these namespaces."""
        ledger, lag = self._ledger, Room()
        for namespace in namespaces:
            self._count_quotas(namespace, lag)
            yield
        debts = []
        for id in sorted(ledger.owed, key=lambda id: _seniority(ledger.gangs[id])):
            demand = ledger.owed[id]
            yield from self._planner.prepare(demand)
            plan = self.promised[id] = Plan(self._planner.off_nodes(demand, id.namespace))
            self.now.add(plan.cost, -1)
            if self._planner.fit == "nodes":
                for pod in next(self._planner.hardest_first(demand.unbound)):
                    placed = self._planner.place(pod, demand.unbound[pod], self.now, plan)
                    if placed < demand.unbound[pod]:
                        debts.append((id, pod, demand.unbound[pod] - placed))
                    yield
            yield
        yield from self._find_contested(debts)
        self.soon = self.now.copy()
        self.soon.add(lag)
        self.expects_room = bool(lag.columns)
        for gang in ledger.leaving.values():
            # Or one pod that never stops would keep all the room that is reserved around it idle.
            overdue = gang.admitted_at + ledger.settings.release_timeout
            if gang.stage is not Stage.RELEASING or now < overdue:
                self.soon.add(held := self.holding(gang))
                self.expects_room |= bool(held.columns)
                if gang.stage is Stage.RELEASING and held.columns:
                    self.deadlines.append(overdue)
            yield
        for id, pod, count in debts:
            if id not in ledger.leaving:
                plan = self.promised[id]
                if self._planner.place(pod, count, self.soon, plan) < count:
                    self.homeless.add(id)
                self.now.cap(self.soon, plan.cost)
                yield

    def holding(self, gang: Gang) -> Room:
        """What the gang's leaving would free."""
        id = gang.rank[-1]
        held = self.promised[id].cost.copy() if id in self.promised else Room()
        for pod in gang.pods.values():
            self._planner.add_usage(held, pod, id.namespace)
        return held

    def take(self, cost: Room) -> None:
        for room in filter(None, (self.now, self.soon, self.unreserved)):
            room.add(cost, -1)

    def reserve(self, cost: Room) -> None:
        """Out of what is being freed first, so that later gangs may still use the rest."""
        self.unreserved = self.unreserved or self.now.copy()
        self.soon.add(cost, -1)
        self.now.cap(self.soon, cost)

    def _count_quotas(self, namespace: str, lag: Room) -> None:
        """The server's count trails ours when a pod ends. Until it follows, that room is coming."""
        charged = self._ledger.charged.get(namespace, {})
        for quota in self._planner.quotas(namespace):
            place = quota_place(namespace, quota.name)
            covered = [charge for traits, charge in charged.items() if quota.covers(traits)]
            for resource, hard in quota.hard.items():
                ours = sum(charge.get(resource, 0) for charge in covered)
                behind = max(quota.reported.get(resource, 0) - ours, 0)
                self.now.add_at(place, [(resource, hard - ours - behind)])
                lag.add_at(place, [(resource, behind)])

    def _find_contested(self, debts: list[tuple[Key, Pod, int]]) -> Steps[None]:
        """A pod that lost its place only to other promises may fit if those are rearranged.

        Any such arrangement stays within the nodes that these pods, and the ones that they would
        displace, could use. Newcomers keep off those until the scheduler has settled the matter.
        """
        others: dict[str, set[Pod]] = {}
        for plan in self.promised.values() if debts else ():
            for pod, spread in plan.nodes.items():
                for node in spread:
                    others.setdefault(node, set()).add(pod)
            yield
        crowded = set()
        for id, pod, _ in debts:
            wanted, placed = self._ledger.owed[id].unbound[pod], self.promised[id].nodes[pod]
            if self._planner.place(pod, wanted, self._real.copy(), Plan()) > sum(placed.values()):
                crowded.add(pod)
            yield
        seen = set(crowded)
        while crowded:
            for node in set(self._planner.candidates(crowded.pop(), self._real)) - self.contested:
                self.contested.add(node)
                crowded |= others.get(node, set()) - seen
                seen |= crowded
            yield


def _seniority(gang: Gang) -> tuple[float, Rank]:
    return gang.admitted_at, gang.rank
