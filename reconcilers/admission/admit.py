"""One pass of admission: a pure function of the ledger and the time, in steps that can be paused.

It visits each line of alike gangs only until one of them is blocked, so its cost follows the number
of distinct shapes and of admissions, and not the length of the queue.
"""

import heapq
from dataclasses import dataclass, field, replace
from functools import cached_property

from controller import Key
from reconcilers.admission.claims import Admit, Claim, Evict, Wait
from reconcilers.admission.explain import RESOURCES, Prospect, explain, explain_quota, scarce
from reconcilers.admission.gangs import Demand, Gang, Rank, demand_of
from reconcilers.admission.holds import Holds
from reconcilers.admission.ledger import Ledger, Line
from reconcilers.admission.nodes import HOSTNAME
from reconcilers.admission.planner import NoNode, OverQuota, OverTotal, Plan, Planner, Shortfall
from reconcilers.admission.preemption import Preemption
from reconcilers.admission.promises import Outlook
from reconcilers.admission.room import Room
from reconcilers.admission.shapes import PODS, Shape
from reconcilers.admission.steps import Steps
from reconcilers.api.codes import RequeueReason


@dataclass
class Decisions:
    admitted: dict[Key, Admit] = field(default_factory=dict)
    evicted: dict[Key, Evict] = field(default_factory=dict)
    waits: dict[Key, Wait] = field(default_factory=dict)
    """For the few gangs whose case differs from that of their line."""
    lines: dict[Line, Wait] = field(default_factory=dict)
    deadline: float | None = None
    """When time alone will change the outcome."""

    def binding(self) -> list[tuple[Key, Admit | Evict]]:
        """Those that the ledger must hold to."""
        return [*self.admitted.items(), *self.evicted.items()]


@dataclass(frozen=True)
class _Blocked:
    """A shape that does not fit, now or soon. Within a pass, only a preemption can alter that."""

    demand: Demand
    wait: Wait
    starving: tuple[NoNode | OverTotal, set[str]] | None = None
    """What it lacks, if it is worth holding that back from others."""


def admit(ledger: Ledger, now: float) -> Steps[Decisions]:
    """The ledger must not change until this has returned."""
    ledger.tidy()
    deadlines = []
    for id in list(ledger.paused):
        if (not_before := _claim(ledger.paused[id]).not_before) <= now:
            ledger.line_up(id)
        else:
            deadlines.append(not_before)
        yield
    for id in ledger.stale():
        ledger.recount(id)
        yield
    decisions = Decisions()
    if ledger.needs_a_pass:
        deadlines += yield from _Pass(ledger, now, decisions).run()
    decisions.deadline = min(deadlines, default=None)
    return decisions


