"""What all clusters of one manager share: the Queues, and what each has used."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

from controller import Json, Key
from mappers.labels import labels_of
from reconcilers.admission.capacity import Capacity
from reconcilers.admission.queues import Labels, QueueIndex, QueueInfo, queue_info
from reconcilers.admission.shapes import PODS
from reconcilers.api.queue import REPORT_NAME, Queue, QueueReport
from reconcilers.api.usage import UsageHistory
from reconcilers.resources import ONE, Amounts, add, scarcest

# The past must outweigh the present, or rounding to whole jobs would always favour the same teams.
_WEIGHT_OF_PRESENT = 0.05
_SMALL = 1 / 8  # of the cluster


class ClusterUse(Protocol):
    allocatable: Capacity
    held: dict[str, Amounts]
    queue_use: dict[str, Amounts]


class TeamsCluster(Protocol):
    """The queue of one cluster."""

    on_change: Callable[[], None]

    @property
    def state(self) -> ClusterUse: ...


class Shares:
    """Of every queue, as of one moment and of the admissions that have been charged since."""

    def __init__(
        self, use: dict[str, Amounts], recent: Mapping[str, Mapping[str, float]], total: Amounts
    ) -> None:
        self.use, self._recent, self._total = use, recent, total

    def of(self, queue: str) -> float:
        """The dominant share: of the resource of which it has the most."""
        now, recent = self.use.get(queue, {}), self._recent.get(queue, {})
        blended = (
            (_WEIGHT_OF_PRESENT * now.get(name, 0) + (1 - _WEIGHT_OF_PRESENT) * recent.get(name, 0))
            / total
            for name, total in self._total.items()
        )
        return max(blended, default=0.0)

    def is_small_start(self, queue: str, size: Amounts) -> bool:
        """Whether the job is small, and its queue holds nothing of what it competes for."""
        use, wanted = self.use.get(queue, {}), scarcest(size)
        return all(not use.get(r) and size[r] <= _SMALL * self._total.get(r, 0) for r in wanted)

    def charge(self, queue: str, amounts: Amounts) -> None:
        add(self.use.setdefault(queue, {}), amounts)


class Teams:
    """The setters take None for what is gone. A cycle sees a change only when it next begins."""

    def __init__(self, half_life: float) -> None:
        self.half_life = half_life
        self.clusters: list[TeamsCluster] = []
        self.history: dict[str, UsageHistory] = {}  # by namespace, as are the next two
        self.reported: set[str] = set()
        """Those that have had jobs."""
        self.seconds_used: dict[str, Counter[str]] = defaultdict(Counter)
        """Until each history's `as_of`, since this process began to count."""
        self.reclaims = Counter[str]()
        """By queue, how many of its jobs this process has evicted for another's guarantee."""
        self.invalid: dict[str, str] = {}
        """By Queue, why it is ignored."""
        self.version = 0
        """It rises with each change that every cluster must decide anew about."""
        self.lock = asyncio.Lock()
        """For each cycle, since two clusters must not both give out the last of a limit."""
        self.on_cycle: Callable[[], None] = lambda: None
        """Called after a cycle that has taken in a change."""
        self._queues: dict[str, QueueInfo] = {}
        self._namespaces: dict[str, Labels] = {}
        self._index: QueueIndex | None = None
        self._is_counting = False

    @property
    def index(self) -> QueueIndex:
        self._index = self._index or QueueIndex(self._queues.values(), dict(self._namespaces))
        return self._index

    def set_queue(self, key: Key, queue: Json | None) -> None:
        before = self._queues.pop(key.name, None), self.invalid.pop(key.name, None)
        if queue:
            try:
                self._queues[key.name] = queue_info(Queue.model_validate(queue | {"status": {}}))
            except ValueError as error:
                self.invalid[key.name] = str(error)
        if before != (self._queues.get(key.name), self.invalid.get(key.name)):
            self._index = None
            self.announce()

    def set_namespace(self, key: Key, namespace: Json | None) -> None:
        before = self._namespaces.pop(key.name, None)
        if namespace:
            self._namespaces[key.name] = labels_of(namespace)
        else:
            self.reported.discard(key.name)
            self.history.pop(key.name, None)
            self.seconds_used.pop(key.name, None)
        if before != self._namespaces.get(key.name):
            self._index = None
            self.announce()

    def set_report(self, key: Key, report: Json | None) -> None:
        """The stored history counts until this process keeps it."""
        if report and key.name == REPORT_NAME and not self._is_counting:
            self.reported.add(key.namespace)
            if usage := QueueReport.model_validate(report).usage:
                self.history[key.namespace] = UsageHistory.from_report(usage)

    def announce(self) -> None:
        self.version += 1
        for cluster in self.clusters:
            cluster.on_change()

    def count_held(self, namespaces: Iterable[str], now: float) -> None:
        """Call this with the namespaces in which pods have got or lost a node."""
        is_first, self._is_counting = not self._is_counting, True
        for namespace in {*namespaces, *(self.history if is_first else ())}:
            total = _summed(cluster.state.held.get(namespace, {}) for cluster in self.clusters)
            held = {name: amount / ONE for name, amount in total.items() if name != PODS}
            if not (held or namespace in self.history):
                continue
            history = self.history.setdefault(namespace, UsageHistory(now))
            if held != history.held:
                self.seconds_used[namespace] = self.seconds_until(namespace, now)
                history.hold(held, now, self.half_life)

    def seconds_until(self, namespace: str, now: float) -> Counter[str]:
        history = self.history[namespace]
        elapsed = max(int(now) - int(history.as_of), 0)
        since = Counter({name: round(amount * elapsed) for name, amount in history.held.items()})
        return self.seconds_used.get(namespace, Counter()) + since

    def use(self) -> dict[str, Amounts]:
        """By queue, as each cluster last counted it."""
        use: dict[str, Amounts] = {}
        for cluster in self.clusters:
            for name, amounts in cluster.state.queue_use.items():
                add(use.setdefault(name, {}), amounts)
        return use

    def shares(self, queues: QueueIndex, now: float) -> Shares:
        recent: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for namespace, history in self.history.items():
            of_queue = recent[queues.of(namespace).name]
            for name, amount in history.recent_at(now, self.half_life).items():
                of_queue[name] += amount * ONE
        use, total = self.use(), _summed(each.state.allocatable.total for each in self.clusters)
        for name, used in _summed(use.values()).items():  # an autoscaler may not have caught up
            if " " not in name:
                total[name] = max(total.get(name, 0), used)
        total.pop(PODS, None)
        return Shares(use, recent, total)


def _summed(parts: Iterable[Amounts]) -> Amounts:
    total = Amounts()
    for part in parts:
        add(total, part)
    return total
