"""Running totals of who uses what in a cluster, and the claims on it.

Every entry is a function of the latest state of the objects, so neither the order of events nor a
restart can change it. One event costs the same however large the cluster is.
"""

from bisect import bisect_left, insort
from collections.abc import Generator, Iterable, Mapping
from functools import partial
from operator import attrgetter
from typing import TypeAlias, TypeVar

from controller import Key
from reconcilers.admission.capacity import Capacity, add_row
from reconcilers.admission.claims import Admit, Claim, Evict, Extension, Place, Replace, Stage
from reconcilers.admission.footprints import ANYWHERE, Footprint
from reconcilers.admission.gangs import Gang, Outstanding, PeerGroup
from reconcilers.admission.node_index import NodeIndex
from reconcilers.admission.nodes import NodeInfo, NodeSelector
from reconcilers.admission.queues import QueueInfo
from reconcilers.admission.quotas import Quota, QuotaTraits
from reconcilers.admission.resolver import (
    ContainerDefaults,
    Resolver,
    RuntimeClassInfo,
    VolumeClaimInfo,
)
from reconcilers.admission.settings import AdmissionSettings
from reconcilers.admission.teams import Teams
from reconcilers.admission.usage import PodUsage
from reconcilers.resources import Amounts, add

T = TypeVar("T")
K = TypeVar("K")
Pausable: TypeAlias = Generator[None, None, T]
"""Work that yields wherever its caller may pause it."""

_AGE = attrgetter("age")


