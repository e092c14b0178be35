"""Whether a demand fits into some room, and where."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import TypeAlias

from reconcilers.admission.gangs import Demand, Usage
from reconcilers.admission.ledger import Ledger
from reconcilers.admission.quotas import Quota, Traits
from reconcilers.admission.room import CLUSTER, Room, quota_place
from reconcilers.admission.shapes import Needs, Pod
from reconcilers.admission.steps import Steps
from reconcilers.resources import Amounts, add

Closed: TypeAlias = Mapping[str, Set[str]]
"""By resource, the nodes on which none of it may be given out."""

OPEN: Closed = {}


@dataclass(slots=True)
class Plan:
    cost: Room = field(default_factory=Room)
    nodes: dict[Pod, dict[str, int]] = field(default_factory=dict)
    """How many of each pod go on which node."""


@dataclass(frozen=True, slots=True)
class OverQuota:
    quota: Quota
    resource: str
    needed: int
    left: int


@dataclass(frozen=True, slots=True)
class NoNode:
    pod: Pod
    needed: int
    placed: int


@dataclass(frozen=True, slots=True)
class OverTotal:
    resource: str
    needed: int
    left: int


Shortfall: TypeAlias = OverQuota | NoNode | OverTotal


class Planner:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.fit = ledger.settings.effective_fit

    def prepare(self, demand: Demand) -> Steps[None]:
        """Before anything else is asked about this demand."""
        for pod in demand.unbound if self.fit == "nodes" else ():
            yield from self.ledger.sort_nodes(pod.placement)

    def plan(
        self, demand: Demand, namespace: str | None, room: Room, closed: Closed = OPEN
    ) -> Plan | Shortfall:
        """All of it or nothing. With no namespace, the question is only whether it could fit:
        quotas are left out, and the plan may name no nodes."""
        where = namespace is not None
        charges = Room()
        for quota, place, charge in self._charges(demand, namespace or ""):
            for resource, needed in sorted(charge.items()):
                if needed > room.at(resource, place):
                    return OverQuota(quota, resource, needed, max(room.at(resource, place), 0))
            charges.add_at(place, charge.items())
        plan = self._pack(demand.unbound, room, closed, where) if self.fit == "nodes" else Plan()
        if not isinstance(plan, Plan):
            return plan
        loose = self.loose(demand)
        plan.cost.add_at(CLUSTER, loose.items())
        for resource in sorted(plan.cost.columns, key=lambda name: ("/" not in name, name)):
            needed, left = plan.cost.at(resource, CLUSTER), room.at(resource, CLUSTER)
            # What has no node could land on a closed one.
            if needed > left or (resource in loose and closed.get(resource)):
                return OverTotal(resource, needed, max(left, 0))
        plan.cost.add(charges)
        return plan

    def loose(self, demand: Demand) -> Amounts:
        """The part that needs only the summed free room."""
        loose = {} if self.fit == "off" else dict(demand.loose)
        for pod, count in demand.unbound.items() if self.fit == "total" else ():
            add(loose, dict(pod.requests), count)
        return loose

    def off_nodes(self, demand: Demand, namespace: str) -> Room:
        """The cost of all but the places on nodes, whether it fits or not."""
        cost = Room()
        cost.add_at(CLUSTER, self.loose(demand).items())
        for _, place, charge in self._charges(demand, namespace):
            cost.add_at(place, charge.items())
        return cost

    def add_usage(self, cost: Room, pod: Usage, namespace: str) -> None:
        """Add what an existing pod would give back."""
        if pod.node in self.ledger.nodes:
            cost.add_at(pod.node, pod.requests)
            cost.add_at(CLUSTER, pod.requests)
        for quota in self.quotas(namespace):
            cost.add_at(quota_place(namespace, quota.name), _covered(quota, pod.traits, pod.charge))

    def quotas(self, namespace: str) -> list[Quota]:
        quotas = self.ledger.quotas.get(namespace)
        return [quotas[name] for name in sorted(quotas)] if quotas else []

    def places(self, pod: Pod, room: Room, enough: int) -> int:
        return room.places(self.ledger.eligible(pod.placement), pod.requests, enough)

    def candidates(self, pod: Pod, room: Room, closed: Closed = OPEN) -> Sequence[str]:
        """The nodes that have room for one such pod. None if a closed one has: the scheduler
        knows nothing of our plan, and prefers the emptiest."""
        nodes: Sequence[str] = self.ledger.eligible(pod.placement)
        for resource, amount in pod.requests:
            free = room.columns.get(resource, {}).get
            nodes = [node for node in nodes if free(node, 0) >= amount]
        shut = (closed[resource] for resource, _ in pod.requests if resource in closed)
        return nodes if all(each.isdisjoint(nodes) for each in shut) else []

    def place(self, pod: Pod, count: int, room: Room, plan: Plan, closed: Closed = OPEN) -> int:
        """Take room for up to `count` pods, and return for how many. The fullest nodes go first,
        which keeps whole nodes for the pods that need them."""
        left, nodes = count, self.candidates(pod, room, closed)
        scarcest = room.columns.get(pod.requests[0][0], {})
        cost, spread = Room(), plan.nodes.setdefault(pod, {})
        for node in sorted(nodes, key=scarcest.__getitem__):
            here = room.places([node], pod.requests, left)
            cost.add_at(node, pod.requests, here)
            spread[node] = spread.get(node, 0) + here
            if not (left := left - here):
                break
        cost.add_at(CLUSTER, pod.requests, count - left)
        room.add(cost, -1)
        plan.cost.add(cost)
        return count - left

    def hardest_first(self, pods: Mapping[Pod, int]) -> Iterator[list[Pod]]:
        """Packing is NP-hard, so we try two good orders: the choosiest first, and the largest."""
        if len(pods) < 2:
            yield list(pods)
            return
        whole = {
            name: max(column.values()) for name, column in self.ledger.allocatable.columns.items()
        }

        def size(pod: Pod) -> list[float]:
            return sorted(
                (amount / whole.get(name, 1) for name, amount in pod.requests), reverse=True
            )

        largest = sorted(pods, key=size, reverse=True)
        choosiest = sorted(largest, key=lambda pod: len(self.ledger.eligible(pod.placement)))
        yield choosiest
        if largest != choosiest:
            yield largest

    def _pack(
        self, pods: Mapping[Pod, int], room: Room, closed: Closed, where: bool
    ) -> Plan | NoNode:
        for pod, count in pods.items():  # most failures show here, at a tenth of the cost
            if (places := self.places(pod, room, count)) < count:
                return NoNode(pod, count, places)
        if len(pods) == 1 and not where:
            ((pod, count),) = pods.items()
            (plan := Plan()).cost.add_at(CLUSTER, pod.requests, count)
            return plan
        failures: list[NoNode] = []
        for order in self.hardest_first(pods):
            plan, failure = Plan(), None
            for pod in order:
                if (placed := self.place(pod, pods[pod], room, plan, closed)) < pods[pod]:
                    failure = NoNode(pod, pods[pod], placed)
                    break
            room.add(plan.cost)
            if failure is None:
                return plan
            failures.append(failure)
        return failures[0]

    def _charges(self, demand: Demand, namespace: str) -> Iterator[tuple[Quota, str, Amounts]]:
        for quota in self.quotas(namespace):
            charge = dict(_covered(quota, Traits(), tuple(demand.loose_charge.items())))
            for pod, count in demand.uncreated.items():
                add(charge, dict(_covered(quota, pod.traits, pod.charge)), count)
            yield quota, quota_place(namespace, quota.name), charge


def _covered(quota: Quota, traits: Traits, charge: Needs) -> list[tuple[str, int]]:
    return [line for line in charge if line[0] in quota.hard] if quota.covers(traits) else []
