"""Why a gang waits, in a user's terms, and whether waiting can help."""

from collections.abc import Collection
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property
from typing import NamedTuple

from reconcilers.admission.capacity import Capacity
from reconcilers.admission.claims import Wait
from reconcilers.admission.gangs import Demand
from reconcilers.admission.nodes import Objection
from reconcilers.admission.queues import QuotaInfo
from reconcilers.admission.quotas import Quota
from reconcilers.admission.requirements import listed, quoted
from reconcilers.admission.scheduler.planner import (
    NOTHING_BARRED,
    Assignment,
    NoNode,
    OverLimit,
    Shortfall,
)
from reconcilers.admission.scheduler.snapshot import Snapshot
from reconcilers.admission.shapes import PODS, PodInfo, Requests
from reconcilers.api.codes import WaitReason
from reconcilers.resources import ONE, quantity, show

_TOO_LARGE = "would not fit even if all ready, schedulable nodes were empty"
_NEVER_FREED = "that capacity is taken by workloads that never end"


class Diagnosis(NamedTuple):
    wait: Wait
    shortfall: Shortfall | None = None
    """What the gang lacks, if keeping that from other gangs would let it in."""


class Explainer:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._state, self._planner = snapshot, snapshot.state, snapshot.planner
        self._lacking: dict[NoNode, Wait] = {}
        self._words: dict[Objection, str] = {}

    def diagnose(self, demand: Demand, shortfall: Shortfall | Wait) -> Diagnosis:
        if isinstance(shortfall, Wait):  # a reservation has explained itself
            return Diagnosis(shortfall)
        if isinstance(shortfall, OverLimit) and shortfall.quota:
            wait = _over_quota(shortfall.quota, shortfall)
            return Diagnosis(wait, None if wait.is_hopeless else shortfall)
        free, obstacle = self._snapshot.free, ""
        for capacity, meaning in self._best_cases:
            plan = self._planner.plan(demand, "", capacity, NOTHING_BARRED)
            if isinstance(plan, Assignment):
                break
            shortfall, free, obstacle = plan, capacity, meaning
        if isinstance(shortfall, NoNode):
            scarce = self._scarce(shortfall, free)
            label = demand.topology.required
            if obstacle == _TOO_LARGE:
                cause, detail = self._no_node(shortfall, scarce, label)
                obstacle = self._why_never(shortfall, label)
            else:
                cause, detail = self._no_node_now(shortfall, scarce, label)
        else:
            _, resource, needed, left, _ = shortfall
            cause = f"needs {show(resource, needed)} in total"
            detail = f"the cluster has {quantity(resource, max(left, 0))}"
            detail += "" if obstacle == _TOO_LARGE else " free"
        if obstacle:
            cause += f", but {obstacle}, so it holds back no other job"
            return Diagnosis(replace(lacks_resources(cause, detail), is_hopeless=True))
        return Diagnosis(lacks_resources(cause, detail), shortfall)

    def lacks_a_node(self, shortfall: NoNode) -> Wait:
        """For pods of an admitted gang."""
        if shortfall not in self._lacking:
            scarce = self._scarce(shortfall, self._snapshot.free)
            self._lacking[shortfall] = lacks_resources(*self._no_node_now(shortfall, scarce))
        return self._lacking[shortfall]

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
        pod, needed, *_ = shortfall
        nodes, requests = self._planner.eligible(pod), pod.requests
        alone = {
            each[0] for each in requests if free.count_fitting(nodes, (each,), needed) < needed
        }
        return alone or {resource for resource, _ in requests if resource != PODS} or {PODS}

    def _no_node_now(self, shortfall: NoNode, scarce: set[str], label: str = "") -> tuple[str, str]:
        cause, detail = self._no_node(shortfall, scarce, label)
        if objection := shortfall.objection or self._worst_objection(shortfall):
            cause += f", and {self._in_words(objection)} rules out some nodes"
            detail += "" if shortfall.objection else " among the others"
        return cause, detail

    def _no_node(self, shortfall: NoNode, scarce: set[str], label: str = "") -> tuple[str, str]:
        """`label` is that of a required topology."""
        pod, needed, placed, objection, domain = shortfall
        named = [(name, n) for name, n in pod.requests if name in scarce and name != PODS]
        nodes = self._state.nodes
        # If no node is allowed at all, then no resource is the cause.
        is_barred = not self._planner.eligible(pod) or bool(label and not nodes.values(label))
        if objection or (is_barred and nodes.usable):
            named = [(name, n) for name, n in named if "/" in name] or named[:1]
        is_unknown = any(name not in self._state.allocatable.nodes for name, _ in named)
        twice = tuple((name, 2 * amount) for name, amount in named)
        detail = _only(placed, "pod fits", "pods fit")
        if not named:
            slots = "capacity" if objection or label else "free pod slots on nodes"
            cause = f"needs {slots} for {_some(needed, 'pod')}"
        elif objection or is_barred or is_unknown or (needed > 1 and self._could_hold(pod, twice)):
            wanted = " and ".join(show(*each) for each in named)
            cause = f"needs capacity for {_some(needed, 'pod')} with {wanted}{_each(needed)}"
        else:
            wanted = " and ".join(f"{quantity(name, amount)} free {name}" for name, amount in named)
            cause = f"needs {_some(needed, 'node')} with {wanted}{_each(needed)}"
            enough = "that many" if all("/" in name for name, _ in named) else "that much"
            detail = f"{_only(placed, 'node has', 'nodes have')} {enough}"
        if label:
            cause += f" within one {quoted(label)}"
            detail += f" in {domain}, which comes closest" if placed else ""
        return cause, detail

    def _could_hold(self, pod: PodInfo, requests: Requests) -> bool:
        return bool(self._state.allocatable.count_fitting(self._planner.eligible(pod), requests, 1))

    def _why_never(self, shortfall: NoNode, label: str) -> str:
        nodes, offered = self._state.nodes, self._state.allocatable.nodes
        if not nodes.usable:
            return "no node is ready and schedulable"
        for name, _ in shortfall.pod.requests:
            if name not in offered:
                devices = [each for each in offered if "/" in each]
                return f"no ready node offers {quoted(name)}{_existing(devices)}"
        if label and not nodes.values(label):
            labels = {key for node in nodes.usable.values() for key in node.labels}
            return (
                f"no node has that label{_existing(get_close_matches(label, labels, cutoff=0.4))}"
            )
        if objection := shortfall.objection or self._worst_objection(shortfall):
            return f"{self._in_words(objection)} rules out nodes that could run it"
        if label and self._could_hold(shortfall.pod, shortfall.pod.requests):
            return f"none is that large{_existing(set(nodes.values(label).values()))}"
        return _TOO_LARGE

    def _worst_objection(self, shortfall: NoNode) -> Objection | None:
        """What most keeps the pod off the nodes that are large enough for it."""
        pod, needed, *_ = shortfall
        groups = self._state.nodes.filtered[pod.constraints]
        count = self._state.allocatable.count_fitting
        lost = {why: count(nodes, pod.requests, needed) for why, nodes in groups.items() if why}
        # What the author has asked for comes before a taint, of which they may never have heard.
        worst = max(lost, key=lambda why: (bool(lost[why] and why.label), lost[why]), default=None)
        return worst if worst and lost[worst] else None

    def _in_words(self, objection: Objection) -> str:
        if objection not in self._words:
            values = set(self._state.nodes.values(objection.label).values())
            self._words[objection] = objection.words + _existing(values)
        return self._words[objection]


