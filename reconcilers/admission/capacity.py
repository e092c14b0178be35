"""Amounts of resources on nodes, in quotas and in the cluster as a whole."""

import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

from controller import Key
from reconcilers.admission.footprints import Footprint
from reconcilers.admission.shapes import Requests
from reconcilers.resources import Amounts, add

K = TypeVar("K")
Table: TypeAlias = dict[K, dict[str, int]]


@dataclass(slots=True)
class Capacity:
    """What is free, or what a job takes. To admit, reserve and preempt is to add and subtract it.

    A topology level, such as a rack, groups nodes, so its amounts are sums over `nodes`.
    """

    nodes: dict[str, dict[str, int]] = field(default_factory=dict)
    """By resource and then by node, because a search reads one resource on many nodes."""
    quotas: dict[Key, Amounts] = field(default_factory=dict)
    total: Amounts = field(default_factory=dict)
    """Of the whole cluster. It includes demand that is not tied to a node."""
    footprints: dict[Footprint, dict[str, int]] = field(default_factory=dict)
    """Pods by node. In what is free they count as negative, as all that is taken does."""
    queues: dict[str, Amounts] = field(default_factory=dict)
    """The use of each queue that has quotas. This too is negative in what is free."""

    def with_capacity(self, nodes: Sequence[str], requests: Requests) -> Sequence[str]:
        """The nodes on which one pod with these requests fits."""
        for resource, amount in requests:
            free_on = self.nodes.get(resource, {}).get
            nodes = [node for node in nodes if free_on(node, 0) >= amount]
        return nodes

    def count_fitting(
        self, nodes: Iterable[str], requests: Requests, enough: int = sys.maxsize
    ) -> int:
        """How many pods with these requests fit on the nodes. It stops counting at `enough`."""
        columns = [(self.nodes.get(resource, {}).get, amount) for resource, amount in requests]
        (scarcest, least), found = columns[0], 0
        for node in nodes:
            if scarcest(node, 0) >= least:
                found += max(min([free(node, 0) // amount for free, amount in columns]), 0)
                if found >= enough:
                    return enough
        return found

    def add_on_node(
        self,
        node: str,
        amounts: Iterable[tuple[str, int]],
        times: int = 1,
        footprint: Footprint | None = None,
    ) -> None:
        for resource, amount in amounts:
            add_row(self.nodes, resource, {node: amount}, times)
        if footprint:
            add_row(self.footprints, footprint, {node: times})

    def add(self, other: "Capacity", times: int = 1) -> None:
        for resource, by_node in other.nodes.items():
            add_row(self.nodes, resource, by_node, times)
        for quota, amounts in other.quotas.items():
            add_row(self.quotas, quota, amounts, times)
        for footprint, by_node in other.footprints.items():
            add_row(self.footprints, footprint, by_node, times)
        for queue, amounts in other.queues.items():
            add_row(self.queues, queue, amounts, times)
        add(self.total, other.total, times)

    def cap(self, ceiling: "Capacity", where: "Capacity") -> None:
        """Lower to the ceiling each amount that `where` mentions."""
        _cap_rows(self.nodes, ceiling.nodes, where.nodes)
        _cap_rows(self.quotas, ceiling.quotas, where.quotas)
        _cap_rows(self.footprints, ceiling.footprints, where.footprints)
        _cap_rows(self.queues, ceiling.queues, where.queues)
        _cap(self.total, ceiling.total, where.total)

    def beyond(self, held: "Capacity") -> "Capacity":
        """What this takes on nodes that `held` does not."""
        more = Capacity()
        for resource, by_node in self.nodes.items():
            have = held.nodes.get(resource, {})
            excess = ((node, amount - have.get(node, 0)) for node, amount in by_node.items())
            row = {node: amount for node, amount in excess if amount > 0}
            add_row(more.nodes, resource, row)
            add(more.total, {resource: sum(row.values())})
        return more

    def less(self, taken: "Capacity") -> "Capacity":
        """What is left on each node, and in total. An overfull node takes from no other."""
        left = Capacity(footprints={f: add({}, row, -1) for f, row in taken.footprints.items()})
        for resource, by_node in self.nodes.items():
            free = left.nodes[resource] = dict(by_node)
            for node, used in taken.nodes.get(resource, {}).items():
                if node in free:
                    free[node] -= used
            left.total[resource] = _sum_of_positive(free.values())
        return left

    def copy(self) -> "Capacity":
        tables = _copy(self.footprints), _copy(self.queues)
        return Capacity(_copy(self.nodes), _copy(self.quotas), dict(self.total), *tables)


def add_row(table: Table[K], key: K, row: dict[str, int], times: int = 1) -> None:
    """Zeros and empty rows are left out, so that equal tables compare equal."""
    if not add(table.setdefault(key, {}), row, times):
        del table[key]


def _sum_of_positive(amounts: Collection[int]) -> int:
    """A negative one is rare, and the builtins alone are several times faster than a filter."""
    return sum(amounts) if min(amounts, default=0) >= 0 else sum(n for n in amounts if n > 0)


def _copy(table: Table[K]) -> Table[K]:
    return {key: dict(row) for key, row in table.items()}


def _cap_rows(table: Table[K], ceiling: Table[K], where: Table[K]) -> None:
    for key, names in where.items():
        _cap(table.setdefault(key, {}), ceiling.get(key, {}), names)


def _cap(amounts: dict[str, int], ceiling: dict[str, int], names: Iterable[str]) -> None:
    for name in names:
        amounts[name] = min(amounts.get(name, 0), ceiling.get(name, 0))
