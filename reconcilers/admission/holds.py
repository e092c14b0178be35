"""Keeps small gangs from starving a large one, and a large one from freezing the cluster."""

from dataclasses import dataclass

from reconcilers.admission.claims import Claim
from reconcilers.admission.explain import scarce
from reconcilers.admission.planner import NoNode, OverTotal, Plan, Planner
from reconcilers.admission.room import CLUSTER, Room


@dataclass(frozen=True)
class Hold:
    claim: Claim
    resource: str
    nodes: frozenset[str]


class Holds:
    """For one pass, which offers it the blocked gangs in order."""

    def __init__(self, planner: Planner, now: float) -> None:
        self._planner = planner
        self._settings = planner.ledger.settings
        self._now = now
        self._holds: list[Hold] = []
        self._spent: set[str] = set()
        self.closed: dict[str, set[str]] = {}
        self.deadlines: list[float] = []

    def offer(self, claim: Claim, shortfall: NoNode | OverTotal, room: Room) -> float | None:
        """Close the room that the gang lacks to later ones, if it is time. Returns since when."""
        due = max(claim.since, claim.not_before) + self._settings.hold_after
        since = claim.holding_since or self._now // 1
        lapse = since + self._settings.hold_for
        if self._now >= lapse:  # or a tenant could take turns with one large gang after another
            self._spent.add(claim.id.namespace)
        if claim.id.namespace in self._spent:
            return None
        if self._now < due:
            self.deadlines.append(due)
            return None
        if isinstance(shortfall, NoNode):
            resources = scarce(self._planner, shortfall, room)
            nodes = frozenset(
                self._planner.candidates(shortfall.pod, self._planner.ledger.allocatable)
            )
        else:
            resources, nodes = [shortfall.resource], frozenset(self._planner.ledger.nodes)
        if any(not nodes.isdisjoint(self.closed.get(resource, ())) for resource in resources):
            return None  # it is not the first to want this
        for resource in resources:
            self._holds.append(Hold(claim, resource, nodes))
            self.closed.setdefault(resource, set()).update(nodes)
        self.deadlines.append(lapse)
        return since

    def against(self, plan: Plan) -> Hold | None:
        """The hold that stands in the way of a plan."""
        for hold in self._holds:
            if hold.nodes & plan.cost.columns.get(hold.resource, {}).keys():
                return hold
        return next((hold for hold in self._holds if plan.cost.at(hold.resource, CLUSTER)), None)
