"""Reservation: capacity that is kept from later gangs for one that cannot start yet."""

from dataclasses import replace
from functools import partial
from typing import Protocol

from reconcilers.admission.claims import Wait
from reconcilers.admission.gangs import Demand, Gang
from reconcilers.admission.scheduler.explain import Diagnosis, lacks_resources
from reconcilers.admission.scheduler.planner import Assignment, NoNode, Shortfall
from reconcilers.admission.scheduler.snapshot import Snapshot
from reconcilers.admission.scheduler.topology import domains_of


class Reservation(Protocol):
    def reserve(self, gang: Gang, demand: Demand) -> Assignment | None:
        """Keep capacity that is being freed for the gang, if that lets it in."""

    def hold(self, gang: Gang, diagnosis: Diagnosis) -> Wait | None:
        """Keep what a blocked gang lacks from later ones, if it is due. Returns what to tell it."""

    def explain(self, gang: Gang, demand: Demand, shortfall: Shortfall) -> Wait | Shortfall:
        """The reservation that blocks the gang, or else what it would lack without any."""


class Holds:
    """Keeps small gangs from starving a large one, and a large one from freezing the cluster."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._holds: list[tuple[Gang, str, set[str]]] = []  # who holds which resource, and where
        self._lapsed: set[str] = set()  # namespaces
        self._first_reserved: Gang | None = None

    def reserve(self, gang: Gang, demand: Demand) -> Assignment | None:
        snapshot = self._snapshot
        plan = snapshot.plan(gang, demand, snapshot.free_soon) if snapshot.is_freeing else None
        if not isinstance(plan, Assignment):
            return None
        snapshot.reserve(plan.cost)
        self._first_reserved = self._first_reserved or gang
        return plan

    def hold(self, gang: Gang, diagnosis: Diagnosis) -> Wait | None:
        snapshot, claim, (wait, shortfall, scarce) = self._snapshot, gang.claim, diagnosis
        state, reserved = snapshot.state, snapshot.reserved_nodes
        if shortfall is None:
            return None
        due = max(claim.since, claim.not_before) + state.settings.hold_after
        since = claim.holding_since or snapshot.now // 1
        # A lapse counts for the namespace, or a tenant could hold with one gang after another.
        if snapshot.now >= (lapse := since + state.settings.hold_for):
            self._lapsed.add(claim.id.namespace)
        if claim.id.namespace in self._lapsed:
            return None
        if snapshot.now < due:
            snapshot.deadlines.append(due)
            return None
        nodes = self._nodes_for(gang, shortfall)
        if any(not reserved[name].isdisjoint(nodes) for name in scarce if name in reserved):
            return None  # an earlier gang holds some of this already
        for resource in sorted(scarce):
            self._holds.append((gang, resource, nodes))
            reserved.setdefault(resource, set()).update(nodes)
        snapshot.deadlines.append(lapse)
        cause = f"{wait.cause}, and now holds back later jobs that want the same resources"
        return replace(wait, cause=cause, holding_since=since)

    def _nodes_for(self, gang: Gang, shortfall: Shortfall) -> set[str]:
        """Those that could serve it. With a required topology, those of the closest domain."""
        state, planner = self._snapshot.state, self._snapshot.planner
        if not isinstance(shortfall, NoNode):
            return set(state.nodes.usable)
        pod, label = shortfall.pod, gang.claim.topology.required
        nodes = state.allocatable.with_capacity(planner.eligible(pod), pod.requests)
        if not label:
            return set(nodes)
        domains = domains_of({pod: nodes}, state.nodes.values(label), state.allocatable)
        large_enough = [each.nodes[pod] for each in domains if each.fitting >= shortfall.needed]
        fitting = partial(self._snapshot.free.count_fitting, requests=pod.requests)
        return set(max(large_enough, key=fitting, default=()))

    def explain(self, gang: Gang, demand: Demand, shortfall: Shortfall) -> Wait | Shortfall:
        snapshot, namespace = self._snapshot, gang.claim.id.namespace
        if snapshot.reserved_nodes:
            plan = snapshot.planner.plan(demand, namespace, snapshot.free, {})
            if isinstance(plan, Assignment):
                return self._explain_hold(plan)
            shortfall = plan
        is_quota = not isinstance(shortfall, NoNode) and shortfall.quota
        if self._first_reserved and snapshot.unreserved and not is_quota:
            plan = snapshot.planner.plan(demand, namespace, snapshot.unreserved, {})
            if isinstance(plan, Assignment):
                cause = "the free capacity is kept for an earlier job, which waits for pods to stop"
                return lacks_resources(cause, f"that job is {self._first_reserved.claim.title}")
        return shortfall

    def _explain_hold(self, plan: Assignment) -> Wait:
        cost = plan.cost
        on_nodes = [(g, r) for g, r, nodes in self._holds if nodes & cost.nodes.get(r, {}).keys()]
        in_total = [(g, r) for g, r, _ in self._holds if r in cost.total]
        gang, resource = (on_nodes or in_total)[0]
        cause = f"held back for {gang.claim.title}, which has waited long for {resource}"
        return lacks_resources(cause, "the hold ends when that job starts, or when it lapses")
