"""The order in which the waiting jobs would start, and when. No decision depends on this."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import chain, count
from math import inf
from typing import NamedTuple

from controller import Key
from reconcilers.admission.capacity import Capacity
from reconcilers.admission.gangs import Gang
from reconcilers.admission.queue import AdmissionQueue
from reconcilers.admission.scheduler.ordering import Ordering
from reconcilers.admission.scheduler.planner import NOTHING_BARRED, Assignment, Planner
from reconcilers.admission.scheduler.snapshot import Snapshot
from reconcilers.admission.state import Pausable
from reconcilers.resources import scarcest

GANGS_ESTIMATED = 1000
_MOST_PLANS = 20_000


class Standing(NamedTuple):
    """Of a job that waits."""

    gang: Gang
    position: int
    ahead_in_queue: int
    behind: Gang | None
    """The nearest job ahead of it in its namespace."""


class Lineup(NamedTuple):
    jobs: dict[str, list[Standing]]
    """By namespace."""
    first_gangs: list[Gang]


def line_up(
    ordering: Ordering,
    groups: Sequence[Sequence[Gang]],
    queue_of: Mapping[str, str],
    hopeless: Container[Key] = (),
) -> Pausable[Lineup]:
    """As if each gang were admitted in its turn. `queue_of` is by namespace.

    A job that is `hopeless` has a position, and is ahead of nobody.
    """
    lineup, younger = Lineup(defaultdict(list), []), dict[Gang, Iterator[Gang]]()
    seen, jobs, in_queue = set[Key](), set[str](), Counter[str]()

    ahead, latest = 0, dict[str, Gang]()  # the latter is by namespace

    def push_next(peers: Iterator[Gang]) -> None:
        if gang := next(peers, None):
            younger[gang] = peers
            ordering.push(gang)

    for peers in groups:
        push_next(iter(peers))
        yield
    while gang := ordering.pop():
        claim = gang.claim
        if claim.id not in seen:  # a hub files it with several clusters
            seen.add(claim.id)
            if claim.id not in hopeless:
                ordering.charge(gang, Capacity())
            if len(lineup.first_gangs) < GANGS_ESTIMATED:
                lineup.first_gangs.append(gang)
        if claim.uid not in jobs:
            jobs.add(claim.uid)
            queue = queue_of[namespace := claim.id.namespace]
            standing = Standing(gang, ahead + 1, in_queue[queue], latest.get(namespace))
            lineup.jobs[namespace].append(standing)
            if claim.id not in hopeless:
                ahead, latest[namespace] = ahead + 1, gang
                in_queue[queue] += 1
        push_next(younger.pop(gang))
        yield
    return lineup


def estimate_starts(
    queue: AdmissionQueue, order: Sequence[Key], now: float
) -> Pausable[dict[Key, float]]:
    """If every job runs to its time limit. The state must not change until this has returned.

    Gangs that want the same nodes start in their order, so backfill may beat an estimate.
    """
    state = queue.state
    if not any(gang.ends_at < inf for gangs in state.admitted.values() for gang in gangs):
        return {}
    snapshot = Snapshot(Planner(state, queue.policies.placement(state)), now)
    yield from state.refresh(now)
    yield from snapshot.load(queue.policies.ordering(state, now))
    lines: dict[object, deque[tuple[int, Gang]]] = defaultdict(deque)
    holders = [id for id, wait in queue.decisions.waits.items() if wait.holding_since]
    for place, id in enumerate(dict.fromkeys([*holders, *order])):
        if (gang := state.gangs.get(id)) and queue.is_in_line(id):
            yield from snapshot.planner.prepare(each.pod for each in gang.shape.sets)
            lines[_line_of(snapshot, gang)].append((place, gang))
    return (yield from _Simulation(snapshot).run(list(lines.values())))


def _line_of(snapshot: Snapshot, gang: Gang) -> object:
    """A team that waits for its own quota holds up no other."""
    state, namespace = snapshot.state, gang.claim.id.namespace
    is_limited = snapshot.planner.over_quota(gang.demand(), namespace, snapshot.free_soon)
    nodes = frozenset(each.pod.constraints for each in gang.shape.sets)
    return scarcest(gang.shape.size()), nodes, is_limited and state.queue_of(gang).name


class _Simulation:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._free = snapshot, snapshot.free_soon.copy()
        self._ends: list[tuple[float, int, Capacity]] = []
        self._serial, self._plans_left = count(), _MOST_PLANS
        self._starts: dict[Key, float] = {}

    def run(self, lines: list[deque[tuple[int, Gang]]]) -> Pausable[dict[Key, float]]:
        snapshot, time = self._snapshot, self._snapshot.now
        for gang in chain.from_iterable(snapshot.state.admitted.values()):
            if gang.ends_at < inf:
                self._expect_end(gang.ends_at, snapshot.held_by(gang))
            yield
        while True:
            yield from self._start_all(lines, time)
            if not (self._ends and any(lines) and self._plans_left > 0):
                return self._starts
            time = max(time, self._ends[0][0])
            while self._ends and self._ends[0][0] <= time:
                self._free.add(heapq.heappop(self._ends)[2])
                yield

    def _start_all(self, lines: list[deque[tuple[int, Gang]]], time: float) -> Pausable[None]:
        heads = sorted((line[0][0], number) for number, line in enumerate(lines) if line)
        while heads:
            line = lines[number := heapq.heappop(heads)[1]]
            if self._start(line[0][1], time):
                line.popleft()
                if line:
                    heapq.heappush(heads, (line[0][0], number))
            yield

    def _start(self, gang: Gang, time: float) -> bool:
        snapshot, claim, self._plans_left = self._snapshot, gang.claim, self._plans_left - 1
        plan = snapshot.planner.plan(gang.demand(), claim.id.namespace, self._free, NOTHING_BARRED)
        if not isinstance(plan, Assignment):
            return False
        self._starts[claim.id] = time
        self._free.add(plan.cost, -1)
        if limit := snapshot.state.queue_of(gang).time_limit(claim.time_limit):
            self._expect_end(time + limit, plan.cost)
        return True

    def _expect_end(self, time: float, freed: Capacity) -> None:
        heapq.heappush(self._ends, (time, next(self._serial), freed))
