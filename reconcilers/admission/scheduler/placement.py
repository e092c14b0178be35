"""Placement: whether a demand fits into some capacity, and on which nodes."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeAlias

from reconcilers.admission.capacity import Capacity
from reconcilers.admission.gangs import Demand
from reconcilers.admission.nodes import NodeConstraints, NodeInfo
from reconcilers.admission.quotas import Quota, QuotaTraits
from reconcilers.admission.shapes import PodInfo, requests_of, total_requests
from reconcilers.admission.state import ClusterState, Pausable
from reconcilers.resources import add

_NODES_PER_STEP = 8  # few, because a user decides how costly it is to judge one node

ReservedNodes: TypeAlias = Mapping[str, Set[str]]
"""By resource, the nodes on which none of it may be given out."""


class Placement(Protocol):
    """A node filter and a node score, as in the Kubernetes scheduler."""

    def objection(self, pod: NodeConstraints, node: NodeInfo) -> str | None:
        """What keeps the pod off the node, if anything. It is cached until a node changes."""

    def rank(self, pod: PodInfo, nodes: Sequence[str], free: Capacity) -> Iterable[str]:
        """Sort the nodes on which the pod fits, best first. Each is filled before the next."""


class FullestFirst:
    """Filling the fullest nodes first keeps whole nodes for the pods that need them."""

    def __init__(self, state: ClusterState) -> None:
        """This rule needs no node's labels."""

    def objection(self, pod: NodeConstraints, node: NodeInfo) -> str | None:
        return pod.objection(node)

    def rank(self, pod: PodInfo, nodes: Sequence[str], free: Capacity) -> Iterable[str]:
        return sorted(nodes, key=free.nodes.get(pod.requests[0][0], {}).__getitem__)


@dataclass(slots=True)
class Assignment:
    cost: Capacity = field(default_factory=Capacity)
    nodes: dict[PodInfo, dict[str, int]] = field(default_factory=dict)
    """How many of each pod go on which node."""


class NoNode(NamedTuple):
    pod: PodInfo
    needed: int
    placed: int


class OverLimit(NamedTuple):
    quota: Quota | None
    """None if the limit is the cluster's total."""
    resource: str
    needed: int
    left: int


Shortfall: TypeAlias = NoNode | OverLimit


