"""One scheduling cycle: a pure function of the cluster's state and the time.

It tries each group of alike gangs only until one of them is blocked, so its cost follows the number
of distinct shapes and of admissions, and not the length of the queue.
"""

import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field, replace
from itertools import chain

from controller import Key
from reconcilers.admission.claims import Admit, Evict, Extension, PodDecision, Wait
from reconcilers.admission.gangs import Demand, Gang, PeerGroup
from reconcilers.admission.queue_use import use_by_queue
from reconcilers.admission.scheduler import gates
from reconcilers.admission.scheduler.admit import admission_of
from reconcilers.admission.scheduler.explain import Diagnosis, Explainer, lacks_resources
from reconcilers.admission.scheduler.guarantees import within_guarantee
from reconcilers.admission.scheduler.ordering import FairOrdering, Ordering, PriorityOrdering
from reconcilers.admission.scheduler.placement import BestFit, PlacementPolicy
from reconcilers.admission.scheduler.planner import NOTHING_BARRED, Assignment, NoNode, Planner
from reconcilers.admission.scheduler.preemption import Preemption, PriorityPreemption
from reconcilers.admission.scheduler.reclaim import Reclaim
from reconcilers.admission.scheduler.reservation import Backfill, Reservation
from reconcilers.admission.scheduler.snapshot import Snapshot
from reconcilers.admission.settings import AdmissionSettings
from reconcilers.admission.state import ClusterState, Pausable
from reconcilers.api.codes import RequeueReason, WaitReason
from reconcilers.resources import Amounts, is_device

_MOST_PENDING = 100  # of one job's gangs, where an autoscaler has yet to add their nodes


@dataclass(frozen=True)
class Policies:
    """The replaceable parts. Each is made anew for every cycle, so none can carry state over."""

    ordering: Callable[[ClusterState, float], Ordering] = FairOrdering
    placement: Callable[[ClusterState], PlacementPolicy] = BestFit
    preemption: Callable[[Snapshot, Ordering], Preemption] | None = PriorityPreemption
    reclaim: Callable[[Snapshot, Ordering], Preemption] | None = Reclaim
    reservation: Callable[[Snapshot], Reservation] = Backfill


def policies_for(settings: AdmissionSettings) -> Policies:
    policies = Policies() if settings.is_fair else Policies(PriorityOrdering, reclaim=None)
    evicts = settings.preemption != "never"
    return policies if evicts else replace(policies, preemption=None, reclaim=None)


@dataclass
class Decisions:
    actions: dict[Key, Admit | Evict | Extension] = field(default_factory=dict)
    group_waits: dict[PeerGroup, Wait] = field(default_factory=dict)
    waits: dict[Key, Wait] = field(default_factory=dict)
    """For the few gangs whose case differs from that of their group."""
    pods: dict[Key, PodDecision] = field(default_factory=dict)
    preemptors: set[Key] = field(default_factory=set)
    reclaims: Counter[str] = field(default_factory=Counter)
    """By the victims' queue."""
    unmet: set[str] = field(default_factory=set)
    """The queues with a gang that fits within their guarantee, and has to wait for capacity."""
    scattered: Amounts = field(default_factory=dict)
    """The devices that are free on nodes with too few of them for any pod that waits."""
    reserved_nodes: dict[Gang, Set[str]] = field(default_factory=dict)
    deadline: float | None = None
    """When time alone will change the outcome."""


def schedule(state: ClusterState, policies: Policies, now: float) -> Pausable[Decisions]:
    """The state must not change until this has returned."""
    yield from state.refresh(now)
    deadlines = [gang.claim.not_before for gang in state.paused.values()]
    due = {key: at for key in state.unbound if (at := gates.patience_ends(state, key))}
    overdue = sorted(key for key, at in due.items() if at <= now)
    deadlines += (at for at in due.values() if at > now)
    if not (state.waiting or state.stuck or state.gated or state.extending or overdue):
        return Decisions(deadline=min(deadlines, default=None))
    state.queue_use = yield from use_by_queue(state, now)
    cycle = _Cycle(state, policies, now)
    yield from cycle.snapshot.load(cycle.ordering)
    yield from cycle.serve_admitted(overdue)
    yield from cycle.order_waiting()
    while gang := cycle.ordering.pop():
        yield from cycle.serve(gang)
        yield
    yield from cycle.answer_extensions()
    cycle.count_scattered()
    cycle.decisions.reserved_nodes = cycle.reservation.reserved_nodes()
    cycle.decisions.deadline = min(deadlines + cycle.snapshot.deadlines, default=None)
    return cycle.decisions


