"""Amounts by resource and place. A place is a node, a quota, or the cluster as a whole.

With all three in one table, to admit, to reserve and to preempt are the same arithmetic.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

CLUSTER = "*"


def quota_place(namespace: str, name: str) -> str:
    """No node's name has a slash."""
    return f"{namespace}/{name}"


@dataclass(slots=True)
class Room:
    columns: dict[str, dict[str, int]] = field(default_factory=dict)
    """Zero is left out, so that equal amounts compare equal."""

    def at(self, resource: str, place: str) -> int:
        column = self.columns.get(resource)
        return column.get(place, 0) if column else 0

    def places(self, nodes: Iterable[str], requests: Sequence[tuple[str, int]], enough: int) -> int:
        """For how many pods with these requests the nodes have room. Stops counting at `enough`."""
        columns = [(self.columns.get(resource, {}).get, amount) for resource, amount in requests]
        (scarcest, least), found = columns[0], 0
        for node in nodes:
            if scarcest(node, 0) >= least:
                found += max(min([free(node, 0) // amount for free, amount in columns]), 0)
                if found >= enough:
                    return enough
        return found

    def add_at(self, place: str, amounts: Iterable[tuple[str, int]], times: int = 1) -> None:
        for resource, amount in amounts:
            self._put(resource, place, self.at(resource, place) + amount * times)

    def add(self, other: "Room", times: int = 1) -> None:
        for resource, column in other.columns.items():
            ours = self.columns.setdefault(resource, {})
            for place, amount in column.items():
                if total := ours.get(place, 0) + amount * times:
                    ours[place] = total
                else:
                    ours.pop(place, None)
            if not ours:
                del self.columns[resource]

    def cap(self, ceiling: "Room", cells: "Room") -> None:
        """In the given cells, go no higher than the ceiling."""
        for resource, column in cells.columns.items():
            for place in column:
                self._put(
                    resource, place, min(self.at(resource, place), ceiling.at(resource, place))
                )

    def less(self, taken: "Room") -> "Room":
        """What is left on each of our nodes, and in all. An overfull node takes from no other."""
        left = Room()
        for resource, column in self.columns.items():
            used = taken.columns.get(resource, {})
            free = {node: amount - used.get(node, 0) for node, amount in column.items()}
            free[CLUSTER] = sum(amount for amount in free.values() if amount > 0)
            left.columns[resource] = free
        return left

    def copy(self) -> "Room":
        return Room({resource: dict(column) for resource, column in self.columns.items()})

    def _put(self, resource: str, place: str, amount: int) -> None:
        if amount:
            self.columns.setdefault(resource, {})[place] = amount
        elif (column := self.columns.get(resource)) is not None:
            column.pop(place, None)
            if not column:
                del self.columns[resource]
