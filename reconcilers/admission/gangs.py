"""A claim together with its pods, and what it still needs beyond them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from math import inf
from operator import attrgetter
from typing import NamedTuple

from controller import Key
from reconcilers.admission.claims import MOST_PINS, Admit, Claim, Evict, Extension, Stage
from reconcilers.admission.shapes import (
    Control,
    PodInfo,
    PodSetInfo,
    Requests,
    Shape,
    TopologyLabels,
)
from reconcilers.admission.usage import AtGate, PodUsage
from reconcilers.api.job import Placement
from reconcilers.resources import Amounts, add, gpus_in, larger

# A pod that finds no node later than this is no longer part of a start. Requeuing its gang would
# throw away real work, so the owner's health check decides that.
_START_S = 300.0
_NO_PLACEMENT = Placement()


class Demand(NamedTuple):
    """The capacity to find for a whole gang, or for the part of one that is still to come."""

    unbound: dict[PodInfo, int]
    uncreated: dict[PodInfo, int]
    extra: Amounts
    """What the job declares beyond its pods. It is not tied to a node."""
    extra_charge: Amounts
    topology: TopologyLabels = TopologyLabels()
    avoided: frozenset[str] = frozenset()
    """Nodes to use only if there is no other way."""
    later: tuple[dict[PodInfo, int], ...] = ()
    """The stages that follow. Each can use what the one before has had."""
    later_extra: Requests = ()
    """What the largest of those needs beyond the stage that is due."""


class PeerGroup(NamedTuple):
    """Waiting gangs that are alike in all but age. If one cannot start, no later one can."""

    namespace: str
    priority: int
    may_preempt: bool
    shape: Shape
    topology: TopologyLabels
    time_limit: float
    has_preempted: bool
    holding_since: float | None


class GatedPod(NamedTuple):
    key: Key
    gate: AtGate
    planned: str = ""
    """Its node, unless it has to be given another."""


class Outstanding(NamedTuple):
    """What an admitted gang is owed beyond the nodes that its pods have."""

    demand: Demand
    """For the pods that are not at the gate."""
    planned: dict[PodInfo, Counter[str]]
    """The nodes that its admission has for those."""
    gated: list[GatedPod]
    growth: list[GatedPod]
    """Pods beyond what was admitted."""
    planned_later: list[dict[PodInfo, Counter[str]]]

    @property
    def is_anything(self) -> bool:
        unbound, uncreated, extra, extra_charge, *_ = self.demand
        is_owed = any((unbound, uncreated, extra, extra_charge, self.demand.later))
        return is_owed or bool(self.gated or self.growth)


@dataclass(slots=True, eq=False)
class Gang:
    claim: Claim
    shape: Shape
    """The claim's, resolved."""
    priority: int
    """The claim's, capped by the settings."""
    pods: dict[Key, PodUsage]
    admitted_at: float
    age: tuple[float, str, Key]
    """It sorts the older gang first."""
    # The owner has not recorded these. If a crash loses a decision, it had no effect.
    admission: Admit | None = None
    eviction: Evict | None = None
    extension: Extension | None = None
    started: bool = False
    refused_nodes: frozenset[str] = frozenset()
    """Where the scheduler has refused a pinned pod of it, in this attempt or an earlier one."""
    replacements: int = 0
    """Of such pods, since the gang was last whole."""
    has_preempted: bool = False
    idle_since: float | None = None
    """Since when no pod of it has had a node."""
    unbound_since: float | None = None
    """Since when, by our own clock, some pod of it has awaited the scheduler."""

    @property
    def stage(self) -> Stage:
        return Stage.ADMITTED if self.admission else self.claim.stage

    @property
    def group(self) -> PeerGroup:
        claim = self.claim
        return PeerGroup(
            claim.id.namespace,
            self.priority,
            claim.may_preempt,
            self.shape,
            claim.topology,
            claim.time_limit,
            self.has_preempted,
            claim.holding_since,
        )

    @property
    def waits_since(self) -> float:
        return max(self.claim.since, self.claim.not_before)

    @property
    def ends_at(self) -> float:
        """At the latest, once it is admitted. It is `inf` without a time limit."""
        if self.admission and self.admission.time_limit:
            return self.admitted_at + self.admission.time_limit
        if self.extension and not self.extension.refusal:
            return self.claim.deadline + self.claim.extension
        return self.claim.deadline or inf

    def lapses_at(self, idle_timeout: float) -> float:
        """When it will have been idle for too long to be owed anything until a pod appears."""
        return self.idle_since + idle_timeout if idle_timeout and self.idle_since else inf

    @property
    def placement(self) -> Placement:
        return (self.admission or self.claim).placement or _NO_PLACEMENT

    def may_pin(self, pod: PodInfo, nodes: Iterable[str]) -> bool:
        """A pin that has failed is not repeated, and after a few the scheduler gets a free hand."""
        has_given_up = max(self.claim.strandings, self.replacements) >= MOST_PINS
        is_new = self.refused_nodes.isdisjoint(nodes)
        return pod.control is Control.PIN and is_new and not has_given_up

    def demand(self) -> Demand:
        """Of a gang that waits."""
        pods = _by_kind(pods for each in self.shape.sets for pods in each.pods)
        extra, charge = _beyond(self.shape.declared, self.shape.total()), self.shape.declared_charge
        demand = Demand(pods, pods, extra, dict(charge), self.claim.topology, self.refused_nodes)
        return _in_stages(demand, min(_stages(pods), default=None), ())

    def outstanding(self, in_order: Callable[[Iterable[str]], list[str]]) -> Outstanding:
        """Each pod set keeps capacity for every pod that it may still run at once.

        `in_order` sorts nodes so that neighbours are next to each other.
        """
        live = [pod for pod in self.pods.values() if pod.requests]
        unfilled, stage = self._unfilled([pod for pod in live if pod.node]), self._stage_due(live)
        at_gate: dict[int | None, list[GatedPod]] = defaultdict(list)
        for key, pod in sorted(each for each in self.pods.items() if each[1].gate):
            assert pod.gate
            own = self.set_of(pod)
            # A pod cannot take the place of one that was admitted with fewer GPUs.
            fits = own and gpus_in(pod.requests) <= gpus_in(own.pod.requests)
            at_gate[pod.pod_set if fits else None].append(GatedPod(key, pod.gate))
        planned: dict[PodInfo, Counter[str]] = {}
        gated: list[GatedPod] = []
        for number, each in enumerate(self.shape.sets if any(unfilled) or at_gate else ()):
            of_set = [pod for pod in live if pod.pod_set == number]
            # A controller may replace a pod before the old one has stopped.
            entitled = unfilled[number] + sum(pod.footprint.is_terminating for pod in of_set)
            waiting = sorted(at_gate.pop(number, ()), key=lambda pod: pod.gate.since)
            at_gate[None] += waiting[entitled:]
            plan = self._plan_of(number)
            slots = [node for node in in_order(plan) for _ in range(min(plan[node], each.size))]
            free = Counter(slots) - Counter(pod.node for pod in of_set)
            gated += _match(waiting[:entitled], slots, free)
            unfilled[number] = max(unfilled[number] - len(waiting), 0)
            if kept := list(free.elements())[: unfilled[number]]:
                planned.setdefault(each.pod, Counter()).update(kept)
        for number, count in self._opened_without_a_node(live).items():
            unfilled[number] = max(unfilled[number], count)
        growth = [pod for pods in at_gate.values() for pod in pods]
        staged = [pod for pod in live if self._stage_of(pod) is not None]
        demand = _in_stages(self._demand_beyond(live, unfilled), stage, staged)
        later = [{pod: planned.pop(pod) for pod in pods if pod in planned} for pods in demand.later]
        planned = {pod: nodes for pod, nodes in planned.items() if pod in demand.unbound}
        return Outstanding(demand, planned, gated, growth, later)

    def uncreated_sets(self) -> set[int]:
        live = [pod for pod in self.pods.values() if pod.requests]
        stage, sets = self._stage_due(live), self.shape.sets
        counts = enumerate(self._unfilled(live))
        return {
            number for number, count in counts if count and sets[number].pod.stage in (None, stage)
        }

    def set_of(self, pod: PodUsage) -> PodSetInfo | None:
        sets, number = self.shape.sets, pod.pod_set
        return sets[number] if number is not None and number < len(sets) else None

    def staged_pods(self) -> list[PodUsage]:
        return [pod for pod in self.pods.values() if pod.node and self._stage_of(pod) is not None]

    def stuck_since(self) -> float | None:
        """Since when a pod of a gang that is only just starting has been without a node."""
        pods = self.pods.values()
        at_gate = [pod.gate.since for pod in pods if pod.gate]
        unbound = (pod.unbound for pod in pods if pod.unbound and not pod.node)
        refused = [each.since for each in unbound if each.refusal is not None]
        since = min(at_gate + refused, default=None)
        return since if since and self.was_starting_at(since) else None

    def was_starting_at(self, time: float) -> bool:
        """Whether it had done no work yet, as far as is known."""
        claim, pods = self.claim, self.pods.values()
        if claim.started or self.started or claim.ended or any(pod.succeeded for pod in pods):
            return False
        return time < claim.since + _START_S

    def _opened_without_a_node(self, live: list[PodUsage]) -> Counter[int]:
        """By set, the pods that we have let through their gate to a node of the scheduler's choice.

        Each counts until it is bound, even beyond what was admitted.
        """
        opened = (pod for pod in live if pod.queued and not (pod.gate or pod.node))
        return Counter(pod.pod_set or 0 for pod in opened if self.set_of(pod))

    def _stage_of(self, pod: PodUsage) -> int | None:
        return each.pod.stage if (each := self.set_of(pod)) else None

    def _stage_due(self, live: list[PodUsage]) -> int | None:
        """The latest that has a pod, or else the first that has pods to run."""
        if all(each.pod.stage is None for each in self.shape.sets):
            return None
        if running := {self._stage_of(pod) for pod in live} - {None}:
            return max(stage or 0 for stage in running)
        counts = zip(self.shape.sets, self._unfilled(live), strict=True)
        return min(_stages(each.pod for each, count in counts if count), default=None)

    def _plan_of(self, number: int) -> Mapping[str, int]:
        sets = self.placement.pod_sets
        return (sets[number].nodes if number < len(sets) else None) or {}

    def _demand_beyond(self, live: list[PodUsage], unfilled: list[int]) -> Demand:
        shape, used, charged = self.shape, dict[str, int](), dict[str, int]()
        kinds = [each.pod for each in shape.sets]
        for pod in live if shape.declared else ():
            add(used, dict(pod.requests), bool(pod.node))
            add(charged, dict(pod.charge))
        return Demand(
            _by_kind(zip(kinds, unfilled, strict=True)),
            _by_kind(zip(kinds, self._unfilled(live), strict=True)),
            _beyond(shape.declared, larger(shape.total(), used)) if shape.declared else {},
            _beyond(shape.declared_charge, charged),
        )

    def _unfilled(self, present: list[PodUsage]) -> list[int]:
        """For each pod set, how many more pods it may run."""
        if self.stage is not Stage.ADMITTED:
            return [0] * len(self.shape.sets)
        # MCAD's pods do not name their set, so those are counted by size, and fill any set of it.
        there: dict[int | Requests, int] = defaultdict(int)
        done: dict[int | None, int] = defaultdict(int)
        for pod in present:
            there[pod.requests if pod.pod_set is None else pod.pod_set] += 1
        for pod in self.pods.values():
            done[pod.pod_set] += pod.succeeded
        counts = []
        for number, (info, size, completions, *_) in enumerate(self.shape.sets):
            due = 0 if number in self.claim.ended else min(size, completions - done[number])
            due = min(due, *self.claim.at_most[number : number + 1], size)
            unfilled = max(due - there[number], 0)
            filled = min(unfilled, there[info.requests])
            there[info.requests] -= filled
            counts.append(unfilled - filled)
        return counts