class Planner:
    """Checks a demand against the quotas, the nodes and the total, by one `Placement`."""

    def __init__(self, state: ClusterState, placement: Placement) -> None:
        self.state = state
        self.fit = state.settings.effective_fit
        self._rule = placement

    def prepare(self, demand: Demand) -> Pausable[None]:
        """Filter the nodes for each pod. Call this before any other method sees the demand."""
        state, share = self.state, self.state.node_lists.setdefault
        for pod in demand.unbound if self.fit == "nodes" else ():
            if pod.constraints not in state.filtered:
                groups: dict[str | None, list[str]] = {None: []}
                for count, name in enumerate(sorted(state.nodes)):
                    why = self._rule.objection(pod.constraints, state.nodes[name])
                    groups.setdefault(why, []).append(name)
                    if count % _NODES_PER_STEP == 0:
                        yield
                shared = {why: share(tuple(names), tuple(names)) for why, names in groups.items()}
                state.filtered[pod.constraints] = shared

    def plan(
        self, demand: Demand, namespace: str, free: Capacity, reserved: ReservedNodes
    ) -> Assignment | Shortfall:
        """Fit all of the demand or none. With no namespace, the question is only whether it could
        fit: quotas are left out, and the assignment may name no nodes."""
        off_nodes = self.cost_off_nodes(demand, namespace)
        for key, charge in off_nodes.quotas.items():
            for resource, needed in sorted(charge.items()):
                if needed > (left := free.quotas.get(key, {}).get(resource, 0)):
                    return OverLimit(self.state.quotas[namespace][key], resource, needed, left)
        pods = demand.unbound if self.fit == "nodes" else {}
        for pod, count in pods.items():  # most failures show here, at a tenth of the cost
            if (fitting := free.count_fitting(self.eligible(pod), pod.requests, count)) < count:
                return NoNode(pod, count, fitting)
        if len(pods) == 1 and not namespace:
            plan: Assignment | NoNode = Assignment(Capacity(total=total_requests(pods.items())))
        else:
            plan = self._pack(pods, free, reserved)
        if isinstance(plan, Assignment):
            plan.cost.add(off_nodes)
            for resource, needed in requests_of(plan.cost.total):
                left = free.total.get(resource, 0)
                # Demand that has no node could land on a reserved one.
                if needed > left or (resource in off_nodes.total and reserved.get(resource)):
                    return OverLimit(None, resource, needed, left)
        return plan

    def cost_off_nodes(self, demand: Demand, namespace: str) -> Capacity:
        """What the demand takes of quotas, and of the total without naming a node."""
        cost = Capacity(total={} if self.fit == "off" else dict(demand.extra))
        if self.fit == "total":
            add(cost.total, total_requests(demand.unbound.items()))
        for key, quota in self.state.quotas.get(namespace, {}).items():
            charge = cost.quotas[key] = quota.counted(QuotaTraits(), demand.extra_charge.items())
            for pod, count in demand.uncreated.items():
                add(charge, quota.counted(pod.traits, pod.charge), count)
        return cost

    def eligible(self, pod: PodInfo) -> tuple[str, ...]:
        return self.state.filtered[pod.constraints][None]

    def candidates(self, pod: PodInfo, free: Capacity) -> Sequence[str]:
        """The nodes on which one such pod fits."""
        nodes: Sequence[str] = self.eligible(pod)
        for resource, amount in pod.requests:
            free_on = free.nodes.get(resource, {}).get
            nodes = [node for node in nodes if free_on(node, 0) >= amount]
        return nodes

    def place(
        self, pod: PodInfo, count: int, free: Capacity, plan: Assignment, reserved: ReservedNodes
    ) -> int:
        """Move the capacity for up to `count` pods from `free` to the plan. Returns how many."""
        nodes = self.candidates(pod, free)
        # The scheduler does not know our plan, and would pick a reserved node if the pod fits it.
        if any(not reserved[r].isdisjoint(nodes) for r, _ in pod.requests if r in reserved):
            nodes = []
        spread, placed = {}, 0
        for node in self._rule.rank(pod, nodes, free):
            spread[node] = free.count_fitting([node], pod.requests, count - placed)
            if (placed := placed + spread[node]) == count:
                break
        add(plan.nodes.setdefault(pod, {}), spread)
        on_nodes = {name: add({}, spread, amount) for name, amount in pod.requests}
        cost = Capacity(on_nodes, total=total_requests([(pod, placed)]))
        free.add(cost, -1)
        plan.cost.add(cost)
        return placed

    def packing_orders(self, pods: Mapping[PodInfo, int]) -> list[list[PodInfo]]:
        """Packing is NP-hard, so we try two good orders: most constrained first, largest first."""
        if len(pods) < 2:
            return [list(pods)]
        most = {name: max(each.values()) for name, each in self.state.allocatable.nodes.items()}

        def size(pod: PodInfo) -> list[float]:
            return sorted((n / most.get(name, 1) for name, n in pod.requests), reverse=True)

        largest = sorted(pods, key=size, reverse=True)
        constrained = sorted(largest, key=lambda pod: len(self.eligible(pod)))
        return [largest] if largest == constrained else [constrained, largest]

    def _pack(
        self, pods: Mapping[PodInfo, int], free: Capacity, reserved: ReservedNodes
    ) -> Assignment | NoNode:
        """A rule for a gang as a whole, such as one topology domain, belongs here."""
        failures = []
        for order in self.packing_orders(pods):
            plan = Assignment()
            for pod in order:
                if (placed := self.place(pod, pods[pod], free, plan, reserved)) < pods[pod]:
                    failures.append(NoNode(pod, pods[pod], placed))
                    free.add(plan.cost)
                    break
            else:
                free.add(plan.cost)
                return plan
        return failures[0]
