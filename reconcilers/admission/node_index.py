"""The nodes of a cluster, and lookups that stay valid until one of them changes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from reconcilers.admission.nodes import NodeConstraints, NodeInfo, Objection
from reconcilers.admission.shapes import TopologyLabels

_CONSTRAINTS_KEPT = 50_000  # far above any real variety, so it only bounds memory

Names: TypeAlias = tuple[str, ...]


@dataclass(slots=True)
class NodeIndex:
    known: dict[str, NodeInfo] = field(default_factory=dict)
    """All of them. The pods on an unusable one still count for affinity and spread."""
    usable: dict[str, NodeInfo] = field(default_factory=dict)
    filtered: dict[NodeConstraints, dict[Objection | None, Names]] = field(default_factory=dict)
    """The usable nodes by what keeps a pod off them. None has the eligible."""
    _lists: dict[Names, Names] = field(default_factory=dict)  # lets `filtered` share equal lists
    _values: dict[str, Mapping[str, str]] = field(default_factory=dict)

    def put(self, name: str, node: NodeInfo | None) -> None:
        for nodes in (self.known, self.usable):
            nodes.pop(name, None)
        if node:
            self.known[name] = node
            if node.is_usable:
                self.usable[name] = node
        self._forget()

    def remember(self, pod: NodeConstraints, groups: Mapping[Objection | None, list[str]]) -> None:
        lists = {why: tuple(names) for why, names in groups.items()}
        self.filtered[pod] = {why: self._lists.setdefault(n, n) for why, n in lists.items()}

    def limit_memory(self) -> None:
        """Call this between cycles."""
        if len(self.filtered) + len(self._values) >= _CONSTRAINTS_KEPT:
            self._forget()

    def values(self, label: str) -> Mapping[str, str]:
        """The label's value on each node that has it."""
        if label not in self._values:
            found = ((name, node.labels.get(label)) for name, node in self.known.items())
            self._values[label] = {name: value for name, value in found if value is not None}
        return self._values[label]

    def selected(self, nodes: Iterable[str], selector: Mapping[str, str]) -> list[str]:
        return [node for node in nodes if selector.items() <= self.known[node].labels.items()]

    def in_order(self, nodes: Iterable[str], topology: TopologyLabels) -> list[str]:
        """Sorted so that the nodes of one domain are next to each other, with n2 before n10."""
        domains = self.values(topology.preferred) if topology.preferred else {}
        return sorted(nodes, key=lambda node: (domains.get(node, ""), len(node), node))

    def _forget(self) -> None:
        self.filtered, self._lists, self._values = {}, {}, {}
