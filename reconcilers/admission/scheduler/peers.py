"""The scheduler's filters that depend on other pods: host ports, affinity and spread."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from reconcilers.admission.capacity import Capacity
from reconcilers.admission.footprints import Footprint, PodTerm, SpreadConstraint
from reconcilers.admission.nodes import Objection
from reconcilers.admission.shapes import PodInfo
from reconcilers.admission.state import ClusterState


@dataclass(slots=True)
class _Skew:
    """The matching pods in each domain that a spread constraint counts."""

    constraint: SpreadConstraint
    domains: Mapping[str, str]  # of the nodes that count
    is_self_matching: bool
    counts: dict[str, int]
    _least: int = 0
    _domains_with: Counter[int] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._domains_with[0] = len(self.counts)

    def add(self, node: str, count: int) -> None:
        if (domain := self.domains.get(node)) is not None:
            self._domains_with[self.counts[domain]] -= 1
            self.counts[domain] += count
            self._domains_with[self.counts[domain]] += 1
            while not self._domains_with[self._least]:
                self._least += 1

    def allows(self, node: str) -> bool:
        if node not in self.domains:
            return False
        least = self._least if len(self.counts) >= self.constraint.min_domains else 0
        skew = self.counts[self.domains[node]] + self.is_self_matching - least
        return skew <= self.constraint.max_skew


class PeerFilter:
    """For one kind of pod, beside the pods that some capacity has on its nodes."""

    def __init__(
        self, state: ClusterState, pod: PodInfo, free: Capacity, within: Mapping[str, str]
    ) -> None:
        """`within` is a node selector that the pod will get."""
        assert pod.footprint
        self._state, self._pod, self._own = state, pod, pod.footprint
        self._port_taken: dict[str, Objection] = {}  # by node
        self._barred: dict[str, dict[str, Objection]] = {}  # by node label and its value
        self._attracting: set[tuple[str, str]] = set()  # node labels with values
        self._may_be_first = self._is_attractive(self._own)
        self._skews = [self._skew(each, within) for each in pod.spread]
        self.worst: Objection | None = None
        """The first objection that `fill` has met."""
        for footprint, by_node in free.footprints.items():
            self._add(footprint, {node: -n for node, n in by_node.items() if n < 0})

    def fill(self, offers: Iterable[tuple[str, int]], count: int) -> Counter[str]:
        """Take up to `count` of the offered slots, one by one, since each may bar or allow more."""
        taken, left, progress = Counter[str](), list(offers), True
        while progress and count:
            offers, left, progress = left, [], False
            for node, slots in offers:
                while slots and count and not (why := self.objection(node)):
                    self._add(self._own, {node: 1})
                    taken[node] += 1
                    slots, count, progress = slots - 1, count - 1, bool(self._skews)
                if slots and count:
                    self.worst = self.worst or why
                    left.append((node, slots))
        return taken

    def objection(self, node: str) -> Objection | None:
        if conflict := self._conflict(node):
            return conflict
        labels, is_first = self._labels(node), self._may_be_first and not self._attracting
        for term in self._pod.affinity:
            key = term.topology_key
            if key not in labels or not (is_first or (key, labels[key]) in self._attracting):
                return Objection(f"the required pod affinity {term}")
        for skew in self._skews:
            if not skew.allows(node):
                return Objection(f"the topology spread constraint {skew.constraint.term}")
        return None

    def _conflict(self, node: str) -> Objection | None:
        labels = self._labels(node)
        barred = (values.get(labels[key]) for key, values in self._barred.items() if key in labels)
        return self._port_taken.get(node) or next(filter(None, barred), None)

    def _add(self, other: Footprint, by_node: Mapping[str, int]) -> None:
        own = self._own
        for port in own.ports:
            if any(map(port.collides, other.ports)):
                taken = Objection(f"the host port {port.number}")
                self._port_taken |= dict.fromkeys(by_node, taken)
        for pod, to, whose in ((own, other, "the"), (other, own, "another pod's")):
            for term in pod.anti_affinity:
                if term.selects(to, pod.namespace, self._state.namespaces):
                    # The selector of another pod may be another team's business.
                    what = term if pod is own else f"by {term.topology_key}"
                    objection = Objection(f"{whose} required pod anti-affinity {what}")
                    barred = self._barred.setdefault(term.topology_key, {})
                    for value in self._domains(term, by_node):
                        barred.setdefault(value, objection)
        if self._is_attractive(other):
            for term in self._pod.affinity:
                self._attracting |= {(term.topology_key, v) for v in self._domains(term, by_node)}
        for skew in self._skews:
            if self._counts_for_spread(skew.constraint.term, other):
                for node, count in by_node.items():
                    skew.add(node, count)

    def _is_attractive(self, other: Footprint) -> bool:
        """As in the scheduler, one pod must meet all the terms."""
        namespace, namespaces = self._own.namespace, self._state.namespaces
        return all(term.selects(other, namespace, namespaces) for term in self._pod.affinity)

    def _counts_for_spread(self, term: PodTerm, other: Footprint) -> bool:
        """The scheduler counts no pod for an empty selector."""
        is_selected = term.selects(other, self._own.namespace, {})
        return is_selected and bool(term.selector) and not other.is_terminating

    def _skew(self, constraint: SpreadConstraint, within: Mapping[str, str]) -> _Skew:
        rules, keys = self._pod.constraints, {each.term.topology_key for each in self._pod.spread}
        domains = {
            name: node.labels[constraint.term.topology_key]
            for name, node in self._state.nodes.known.items()
            if keys <= node.labels.keys()
            and not (
                constraint.honors_affinity
                and not (rules.selects(node) and within.items() <= node.labels.items())
            )
            and not (constraint.honors_taints and rules.untolerated(node))
        }
        is_self_matching = constraint.term.selects(self._own, self._own.namespace, {})
        return _Skew(constraint, domains, is_self_matching, dict.fromkeys(domains.values(), 0))

    def _domains(self, term: PodTerm, nodes: Iterable[str]) -> set[str]:
        values = self._state.nodes.values(term.topology_key)
        return {values[node] for node in nodes if node in values}

    def _labels(self, node: str) -> Mapping[str, str]:
        return self._state.nodes.known[node].labels
