"""Why a gang waits, in a user's terms, and whether waiting can help."""

from collections.abc import Set
from functools import cached_property
from typing import NamedTuple

from reconcilers.admission.capacity import Capacity
from reconcilers.admission.claims import Wait
from reconcilers.admission.gangs import Demand
from reconcilers.admission.quotas import Quota
from reconcilers.admission.scheduler.placement import Assignment, NoNode, OverLimit, Shortfall
from reconcilers.admission.scheduler.snapshot import Snapshot
from reconcilers.admission.shapes import PODS
from reconcilers.api.codes import WaitReason
from reconcilers.resources import ONE, quantity, show

_TOO_LARGE = "would not fit even if all ready, schedulable nodes were empty"
_NEVER_FREED = "that capacity is taken by workloads that never end"


class Diagnosis(NamedTuple):
    wait: Wait
    shortfall: Shortfall | None = None
    """What the gang lacks, if keeping that from other gangs would let it in."""
    scarce: Set[str] = frozenset()


class Explainer:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._state, self._planner = snapshot, snapshot.state, snapshot.planner

    def diagnose(self, demand: Demand, shortfall: Shortfall | Wait) -> Diagnosis:
        if isinstance(shortfall, Wait):  # a reservation has explained itself
            return Diagnosis(shortfall)
        if isinstance(shortfall, OverLimit) and shortfall.quota:
            return Diagnosis(_over_quota(shortfall.quota, shortfall))
        free, obstacle = self._snapshot.free, ""
        for capacity, meaning in self._best_cases:
            plan = self._planner.plan(demand, "", capacity, {})
            if isinstance(plan, Assignment):
                break
            shortfall, free, obstacle = plan, capacity, meaning
        if isinstance(shortfall, NoNode):
            scarce = self._scarce(shortfall, free)
            cause, detail = self._no_node(shortfall, scarce)
            if obstacle == _TOO_LARGE:
                obstacle = self._worst_objection(shortfall) or obstacle
        else:
            _, resource, needed, left = shortfall
            scarce, cause = {resource}, f"needs {show(resource, needed)} in total"
            detail = f"the cluster has {quantity(resource, max(left, 0))}"
            detail += "" if obstacle == _TOO_LARGE else " free"
        if obstacle:
            cause += f", but {obstacle}, so it holds back no other job"
        return Diagnosis(lacks_resources(cause, detail), None if obstacle else shortfall, scarce)

    @cached_property
    def _best_cases(self) -> list[tuple[Capacity, str]]:
        """Ever emptier clusters, and what it means not to fit into each."""
        eventually = self._state.allocatable.less(self._state.used_for_ever)
        for gang, plan in self._snapshot.promised.items():
            if gang.claim.endless:
                eventually.add(plan.cost, -1)
        return [(eventually, _NEVER_FREED), (self._state.allocatable.less(Capacity()), _TOO_LARGE)]

    def _scarce(self, shortfall: NoNode, free: Capacity) -> set[str]:
        """The resources that are short, each by itself or, failing that, together."""
        pod, needed, _ = shortfall
        nodes, requests = self._planner.eligible(pod), pod.requests
        alone = {
            each[0] for each in requests if free.count_fitting(nodes, (each,), needed) < needed
        }
        return alone or {resource for resource, _ in requests if resource != PODS} or {PODS}

    def _no_node(self, shortfall: NoNode, scarce: set[str]) -> tuple[str, str]:
        pod, needed, placed = shortfall
        named = [(name, n) for name, n in pod.requests if name in scarce and name != PODS]
        fitting = _only(placed, "pod fits", "pods fit")
        if not named:
            return f"needs free pod slots on nodes for {_some(needed, 'pod')}", fitting
        nodes = self._planner.eligible(pod)
        twice = tuple((name, 2 * amount) for name, amount in named)
        if needed > 1 and self._state.allocatable.count_fitting(nodes, twice, 1):
            wanted = " and ".join(show(*each) for each in named)
            return f"needs capacity for {needed} pods with {wanted} each", fitting
        wanted = " and ".join(f"{quantity(name, amount)} free {name}" for name, amount in named)
        cause = f"needs {_some(needed, 'node')} with {wanted}{' each' if needed > 1 else ''}"
        enough = "that many" if all("/" in name for name, _ in named) else "that much"
        return cause, f"{_only(placed, 'node has', 'nodes have')} {enough}"

    def _worst_objection(self, shortfall: NoNode) -> str | None:
        """What most keeps the pod off the nodes that are large enough for it."""
        state, (pod, needed, _) = self._state, shortfall
        if not state.nodes:
            return "no node is ready and schedulable"
        groups = state.filtered[pod.constraints]
        count = state.allocatable.count_fitting
        lost = {why: count(nodes, pod.requests, needed) for why, nodes in groups.items() if why}
        worst = max(lost, key=lost.__getitem__, default=None)
        return f"{worst} rules out nodes that could run it" if worst and lost[worst] else None


def lacks_resources(cause: str, detail: str) -> Wait:
    return Wait(WaitReason.INSUFFICIENT_RESOURCES, cause, detail)


def _over_quota(quota: Quota, shortfall: OverLimit) -> Wait:
    _, name, needed, left = shortfall
    amount = _some(needed // ONE, "pod") if name == PODS else show(name, needed)
    cause, hard = f"needs {amount} from the ResourceQuota {quota.name}", quota.hard[name]
    if needed > hard:
        cause += f", which allows only {quantity(name, hard)} in total"
    detail = f"{quantity(name, max(left, 0))} of {quantity(name, hard)} left"
    return Wait(WaitReason.INSUFFICIENT_QUOTA, f"{cause}, and holds back no other job", detail)


def _some(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _only(count: int, singular: str, plural: str) -> str:
    return f"only {count} {singular if count == 1 else plural}" if count else f"no {singular}"