class _Pass:
    def __init__(self, ledger: Ledger, now: float, decisions: Decisions) -> None:
        self._ledger = ledger
        self._now = now
        self._decisions = decisions
        self._planner = Planner(ledger)
        self._outlook = Outlook(self._planner)
        self._holds = Holds(self._planner, now)
        self._preemption = Preemption(self._planner, self._outlook)
        self._reserved_for: Claim | None = None
        self._blocked: dict[tuple[Shape, str], _Blocked] = {}

    def run(self) -> Steps[list[float]]:
        """Returns the deadlines."""
        heads: list[tuple[Rank, int, Line, list[Gang]]] = []
        for line, gangs in self._ledger.lines.items():
            heapq.heappush(heads, (gangs[0].rank, 0, line, gangs))
            yield
        yield from self._outlook.survey({line.namespace for line in self._ledger.lines}, self._now)
        if self._outlook.contested:
            self._holds.closed[PODS] = set(self._outlook.contested)
        deadlines = self._send_back_a_stranded_gang()
        while heads:
            _, position, line, gangs = heapq.heappop(heads)
            served = yield from self._consider(_claim(gangs[position]), line)
            if served and position + 1 < len(gangs):
                heapq.heappush(heads, (gangs[position + 1].rank, position + 1, line, gangs))
            yield
        return deadlines + self._holds.deadlines + self._outlook.deadlines

    def _consider(self, claim: Claim, line: Line) -> Steps[bool]:
        """Returns whether the gang got room, now or soon, so that the next in its line may try."""
        outlook, closed, namespace = self._outlook, self._holds.closed, line.namespace
        case = line.shape, namespace if namespace in self._ledger.quotas else ""
        blocked = self._blocked.get(case)
        if blocked is None:
            demand = demand_of(line.shape)
            yield from self._planner.prepare(demand)
            plan = self._planner.plan(demand, namespace, outlook.now, closed)
            if isinstance(plan, Plan):
                outlook.take(plan.cost)
                self._decisions.admitted[claim.id] = self._admission(line.shape, plan)
                return True
            yield
            blocked = self._diagnose(demand, namespace, plan)
            if outlook.expects_room and self._reserve(claim, blocked):
                return True
            self._blocked[case] = blocked
        preempted = yield from self._preempt(claim, line, blocked.demand)
        if preempted and self._reserve(claim, blocked):
            return True
        self._decisions.lines[line] = wait = blocked.wait
        if blocked.starving and (since := self._holds.offer(claim, *blocked.starving)):
            cause = f"{wait.cause}, and now holds back later jobs that want the same"
            self._decisions.waits[claim.id] = replace(wait, cause=cause, holding_since=since)
        return False

    def _reserve(self, claim: Claim, blocked: _Blocked) -> bool:
        """Room that is being freed goes to the first gang that it lets in."""
        outlook = self._outlook
        plan = self._planner.plan(
            blocked.demand, claim.id.namespace, outlook.soon, self._holds.closed
        )
        if isinstance(plan, Plan):
            outlook.reserve(plan.cost)
            self._reserved_for = self._reserved_for or claim
            self._decisions.waits[claim.id] = replace(blocked.wait, expects_room=True)
        return isinstance(plan, Plan)

    def _preempt(self, claim: Claim, line: Line, demand: Demand) -> Steps[bool]:
        # A stranded gang's leaving may make any victim needless, and the next pass will know.
        if not line.may_preempt or any(
            e.reason is RequeueReason.STRANDED for e in self._decisions.evicted.values()
        ):
            return False
        victims = yield from self._preemption.victims(
            demand, line.namespace, line.priority, self._holds.closed
        )
        for gang in victims:
            cause = f"preempted by {claim.title}, of priority {line.priority}"
            self._decisions.evicted[_claim(gang).id] = Evict(RequeueReason.PREEMPTED, cause)
            self._blocked.clear()
        return bool(victims)

    def _diagnose(self, demand: Demand, namespace: str, shortfall: Shortfall) -> _Blocked:
        planner, room, prospect = self._planner, self._outlook.now, Prospect.ROOM
        if self._holds.closed:
            unheld = planner.plan(demand, namespace, room)
            if isinstance(unheld, Plan):
                return _Blocked(demand, self._held_back(unheld))
            shortfall = unheld
        if isinstance(shortfall, OverQuota):
            return _Blocked(demand, explain_quota(shortfall))
        ahead, unreserved = self._reserved_for, self._outlook.unreserved
        if ahead and unreserved and isinstance(planner.plan(demand, namespace, unreserved), Plan):
            cause = "the free room is kept for an earlier job, which waits for pods to stop"
            return _Blocked(demand, Wait(RESOURCES, cause, f"that is {ahead.title}"))
        for best, gloom in self._best_cases:
            verdict = planner.plan(demand, None, best)
            if isinstance(verdict, Plan | OverQuota):
                break
            shortfall, room, prospect = verdict, best, gloom
        short = scarce(planner, shortfall, room)
        wait = explain(planner, shortfall, short, prospect)
        return _Blocked(demand, wait, (shortfall, short) if prospect is Prospect.ROOM else None)

    def _held_back(self, plan: Plan) -> Wait:
        if hold := self._holds.against(plan):
            cause = f"held back for {hold.claim.title}, which has waited long for {hold.resource}"
            return Wait(RESOURCES, cause, "the hold ends when that job starts, or when it lapses")
        cause = "the free room is promised to admitted jobs"
        return Wait(RESOURCES, cause, "their pods are not scheduled yet")

    @cached_property
    def _best_cases(self) -> list[tuple[Room, Prospect]]:
        """Ever emptier clusters, and what it means not to fit into each."""
        allocatable = self._ledger.allocatable
        eventually = allocatable.less(self._ledger.lasting)
        for id, plan in self._outlook.promised.items():
            if _claim(self._ledger.gangs[id]).endless:
                eventually.add(plan.cost, -1)
        return [
            (eventually, Prospect.ONLY_IF_SOMETHING_IS_DELETED),
            (allocatable.less(Room()), Prospect.NOTHING),
        ]

    def _admission(self, shape: Shape, plan: Plan) -> Admit:
        nodes = self._ledger.nodes
        hosts = {
            pod: tuple(sorted(nodes[name].labels.get(HOSTNAME, name) for name in spread))
            for pod, spread in plan.nodes.items()
        }
        return Admit(tuple(hosts.get(pods.pod, ()) for pods in shape.sets))

    def _send_back_a_stranded_gang(self) -> list[float]:
        """The last in rank, and only that one: its leaving may be all that the others need."""
        deadlines = []
        gangs = (self._ledger.gangs[id] for id in self._outlook.homeless)
        for gang in sorted(gangs, key=lambda gang: gang.rank, reverse=True):
            if (since := gang.stuck_since()) is None:
                continue
            if self._now < (due := since + self._ledger.settings.stranded_after):
                deadlines.append(due)
                continue
            cause = "the scheduler placed pods so that no node has room for the rest of the gang"
            self._decisions.evicted[_claim(gang).id] = Evict(RequeueReason.STRANDED, cause)
            break
        return deadlines


def _claim(gang: Gang) -> Claim:
    assert gang.claim
    return gang.claim