class _Cycle:
    def __init__(self, state: ClusterState, policies: Policies, now: float) -> None:
        self.decisions = Decisions()
        self.snapshot = snapshot = Snapshot(Planner(state, policies.placement(state)), now)
        self.ordering = policies.ordering(state, now)
        # A team takes back what is its own before it evicts its own jobs.
        rules = {
            RequeueReason.RECLAIMED: policies.reclaim,
            RequeueReason.PREEMPTED: policies.preemption,
        }
        self._evictors = {why: rule(snapshot, self.ordering) for why, rule in rules.items() if rule}
        self.reservation = policies.reservation(snapshot)
        # A reference cycle would keep the snapshot and its gangs, once the collector froze them.
        reservation = weakref.proxy(self.reservation)
        snapshot.barred = lambda gang: reservation.barred(gang)
        self._explainer = Explainer(snapshot)
        self._state = state
        self._job_of: dict[Gang, Gang] = {}  # for the gangs of one that stand for growth
        self._unchecked: set[Gang] = set()
        self._younger_peers: dict[Gang, Iterator[Gang]] = {}
        # In any order, only an eviction adds capacity. Until then a blocked shape stays blocked.
        self._blocked: dict[object, Diagnosis] = {}
        self._pending = Counter[str]()  # by job: its admitted gangs that await a node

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
        self._evictors = {}  # its leaving may make any victim needless

    def order_waiting(self) -> Pausable[None]:
        yield from self.reservation.renew()
        if self._state.settings.fit == "off":
            owed = self._state.outstanding.items()
            self._pending.update(gang.claim.uid for gang, each in owed if each.demand.unbound)
        for peers in self._state.waiting.values():
            self._push_next(iter(peers))
            yield
        for job in self._state.outstanding:
            for gang in () if job in self._state.leaving else gates.growth_of(job, self._state):
                self._job_of[gang] = job
                self._push_next(iter([gang]))
                yield

    def serve(self, gang: Gang) -> Pausable[None]:
        """Admit the gang, or reserve for it, or preempt for it, or else let it wait."""
        if refusal := self._refusal(gang):
            return self._leave_waiting(gang, refusal)
        snapshot, demand, case = self.snapshot, gang.demand(), self._case(gang)
        if (diagnosis := self._blocked.get(case)) is None:
            yield from snapshot.planner.prepare(chain(demand.unbound, *demand.later))
            plan = snapshot.plan(gang, demand, snapshot.free)
            if isinstance(plan, Assignment):
                return self._admit(gang, plan)
            yield
            why = self.reservation.explain(gang, demand, plan)
            diagnosis = self._explainer.diagnose(demand, why)
            if self._reserve(gang, demand, diagnosis.wait):
                return None
            self._blocked[case] = diagnosis
        has_victims = yield from self._evict_for(gang, demand)
        if has_victims and gang in self._unchecked:
            self.reservation.reserve(gang, demand)  # A later gang would only start to be evicted.
            self.decisions.group_waits[gang.group] = diagnosis.wait
            return self._tell(gang, replace(diagnosis.wait, awaits_check=True))
        if has_victims and self._reserve(gang, demand, replace(diagnosis.wait, has_preempted=True)):
            return None
        lacks_capacity = diagnosis.wait.reason is WaitReason.INSUFFICIENT_RESOURCES
        is_owed = lacks_capacity and not diagnosis.wait.is_hopeless and self._state.settings.is_fair
        if is_owed and within_guarantee(snapshot, gang):
            self.decisions.unmet.add(self._state.queue_of(gang).name)
            cause = f"{diagnosis.wait.cause}, and no borrower can be evicted for its guarantee yet"
            diagnosis = diagnosis._replace(wait=replace(diagnosis.wait, cause=cause))
        self._leave_waiting(gang, diagnosis.wait)
        if holding := (yield from self.reservation.hold(gang, demand, diagnosis)):
            self._tell(gang, holding)

    def answer_extensions(self) -> Pausable[None]:
        """This comes last, when all reservations are known."""
        for gang in self._state.extending:
            claim, queue = gang.claim, self._state.queue_of(gang)
            until = claim.deadline + claim.extension
            refusal = queue.why_too_long(claim.time_limit)
            refusal = refusal or self.reservation.why_not_until(gang, until)
            if (answer := Extension(claim.time_limit, refusal)) != gang.extension:
                self.decisions.actions.setdefault(claim.id, answer)
            yield

    def count_scattered(self) -> None:
        smallest: Amounts = {}
        for _, shortfall in self._blocked.values():
            for name, amount in shortfall.pod.requests if isinstance(shortfall, NoNode) else ():
                smallest[name] = min(amount, smallest.get(name, amount))
        for name in filter(is_device, smallest):
            free = self.snapshot.free.nodes.get(name, {}).values()
            self.decisions.scattered[name] = sum(n for n in free if 0 < n < smallest[name])

    def _refusal(self, gang: Gang) -> Wait | None:
        """Why it is not tried at all."""
        if gang in self._job_of:
            return None
        if self._pending[gang.claim.uid] >= _MOST_PENDING:
            cause = f"{_MOST_PENDING} of its pods are waiting for nodes already"
            return lacks_resources(cause, "more follow as the autoscaler adds nodes")
        return self._state.queue_of(gang).refusal(gang.claim.time_limit)

    def _case(self, gang: Gang) -> object:
        """Gangs of one case fit, or fail to, alike."""
        namespace = gang.claim.id.namespace
        has_quotas = namespace in self._state.quotas or self._state.queue_of(gang).quotas
        barred = self.snapshot.barred(gang)
        is_alone = has_quotas or barred is not NOTHING_BARRED  # whose message names no stranger
        return gang.shape, gang.claim.topology, barred, namespace if is_alone else ""

    def _leave_waiting(self, gang: Gang, wait: Wait) -> None:
        if gang in self._job_of:
            self._tell(gang, wait)
        elif self._pending[gang.claim.uid] < _MOST_PENDING:
            self.decisions.group_waits[gang.group] = wait
        else:  # its peers may be of other jobs
            self.decisions.group_waits.setdefault(gang.group, wait)
            self._push_next(
                p for p in self._younger_peers.pop(gang) if p.claim.uid != gang.claim.uid
            )

    def _admit(self, gang: Gang, plan: Assignment) -> None:
        self.snapshot.take(plan.cost)
        if self._state.settings.fit == "off":
            self._pending[gang.claim.uid] += 1
        if job := self._job_of.get(gang):
            pod = gang.shape.sets[0].pod
            node = next(iter(plan.nodes.get(pod, ())), "")
            self.decisions.pods[gang.claim.id] = gates.place_of(self._state, job, pod, node)
        else:
            self.decisions.actions[gang.claim.id] = admission_of(gang, plan, self._state)
        self._served(gang, plan)

    def _reserve(self, gang: Gang, demand: Demand, wait: Wait) -> bool:
        if plan := self.reservation.reserve(gang, demand):
            self._tell(gang, replace(wait, has_reservation=True))
            self._served(gang, plan)
        return plan is not None

    def _tell(self, gang: Gang, wait: Wait) -> None:
        if gang in self._job_of:
            self.decisions.pods[gang.claim.id] = wait
        else:
            self.decisions.waits[gang.claim.id] = wait

    def _evict_for(self, gang: Gang, demand: Demand) -> Pausable[bool]:
        for reason, rule in self._evictors.items() if gang.claim.may_preempt else ():
            if not (victims := (yield from rule.victims(gang, demand))):
                continue
            is_growth = gang in self._job_of
            if not is_growth and self.snapshot.now >= gang.claim.checked_until:
                self._unchecked.add(gang)
                self._evictors = {}  # a later gang must not take its victims meanwhile
                for victim in victims:
                    self.snapshot.expect(self.snapshot.held_by(victim))
                    yield
                return True
            for victim in victims:
                self._evict(victim, reason, gang)
                yield
            if not is_growth:
                self.decisions.preemptors.add(gang.claim.id)
            return True
        return False

    def _evict(self, victim: Gang, reason: RequeueReason, gang: Gang) -> None:
        if reason is RequeueReason.RECLAIMED:
            cause = "reclaimed: it had borrowed capacity that is guaranteed to another queue"
            self.decisions.reclaims[self._state.queue_of(victim).name] += 1
        else:
            cause = f"preempted by {gang.claim.title}, of priority {gang.priority}"
        self.decisions.actions[victim.claim.id] = Evict(reason, cause)
        self.snapshot.evicted.add(victim)
        self.snapshot.expect(self.snapshot.held_by(victim))
        self._blocked.clear()

    def _served(self, gang: Gang, plan: Assignment) -> None:
        self.ordering.charge(gang, plan.cost)
        self.reservation.release(gang)
        self._push_next(self._younger_peers.pop(gang))

    def _push_next(self, peers: Iterator[Gang]) -> None:
        if gang := next(peers, None):
            self._younger_peers[gang] = peers
            self.ordering.push(gang)
