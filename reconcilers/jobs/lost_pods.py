"""Remembers pods that were taken from an attempt, since they may be gone before it fails."""

from collections import OrderedDict
from collections.abc import Callable

import orjson

from controller import Event, Json
from mappers.labels import run_of
from reconcilers.pods import disruption, failed_containers, is_terminating
from reconcilers.resources import compact

_RUNS_KEPT, _PODS_KEPT = 1024, 8  # the latter for each run


class LostPods:
    """Subscribe it to an informer of pods."""

    def __init__(self, is_notable: Callable[[Json], object]) -> None:
        self._is_notable = is_notable
        self._by_run: OrderedDict[tuple[str, str], dict[str, tuple[bool, bytes]]] = OrderedDict()

    def __call__(self, event: Event) -> None:
        pod = event.new or event.old
        if pod is None or (event.new and not is_terminating(pod)) or not (run := run_of(pod)):
            return
        key, uid = (event.key.namespace, run), pod["metadata"]["uid"]
        if uid not in self._by_run.get(key, ()) and self._is_notable(pod):
            lost = self._by_run.setdefault(key, {})
            is_a_cause = bool(disruption(pod) or failed_containers(pod))
            lost[uid] = is_a_cause, compact(orjson.dumps(pod))  # far smaller than a dict
            if len(lost) > _PODS_KEPT:  # an operator's clean-up must not push the cause out
                del lost[min(lost, key=lambda uid: lost[uid][0])]
            if len(self._by_run) > _RUNS_KEPT:
                self._by_run.popitem(last=False)

    def of(self, namespace: str, run: str) -> list[Json]:
        """Each as it was when its deletion began."""
        return [orjson.loads(pod) for _, pod in self._by_run.get((namespace, run), {}).values()]
