"""Whether a demand fits into some capacity, and on which nodes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from controller import Key
from reconcilers.admission.capacity import Capacity
from reconcilers.admission.gangs import Demand
from reconcilers.admission.nodes import Objection
from reconcilers.admission.queue_use import pods_of_demand
from reconcilers.admission.queues import QueueInfo, QuotaInfo
from reconcilers.admission.quotas import Quota, QuotaTraits
from reconcilers.admission.scheduler.peers import PeerFilter
from reconcilers.admission.scheduler.placement import PlacementPolicy
from reconcilers.admission.scheduler.topology import NodesByPod, domains_of, fewest_domains
from reconcilers.admission.shapes import PODS, PodInfo, requests_of, total_requests
from reconcilers.admission.state import ClusterState, Pausable
from reconcilers.admission.usage import PodUsage
from reconcilers.resources import Amounts, add

_NODES_PER_STEP = 8  # few, because a user decides how costly it is to judge one node

QuotaKey: TypeAlias = tuple[Key | str, str]
"""A ResourceQuota or the name of a queue, and one of its entries."""


@dataclass(frozen=True, eq=False)
class Barred:
    """What may not be given to a gang, even if it is free."""

    nodes: Mapping[str, Set[str]] = field(default_factory=dict)
    """By resource."""
    quotas: frozenset[QuotaKey] = frozenset()

    @classmethod
    def union(cls, parts: Iterable["Barred"]) -> "Barred":
        nodes: dict[str, Set[str]] = {}
        quotas = frozenset[QuotaKey]()
        for part in parts:
            nodes |= {name: {*nodes.get(name, ()), *more} for name, more in part.nodes.items()}
            quotas |= part.quotas
        return cls(nodes, quotas)

    def excludes(self, node: str, pod: PodInfo | PodUsage) -> bool:
        return any(node in self.nodes.get(name, ()) for name, _ in pod.requests)


NOTHING_BARRED = Barred()


@dataclass(slots=True)
class Assignment:
    cost: Capacity = field(default_factory=Capacity)
    nodes: dict[PodInfo, Counter[str]] = field(default_factory=dict)
    """How many of each pod go on which node."""
    node_selector: Mapping[str, str] = field(default_factory=dict)
    """The domain of a required topology."""

    def take(self, pod: PodInfo, spread: Mapping[str, int], free: Capacity) -> None:
        """Move the capacity for so many pods on each node from `free` to this assignment."""
        self.nodes.setdefault(pod, Counter()).update(spread)
        on_nodes = {name: add({}, spread, amount) for name, amount in pod.requests}
        cost = Capacity(on_nodes, total=total_requests([(pod, sum(spread.values()))]))
        if pod.footprint:
            cost.footprints[pod.footprint] = dict(spread)
        free.add(cost, -1)
        self.cost.add(cost)


class NoNode(NamedTuple):
    pod: PodInfo
    needed: int
    placed: int
    objection: Objection | None = None
    """A rule about other pods, if nodes with capacity were lost to one."""
    domain: str | None = None
    """With a required topology, the one that came closest."""


class OverLimit(NamedTuple):
    quota: Quota | QuotaInfo | None
    """A ResourceQuota, or a quota of the gang's Queue. None is for the cluster's total."""
    resource: str
    needed: int
    left: int
    key: QuotaKey = ("", "")


Shortfall: TypeAlias = NoNode | OverLimit


class Planner:
    """Checks a demand against the quotas, the nodes and the total, by one `PlacementPolicy`."""

    def __init__(self, state: ClusterState, policy: PlacementPolicy) -> None:
        self.state = state
        self.fit = state.settings.effective_fit
        self._policy = policy

    def prepare(self, pods: Iterable[PodInfo]) -> Pausable[None]:
        """Filter the nodes for each pod. Call this before any other method sees one."""
        nodes = self.state.nodes
        for pod in pods if self.fit == "nodes" else ():
            if pod.constraints not in nodes.filtered:
                groups: dict[Objection | None, list[str]] = {None: []}
                for count, (name, node) in enumerate(sorted(nodes.usable.items())):
                    why = self._policy.objection(pod.constraints, node)
                    groups.setdefault(why, []).append(name)
                    if count % _NODES_PER_STEP == 0:
                        yield
                nodes.remember(pod.constraints, groups)

    def plan(
        self, demand: Demand, namespace: str, free: Capacity, barred: Barred
    ) -> Assignment | Shortfall:
        """Fit all of the demand or none. With no namespace, the question is only whether it could
        fit: quotas are left out, and the assignment may name no nodes."""
        if lack := self.over_quota(demand, namespace, free, barred):
            return lack
        plan = self._plan_in_cluster(demand, namespace, free, barred)
        queue = self.state.queues.of(namespace) if namespace else None
        if not (queue and queue.quotas and isinstance(plan, Assignment)):
            return plan
        use = queue.counted(pods_of_demand(self.state, demand, plan.nodes))
        if (lack := _over_limit(queue, use, free, barred)) is None:
            plan.cost.queues[queue.name] = use
            return plan
        # Its queue has had enough of one type of node, and it may do with others.
        assert isinstance(lack.quota, QuotaInfo)
        nodes = {n for n, node in self.state.nodes.usable.items() if lack.quota.covers(node.labels)}
        if nodes <= barred.nodes.get(lack.resource, set()):
            return lack
        plan = self.plan(
            demand, namespace, free, Barred.union([barred, Barred({lack.resource: nodes})])
        )
        return plan if isinstance(plan, Assignment) else lack

    def over_quota(
        self, demand: Demand, namespace: str, free: Capacity, barred: Barred = NOTHING_BARRED
    ) -> OverLimit | None:
        """The ResourceQuota, or the limit of its queue, that it would exceed on any nodes."""
        for key, quota in self.state.quotas.get(namespace, {}).items():
            for resource, needed in sorted(_charge(quota, demand).items()):
                left = free.quotas.get(key, {}).get(resource, 0)
                if needed > left or (key, resource) in barred.quotas:
                    return OverLimit(quota, resource, needed, left, (key, resource))
        if namespace and (queue := self.state.queues.of(namespace)).quotas:
            use = queue.counted(pods_of_demand(self.state, demand, {}))
            return _over_limit(queue, use, free, barred)
        return None

    def _plan_in_cluster(
        self, demand: Demand, namespace: str, free: Capacity, barred: Barred
    ) -> Assignment | Shortfall:
        plan: Assignment | NoNode = Assignment()
        if self.fit == "nodes" and demand.unbound:
            is_hypothetical = not (namespace or demand.later)
            plan = self._plan_on_nodes(demand, free, barred, is_hypothetical=is_hypothetical)
        if isinstance(plan, Assignment) and demand.later and self.state.settings.pins_pods:
            plan = self._add_later_stages(demand, plan, free, barred)
        if isinstance(plan, Assignment):
            plan.cost.add(off_nodes := self.cost_off_nodes(demand, namespace))
            for resource, needed in requests_of(plan.cost.total):
                left = free.total.get(resource, 0)
                # Demand that has no node could land on a barred one.
                if needed > left or (resource in off_nodes.total and barred.nodes.get(resource)):
                    return OverLimit(None, resource, needed, left)
        return plan

    def cost_off_nodes(self, demand: Demand, namespace: str) -> Capacity:
        """What the demand takes of quotas, and of the total without naming a node."""
        cost = Capacity(total={} if self.fit == "off" else dict(demand.extra))
        if self.fit == "total":
            add(cost.total, total_requests(demand.unbound.items()))
        if self.fit != "off" and not self.state.settings.pins_pods:
            add(cost.total, dict(demand.later_extra))
        for key, quota in self.state.quotas.get(namespace, {}).items():
            cost.quotas[key] = _charge(quota, demand)
        return cost

    def eligible(self, pod: PodInfo) -> tuple[str, ...]:
        return self.state.nodes.filtered[pod.constraints][None]

    def confirm(
        self, pod: PodInfo, planned: Mapping[str, int], free: Capacity, *, exists: bool = False
    ) -> dict[str, int]:
        """The part of an earlier plan that still holds.

        Affinity and spread depend on the order in which pods arrive, so they are tested only for a
        pod that `exists`. Nobody else would: under a pin, the scheduler sees no skew.
        """
        usable, confirmed, peers = self.state.nodes.usable, {}, None
        if pod.footprint:
            rules = pod if exists else pod._replace(affinity=(), spread=())
            peers = PeerFilter(self.state, rules, free, {})
        for name, count in planned.items():
            if name in usable and not self._policy.objection(pod.constraints, usable[name]):
                fitting = free.count_fitting([name], pod.requests, count)
                if fitting and not (peers and peers.objection(name)):
                    confirmed[name] = fitting
        return confirmed

    def place(
        self, pod: PodInfo, count: int, nodes: Sequence[str], free: Capacity, plan: Assignment
    ) -> NoNode | None:
        """Add as many of the pods as fit on these nodes to the plan, and take them from `free`."""
        offers = self._policy.rank(pod, free.with_capacity(nodes, pod.requests), free)
        if pod.footprint:
            peers = PeerFilter(self.state, pod, free, plan.node_selector)
            spread, objection = peers.fill(offers, count), peers.worst
        else:
            spread, objection = _first(offers, count), None
        plan.take(pod, spread, free)
        return NoNode(pod, count, spread.total(), objection) if spread.total() < count else None

    def packing_orders(self, pods: Mapping[PodInfo, int]) -> list[list[PodInfo]]:
        """Packing is NP-hard, so we try two good orders: most constrained first, largest first."""
        if len(pods) < 2:
            return [list(pods)]
        largest = self._largest_first(pods)
        constrained = sorted(largest, key=lambda pod: len(self.eligible(pod)))
        orders = [largest] if largest == constrained else [constrained, largest]
        if any(pod.affinity for pod in pods):  # such a pod may need another of its gang in place
            orders.append(sorted(constrained, key=lambda pod: bool(pod.affinity)))
        return orders

    def _largest_first(self, pods: Iterable[PodInfo]) -> list[PodInfo]:
        most = {name: max(each.values()) for name, each in self.state.allocatable.nodes.items()}

        def size(pod: PodInfo) -> list[float]:
            return sorted((n / most.get(name, 1) for name, n in pod.requests), reverse=True)

        return sorted(pods, key=size, reverse=True)

    def _plan_on_nodes(
        self, demand: Demand, free: Capacity, barred: Barred, *, is_hypothetical: bool
    ) -> Assignment | NoNode:
        pods, required = demand.unbound, demand.topology.required
        if not required:  # most failures show here, at a tenth of the cost
            for pod, count in pods.items():
                if (fitting := free.count_fitting(self.eligible(pod), pod.requests, count)) < count:
                    return NoNode(pod, count, fitting)
            if is_hypothetical and len(pods) == 1 and not pod.footprint:
                return Assignment(Capacity(total=total_requests(pods.items())))
        kinds = self._largest_first(pods) if len(pods) > 1 else pods
        nodes = {pod: self._allowed(pod, free, barred) for pod in kinds}
        if demand.avoided:
            others = {pod: [n for n in nodes[pod] if n not in demand.avoided] for pod in nodes}
            if isinstance(plan := self._in_one_domain(demand, others, free), Assignment):
                return plan
        return self._in_one_domain(demand, nodes, free)

    def _add_later_stages(
        self, demand: Demand, plan: Assignment, free: Capacity, barred: Barred
    ) -> Assignment | NoNode:
        """Each goes where an earlier one was if it can, and costs what it needs beyond that."""
        shared = cost_of({pod: nodes for pod, nodes in plan.nodes.items() if pod.stage is not None})
        for pods in demand.later:
            left, within = free.copy(), plan.node_selector
            left.add(plan.cost, -1)
            left.add(shared)
            allowed = {
                pod: self.state.nodes.selected(self._allowed(pod, left, barred), within)
                for pod in pods
            }
            used = shared.nodes.get(PODS, {})
            near = {pod: [node for node in nodes if node in used] for pod, nodes in allowed.items()}
            stage = self._pack(pods, near, left, within)
            if isinstance(stage, NoNode):
                stage = self._pack(pods, allowed, left, within)
            if isinstance(stage, NoNode):
                return stage
            more = stage.cost.beyond(shared)
            plan.nodes |= stage.nodes
            plan.cost.add(more)
            shared.add(more)
        return plan

    def _allowed(self, pod: PodInfo, free: Capacity, barred: Barred) -> Sequence[str]:
        nodes = self.eligible(pod)
        if not (kept := [barred.nodes[name] for name, _ in pod.requests if name in barred.nodes]):
            return nodes
        fitting = free.with_capacity(nodes, pod.requests)
        allowed = [node for node in fitting if not any(node in each for each in kept)]
        # Left to itself, the scheduler would pick a barred node if the pod fits there.
        follows_plan = self.state.settings.pins_pods and pod.control.names_a_node
        return allowed if follows_plan or len(allowed) == len(fitting) else []

    def _in_one_domain(
        self, demand: Demand, nodes: NodesByPod, free: Capacity
    ) -> Assignment | NoNode:
        """The tightest domain of the required topology that fits, if there is such a topology."""
        if not (label := demand.topology.required):
            return self._in_fewest_domains(demand, nodes, free, {})
        largest = next(iter(nodes))
        needed = demand.unbound[largest]
        closest = NoNode(largest, needed, 0)
        for domain in domains_of(nodes, self.state.nodes.values(label), free):
            if domain.fitting < needed:
                plan: Assignment | NoNode = NoNode(largest, needed, domain.fitting)
            else:
                plan = self._in_fewest_domains(demand, domain.nodes, free, {label: domain.value})
            if isinstance(plan, Assignment):
                return plan
            closest = plan._replace(domain=domain.value)
        return closest

    def _in_fewest_domains(
        self, demand: Demand, nodes: NodesByPod, free: Capacity, within: Mapping[str, str]
    ) -> Assignment | NoNode:
        pods, label = demand.unbound, demand.topology.preferred
        anywhere = self._pack(pods, nodes, free, within)
        if isinstance(anywhere, NoNode):
            # Pods with affinity to each other follow the first, which may have had a poor choice.
            label = next((term.topology_key for pod in pods for term in pod.affinity), "")
        if label:
            domains = domains_of(nodes, self.state.nodes.values(label), free)
            for part in fewest_domains(domains, pods[next(iter(nodes))]):
                if isinstance(plan := self._pack(pods, part, free, within), Assignment):
                    return plan
        return anywhere

    def _pack(
        self,
        pods: Mapping[PodInfo, int],
        nodes: NodesByPod,
        free: Capacity,
        within: Mapping[str, str],
    ) -> Assignment | NoNode:
        failures = []
        for order in self.packing_orders(pods):
            plan = Assignment(node_selector=within)
            outcomes = (self.place(pod, pods[pod], nodes[pod], free, plan) for pod in order)
            failure = next(filter(None, outcomes), None)
            free.add(plan.cost)
            if failure is None:
                return plan
            failures.append(failure)
        return failures[0]


def _charge(quota: Quota, demand: Demand) -> Amounts:
    charge = quota.counted(QuotaTraits(), demand.extra_charge.items())
    for pod, count in demand.uncreated.items():
        add(charge, quota.counted(pod.traits, pod.charge), count)
    return charge


def _over_limit(queue: QueueInfo, use: Amounts, free: Capacity, barred: Barred) -> OverLimit | None:
    for quota in queue.quotas:
        if quota.limit is not None and (needed := use.get(quota.key, 0)):
            left, key = (
                quota.limit + free.queues.get(queue.name, {}).get(quota.key, 0),
                (queue.name, quota.key),
            )
            if needed > left or key in barred.quotas:
                return OverLimit(quota, quota.resource, needed, left, key)
    return None


def cost_of(nodes: Mapping[PodInfo, Mapping[str, int]]) -> Capacity:
    plan = Assignment()
    for pod, spread in nodes.items():
        plan.take(pod, spread, Capacity())
    return plan.cost


def _first(offers: Iterable[tuple[str, int]], count: int) -> Counter[str]:
    taken = Counter[str]()
    for node, slots in offers:
        taken[node] += min(slots, count)
        if (count := count - slots) <= 0:
            break
    return taken
