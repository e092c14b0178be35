"""Keeps small gangs from starving a large one, and a large one from freezing the cluster."""

from dataclasses import dataclass

from reconcilers.admission.claims import Claim
from reconcilers.admission.planner import NoNode, OverTotal, Plan, Planner
from reconcilers.admission.room import CLUSTER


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

    def offer(
        self, claim: Claim, shortfall: NoNode | OverTotal, resources: set[str]
    ) -> float | None:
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
        ledger = self._planner.ledger
        if isinstance(shortfall, NoNode):
            eligible = ledger.eligible(shortfall.pod.placement)
        else:
            eligible = tuple(ledger.nodes)
        if any(
            not self.closed[name].isdisjoint(eligible) for name in resources & self.closed.keys()
        ):
            return None  # it is not the first to want this
        if isinstance(shortfall, NoNode):
            eligible = tuple(self._planner.candidates(shortfall.pod, ledger.allocatable))
        nodes = frozenset(eligible)
        for resource in sorted(resources):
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
