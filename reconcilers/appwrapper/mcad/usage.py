"""Running totals of what pods request."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from controller import Event, Json, Key
from reconcilers.pods import has_ended
from reconcilers.resources import Amounts, add, pod_requests

G = TypeVar("G", bound=Hashable)


class RequestTotals(Generic[G]):
    """Of the pods that have a node and have not ended. A pod with no group is left out."""

    def __init__(self, group_of: Callable[[Json], G | None]) -> None:
        self._group_of = group_of
        self._pods: dict[Key, tuple[G, Amounts]] = {}
        self.by_group: dict[G, Amounts] = {}

    def update(self, event: Event) -> bool:
        """Returns whether the totals have changed."""
        before, pod = self._pods.pop(event.key, None), event.new
        runs = pod and pod["spec"].get("nodeName") and not has_ended(pod)
        if pod and runs and (group := self._group_of(pod)):
            self._pods[event.key] = group, pod_requests(pod["spec"])
        for usage, sign in ((before, -1), (self._pods.get(event.key), 1)):
            if usage and not add(self.by_group.setdefault(usage[0], {}), usage[1], sign):
                del self.by_group[usage[0]]
        return before != self._pods.get(event.key)
