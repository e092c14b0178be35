"""When capacity will be free, as far as the time limits of running gangs say."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from math import inf
from typing import NamedTuple

from reconcilers.admission.capacity import Capacity
from reconcilers.admission.gangs import Demand, Gang
from reconcilers.admission.scheduler.planner import NOTHING_BARRED, Assignment
from reconcilers.admission.scheduler.snapshot import Snapshot
from reconcilers.admission.state import Pausable
from reconcilers.resources import scarcest


class Opening(NamedTuple):
    start: float
    """It is `inf` if nobody knows."""
    plan: Assignment


def earliest_plan(snapshot: Snapshot, gang: Gang, demand: Demand) -> Pausable[Opening | None]:
    """The nodes on which the gang will fit soonest, and when."""
    state, namespace = snapshot.state, gang.claim.id.namespace

    def plan_in(free: Capacity) -> Assignment | None:
        plan = snapshot.planner.plan(demand, namespace, free, NOTHING_BARRED)
        return plan if isinstance(plan, Assignment) else None

    running = chain.from_iterable(state.admitted.values())
    ending = yield from _by_end(snapshot, running, _free_around(snapshot, gang))
    if found := (yield from _fewest_ends(snapshot, ending, plan_in)):
        return found
    # Pods that are not ours are in the way too.
    at_last = state.allocatable.less(state.used_for_ever)
    at_last.quotas, at_last.queues = snapshot.free_soon.quotas, snapshot.free_soon.queues
    return Opening(inf, plan) if (plan := plan_in(at_last)) else None


def earliest_quota(snapshot: Snapshot, gang: Gang, demand: Demand) -> Pausable[Opening | None]:
    """When the gang's own team will have left it enough of their quotas."""
    state, namespace = snapshot.state, gang.claim.id.namespace

    def plan_in(free: Capacity) -> Assignment | None:
        return None if snapshot.planner.over_quota(demand, namespace, free) else Assignment()

    own = (
        gangs
        for name, gangs in state.admitted.items()
        if state.queues.of(name) is state.queue_of(gang)
    )
    ending = yield from _by_end(snapshot, chain.from_iterable(own), {})
    return (yield from _fewest_ends(snapshot, ending, plan_in))


def _free_around(snapshot: Snapshot, gang: Gang) -> Mapping[str, tuple[int, int]]:
    """By node, how much of what the gang wants is free in its required domain, and on itself."""
    free = snapshot.free_soon.nodes.get(min(scarcest(gang.shape.size()), default=""), {})
    label, in_domain = gang.claim.topology.required, Counter[str | None]()
    domain_of = snapshot.state.nodes.values(label).get
    for node, amount in free.items() if label else ():
        in_domain[domain_of(node)] += amount
    return {node: (in_domain[domain_of(node)], amount) for node, amount in free.items()}


def _by_end(
    snapshot: Snapshot, gangs: Iterable[Gang], free: Mapping[str, tuple[int, int]]
) -> Pausable[list[Gang]]:
    """Of gangs with no time limit, those go first whose nodes are the closest to being free."""
    order = {}
    for gang in gangs:
        if gang not in snapshot.evicted and (gang.ends_at < inf or not gang.claim.endless):
            nodes = ((free.get(pod.node, (0, 0)), pod.node) for pod in gang.pods.values())
            order[gang] = -gang.ends_at, max(nodes, default=((0, 0), "")), gang.age
        yield
    return sorted(order, key=order.__getitem__, reverse=True)


def _fewest_ends(
    snapshot: Snapshot, ending: Sequence[Gang], plan_in: Callable[[Capacity], Assignment | None]
) -> Pausable[Opening | None]:
    """How many must end is usually small, so the search gallops from none before it bisects."""
    free, ended, found = snapshot.free_soon.copy(), 0, None
    too_few, enough, count = -1, len(ending) + 1, 0
    while too_few + 1 < enough:
        for gang in ending[min(ended, count) : max(ended, count)]:
            free.add(snapshot.held_by(gang), 1 if count > ended else -1)
            yield
        ended = count
        if plan := plan_in(free):
            start = ending[count - 1].ends_at if count else snapshot.now
            enough, found = count, Opening(start, plan)
        else:
            too_few = count
        count = (too_few + enough) // 2 if found else min(2 * count + 1, len(ending))
        yield
    return found
