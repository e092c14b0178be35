"""Running totals of who uses what in a cluster, and the claims on it.

Every entry is a function of the latest state of the objects, so neither the order of events nor a
restart can change it. One event costs the same however large the cluster is.
"""

from bisect import bisect_left, insort
from collections.abc import Generator, Iterable
from operator import attrgetter
from typing import TypeAlias, TypeVar

from controller import Key
from reconcilers.admission.capacity import Capacity, add_row
from reconcilers.admission.claims import Admit, Claim, Evict, Stage
from reconcilers.admission.gangs import Demand, Gang, PeerGroup, PodUsage
from reconcilers.admission.nodes import NodeConstraints, NodeInfo
from reconcilers.admission.quotas import Quota, QuotaTraits
from reconcilers.admission.settings import AdmissionSettings
from reconcilers.resources import Amounts

T = TypeVar("T")
Pausable: TypeAlias = Generator[None, None, T]
"""Work that yields wherever its caller may pause it."""

_CONSTRAINTS_KEPT = 50_000  # far above any real variety, so it only bounds memory
_AGE = attrgetter("age")


class ClusterState:
    """Each setter takes None for what is gone, and returns whether anything has changed."""

    def __init__(self, settings: AdmissionSettings) -> None:
        self.settings = settings
        self.nodes: dict[str, NodeInfo] = {}
        self.filtered: dict[NodeConstraints, dict[str | None, tuple[str, ...]]] = {}
        """The planner's cache of nodes by what keeps a pod off them. None has the eligible."""
        self.node_lists: dict[tuple[str, ...], tuple[str, ...]] = {}  # lets it share equal lists
        self.quotas: dict[str, dict[Key, Quota]] = {}  # by namespace, as are the next two
        self.charged: dict[str, dict[QuotaTraits, Amounts]] = {}
        self.admitted: dict[str, set[Gang]] = {}
        self.allocatable, self.used, self.used_for_ever = Capacity(), Capacity(), Capacity()
        self.gangs: dict[Key, Gang] = {}
        self.waiting: dict[PeerGroup, list[Gang]] = {}  # oldest first
        self.paused: dict[Key, Gang] = {}  # `refresh` moves these to `waiting` when they are due
        self.leaving: set[Gang] = set()
        self.outstanding: dict[Gang, Demand] = {}  # this and `stuck` are complete after `refresh`
        self.stuck: dict[Gang, float] = {}
        self._stale: set[Gang] = set()
        self._pods: dict[Key, PodUsage] = {}
        self._unclaimed: dict[Key, dict[Key, PodUsage]] = {}  # pods may precede or outlast a claim

    def set_node(self, name: str, node: NodeInfo | None) -> bool:
        before = self.nodes.get(name)
        if node == before:
            return False
        if before:
            self.allocatable.add_on_node(name, self.nodes.pop(name).allocatable.items(), -1)
        if node:
            self.nodes[name] = node
            self.allocatable.add_on_node(name, node.allocatable.items())
        self.filtered, self.node_lists = {}, {}
        return True

    def set_quota(self, key: Key, quota: Quota | None) -> bool:
        quotas = self.quotas.pop(key.namespace, {})
        before = quotas.pop(key, None)
        if quota:
            quotas[key] = quota
        if quotas:
            self.quotas[key.namespace] = dict(sorted(quotas.items()))
        return quota != before

    def set_pod(self, key: Key, pod: PodUsage | None) -> bool:
        before = self._pods.get(key)
        if pod == before:
            return False
        if before:
            self._count(key, self._pods.pop(key), -1)
        if pod:
            self._pods[key] = pod
            self._count(key, pod, 1)
        return True

    def set_claim(self, id: Key, claim: Claim | None) -> bool:
        before = self.gangs.get(id)
        if claim == (before.claim if before else None):
            return False
        pods = before.pods if before else self._unclaimed.pop(id, {})
        self._count_endless(before, pods.values(), -1)
        if before:
            self._remove(before)
        if claim:
            priority = self.settings.capped(id.namespace, claim.priority)
            gang = Gang(claim, priority, pods, claim.since, age=(claim.created, claim.uid, id))
            if before and claim.stage is Stage.ADMITTED:
                gang.eviction, gang.started = before.eviction, before.started
            self._insert(gang)
        elif pods:
            self._unclaimed[id] = pods
        self._count_endless(self.gangs.get(id), pods.values(), 1)
        return True

    def assume(self, id: Key, decision: Admit | Evict, now: float) -> None:
        """Count a decision as carried out, until the owner has recorded it."""
        self._remove(gang := self.gangs[id])
        if isinstance(decision, Admit):
            gang.admission, gang.admitted_at = decision, now // 1  # as it will be stored
        else:
            gang.eviction = decision
        self._insert(gang)

    def refresh(self, now: float) -> Pausable[None]:
        """Do the work that the setters put off."""
        if len(self.filtered) >= _CONSTRAINTS_KEPT:
            self.filtered, self.node_lists = {}, {}
        for id, gang in list(self.paused.items()):
            if gang.claim.not_before <= now:
                insort(self.waiting.setdefault(gang.group, []), self.paused.pop(id), key=_AGE)
            yield
        while self._stale:
            demand = (gang := self._stale.pop()).outstanding()
            gang.started |= gang.stage is Stage.ADMITTED and bool(gang.pods) and not demand.unbound
            if any(demand):
                self.outstanding[gang] = demand
            if demand.unbound and (since := gang.stuck_since()):
                self.stuck[gang] = since
            yield

    def _count(self, key: Key, pod: PodUsage, sign: int) -> None:
        add_row(self.charged.setdefault(key.namespace, {}), pod.traits, dict(pod.charge), sign)
        if not self.charged[key.namespace]:
            del self.charged[key.namespace]
        # The namespace is part of the identity, so a label cannot take a stranger's capacity.
        gang = self.gangs.get(id := Key(key.namespace, pod.run))
        if pod.node:
            self.used.add_on_node(pod.node, pod.requests, sign)
            self._count_endless(gang, [pod], sign)
        if pod.run:
            pods = gang.pods if gang else self._unclaimed.pop(id, {})
            if sign > 0:
                pods[key] = pod
            else:
                del pods[key]
            if gang:
                self._mark_stale(gang)
            elif pods:
                self._unclaimed[id] = pods

    def _count_endless(self, gang: Gang | None, pods: Iterable[PodUsage], sign: int) -> None:
        for pod in pods:
            if pod.node and (gang.claim.endless if gang else pod.restarts_always):
                self.used_for_ever.add_on_node(pod.node, pod.requests, sign)

    def _mark_stale(self, gang: Gang) -> None:
        if gang.stage is not Stage.WAITING:
            self.outstanding.pop(gang, None)
            self.stuck.pop(gang, None)
            self._stale.add(gang)

    def _insert(self, gang: Gang) -> None:
        id, stage = gang.claim.id, gang.stage
        self.gangs[id] = gang
        if stage is Stage.WAITING:
            self.paused[id] = gang
        elif stage is Stage.RELEASING or gang.eviction:
            self.leaving.add(gang)
        elif stage is Stage.ADMITTED:
            self.admitted.setdefault(id.namespace, set()).add(gang)
        self._mark_stale(gang)

    def _remove(self, gang: Gang) -> None:
        id = gang.claim.id
        del self.gangs[id]
        self._mark_stale(gang)
        for gangs in (self._stale, self.leaving, self.admitted.get(id.namespace, set())):
            gangs.discard(gang)
        if not self.admitted.get(id.namespace):
            self.admitted.pop(id.namespace, None)
        if gang.stage is Stage.WAITING and self.paused.pop(id, None) is None:
            peers = self.waiting[gang.group]
            del peers[bisect_left(peers, gang.age, key=_AGE)]
            if not peers:
                del self.waiting[gang.group]
