"""The books: running totals of who uses what, and the waiting claims in order.

Every entry is a function of the latest state of the objects, so neither the order of events nor a
restart can change it. One event costs the same however large the cluster is.
"""

from bisect import bisect_left, insort
from operator import attrgetter
from typing import NamedTuple

from controller import Key
from reconcilers.admission.claims import Admit, Claim, Evict, Stage
from reconcilers.admission.gangs import Demand, Gang, Usage
from reconcilers.admission.nodes import Node, Placement
from reconcilers.admission.quotas import Quota, Traits
from reconcilers.admission.room import Room
from reconcilers.admission.settings import AdmissionSettings
from reconcilers.admission.shapes import Shape
from reconcilers.admission.steps import Steps
from reconcilers.resources import Amounts, add

_RANK = attrgetter("rank")
_NODES_PER_STEP = 8
_PLACEMENTS_KEPT = 50_000  # far above any real variety; only a bound on memory


class Line(NamedTuple):
    """Waiting gangs that are alike in all but age. If one cannot start, no later one can."""

    namespace: str
    priority: int
    shape: Shape
    may_preempt: bool


class Ledger:
    """Each setter takes None for what is gone, and returns whether anything has changed."""

    def __init__(self, settings: AdmissionSettings) -> None:
        self.settings = settings
        self.nodes: dict[str, Node] = {}
        self.quotas: dict[str, dict[str, Quota]] = {}
        self.allocatable, self.used, self.lasting = Room(), Room(), Room()
        self.charged: dict[str, dict[Traits, Amounts]] = {}
        self.gangs: dict[Key, Gang] = {}
        self.lines: dict[Line, list[Gang]] = {}
        self.paused: dict[Key, Gang] = {}
        """Waiting, but not yet in a line."""
        self.admitted: dict[str, dict[Key, Gang]] = {}
        self.leaving: dict[Key, Gang] = {}
        self._pods: dict[Key, Usage] = {}
        self._owed: dict[Key, Demand] = {}
        self._stuck: set[Key] = set()
        self._stale: set[Key] = set()
        self._verdicts: dict[Placement, dict[str | None, tuple[str, ...]]] = {}
        self._node_lists: dict[tuple[str, ...], tuple[str, ...]] = {}

    def set_node(self, name: str, node: Node | None) -> bool:
        before = self.nodes.get(name)
        if node == before:
            return False
        if before:
            self.allocatable.add_at(name, self.nodes.pop(name).allocatable.items(), -1)
        if node:
            self.nodes[name] = node
            self.allocatable.add_at(name, node.allocatable.items())
        self._forget_placements()
        return True

    def set_quota(self, key: Key, quota: Quota | None) -> bool:
        quotas = self.quotas.setdefault(key.namespace, {})
        before = quotas.pop(key.name, None)
        if quota:
            quotas[key.name] = quota
        elif not quotas:
            del self.quotas[key.namespace]
        return quota != before

    def set_pod(self, key: Key, pod: Usage | None) -> bool:
        before = self._pods.get(key)
        if pod == before:
            return False
        if before:
            del self._pods[key]
            self._count(key, before, -1)
        if pod:
            self._pods[key] = pod
            self._count(key, pod, 1)
        return True

    def set_claim(self, id: Key, claim: Claim | None) -> bool:
        gang = self.gangs.get(id) or Gang()
        if claim == gang.claim:
            return False
        self._unfile(id, gang)
        self._count_lasting(gang, -1)
        gang.claim, gang.admission = claim, None
        if claim is None or claim.stage is not Stage.ADMITTED:
            gang.eviction, gang.started = None, False
        if claim:
            priority = self.settings.capped(id.namespace, claim.priority)
            gang.rank, gang.admitted_at = (-priority, claim.created, claim.uid, id), claim.since
        self._count_lasting(gang, 1)
        self._file(id, gang)
        return True

    def decide(self, id: Key, decision: Admit | Evict, now: float) -> None:
        """Hold to a decision until the owner has recorded it."""
        gang = self.gangs[id]
        self._unfile(id, gang)
        if isinstance(decision, Admit):
            gang.admission, gang.admitted_at = decision, now // 1  # as it will be stored
        else:
            gang.eviction = decision
        self._file(id, gang)

    def line_up(self, id: Key) -> None:
        gang = self.paused.pop(id)
        insort(self.lines.setdefault(line_of(gang), []), gang, key=_RANK)

    def stale(self) -> list[Key]:
        """The gangs to `recount` before `owed` is right."""
        return list(self._stale)

    def recount(self, id: Key) -> None:
        self._stale.discard(id)
        demand = (gang := self.gangs[id]).owed()
        gang.started |= gang.stage is Stage.ADMITTED and bool(gang.pods) and not demand.unbound
        if any(demand):
            self._owed[id] = demand
            if demand.unbound and self.gangs[id].stuck_since():
                self._stuck.add(id)

    @property
    def needs_a_pass(self) -> bool:
        """Whether any gang waits, or may be stranded. Otherwise there is nothing to decide."""
        return bool(self.lines or self._stuck)

    @property
    def owed(self) -> dict[Key, Demand]:
        assert not self._stale
        return self._owed

    def sort_nodes(self, placement: Placement) -> Steps[None]:
        """Find the nodes that a pod may run on. A user decides how costly that is for each."""
        if placement in self._verdicts:
            return
        groups: dict[str | None, list[str]] = {None: []}
        for count, name in enumerate(sorted(self.nodes)):
            groups.setdefault(placement.objection(self.nodes[name]), []).append(name)
            if count % _NODES_PER_STEP == 0:
                yield
        shared = self._node_lists.setdefault
        self._verdicts[placement] = {
            why: shared(names := tuple(each), names) for why, each in groups.items()
        }

    def eligible(self, placement: Placement) -> tuple[str, ...]:
        """After `sort_nodes`."""
        return self._verdicts[placement][None]

    def barred(self, placement: Placement) -> dict[str, tuple[str, ...]]:
        """The other nodes, by what keeps the pod off them."""
        return {why: names for why, names in self._verdicts[placement].items() if why}

    def tidy(self) -> None:
        if len(self._verdicts) >= _PLACEMENTS_KEPT:
            self._forget_placements()

    def _forget_placements(self) -> None:
        self._verdicts.clear()
        self._node_lists.clear()

    def _count(self, key: Key, pod: Usage, sign: int) -> None:
        charged = self.charged.setdefault(key.namespace, {})
        if not add(charged.setdefault(pod.traits, {}), dict(pod.charge), sign):
            del charged[pod.traits]
            if not charged:
                del self.charged[key.namespace]
        # The namespace is part of the identity, so a label cannot lay claim to a stranger's room.
        id = Key(key.namespace, pod.run)
        gang = self.gangs.get(id) or Gang()
        if pod.node:
            self.used.add_at(pod.node, pod.requests, sign)
            if gang.is_lasting(pod):
                self.lasting.add_at(pod.node, pod.requests, sign)
        if pod.run:
            if sign > 0:
                gang.pods[key] = pod
            else:
                del gang.pods[key]
            self._touch(id, gang)

    def _count_lasting(self, gang: Gang, sign: int) -> None:
        for pod in gang.pods.values():
            if pod.node and gang.is_lasting(pod):
                self.lasting.add_at(pod.node, pod.requests, sign)

    def _touch(self, id: Key, gang: Gang) -> None:
        self._owed.pop(id, None)
        self._stuck.discard(id)
        if gang.stage in (None, Stage.WAITING):
            self._stale.discard(id)
        else:
            self._stale.add(id)
        if gang.claim or gang.pods:
            self.gangs[id] = gang
        else:
            self.gangs.pop(id, None)

    def _file(self, id: Key, gang: Gang) -> None:
        if gang.stage is Stage.WAITING:
            self.paused[id] = gang
        elif gang.stage is Stage.RELEASING or gang.eviction:
            self.leaving[id] = gang
        elif gang.stage is Stage.ADMITTED:
            self.admitted.setdefault(id.namespace, {})[id] = gang
        self._touch(id, gang)

    def _unfile(self, id: Key, gang: Gang) -> None:
        self.leaving.pop(id, None)
        if self.admitted.get(id.namespace, {}).pop(id, None) and not self.admitted[id.namespace]:
            del self.admitted[id.namespace]
        if gang.stage is Stage.WAITING and self.paused.pop(id, None) is None:
            line = self.lines[line_of(gang)]
            del line[bisect_left(line, gang.rank, key=_RANK)]
            if not line:
                del self.lines[line_of(gang)]


def line_of(gang: Gang) -> Line:
    assert gang.claim
    return Line(gang.claim.id.namespace, gang.priority, gang.claim.shape, gang.claim.may_preempt)
