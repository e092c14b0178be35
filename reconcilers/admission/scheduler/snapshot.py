"""The capacity that a cycle works on, once every admitted gang has what it was promised.

Promised pods are placed anew in each cycle and never stored. So when the scheduler puts a pod
somewhere else, there is no plan to repair: the next cycle starts from where it really is.
"""

from operator import attrgetter

from reconcilers.admission.capacity import Capacity, add_row
from reconcilers.admission.claims import Stage
from reconcilers.admission.gangs import Demand, Gang
from reconcilers.admission.scheduler.ordering import Ordering
from reconcilers.admission.scheduler.placement import Assignment, Planner, Shortfall
from reconcilers.admission.shapes import PODS, PodInfo
from reconcilers.admission.state import Pausable
from reconcilers.resources import add


class Snapshot:
    def __init__(self, planner: Planner, now: float) -> None:
        self.planner, self.state, self.now = planner, planner.state, now
        self._unused = self.state.allocatable.less(self.state.used)
        self.free = self._unused.copy()
        self.free_soon = Capacity()
        """What is free, and what is being freed. It differs from `free` only if `is_freeing`."""
        self.is_freeing = False
        self.unreserved: Capacity | None = None
        """What `free` would be without `reserve`, once that has been called."""
        self.promised: dict[Gang, Assignment] = {}
        self.unplaceable: set[Gang] = set()
        """Admitted gangs with a pod that fits nowhere, now or soon."""
        self.reserved_nodes: dict[str, set[str]] = {}
        self.deadlines: list[float] = []
        """The times at which some part will decide differently, even if nothing changes."""

    def load(self, ordering: Ordering) -> Pausable[None]:
        state, planner, unplaced = self.state, self.planner, []
        lag = yield from self._count_quotas()
        in_order = reversed(ordering.eviction_order(state.outstanding))
        for gang in sorted(in_order, key=attrgetter("admitted_at")):
            demand = state.outstanding[gang]
            yield from planner.prepare(demand)
            plan = Assignment(planner.cost_off_nodes(demand, gang.claim.id.namespace))
            self.promised[gang] = plan
            self.free.add(plan.cost, -1)
            for pod in planner.packing_orders(demand.unbound)[0] if planner.fit == "nodes" else ():
                count = demand.unbound[pod]
                if missing := count - planner.place(pod, count, self.free, plan, {}):
                    unplaced.append((gang, pod, missing))
                yield
            yield
        if unplaced:
            yield from self._reserve_contended_nodes(unplaced)
        self.free_soon = self.free.copy()
        self.expect(lag)
        for gang in state.leaving:
            # Without this deadline, one pod that never stops would keep reserved capacity idle.
            overdue = gang.admitted_at + state.settings.release_timeout
            if gang.stage is not Stage.RELEASING:
                self.expect(self.held_by(gang))
            elif self.now < overdue and self.expect(self.held_by(gang)):
                self.deadlines.append(overdue)
            yield
        for gang, pod, missing in unplaced:
            if gang not in state.leaving:
                if planner.place(pod, missing, self.free_soon, self.promised[gang], {}) < missing:
                    self.unplaceable.add(gang)
                self.free.cap(self.free_soon, self.promised[gang].cost)
                yield

    def plan(self, gang: Gang, demand: Demand, free: Capacity) -> Assignment | Shortfall:
        return self.planner.plan(demand, gang.claim.id.namespace, free, self.reserved_nodes)

    def held_by(self, gang: Gang) -> Capacity:
        """What the gang's leaving would free."""
        held = self.promised[gang].cost.copy() if gang in self.promised else Capacity()
        for pod in gang.pods.values():
            if pod.node in self.state.nodes:
                held.add_on_node(pod.node, pod.requests)
                add(held.total, dict(pod.requests))
            for key, quota in self.state.quotas.get(gang.claim.id.namespace, {}).items():
                add_row(held.quotas, key, quota.counted(pod.traits, pod.charge))
        return held

    def expect(self, freed: Capacity) -> bool:
        """Count capacity as being freed. Returns whether there is any."""
        self.free_soon.add(freed)
        is_any = bool(freed.total or any(freed.quotas.values()))
        self.is_freeing |= is_any
        return is_any

    def take(self, cost: Capacity) -> None:
        for capacity in filter(None, (self.free, self.free_soon, self.unreserved)):
            capacity.add(cost, -1)

    def reserve(self, cost: Capacity) -> None:
        """Take from what is being freed first, so that later gangs may still use the rest."""
        self.unreserved = self.unreserved or self.free.copy()
        self.free_soon.add(cost, -1)
        self.free.cap(self.free_soon, cost)

    def _count_quotas(self) -> Pausable[Capacity]:
        """Returns what ended pods have freed, and the server's count does not show yet."""
        lag = Capacity()
        for namespace in {group.namespace for group in self.state.waiting}:
            charged = self.state.charged.get(namespace, {})
            for key, quota in self.state.quotas.get(namespace, {}).items():
                covered = [charge for traits, charge in charged.items() if quota.covers(traits)]
                for resource, hard in quota.hard.items():
                    ours = sum(charge.get(resource, 0) for charge in covered)
                    behind = max(quota.reported.get(resource, 0) - ours, 0)
                    add_row(self.free.quotas, key, {resource: hard - ours - behind})
                    add_row(lag.quotas, key, {resource: behind})
            yield
        return lag

    def _reserve_contended_nodes(self, unplaced: list[tuple[Gang, PodInfo, int]]) -> Pausable[None]:
        """A pod that lost its node only to other promised pods may fit if those are rearranged.

        Any such arrangement stays within the nodes that these pods, and the ones that they would
        displace, could use. New gangs keep off those until the scheduler has placed the pods.
        """
        planned_on: dict[str, set[PodInfo]] = {}
        for plan in self.promised.values():
            for pod, spread in plan.nodes.items():
                for node in spread:
                    planned_on.setdefault(node, set()).add(pod)
            yield
        displaced = set()
        for gang, pod, missing in unplaced:
            count, nodes = self.state.outstanding[gang].unbound[pod], self.planner.eligible(pod)
            if self._unused.count_fitting(nodes, pod.requests, count) > count - missing:
                displaced.add(pod)
            yield
        seen = set(displaced)
        while displaced:
            for node in self.planner.candidates(displaced.pop(), self._unused):
                self.reserved_nodes.setdefault(PODS, set()).add(node)
                displaced |= planned_on.pop(node, set()) - seen
            seen |= displaced
            yield
