"""The capacity that a cycle works on, once every admitted gang has what it was promised.

A promised pod keeps the node of its plan for as long as it fits there. Otherwise it is placed anew
in each cycle, until it exists and passes its gate.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from math import inf
from operator import attrgetter
from typing import NamedTuple

from controller import Key
from reconcilers.admission.capacity import Capacity, add_row
from reconcilers.admission.claims import Stage
from reconcilers.admission.gangs import Demand, Gang
from reconcilers.admission.queue_use import use_of_gang
from reconcilers.admission.queues import QueueInfo
from reconcilers.admission.scheduler.ordering import Ordering
from reconcilers.admission.scheduler.planner import (
    NOTHING_BARRED,
    Assignment,
    Barred,
    NoNode,
    Planner,
    Shortfall,
    cost_of,
)
from reconcilers.admission.shapes import PodInfo
from reconcilers.admission.state import Pausable
from reconcilers.resources import Amounts, add


class Promised(NamedTuple):
    """Pods of one kind that an admitted gang is owed nodes for."""

    gang: Gang
    pod: PodInfo
    number: int
    key: Key | None = None
    """If it is one pod, at its gate."""


class Snapshot:
    def __init__(self, planner: Planner, now: float) -> None:
        self.planner, self.state, self.now = planner, planner.state, now
        self.free = self.state.allocatable.less(self.state.used)
        self.free_soon = Capacity()
        """What is free, and what is being freed. It differs from `free` only if `is_freeing`."""
        self.is_freeing = False
        self.unreserved: Capacity | None = None
        """What `free` would be without `reserve`, once that has been called."""
        self.promised: dict[Gang, Assignment] = {}
        self.nodes_at_gate: dict[Key, tuple[PodInfo, str]] = {}
        """For each promised pod at its gate that has a node, or needs none of us."""
        self.unplaced: dict[Promised, NoNode] = {}
        """The promised pods that have no node now, and why."""
        self.stranded: dict[Gang, NoNode] = {}
        """Admitted gangs with a pod that will have none soon either."""
        self.barred: Callable[[Gang], Barred] = lambda gang: NOTHING_BARRED
        self.evicted: set[Gang] = set()
        """In this cycle."""
        self._held_by: dict[Gang, Capacity] = {}
        self.deadlines: list[float] = []
        """The times at which some part will decide differently, even if nothing changes."""

    def load(self, ordering: Ordering) -> Pausable[None]:
        state, lag = self.state, (yield from self._count_quotas())
        for cluster in state.teams.clusters:
            for name, use in cluster.state.queue_use.items():
                if name in state.queues.by_name and state.queues.by_name[name].quotas:
                    add_row(self.free.queues, name, use, -1)
        in_order = reversed(ordering.eviction_order(state.outstanding))
        gangs, displaced = sorted(in_order, key=attrgetter("admitted_at")), {}
        # The newest goes first: a gang that has moved on may since have lost a node of its plan.
        for gang in reversed(gangs):
            displaced[gang] = yield from self._keep_plan(gang)
        for gang in gangs:
            for pods in displaced[gang]:
                yield from self.planner.prepare([pods.pod])
                if failure := self._place_anew(pods, self.free):
                    self.unplaced[pods._replace(number=failure.needed - failure.placed)] = failure
                yield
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
        for pods in self.unplaced:
            if pods.gang not in state.leaving:
                failure = self._place_anew(pods._replace(key=None), self.free_soon)
                # A pod with affinity may be waiting for one that has yet to be created.
                if failure and not (failure.objection and pods.pod.affinity):
                    self.stranded[pods.gang] = failure
                self.free.cap(self.free_soon, self.promised[pods.gang].cost)
                self._held_by.pop(pods.gang, None)
                yield

    def plan(self, gang: Gang, demand: Demand, free: Capacity) -> Assignment | Shortfall:
        return self.planner.plan(demand, gang.claim.id.namespace, free, self.barred(gang))

    def held_by(self, gang: Gang) -> Capacity:
        """What the gang's leaving would free. Callers must not change it."""
        if gang not in self._held_by:
            self._held_by[gang] = self._count_held_by(gang)
        return self._held_by[gang]

    def use_soon(self, queue: QueueInfo) -> Amounts:
        """Of a queue with quotas, once the gangs that are leaving have gone."""
        return add({}, self.free_soon.queues.get(queue.name, {}), -1)

    def may_evict(self, gang: Gang) -> bool:
        least = self.state.queue_of(gang).min_run_time
        if least and self.now < gang.admitted_at + least:
            self.deadlines.append(gang.admitted_at + least)
            return False
        return gang not in self.evicted

    def _count_held_by(self, gang: Gang) -> Capacity:
        held = self.promised[gang].cost.copy() if gang in self.promised else Capacity()
        namespace = gang.claim.id.namespace
        for pod in gang.pods.values():
            if pod.node in self.state.nodes.usable:
                held.add_on_node(pod.node, pod.requests, 1, self.state.footprint(namespace, pod))
                add(held.total, dict(pod.requests))
            for key, quota in self.state.quotas.get(namespace, {}).items():
                add_row(held.quotas, key, quota.counted(pod.traits, pod.charge))
        if (queue := self.state.queue_of(gang)).quotas:
            add_row(held.queues, queue.name, use_of_gang(self.state, gang, self.now))
        return held

    def expect(self, freed: Capacity) -> bool:
        """Count capacity as being freed. Returns whether there is any."""
        self.free_soon.add(freed)
        is_any = bool(freed.total or freed.queues or any(freed.quotas.values()))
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

    def _keep_plan(self, gang: Gang) -> Pausable[list[Promised]]:
        """Returns the pods that have no plan, or one that no longer holds."""
        planner, owed = self.planner, self.state.outstanding[gang]
        namespace, domain = gang.claim.id.namespace, gang.placement.node_selector or {}
        if self._has_lapsed(gang):
            owed = owed._replace(demand=Demand({}, {}, {}, {}), planned={}, planned_later=[])
        cost = planner.cost_off_nodes(owed.demand, namespace)
        for key, gate, _ in owed.gated if planner.fit != "nodes" else ():
            self.nodes_at_gate[key] = gate.template.pod, ""
            add(cost.total, dict(gate.template.pod.requests), planner.fit == "total")
        plan = self.promised[gang] = Assignment(cost, node_selector=domain)
        self.free.add(cost, -1)
        displaced: list[Promised] = []
        if planner.fit != "nodes":
            return displaced
        slots = owed.planned
        if owed.gated:  # Such pods exchange slots, and that must not change the plan.
            slots = {pod: Counter(nodes) for pod, nodes in slots.items()}
        for key, gate, own in owed.gated:
            kind = gang.shape.sets[gang.pods[key].pod_set or 0].pod
            pod = self.state.resolver.pod(gate.template, namespace)._replace(stage=kind.stage)
            others = slots.get(kind, Counter())
            if node := self._choose_slot(gang, pod, own, others):
                plan.take(pod, {node: 1}, self.free)
                self.nodes_at_gate[key] = pod, node
            else:
                displaced.append(Promised(gang, pod, 1, key))
            yield
        missing = dict(owed.demand.unbound)
        for pod, planned in slots.items():
            plan.take(pod, confirmed := planner.confirm(pod, planned, self.free), self.free)
            missing[pod] = missing.get(pod, 0) - sum(confirmed.values())
            yield
        if missing := {pod: count for pod, count in missing.items() if count > 0}:
            yield from planner.prepare(missing)
            order = planner.packing_orders(missing)[0]
            displaced += (Promised(gang, pod, missing[pod]) for pod in order)
        self._keep_later_stages(gang, owed.planned_later)
        yield
        return displaced

    def _has_lapsed(self, gang: Gang) -> bool:
        if self.now < (due := gang.lapses_at(self.state.settings.idle_timeout)) < inf:
            self.deadlines.append(due)
        return self.now >= due

    def _keep_later_stages(self, gang: Gang, stages: list[dict[PodInfo, Counter[str]]]) -> None:
        if not stages:
            return
        plan = self.promised[gang]
        held = cost_of({pod: nodes for pod, nodes in plan.nodes.items() if pod.stage is not None})
        for usage in gang.staged_pods():
            held.add_on_node(usage.node, usage.requests)
        usable = self.state.nodes.usable
        for stage in stages:
            there = {pod: {n: at[n] for n in at if n in usable} for pod, at in stage.items()}
            held.add(more := cost_of(there).beyond(held))
            plan.cost.add(more)
            self.free.add(more, -1)

    def _choose_slot(self, gang: Gang, pod: PodInfo, own: str, others: Counter[str]) -> str | None:
        """The pod's own node, or else that of a pod still to come, which gets its in exchange."""
        for nodes in ([own], +others):
            untried = {node: 1 for node in nodes if node not in gang.refused_nodes}
            if node := next(iter(self.planner.confirm(pod, untried, self.free, exists=True)), None):
                if node != own:
                    others.update({node: -1, own: 1})
                return node
        return None

    def _place_anew(self, pods: Promised, free: Capacity) -> NoNode | None:
        gang, pod, missing, key = pods
        plan, failure = self.promised[gang], None
        before = Counter(plan.nodes.get(pod))
        for nodes in self._choices(gang, pod):
            if not (failure := self.planner.place(pod, missing, nodes, free, plan)):
                if key:
                    self.nodes_at_gate[key] = pod, next(iter(plan.nodes[pod] - before))
                return None
            missing -= failure.placed
        assert failure
        return failure._replace(needed=pods.number, placed=pods.number - missing)

    def _choices(self, gang: Gang, pod: PodInfo) -> Iterator[Sequence[str]]:
        """Ever more nodes: near its other pods, then those that have refused none, then all."""
        index = self.state.nodes
        nodes = index.selected(self.planner.eligible(pod), self.promised[gang].node_selector)
        untried = [node for node in nodes if node not in gang.refused_nodes]
        if label := gang.claim.topology.preferred:
            domain_of = index.values(label).get
            near = {domain_of(each.node) for each in gang.pods.values()} - {None}
            yield [node for node in untried if domain_of(node) in near]
        yield untried
        if len(untried) < len(nodes):
            yield nodes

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