def _stages(pods: Iterable[PodInfo]) -> set[int]:
    return {pod.stage for pod in pods if pod.stage is not None}


def _in_stages(demand: Demand, due: int | None, live: Sequence[PodUsage]) -> Demand:
    """Keep the stage that is due, and set the later ones apart. `live` are that stage's pods."""
    if due is None:
        return demand

    def of(pods: dict[PodInfo, int], *stages: int | None) -> dict[PodInfo, int]:
        return {pod: count for pod, count in pods.items() if pod.stage in stages}

    def peak_beyond_due(amounts: Callable[[PodInfo | PodUsage], Requests]) -> Amounts:
        def total(pods: Iterable[tuple[PodInfo | PodUsage, int]]) -> Amounts:
            summed = Amounts()
            for pod, count in pods:
                add(summed, dict(amounts(pod)), count)
            return summed

        held = total([*((pod, 1) for pod in live), *of(demand.uncreated, due).items()])
        peak = reduce(larger, (total(pods.items()) for pods in later), Amounts())
        return _beyond(tuple(peak.items()), held)

    later = tuple(of(demand.unbound, n) for n in sorted(_stages(demand.unbound)) if n > due)
    return demand._replace(
        unbound=of(demand.unbound, None, due),
        uncreated=of(demand.uncreated, None, due),
        extra_charge=add(peak_beyond_due(attrgetter("charge")), demand.extra_charge),
        later=later,
        later_extra=tuple(peak_beyond_due(attrgetter("requests")).items()),
    )


def _by_kind(counts: Iterable[tuple[PodInfo, int]]) -> dict[PodInfo, int]:
    pods: dict[PodInfo, int] = {}
    for pod, count in counts:
        if count > 0:
            pods[pod] = pods.get(pod, 0) + count
    return pods


def _match(pods: list[GatedPod], slots: list[str], free: Counter[str]) -> list[GatedPod]:
    """Give each pod the slot of its rank, so that neighbouring ranks are neighbours, or else any.

    The slots that are given out leave `free`.
    """
    nodes: dict[Key, str] = {}
    for key, gate, _ in pods:
        if gate.rank and slots:
            index, group, groups = gate.rank
            node = slots[(group * (len(slots) // groups) + index) % len(slots)]
            if free[node] > 0:
                nodes[key], free[node] = node, free[node] - 1
    unranked = (pod.key for pod in pods if pod.key not in nodes)
    others = dict(zip(unranked, free.elements(), strict=False))
    free.subtract(others.values())
    nodes |= others
    return [pod._replace(planned=nodes.get(pod.key, "")) for pod in pods]


def _beyond(wanted: Requests, covered: Amounts) -> Amounts:
    return {name: n - covered.get(name, 0) for name, n in wanted if n > covered.get(name, 0)}
