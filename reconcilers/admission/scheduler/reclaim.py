"""Reclaim: which borrowers must leave so that a gang within its queue's guarantee can start."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, combinations, islice

from reconcilers.admission.capacity import Capacity
from reconcilers.admission.gangs import Demand, Gang
from reconcilers.admission.scheduler.guarantees import within_guarantee
from reconcilers.admission.scheduler.ordering import Ordering
from reconcilers.admission.scheduler.planner import Assignment, Barred, NoNode, OverLimit
from reconcilers.admission.scheduler.snapshot import Snapshot
from reconcilers.admission.scheduler.victims import Victims
from reconcilers.admission.shapes import PodInfo
from reconcilers.admission.state import Pausable

_SETS_TRIED = 64  # for one node, before the search there becomes greedy


class Reclaim:
    """It goes node by node, since a team's surplus is wasted on victims that free no whole pod."""

    def __init__(self, snapshot: Snapshot, ordering: Ordering) -> None:
        self._snapshot, self._state = snapshot, snapshot.state
        self._futile: set[object] = set()

    def victims(self, gang: Gang, demand: Demand) -> Pausable[list[Gang]]:
        snapshot, queue = self._snapshot, self._state.queue_of(gang)
        if (outside := within_guarantee(snapshot, gang)) is None:
            return []
        case = gang.shape, demand.topology, gang.claim.id.namespace
        if case in self._futile or not (yield from self._find_borrowers()):
            return []
        others = [each for each in self._borrowers if self._state.queue_of(each) is not queue]
        barred = Barred.union([outside, snapshot.barred(gang)])
        for nodes in self._domains(demand):
            victims = Victims(snapshot, gang, demand, barred)
            if (yield from self._free_nodes(victims, others, nodes, barred)):
                return (yield from victims.needed())
        # Ports and affinity can keep a pod off a node that has the capacity for it.
        victims = Victims(snapshot, gang, demand, barred)
        if (yield from victims.add_until_it_fits(o for o in others if self._spares(victims, [o]))):
            return (yield from victims.needed())
        self._futile.add(case)
        return []

    def _find_borrowers(self) -> Pausable[bool]:
        """Those that may leave by themselves, the youngest first."""
        kept, nobody = [], self._snapshot.free_soon
        for gang in self._borrowers:
            if self._keeps_guarantees(nobody, [gang]) and self._snapshot.may_evict(gang):
                kept.append(gang)
            yield
        self._borrowers[:] = kept
        return bool(kept)

    @cached_property
    def _borrowers(self) -> list[Gang]:
        gangs = chain.from_iterable(self._state.admitted.values())
        return sorted(gangs, key=lambda gang: (gang.admitted_at, gang.age), reverse=True)

    def _domains(self, demand: Demand) -> Iterable[set[str]]:
        """The sets of nodes within one of which the gang must fit."""
        if not (label := demand.topology.required):
            return [set(self._state.nodes.usable)]
        domains: dict[str, set[str]] = defaultdict(set)
        for node, value in sorted(self._state.nodes.values(label).items()):
            domains[value].add(node)
        free = self._snapshot.free_soon
        largest = max(demand.unbound, key=lambda pod: pod.requests, default=None)
        requests = largest.requests if largest else ()
        return (
            sorted(domains.values(), key=lambda d: -free.count_fitting(d, requests))
            if largest
            else []
        )

    def _free_nodes(
        self, victims: Victims, borrowers: Sequence[Gang], nodes: set[str], barred: Barred
    ) -> Pausable[bool]:
        on_node: dict[str, list[Gang]] = defaultdict(list)
        for gang in borrowers:
            for node in set().union(*self._snapshot.held_by(gang).nodes.values()) & nodes:
                on_node[node].append(gang)
            yield
        ranked: dict[PodInfo, list[str]] = {}
        while not isinstance(lack := victims.plan(), Assignment):
            if isinstance(lack, OverLimit) and lack.quota is None:  # the cluster's total
                holders = (g for g in borrowers if lack.resource in self._snapshot.held_by(g).total)
                allowed = (gang for gang in holders if self._spares(victims, [gang]))
                return (yield from victims.add_until_it_fits(allowed))
            if not isinstance(lack, NoNode):
                return False
            if lack.pod not in ranked:
                ranked[lack.pod] = yield from self._rank_nodes(victims, lack.pod, on_node, barred)
            if not (yield from self._free_one(victims, lack.pod, ranked[lack.pod], on_node)):
                return False
        return True

    def _rank_nodes(
        self, victims: Victims, pod: PodInfo, on_node: dict[str, list[Gang]], barred: Barred
    ) -> Pausable[list[str]]:
        """The node that costs the fewest and youngest victims is the last."""
        costs = {}
        for node in self._snapshot.planner.eligible(pod):
            if node in on_node and not barred.excludes(node, pod):
                if found := self._fewest(victims, pod, node, on_node[node]):
                    costs[node] = -len(found), min(gang.admitted_at for gang in found), node
                yield
        return sorted(costs, key=costs.__getitem__)

    def _free_one(
        self, victims: Victims, pod: PodInfo, ranked: list[str], on_node: dict[str, list[Gang]]
    ) -> Pausable[bool]:
        """Make place for one more such pod. A node stays first for as long as it has more."""
        while ranked:
            if found := self._fewest(victims, pod, ranked[-1], on_node[ranked[-1]]):
                for gang in found:
                    victims.add(gang)
                return True
            ranked.pop()
            yield
        return False

    def _fewest(
        self, victims: Victims, pod: PodInfo, node: str, gangs: Sequence[Gang]
    ) -> Sequence[Gang]:
        """Those whose leaving lets one more such pod onto the node. Empty if there are none."""
        free, held_by = victims.free.nodes, self._snapshot.held_by
        wanted = victims.free.count_fitting([node], pod.requests) + 1
        lacking = {name: wanted * n - free.get(name, {}).get(node, 0) for name, n in pod.requests}
        lacking = {name: amount for name, amount in lacking.items() if amount > 0}
        freed = {
            gang: [held_by(gang).nodes.get(name, {}).get(node, 0) for name in lacking]
            for gang in gangs
            if gang not in victims.chosen
        }

        def is_enough(some: Iterable[Gang]) -> bool:
            sums = map(sum, zip([0] * len(lacking), *(freed[gang] for gang in some), strict=True))
            return all(
                total >= amount for total, amount in zip(sums, lacking.values(), strict=True)
            )

        useful = [gang for gang, amounts in freed.items() if any(amounts)]
        if not is_enough(useful):
            return ()
        for some in chain(islice(_subsets(useful), _SETS_TRIED), self._greedy(victims, useful)):
            if is_enough(some) and self._spares(victims, some):
                return some
        return ()

    def _greedy(self, victims: Victims, gangs: Sequence[Gang]) -> Iterator[Sequence[Gang]]:
        some: list[Gang] = []
        for gang in gangs:
            if self._spares(victims, [*some, gang]):
                yield (some := [*some, gang])

    def _spares(self, victims: Victims, more: Sequence[Gang]) -> bool:
        return self._keeps_guarantees(victims.free, more)

    def _keeps_guarantees(self, free: Capacity, leaving: Sequence[Gang]) -> bool:
        """Whether no queue would be pushed under its own guarantee. Fewer victims never are."""
        for gang in leaving:
            queue = self._state.queue_of(gang)
            rows = [self._snapshot.held_by(each).queues.get(queue.name, {}) for each in leaving]
            own, use = self._snapshot.held_by(gang).queues.get(queue.name, {}), free.queues
            for quota in (q for q in queue.guarantees_for(own) if own.get(q.key)):
                lost = sum(row.get(quota.key, 0) for row in rows)
                if -use.get(queue.name, {}).get(quota.key, 0) - lost < quota.guarantee:
                    return False
        return True


def _subsets(gangs: Sequence[Gang]) -> Iterator[Sequence[Gang]]:
    """The smallest first, and of one size the youngest."""
    return chain.from_iterable(combinations(gangs, size) for size in range(1, len(gangs) + 1))
