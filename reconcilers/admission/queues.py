"""What administrators have said of each team, and which team a namespace belongs to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

from reconcilers.admission.claims import Wait
from reconcilers.admission.requirements import Requirements, label_selector, matches
from reconcilers.admission.shapes import Requests
from reconcilers.api.codes import WaitReason
from reconcilers.api.queue import Queue, QueueQuota
from reconcilers.resources import Amounts, add, is_device, scarcest
from reconcilers.settings import format_duration, parse_duration
from reconcilers.times import seconds

Labels: TypeAlias = Mapping[str, str]


class QuotaInfo(NamedTuple):
    key: str
    """Its entry among a queue's amounts. Without a selector, that is the resource's name."""
    resource: str
    selector: tuple[tuple[str, str], ...]
    guarantee: int
    limit: int | None

    def covers(self, node: Labels) -> bool:
        return all(node.get(label) == value for label, value in self.selector)


@dataclass(frozen=True)
class QueueInfo:
    """Times are in seconds, and 0 is none."""

    name: str
    created: float = 0.0
    namespaces: frozenset[str] = frozenset()
    selector: Requirements | None = None
    weight: float = 1.0
    quotas: tuple[QuotaInfo, ...] = ()
    min_run_time: float = 0.0
    default_time_limit: float = 0.0
    max_time_limit: float = 0.0
    is_paused: bool = False

    @cached_property
    def guarantees(self) -> list[QuotaInfo]:
        return [quota for quota in self.quotas if quota.guarantee]

    def names(self, namespace: str, labels: Labels | None) -> bool:
        if self.selector is None or labels is None:
            return namespace in self.namespaces
        return namespace in self.namespaces or matches(self.selector, labels)

    def time_limit(self, stated: float) -> float:
        return stated or self.default_time_limit or self.max_time_limit

    def guarantees_for(self, size: Amounts) -> list[QuotaInfo]:
        """Those by which a job of this size is judged. Of a GPU job, the CPUs are incidental."""
        wanted = scarcest(size) if self.guarantees else frozenset()
        return [quota for quota in self.guarantees if quota.resource in wanted]

    def covering(self, size: Amounts, use: Amounts) -> list[list[QuotaInfo]]:
        """For each resource, the guarantees that have enough left for such a job.

        It is empty unless the job fits within them, which every device of it must.
        """
        quotas = self.guarantees_for(size)
        resources = {quota.resource for quota in quotas} | set(filter(is_device, size))
        enough = [q for q in quotas if use.get(q.key, 0) + size[q.resource] <= q.guarantee]
        by_resource = [[q for q in enough if q.resource == name] for name in resources]
        return by_resource if all(by_resource) else []

    def refusal(self, time_limit: float) -> Wait | None:
        """Why it admits no job that states this time limit."""
        if self.is_paused:
            cause, fix = f"its Queue {self.name} is paused", "an administrator can resume it"
            return Wait(WaitReason.QUEUE_PAUSED, cause, fix, is_hopeless=True)
        if cause := self.why_too_long(time_limit):
            return Wait(WaitReason.TIME_LIMIT_TOO_LONG, cause, "shorten it", is_hopeless=True)
        return None

    def why_too_long(self, time_limit: float) -> str:
        """It is empty if a job may state this time limit."""
        if not 0 < self.max_time_limit < time_limit:
            return ""
        most = format_duration(self.max_time_limit)
        return f"its time limit is above the {most} that its Queue {self.name} allows"

    def counted(self, pods: Iterable[tuple[Requests, int, Labels]]) -> Amounts:
        """By resource, and by the key of each quota. The labels are those of the pods' node."""
        use = Amounts()
        for requests, count, node in pods:
            add(use, amounts := dict(requests), count)
            for quota in self.quotas:
                if quota.selector and quota.covers(node):
                    add(use, {quota.key: amounts.get(quota.resource, 0)}, count)
        return use


def queue_info(queue: Queue) -> QueueInfo:
    """Raises ValueError."""
    spec, selector = queue.spec, queue.spec.namespace_selector
    quotas = tuple(map(_quota_info, spec.quotas))
    if len({quota.key for quota in quotas}) < len(quotas):
        raise ValueError("two quotas have the same resource and nodeSelector: merge them")
    return QueueInfo(
        queue.metadata.name,
        seconds(queue.metadata.creation_timestamp),
        frozenset(spec.namespaces or ()),
        label_selector(selector.to_json(nulls=False) if selector else None),
        spec.weight,
        quotas,
        parse_duration(spec.min_run_time or "0"),
        parse_duration(spec.default_time_limit or "0"),
        parse_duration(spec.max_time_limit or "0"),
        spec.paused,
    )


def _quota_info(quota: QueueQuota) -> QuotaInfo:
    selector = tuple(sorted((quota.node_selector or {}).items()))
    nodes = ",".join(f"{label}={value}" for label, value in selector)
    return QuotaInfo(
        f"{quota.resource} on {nodes}" if selector else quota.resource,
        quota.resource,
        selector,
        0 if quota.guarantee is None else quota.guarantee.milli,
        None if quota.limit is None else quota.limit.milli,
    )


class QueueIndex:
    """The Queues and the namespaces' labels at one moment."""

    def __init__(
        self, queues: Iterable[QueueInfo] = (), namespaces: Mapping[str, Labels] | None = None
    ) -> None:
        oldest_first = sorted(queues, key=lambda queue: (queue.created, queue.name))
        self.by_name = {queue.name: queue for queue in oldest_first}
        self.namespaces = namespaces or {}
        self._selecting = [queue for queue in oldest_first if queue.selector is not None]
        self._naming = {name: q for q in reversed(oldest_first) for name in q.namespaces}
        self._found: dict[str, QueueInfo] = {}

    def of(self, namespace: str) -> QueueInfo:
        """The oldest Queue that names it, or else a queue of its own."""
        if namespace not in self._found:
            labels = self.namespaces.get(namespace)
            candidates = [queue for queue in self._selecting if queue.names(namespace, labels)]
            candidates += filter(None, [self._naming.get(namespace)])
            own = f"namespace/{namespace}" if namespace in self.by_name else namespace
            self._found[namespace] = min(
                candidates, key=lambda queue: (queue.created, queue.name), default=QueueInfo(own)
            )
        return self._found[namespace]