class ClusterState:
    """Each setter takes None for what is gone, and returns whether anything has changed."""

    def __init__(self, settings: AdmissionSettings, teams: Teams) -> None:
        self.settings, self.teams, self.queues = settings, teams, teams.index
        self.queue_use: dict[str, Amounts] = {}
        """By queue, as it was last counted."""
        self.nodes = NodeIndex()
        self.resolver = Resolver(settings)
        self.namespaces: dict[str, Mapping[str, str]] = {}  # their labels
        self.quotas: dict[str, dict[Key, Quota]] = {}  # by namespace, as are the next four
        self.held: dict[str, Amounts] = {}
        self.held_on_nodes: dict[str, dict[str, Amounts]] = {}
        self.charged: dict[str, dict[QuotaTraits, Amounts]] = {}
        self.admitted: dict[str, set[Gang]] = {}
        self.allocatable, self.used, self.used_for_ever = Capacity(), Capacity(), Capacity()
        self.gangs: dict[Key, Gang] = {}
        self.waiting: dict[PeerGroup, list[Gang]] = {}  # oldest first
        self.paused: dict[Key, Gang] = {}  # `refresh` moves these to `waiting` when they are due
        self.leaving: set[Gang] = set()
        self.extending: set[Gang] = set()  # They ask for more time, and have not been given it.
        self.outstanding: dict[Gang, Outstanding] = {}  # this and `stuck` need a `refresh`
        self.stuck: dict[Gang, float] = {}
        self.pods: dict[Key, PodUsage] = {}
        self.gated: set[Key] = set()  # this and the next have the pods that await a decision
        self.unbound: set[Key] = set()
        self.assumed: dict[Key, Place | Replace] = {}
        """The decisions on pods that no event has shown to be carried out yet."""
        self.held_changed: set[str] = set()
        self._stale: set[Gang] = set()
        self._unclaimed: dict[Key, dict[Key, PodUsage]] = {}  # pods may precede or outlast a claim
        self._unresolved: set[str] = set()  # namespaces whose gangs may now resolve differently

    def set_node(self, name: str, node: NodeInfo | None) -> bool:
        if node == self.nodes.known.get(name):
            return False
        if before := self.nodes.usable.get(name):
            self.allocatable.add_on_node(name, before.allocatable.items(), -1)
            add(self.allocatable.total, before.allocatable, -1)
        if node and node.is_usable:
            self.allocatable.add_on_node(name, node.allocatable.items())
            add(self.allocatable.total, node.allocatable)
        self.nodes.put(name, node)
        return True

    def set_namespace(self, name: str, labels: Mapping[str, str] | None) -> bool:
        return _put(self.namespaces, name, labels)

    def set_quota(self, key: Key, quota: Quota | None) -> bool:
        quotas = self.quotas.pop(key.namespace, {})
        changed = _put(quotas, key, quota)
        _put(self.quotas, key.namespace, dict(sorted(quotas.items())) or None)
        return changed

    def set_limit_range(self, key: Key, defaults: ContainerDefaults | None) -> bool:
        ranges = self.resolver.limit_ranges.pop(key.namespace, {})
        changed = _put(ranges, key.name, defaults)
        _put(self.resolver.limit_ranges, key.namespace, ranges or None)
        return self._resolve_later(key.namespace, changed)

    def set_runtime_class(self, name: str, info: RuntimeClassInfo | None) -> bool:
        return self._resolve_later(ANYWHERE, _put(self.resolver.runtime_classes, name, info))

    def set_volume_claim(self, key: Key, claim: VolumeClaimInfo | None) -> bool:
        return self._resolve_later(key.namespace, _put(self.resolver.volume_claims, key, claim))

    def set_volume(self, name: str, affinity: tuple[NodeSelector, ...] | None) -> bool:
        return self._resolve_later(ANYWHERE, _put(self.resolver.volumes, name, affinity))

    def set_pod(self, key: Key, pod: PodUsage | None) -> bool:
        before, decision = self.pods.get(key), self.assumed.pop(key, None)
        if decision and pod and before and pod.uid == before.uid:
            if isinstance(decision, Place) and pod.gate:
                self.assumed[key], pod = decision, pod._replace(gate=None, node=decision.node)
            elif isinstance(decision, Replace) and pod.unbound:
                self.assumed[key], pod = decision, pod._replace(unbound=None)
        if pod == before:
            return False
        if before:
            self._count(key, self.pods.pop(key), -1)
        if pod:
            self.pods[key] = pod
            self._count(key, pod, 1)
        return True

    def set_claim(self, id: Key, claim: Claim | None) -> bool:
        before = self.gangs.get(id)
        if claim == (before.claim if before else None):
            return False
        pods = before.pods if before else self._unclaimed.pop(id, {})
        self._count_endless(before, id.namespace, pods.values(), -1)
        if before:
            self._count_terms(before.claim, -1)
            self._remove(before)
        if claim:
            self._count_terms(claim, 1)
            self.teams.reported.add(id.namespace)
            self._insert(self._gang_of(claim, pods, before))
        elif pods:
            self._unclaimed[id] = pods
        self._count_endless(self.gangs.get(id), id.namespace, pods.values(), 1)
        return True

    def assume(self, id: Key, decision: Admit | Evict | Extension, now: float) -> None:
        """Count a decision as carried out, until the owner has recorded it."""
        self._remove(gang := self.gangs[id])
        if isinstance(decision, Admit):
            gang.admission, gang.admitted_at = decision, now // 1  # as it will be stored
        elif isinstance(decision, Extension):
            gang.extension = decision
        else:
            gang.eviction = decision
        self._insert(gang)

    def note_preemptor(self, id: Key) -> None:
        self._remove(gang := self.gangs[id])
        gang.has_preempted = True
        insort(self.waiting.setdefault(gang.group, []), gang, key=_AGE)
        self.gangs[id] = gang

    def assume_for_pod(self, key: Key, decision: Place | Replace) -> None:
        pod = self.pods[key]
        if isinstance(decision, Replace) and (gang := self.gang_of(key)):
            gang.refused_nodes |= {pod.node}
            gang.replacements += 1
        self.assumed[key] = decision
        self.set_pod(key, pod)

    def gang_of(self, pod: Key) -> Gang | None:
        # The namespace is part of the identity, so a label cannot take a stranger's capacity.
        return self.gangs.get(Key(pod.namespace, self.pods[pod].run))

    def queue_of(self, gang: Gang) -> QueueInfo:
        return self.queues.of(gang.claim.id.namespace)

    def footprint(self, namespace: str, pod: PodUsage) -> Footprint | None:
        return self.resolver.label_keys.narrow(pod.footprint, namespace)

    def refresh(self, now: float) -> Pausable[None]:
        """Do the work that the setters put off."""
        self.nodes.limit_memory()
        yield from self._narrow_anew()
        yield from self._resolve_anew()
        # A copy of the items would make a tuple for each gang, and so set off the collector.
        for gang in list(self.paused.values()):
            if gang.claim.not_before <= now:
                del self.paused[gang.claim.id]
                insort(self.waiting.setdefault(gang.group, []), gang, key=_AGE)
            yield
        while self._stale:
            self._assess(self._stale.pop(), now)
            yield

    def _assess(self, gang: Gang, now: float) -> None:
        is_idle = not any(pod.node for pod in gang.pods.values())
        gang.idle_since = (gang.idle_since or now) if is_idle else None
        is_any_unbound = any(pod.unbound for pod in gang.pods.values())
        gang.unbound_since = (gang.unbound_since or now) if is_any_unbound else None
        owed = gang.outstanding(partial(self.nodes.in_order, topology=gang.claim.topology))
        if owed.is_anything:
            self.outstanding[gang] = owed
        if owed.demand.unbound or owed.gated:
            if since := gang.stuck_since():
                self.stuck[gang] = since
        elif gang.pods and all(pod.is_bound for pod in gang.pods.values() if pod.node):
            gang.started |= gang.stage is Stage.ADMITTED
            gang.replacements = 0

    def _narrow_anew(self) -> Pausable[None]:
        """Count again the footprints of the pods whose labels matter in another way now."""
        keys, pods = self.resolver.label_keys, []
        if changed := keys.changed():
            self._unresolved |= changed
            for key, pod in self.pods.items():
                if pod.node and not changed.isdisjoint((ANYWHERE, key.namespace)):
                    pods.append(key)
                    self._count_on_node(key, pod, -1)
                yield
        keys.apply()
        for key in pods:
            self._count_on_node(key, self.pods[key], 1)
            yield

    def _resolve_later(self, namespace: str, changed: bool) -> bool:
        if changed:
            self._unresolved.add(namespace)
        return changed

    def _resolve_anew(self) -> Pausable[None]:
        namespaces, self._unresolved = self._unresolved, set()
        for gang in list(self.gangs.values()) if namespaces else ():
            if ANYWHERE in namespaces or gang.claim.id.namespace in namespaces:
                shape = self.resolver.shape(gang.claim.shape, gang.claim.id.namespace)
                if shape != gang.shape:
                    self._remove(gang)
                    gang.shape = shape
                    self._insert(gang)
            yield

    def _gang_of(self, claim: Claim, pods: dict[Key, PodUsage], before: Gang | None) -> Gang:
        namespace, age = claim.id.namespace, (claim.created, claim.uid, claim.id)
        shape = self.resolver.shape(claim.shape, namespace)
        priority = self.settings.capped(namespace, claim.priority)
        gang = Gang(claim, shape, priority, pods, claim.since, age)
        gang.refused_nodes = claim.refused_nodes
        # A requeue may keep the id, and is then a new attempt that has preempted nobody.
        if before and (claim.stage is not Stage.WAITING or before.claim.stage is Stage.WAITING):
            gang.has_preempted = before.has_preempted
        gang.has_preempted |= claim.has_preempted
        if before and claim.stage is Stage.ADMITTED:
            gang.idle_since, gang.unbound_since = before.idle_since, before.unbound_since
            gang.eviction, gang.started = before.eviction, before.started
            gang.refused_nodes |= before.refused_nodes
            gang.replacements = before.replacements
        return gang

    def _count_terms(self, claim: Claim, sign: int) -> None:
        for each in claim.shape.sets:
            self.resolver.label_keys.count(each.terms, claim.id.namespace, sign)

    def _count(self, key: Key, pod: PodUsage, sign: int) -> None:
        add_row(self.charged.setdefault(key.namespace, {}), pod.traits, dict(pod.charge), sign)
        if not self.charged[key.namespace]:
            del self.charged[key.namespace]
        self.resolver.label_keys.count(pod.terms, key.namespace, sign)
        if pod.node:
            self._count_on_node(key, pod, sign)
            self._count_held(key.namespace, pod, sign)
        if pod.gate or (pod.unbound and pod.run):
            keys = self.gated if pod.gate else self.unbound
            (keys.add if sign > 0 else keys.remove)(key)
        if pod.run:
            gang = self.gangs.get(id := Key(key.namespace, pod.run))
            pods = gang.pods if gang else self._unclaimed.pop(id, {})
            _put(pods, key, pod if sign > 0 else None)
            if gang:
                self._mark_stale(gang)
            elif pods:
                self._unclaimed[id] = pods

    def _count_held(self, namespace: str, pod: PodUsage, sign: int) -> None:
        add_row(self.held, namespace, requests := dict(pod.requests), sign)
        add_row(by_node := self.held_on_nodes.pop(namespace, {}), pod.node, requests, sign)
        _put(self.held_on_nodes, namespace, by_node or None)
        self.held_changed.add(namespace)

    def _count_on_node(self, key: Key, pod: PodUsage, sign: int) -> None:
        self.used.add_on_node(pod.node, pod.requests, sign, self.footprint(key.namespace, pod))
        self._count_endless(self.gangs.get(Key(key.namespace, pod.run)), key.namespace, [pod], sign)

    def _count_endless(
        self, gang: Gang | None, namespace: str, pods: Iterable[PodUsage], sign: int
    ) -> None:
        for pod in pods:
            if pod.node and (gang.claim.endless if gang else pod.restarts_always):
                footprint = self.footprint(namespace, pod)
                self.used_for_ever.add_on_node(pod.node, pod.requests, sign, footprint)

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
            if gang.ends_at < gang.claim.deadline + gang.claim.extension:
                self.extending.add(gang)
        self._mark_stale(gang)

    def _remove(self, gang: Gang) -> None:
        id = gang.claim.id
        del self.gangs[id]
        self._mark_stale(gang)
        admitted = self.admitted.get(id.namespace, set())
        for gangs in (self._stale, self.leaving, self.extending, admitted):
            gangs.discard(gang)
        if not self.admitted.get(id.namespace):
            self.admitted.pop(id.namespace, None)
        if gang.stage is Stage.WAITING and self.paused.pop(id, None) is None:
            peers = self.waiting[gang.group]
            del peers[bisect_left(peers, gang.age, key=_AGE)]
            if not peers:
                del self.waiting[gang.group]


def _put(table: dict[K, T], key: K, value: T | None) -> bool:
    """Returns whether that has changed it."""
    before = table.get(key)
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value
    return value != before
