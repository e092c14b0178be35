"""Reservation: capacity that is kept from other gangs for one that cannot start yet."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain
from math import inf
from typing import Protocol

from reconcilers.admission.claims import Wait
from reconcilers.admission.gangs import Demand, Gang
from reconcilers.admission.scheduler.explain import Diagnosis, lacks_resources
from reconcilers.admission.scheduler.guarantees import within_guarantee
from reconcilers.admission.scheduler.planner import (
    NOTHING_BARRED,
    Assignment,
    Barred,
    NoNode,
    QuotaKey,
    Shortfall,
)
from reconcilers.admission.scheduler.snapshot import Snapshot
from reconcilers.admission.scheduler.timeline import earliest_plan, earliest_quota
from reconcilers.admission.shapes import PODS
from reconcilers.admission.state import Pausable
from reconcilers.api.codes import WaitReason
from reconcilers.resources import scarcest

_REST = 4  # so that reservations which come to nothing idle under a quarter of the cluster


class Reservation(Protocol):
    def renew(self) -> Pausable[None]:
        """Before any gang is served, keep again what earlier cycles have kept."""

    def barred(self, gang: Gang) -> Barred:
        """What is kept from this gang. Gangs to which the same applies get the same object."""

    def reserve(self, gang: Gang, demand: Demand) -> Assignment | None:
        """Keep capacity that is being freed for the gang, if that lets it in."""

    def hold(self, gang: Gang, demand: Demand, diagnosis: Diagnosis) -> Pausable[Wait | None]:
        """Keep what a blocked gang lacks from others, if it is due. Returns what to tell it."""

    def release(self, gang: Gang) -> None:
        """The gang has its capacity."""

    def explain(self, gang: Gang, demand: Demand, shortfall: Shortfall) -> Wait | Shortfall:
        """The reservation that blocks the gang, or else what it would lack without any."""

    def why_not_until(self, gang: Gang, until: float) -> str:
        """Why an admitted gang may not keep its capacity until then. It is empty if it may."""

    def reserved_nodes(self) -> dict[Gang, Set[str]]:
        """The nodes that are reserved at the end of the cycle, by the gang that they are for."""


@dataclass(frozen=True, eq=False)
class _Reserved:
    holder: Gang
    since: float
    start: float
    """When the holder will fit. It is `inf` if a gang in its way has no time limit."""
    barred: Barred
    is_guaranteed: bool

    @property
    def what(self) -> str:
        return "quota" if self.barred.quotas else "capacity"


class Backfill:
    """A gang that has waited long reserves the nodes that will be free soonest, or its quota.
    Another gang may use them only if it will have ended by then.

    Of the gangs that want the same nodes, only the one whose turn it is reserves. If all did, they
    would start in the order of their reservations, whatever their queues' shares.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._state = snapshot, snapshot.state
        self._of_nodes: dict[Gang, _Reserved] = {}
        self._of_quota: dict[str, _Reserved] = {}  # by queue
        self._barred: dict[tuple[_Reserved, ...], Barred] = {(): NOTHING_BARRED}
        self._next_in_turn: dict[object, str] = {}  # the first queue that is blocked on some nodes
        self._first_reserved: Gang | None = None

    def renew(self) -> Pausable[None]:
        groups = self._state.waiting.items() if self._state.settings.hold_for else ()
        holders = [gangs[0] for group, gangs in groups if group.holding_since]
        for gang in sorted(holders, key=lambda gang: (gang.claim.holding_since, gang.age)):
            if self._state.queue_of(gang).refusal(gang.claim.time_limit) is None:
                demand = gang.demand()
                yield from self._snapshot.planner.prepare(chain(demand.unbound, *demand.later))
                yield from self._keep(gang, demand, gang.claim.holding_since or 0.0)

    def barred(self, gang: Gang) -> Barred:
        binding = tuple(each for each in self._that_concern(gang) if self._binds(each, gang))
        if binding not in self._barred:
            self._barred[binding] = Barred.union(each.barred for each in binding)
        return self._barred[binding]

    def reserve(self, gang: Gang, demand: Demand) -> Assignment | None:
        snapshot = self._snapshot
        plan = snapshot.plan(gang, demand, snapshot.free_soon) if snapshot.is_freeing else None
        if not isinstance(plan, Assignment):
            return None
        snapshot.reserve(plan.cost)
        self._first_reserved = self._first_reserved or gang
        return plan

    def hold(self, gang: Gang, demand: Demand, diagnosis: Diagnosis) -> Pausable[Wait | None]:
        snapshot, settings, (wait, shortfall) = self._snapshot, self._state.settings, diagnosis
        if shortfall is None or not settings.hold_for:
            return None
        if not self._own(gang) and self._is_its_turn(gang, demand, shortfall):
            if snapshot.now < (due := self._may_reserve_at(gang)):
                snapshot.deadlines.append(due)
            else:
                yield from self._keep(gang, demand, snapshot.now // 1)
        if (reserved := self._own(gang)) is None:
            return None
        what = "that quota" if reserved.barred.quotas else "the nodes that will be free soonest"
        cause = f"{wait.cause}, and has reserved {what}"
        wait, start = replace(wait, holding_since=reserved.since), reserved.start
        by = _in_words(start + 59) if start < inf else ""
        if _is_put_off(gang, reserved.since, start):  # Only a new cause replaces the message.
            cause += f", but its start is put off {f'to {by}' if by else 'indefinitely'}"
        elif by:
            wait = replace(wait, detail=f"{wait.detail}, and it starts by {by}")
        return replace(wait, cause=cause, reserved_start=start if by else None)

    def release(self, gang: Gang) -> None:
        if self._own(gang) and not self._of_nodes.pop(gang, None):
            del self._of_quota[self._state.queue_of(gang).name]

    def explain(self, gang: Gang, demand: Demand, shortfall: Shortfall) -> Wait | Shortfall:
        snapshot, namespace = self._snapshot, gang.claim.id.namespace
        if self.barred(gang) is not NOTHING_BARRED:
            plan = snapshot.planner.plan(demand, namespace, snapshot.free, NOTHING_BARRED)
            if isinstance(plan, Assignment):
                return self._explain_reserved(gang, plan)
            shortfall = plan
        if self._first_reserved and snapshot.unreserved and not _is_quota(shortfall):
            plan = snapshot.planner.plan(demand, namespace, snapshot.unreserved, NOTHING_BARRED)
            if isinstance(plan, Assignment):
                cause = "the free capacity is kept for an earlier job, which waits for pods to stop"
                return lacks_resources(cause, "that job starts in a moment")
        return shortfall

    def why_not_until(self, gang: Gang, until: float) -> str:
        def is_in_the_way(reserved: _Reserved) -> bool:
            is_there = reserved.barred.quotas or self._may_occupy(gang, reserved.barred)
            return bool(is_there) and not until <= reserved.start < inf

        in_the_way = filter(is_in_the_way, self._that_concern(gang))
        if (reserved := min(in_the_way, key=lambda each: each.start, default=None)) is None:
            return ""
        since = f" from {_in_words(reserved.start)}" if reserved.start < inf else ""
        return f"its {reserved.what} is reserved for {_holder_as_seen_by(reserved, gang)}{since}"

    def reserved_nodes(self) -> dict[Gang, Set[str]]:
        # A reservation keeps the same nodes for each of its resources.
        kept = self._of_nodes.items()
        return {gang: next(iter(each.barred.nodes.values()), frozenset()) for gang, each in kept}

    def _may_occupy(self, gang: Gang, barred: Barred) -> bool:
        """Pods that are still to come count too, or a job could backfill and then stay for ever."""
        if any(barred.excludes(pod.node, pod) for pod in gang.pods.values()):
            return True
        if (owed := self._state.outstanding.get(gang)) is None:
            return False
        if planned := self._snapshot.promised[gang].nodes:
            return any(barred.excludes(node, pod) for pod in planned for node in planned[pod])
        return bool(owed.demand.unbound or owed.demand.later or owed.gated)  # They have no plan.

    def _that_concern(self, gang: Gang) -> list[_Reserved]:
        of_quota = self._of_quota.get(self._state.queue_of(gang).name) if self._of_quota else None
        return [*self._of_nodes.values(), *filter(None, [of_quota])]

    def _own(self, gang: Gang) -> _Reserved | None:
        return next((each for each in self._that_concern(gang) if each.holder is gang), None)

    def _binds(self, reserved: _Reserved, gang: Gang) -> bool:
        state, holder = self._state, reserved.holder
        queue, own = state.queue_of(gang), self._own(gang)
        if gang.has_preempted or (own and (own.since, gang.age) <= (reserved.since, holder.age)):
            return False
        limit = queue.time_limit(gang.claim.time_limit)
        if limit and self._snapshot.now + limit <= reserved.start < inf:
            return False
        is_fair = state.settings.is_fair
        if is_fair and not reserved.is_guaranteed and within_guarantee(self._snapshot, gang):
            return False
        is_comparable = not is_fair or queue is state.queue_of(holder)
        return not is_comparable or gang.priority <= holder.priority

    def _is_its_turn(self, gang: Gang, demand: Demand, shortfall: Shortfall) -> bool:
        """Whether others could take free capacity from it, and it is the first to want that."""
        snapshot, queue = self._snapshot, self._state.queue_of(gang).name
        if _is_quota(shortfall):
            return not isinstance(shortfall, NoNode) and shortfall.left > 0
        wanted, nodes = scarcest(gang.shape.size()), self._nodes_for(gang, demand)
        if self._next_in_turn.setdefault((wanted, id(nodes)), queue) != queue:
            return False
        if snapshot.planner.fit != "nodes":
            return any(snapshot.free.total.get(name, 0) > 0 for name in wanted)
        free = (snapshot.free.nodes.get(name, {}) for name in wanted)
        return any(on_node.get(node, 0) > 0 for on_node in free for node in nodes)

    def _nodes_for(self, gang: Gang, demand: Demand) -> Iterable[str]:
        """Those for its pods that want the scarcest resource. Equal lists are one object."""
        wanted = scarcest(gang.shape.size())
        pods = (pod for pod in demand.unbound if not wanted.isdisjoint(dict(pod.requests)))
        pod = next(pods, None) if self._snapshot.planner.fit == "nodes" else None
        return self._snapshot.planner.eligible(pod) if pod else self._state.nodes.usable

    def _keep(self, gang: Gang, demand: Demand, since: float) -> Pausable[None]:
        snapshot, queue = self._snapshot, self._state.queue_of(gang)
        lack = snapshot.planner.over_quota(demand, gang.claim.id.namespace, snapshot.free_soon)
        is_taken = queue.name in self._of_quota if lack else self._is_contested(gang, demand)
        search = earliest_quota if lack else earliest_plan
        if is_taken or (found := (yield from search(snapshot, gang, demand))) is None:
            return
        start, plan = found
        if start == inf or _is_put_off(gang, since, start):
            if snapshot.now >= (lapse := since + self._lifetime(gang, since)):
                return
            snapshot.deadlines.append(lapse)
        barred = Barred(quotas=frozenset[QuotaKey]([lack.key])) if lack else self._bar(gang, plan)
        reserved = _Reserved(gang, since, start, barred, bool(within_guarantee(snapshot, gang)))
        if lack:
            self._of_quota[queue.name] = reserved
        else:
            self._of_nodes[gang] = reserved

    def _lifetime(self, gang: Gang, since: float) -> float:
        """It grows with the wait, so that in the end a reservation outlasts any job in its way."""
        return max(self._state.settings.hold_for, since - gang.waits_since)

    def _may_reserve_at(self, gang: Gang) -> float:
        """After a lapse it rests: the more of the cluster it would keep idle, the longer."""
        if (since := gang.claim.holding_since) is None:
            return gang.waits_since + self._state.settings.hold_after
        size, total = gang.shape.size(), self._state.allocatable.total
        parts = (min(size[name] / total.get(name, inf), 1) for name in scarcest(size))
        return since + self._lifetime(gang, since) * (1 + _REST * max(parts, default=0))

    def _is_contested(self, gang: Gang, demand: Demand) -> bool:
        wanted, nodes = scarcest(gang.shape.size()), self._nodes_for(gang, demand)
        rivals = (
            r for holder, r in self._of_nodes.items() if wanted & scarcest(holder.shape.size())
        )
        return any(not kept.isdisjoint(nodes) for r in rivals for kept in r.barred.nodes.values())

    def _bar(self, gang: Gang, plan: Assignment) -> Barred:
        """On its nodes it keeps every resource, since a job of CPUs could delay it too."""
        nodes: Set[str] = set().union(*plan.nodes.values())
        if nodes:
            return Barred(dict.fromkeys(plan.cost.total.keys() - {PODS}, nodes))
        return Barred(dict.fromkeys(scarcest(plan.cost.total), self._state.nodes.usable.keys()))

    def _explain_reserved(self, gang: Gang, plan: Assignment) -> Wait:
        binding = [each for each in self._that_concern(gang) if self._binds(each, gang)]
        taken = ((node, pod) for pod, nodes in plan.nodes.items() for node in nodes)
        in_the_way = (each for at in taken for each in binding if each.barred.excludes(*at))
        reserved = next(in_the_way, binding[-1])
        holder, what = _holder_as_seen_by(reserved, gang), reserved.what
        cause = f"the free {what} is reserved for {holder}, which has waited long"
        detail = "nobody can tell when that starts, so no job may go before it"
        if reserved.start < inf:
            detail = f"a job whose time limit ends by {_in_words(reserved.start)} may go before it"
        reason = (
            WaitReason.INSUFFICIENT_QUOTA if what == "quota" else WaitReason.INSUFFICIENT_RESOURCES
        )
        return Wait(reason, cause, detail)


def _is_put_off(gang: Gang, since: float, start: float) -> bool:
    """A lost node, or a gang that may pass, can delay the start that was first promised."""
    claim = gang.claim
    return since == claim.holding_since and start > (claim.reserved_start or inf)


def _holder_as_seen_by(reserved: _Reserved, gang: Gang) -> str:
    is_own = reserved.holder.claim.id.namespace == gang.claim.id.namespace
    return reserved.holder.claim.title if is_own else "a job of another namespace"


def _is_quota(shortfall: Shortfall) -> bool:
    return not isinstance(shortfall, NoNode) and shortfall.quota is not None


def _in_words(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC"
