"""Why a gang waits, in a user's terms."""

from enum import Enum, auto

from reconcilers.admission.claims import Wait
from reconcilers.admission.planner import NoNode, OverQuota, OverTotal, Planner
from reconcilers.admission.room import Room
from reconcilers.admission.shapes import PODS
from reconcilers.api.codes import WaitReason
from reconcilers.resources import ONE, quantity, show

RESOURCES, QUOTA = WaitReason.INSUFFICIENT_RESOURCES, WaitReason.INSUFFICIENT_QUOTA
_TOO_LARGE = "would not fit even if all ready, schedulable nodes were empty"
_NO_HOLD = "so it holds back no other job"


class Prospect(Enum):
    """What waiting can bring."""

    ROOM = auto()
    ONLY_IF_SOMETHING_IS_DELETED = auto()
    NOTHING = auto()


def explain(
    planner: Planner, shortfall: NoNode | OverTotal, short: set[str], prospect: Prospect
) -> Wait:
    """`short` is what `scarce` says."""
    if isinstance(shortfall, OverTotal):
        cause = f"needs {show(shortfall.resource, shortfall.needed)} in all"
        left = quantity(shortfall.resource, shortfall.left)
        detail = f"the cluster has {left}" + ("" if prospect is Prospect.NOTHING else " free")
    else:
        cause, detail = _no_node(planner, shortfall, short)
    if prospect is Prospect.NOTHING:
        obstacle = _obstacle(planner, shortfall) if isinstance(shortfall, NoNode) else None
        cause += f", but {obstacle or _TOO_LARGE}, {_NO_HOLD}"
    elif prospect is Prospect.ONLY_IF_SOMETHING_IS_DELETED:
        cause += f", but that room is taken by workloads that never end, {_NO_HOLD}"
    return Wait(RESOURCES, cause, detail)


def scarce(planner: Planner, shortfall: NoNode | OverTotal, room: Room) -> set[str]:
    """The resources that are short, each by itself or, failing that, together."""
    if isinstance(shortfall, OverTotal):
        return {shortfall.resource}
    pod, needed = shortfall.pod, shortfall.needed
    nodes, requests = planner.ledger.eligible(pod.placement), pod.requests
    alone = {need[0] for need in requests if room.places(nodes, [need], needed) < needed}
    return alone or {resource for resource, _ in requests if resource != PODS} or {PODS}


def _no_node(planner: Planner, shortfall: NoNode, short: set[str]) -> tuple[str, str]:
    pod, needed, placed = shortfall.pod, shortfall.needed, shortfall.placed
    named = tuple(each for each in pod.requests if each[0] in short and each[0] != PODS)
    wanted = " and ".join(show(*each) for each in named)
    found = f"{placed or 'none'} {'fit' if placed > 1 else 'fits'}"
    if not named:
        return f"needs a place on a node for {_some(needed, 'pod')}", found
    two = pod._replace(requests=tuple((name, 2 * amount) for name, amount in named))
    if needed > 1 and planner.places(two, planner.ledger.allocatable, 1):
        return f"needs room for {needed} pods with {wanted} each", found
    found = f"{placed or 'none'} {'have' if placed > 1 else 'has'}"
    return f"needs {_some(needed, 'node')} with {wanted} free", found


def _obstacle(planner: Planner, shortfall: NoNode) -> str | None:
    """What most keeps the pod off the nodes that are large enough for it."""
    ledger, pod = planner.ledger, shortfall.pod
    if not ledger.nodes:
        return "no node is ready and schedulable"
    lost = {
        why: ledger.allocatable.places(nodes, pod.requests, shortfall.needed)
        for why, nodes in ledger.barred(pod.placement).items()
    }
    worst = max(lost, key=lost.__getitem__, default=None)
    return f"{worst} rules out nodes that could run it" if worst and lost[worst] else None


def explain_quota(shortfall: OverQuota) -> Wait:
    name, hard = shortfall.resource, shortfall.quota.hard[shortfall.resource]
    amount = _some(shortfall.needed // ONE, "pod") if name == PODS else show(name, shortfall.needed)
    cause = f"needs {amount} from the ResourceQuota {shortfall.quota.name}"
    if shortfall.needed > hard:
        cause += f", which allows only {quantity(name, hard)} in all"
    detail = f"{quantity(name, shortfall.left)} of {quantity(name, hard)} left"
    return Wait(QUOTA, f"{cause}, and holds back no other job", detail)


def _some(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
