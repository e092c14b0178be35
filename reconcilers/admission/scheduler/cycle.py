"""One scheduling cycle: a pure function of the cluster's state and the time.

It tries each group of alike gangs only until one of them is blocked, so its cost follows the number
of distinct shapes and of admissions, and not the length of the queue.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain

from controller import Key
from reconcilers.admission.claims import Admit, Evict, PodDecision, Wait
from reconcilers.admission.gangs import Demand, Gang, PeerGroup
from reconcilers.admission.scheduler import gates
from reconcilers.admission.scheduler.admit import admission_of
from reconcilers.admission.scheduler.explain import Diagnosis, Explainer
from reconcilers.admission.scheduler.ordering import Ordering, PriorityOrdering
from reconcilers.admission.scheduler.placement import BestFit, PlacementPolicy
from reconcilers.admission.scheduler.planner import Assignment, Planner
from reconcilers.admission.scheduler.preemption import Preemption, PriorityPreemption
from reconcilers.admission.scheduler.reservation import Holds, Reservation
from reconcilers.admission.scheduler.snapshot import Snapshot
from reconcilers.admission.settings import AdmissionSettings
from reconcilers.admission.state import ClusterState, Pausable
from reconcilers.api.codes import RequeueReason


@dataclass(frozen=True)
class Policies:
    """The replaceable parts. Each is made anew for every cycle, so none can carry state over."""

    ordering: Callable[[ClusterState, float], Ordering] = PriorityOrdering
    placement: Callable[[ClusterState], PlacementPolicy] = BestFit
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
    pods: dict[Key, PodDecision] = field(default_factory=dict)
    preemptors: set[Key] = field(default_factory=set)
    deadline: float | None = None
    """When time alone will change the outcome."""


def schedule(state: ClusterState, policies: Policies, now: float) -> Pausable[Decisions]:
    """The state must not change until this has returned."""
    yield from state.refresh(now)
    deadlines = [gang.claim.not_before for gang in state.paused.values()]
    due = {key: at for key in state.unbound if (at := gates.patience_ends(state, key))}
    overdue = sorted(key for key, at in due.items() if at <= now)
    deadlines += (at for at in due.values() if at > now)
    if not (state.waiting or state.stuck or state.gated or overdue):
        return Decisions(deadline=min(deadlines, default=None))
    cycle = _Cycle(state, policies, now)
    yield from cycle.snapshot.load(cycle.ordering)
    yield from cycle.serve_admitted(overdue)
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
        self._job_of: dict[Gang, Gang] = {}  # for the gangs of one that stand for growth
        self._unchecked: set[Gang] = set()
        self._younger_peers: dict[Gang, Iterator[Gang]] = {}
        # In any order, only an eviction adds capacity. Until then a blocked shape stays blocked.
        self._blocked: dict[object, Diagnosis] = {}

    def serve_admitted(self, overdue: list[Key]) -> Pausable[None]:
        for key, decision in gates.answer_overdue(self.snapshot, overdue):
            if isinstance(decision, Evict):
                self._evict_blameless(key, decision)
            else:
                self.decisions.pods[key] = decision
        self._evict_stranded()
        for key, place in gates.open_gates(self.snapshot):
            self.decisions.pods[key] = place
            yield
        for (gang, _, _, at_gate), failure in self.snapshot.unplaced.items():
            if at_gate and gang not in self._state.leaving:
                self.decisions.pods.setdefault(at_gate, self._explainer.lacks_a_node(failure))
                yield

    def _evict_stranded(self) -> None:
        """Evict one at most, because its leaving may be all that the others need."""
        stranded = self.snapshot.stranded.keys() & self._state.stuck.keys()
        for gang in self.ordering.eviction_order(stranded) if not self.decisions.actions else ():
            due = self._state.stuck[gang] + self._state.settings.stranded_after
            if due <= self.snapshot.now:
                lack = self._explainer.lacks_a_node(self.snapshot.stranded[gang]).cause
                cause = f"the rest of the gang fits on no node: it {lack}"
                self._evict_blameless(gang.claim.id, gates.eviction_of(gang, cause))
                return
            self.snapshot.deadlines.append(due)

    def _evict_blameless(self, id: Key, eviction: Evict) -> None:
        self.decisions.actions[id] = eviction
        self._preemption = None  # its leaving may make any victim needless

    def order_waiting(self) -> Pausable[None]:
        for peers in self._state.waiting.values():
            self._push_next(iter(peers))
            yield
        for job in self._state.outstanding if self._state.settings.pins_pods else ():
            for gang in () if job in self._state.leaving else gates.growth_of(job, self._state):
                self._job_of[gang] = job
                self._push_next(iter([gang]))
                yield

    def serve(self, gang: Gang) -> Pausable[None]:
        """Admit the gang, or reserve for it, or preempt for it, or else let it wait."""
        claim, snapshot, demand = gang.claim, self.snapshot, gang.demand()
        under_quota = claim.id.namespace if claim.id.namespace in self._state.quotas else ""
        case = gang.shape, claim.topology, under_quota
        if (diagnosis := self._blocked.get(case)) is None:
            yield from snapshot.planner.prepare(chain(demand.unbound, *demand.later))
            plan = snapshot.plan(gang, demand, snapshot.free)
            if isinstance(plan, Assignment):
                return self._admit(gang, plan)
            yield
            why = self._reservation.explain(gang, demand, plan)
            diagnosis = self._explainer.diagnose(demand, why)
            if self._reserve(gang, demand, diagnosis.wait):
                return None
            self._blocked[case] = diagnosis
        has_victims = yield from self._preempt(gang, demand)
        if has_victims and gang in self._unchecked:
            self.decisions.group_waits[gang.group] = diagnosis.wait
            return self._tell(gang, replace(diagnosis.wait, awaits_check=True))
        if has_victims and self._reserve(gang, demand, replace(diagnosis.wait, has_preempted=True)):
            return None
        holding = self._reservation.hold(gang, diagnosis)
        if gang not in self._job_of:
            self.decisions.group_waits[gang.group] = diagnosis.wait
        if holding or gang in self._job_of:
            self._tell(gang, holding or diagnosis.wait)

    def _admit(self, gang: Gang, plan: Assignment) -> None:
        self.snapshot.take(plan.cost)
        if job := self._job_of.get(gang):
            ((pod, (node,)),) = plan.nodes.items()
            self.decisions.pods[gang.claim.id] = gates.place_of(job, pod, node)
        else:
            self.decisions.actions[gang.claim.id] = admission_of(gang, plan, self._state)
        self._served(gang, plan)

    def _reserve(self, gang: Gang, demand: Demand, wait: Wait) -> bool:
        if plan := self._reservation.reserve(gang, demand):
            self._tell(gang, replace(wait, has_reservation=True))
            self._served(gang, plan)
        return plan is not None

    def _tell(self, gang: Gang, wait: Wait) -> None:
        if gang in self._job_of:
            self.decisions.pods[gang.claim.id] = wait
        else:
            self.decisions.waits[gang.claim.id] = wait

    def _preempt(self, gang: Gang, demand: Demand) -> Pausable[bool]:
        if not self._preemption or not gang.claim.may_preempt:
            return False
        victims = yield from self._preemption.victims(gang, demand)
        if victims and gang not in self._job_of and self.snapshot.now >= gang.claim.checked_until:
            self._unchecked.add(gang)
            self._preemption = None  # a later gang must not take its victims meanwhile
            return True
        for victim in victims:
            cause = f"preempted by {gang.claim.title}, of priority {gang.priority}"
            self.decisions.actions[victim.claim.id] = Evict(RequeueReason.PREEMPTED, cause)
            self.snapshot.expect(self.snapshot.held_by(victim))
            self._blocked.clear()
            yield
        if victims and gang not in self._job_of:
            self.decisions.preemptors.add(gang.claim.id)
        return bool(victims)

    def _served(self, gang: Gang, plan: Assignment) -> None:
        self.ordering.charge(gang, plan.cost)
        self._push_next(self._younger_peers.pop(gang))

    def _push_next(self, peers: Iterator[Gang]) -> None:
        if gang := next(peers, None):
            self._younger_peers[gang] = peers
            self.ordering.push(gang)