def lacks_resources(cause: str, detail: str) -> Wait:
    return Wait(WaitReason.INSUFFICIENT_RESOURCES, cause, detail)


def _over_quota(quota: Quota | QuotaInfo, shortfall: OverLimit) -> Wait:
    _, name, needed, left, (owner, entry) = shortfall
    amount = _some(needed // ONE, "pod") if name == PODS else f"{quantity(name, needed)} {entry}"
    if isinstance(quota, QuotaInfo):
        cause, hard = f"needs {amount} from the limit of its Queue {owner}", quota.limit or 0
    else:
        cause, hard = f"needs {amount} from the ResourceQuota {quota.name}", quota.hard[name]
    if needed > hard:
        cause += f", which allows only {quantity(name, hard)} in total"
    detail = f"{quantity(name, max(left, 0))} of {quantity(name, hard)} left"
    return Wait(WaitReason.INSUFFICIENT_QUOTA, cause, detail, is_hopeless=needed > hard)


def _existing(values: Collection[str]) -> str:
    return f" (nodes have {listed(values)})" if values else ""


def _each(count: int) -> str:
    return " each" if count > 1 else ""


def _some(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _only(count: int, singular: str, plural: str) -> str:
    return f"only {count} {singular if count == 1 else plural}" if count else f"no {singular}"
