"""One scheduling cycle: a pure function of the cluster's state and the time.

It tries each group of alike gangs only until one of them is blocked, so its cost follows the number
of distinct shapes and of admissions, and not the length of the queue.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from controller import Key
from reconcilers.admission.claims import Admit, Evict, Wait
from reconcilers.admission.gangs import Demand, Gang, PeerGroup, demand_of
from reconcilers.admission.nodes import HOSTNAME
from reconcilers.admission.scheduler.explain import Diagnosis, Explainer
from reconcilers.admission.scheduler.ordering import Ordering, PriorityOrdering
from reconcilers.admission.scheduler.placement import Assignment, FullestFirst, Placement, Planner
from reconcilers.admission.scheduler.preemption import Preemption, PriorityPreemption
from reconcilers.admission.scheduler.reservation import Holds, Reservation
from reconcilers.admission.scheduler.snapshot import Snapshot
from reconcilers.admission.settings import AdmissionSettings
from reconcilers.admission.shapes import Shape
from reconcilers.admission.state import ClusterState, Pausable
from reconcilers.api.codes import RequeueReason


@dataclass(frozen=True)
class Policies:
    """The replaceable parts. Each is made anew for every cycle, so none can carry state over."""

    ordering: Callable[[ClusterState, float], Ordering] = PriorityOrdering
    placement: Callable[[ClusterState], Placement] = FullestFirst
    preemption: Callable[[Snapshot, Ordering], Preemption] | None = PriorityPreemption
    reservation: Callable[[Snapshot], Reservation] = Holds


def policies_for(settings: AdmissionSettings) -> Policies:
    return Policies(preemption=None) if settings.preemption == "never" else Policies()


@dataclass
class Decisions:
    actions: dict[Key, Admit | Evict] = field(default_factory=dict)
    group_waits: dict[PeerGroup, Wait] = field(default_factory=dict)
    waits: dict[Key, Wait] = field(default_factory=dict)
    """For the few gangs whose case differs from that of their group."""
    deadline: float | None = None
    """When time alone will change the outcome."""


def schedule(state: ClusterState, policies: Policies, now: float) -> Pausable[Decisions]:
    """The state must not change until this has returned."""
    yield from state.refresh(now)
    deadlines = [gang.claim.not_before for gang in state.paused.values()]
    if not state.waiting and not state.stuck:
        return Decisions(deadline=min(deadlines, default=None))
    cycle = _Cycle(state, policies, now)
    yield from cycle.snapshot.load(cycle.ordering)
    cycle.evict_stranded()
    yield from cycle.order_waiting()
    while gang := cycle.ordering.pop():
        yield from cycle.serve(gang)
        yield
    cycle.decisions.deadline = min(deadlines + cycle.snapshot.deadlines, default=None)
    return cycle.decisions


class _Cycle:
    def __init__(self, state: ClusterState, policies: Policies, now: float) -> None:
        self.decisions = Decisions()
        self.snapshot = snapshot = Snapshot(Planner(state, policies.placement(state)), now)
        self.ordering = policies.ordering(state, now)
        self._preemption = policies.preemption and policies.preemption(snapshot, self.ordering)
        self._reservation = policies.reservation(snapshot)
        self._explainer = Explainer(snapshot)
        self._state = state
        self._younger_peers: dict[Gang, Iterator[Gang]] = {}
        # In any order, only an eviction adds capacity. Until then a blocked shape stays blocked.
        self._blocked: dict[tuple[Shape, str], Diagnosis] = {}

    def evict_stranded(self) -> None:
        """Evict one at most, because its leaving may be all that the others need."""
        stranded = self.snapshot.unplaceable & self._state.stuck.keys()
        for gang in self.ordering.eviction_order(stranded):
            due = self._state.stuck[gang] + self._state.settings.stranded_after
            if due <= self.snapshot.now:
                cause = "the scheduler placed pods so that the rest of the gang fits on no node"
                self.decisions.actions[gang.claim.id] = Evict(RequeueReason.STRANDED, cause)
                self._preemption = None  # its leaving may make any victim needless
                return
            self.snapshot.deadlines.append(due)

    def order_waiting(self) -> Pausable[None]:
        for peers in self._state.waiting.values():
            self._push_next(iter(peers))
            yield

    def serve(self, gang: Gang) -> Pausable[None]:
        """Admit the gang, or reserve for it, or preempt for it, or else let it wait."""
        claim, snapshot, demand = gang.claim, self.snapshot, demand_of(gang.claim.shape)
        case = claim.shape, claim.id.namespace if claim.id.namespace in self._state.quotas else ""
        if (diagnosis := self._blocked.get(case)) is None:
            yield from snapshot.planner.prepare(demand)
            plan = snapshot.plan(gang, demand, snapshot.free)
            if isinstance(plan, Assignment):
                return self._admit(gang, plan)
            yield
            why = self._reservation.explain(gang, demand, plan)
            diagnosis = self._explainer.diagnose(demand, why)
            if self._reserve(gang, demand, diagnosis.wait):
                return None
            self._blocked[case] = diagnosis
        if (yield from self._preempt(gang, demand)) and self._reserve(gang, demand, diagnosis.wait):
            return None
        self.decisions.group_waits[gang.group] = diagnosis.wait
        if holding := self._reservation.hold(gang, diagnosis):
            self.decisions.waits[claim.id] = holding

    def _admit(self, gang: Gang, plan: Assignment) -> None:
        self.snapshot.take(plan.cost)
        hosts = {
            pod: tuple(sorted(self._state.nodes[n].labels.get(HOSTNAME, n) for n in spread))
            for pod, spread in plan.nodes.items()
        }
        by_set = tuple(hosts.get(pods.pod, ()) for pods in gang.claim.shape.sets)
        self.decisions.actions[gang.claim.id] = Admit(by_set)
        self._served(gang, plan)

    def _reserve(self, gang: Gang, demand: Demand, wait: Wait) -> bool:
        if plan := self._reservation.reserve(gang, demand):
            self.decisions.waits[gang.claim.id] = replace(wait, has_reservation=True)
            self._served(gang, plan)
        return plan is not None

    def _preempt(self, gang: Gang, demand: Demand) -> Pausable[bool]:
        if not self._preemption or not gang.claim.may_preempt:
            return False
        victims = yield from self._preemption.victims(gang, demand)
        for victim in victims:
            cause = f"preempted by {gang.claim.title}, of priority {gang.priority}"
            self.decisions.actions[victim.claim.id] = Evict(RequeueReason.PREEMPTED, cause)
            self.snapshot.expect(self.snapshot.held_by(victim))
            self._blocked.clear()
            yield
        return bool(victims)

    def _served(self, gang: Gang, plan: Assignment) -> None:
        self.ordering.charge(gang, plan.cost)
        self._push_next(self._younger_peers.pop(gang))

    def _push_next(self, peers: Iterator[Gang]) -> None:
        if gang := next(peers, None):
            self._younger_peers[gang] = peers
            self.ordering.push(gang)
