"""A claim together with its pods, and what it is therefore still owed."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, TypeAlias

from controller import Json, Key
from mappers.labels import POD_SET, labels_of, run_of
from reconcilers.admission.claims import Admit, Claim, Evict, Stage
from reconcilers.admission.quotas import OBJECT_COUNT, Traits
from reconcilers.admission.shapes import Needs, Pod, Shape, anywhere
from reconcilers.pods import has_ended, is_terminating, phase
from reconcilers.resources import ONE, Amounts, add, larger

# A pod that finds no room later than this is no longer part of a start. To requeue its gang would
# throw away real work, so that is left to the owner's judgement of its health.
_START_S = 300.0

Rank: TypeAlias = tuple[int, float, str, Key]
"""Lower goes first."""


class Usage(NamedTuple):
    """What one pod takes."""

    run: str
    pod_set: int | None
    node: str
    """Empty until it is bound."""
    requests: Needs
    """Empty once it has ended."""
    traits: Traits
    charge: Needs
    succeeded: bool = False
    restarts_always: bool = False
    unschedulable_since: float | None = None


def usage_of(pod: Json) -> Usage:
    labels, spec = labels_of(pod), pod["spec"]
    number, node = labels.get(POD_SET, ""), spec.get("nodeName", "")
    identity = run_of(pod), int(number) if number.isdecimal() else None
    requests, _, charge, traits = anywhere(spec)
    if has_ended(pod):
        succeeded = phase(pod) == "Succeeded" and not is_terminating(pod)
        return Usage(*identity, "", (), traits, ((OBJECT_COUNT, ONE),), succeeded)
    return Usage(
        *identity,
        node,
        requests,
        traits,
        charge,
        restarts_always=spec.get("restartPolicy") == "Always",
        unschedulable_since=None if node else _unschedulable_since(pod),
    )


def _unschedulable_since(pod: Json) -> float | None:
    for each in pod.get("status", {}).get("conditions", ()):
        if each.get("reason") == "Unschedulable" and each.get("lastTransitionTime"):
            return datetime.fromisoformat(each["lastTransitionTime"]).timestamp()
    return None


class Demand(NamedTuple):
    """Room to be found: for a whole gang, or for the part of one that is still to come."""

    unbound: dict[Pod, int]
    uncreated: dict[Pod, int]
    loose: Amounts
    """Declared, and not tied to a node."""
    loose_charge: Amounts


def demand_of(shape: Shape) -> Demand:
    pods: Counter[Pod] = Counter()
    for each in shape.sets:
        pods[each.pod] += each.size
    return Demand(+pods, +pods, _beyond(shape.declared, shape.total()), dict(shape.declared_charge))


def _tally(things: Iterable[object]) -> dict[object, int]:
    """A Counter, at a fifth of its cost for the few pods of most gangs."""
    counts: dict[object, int] = defaultdict(int)
    for thing in things:
        counts[thing] += 1
    return counts


def _beyond(wanted: Needs, covered: Amounts) -> Amounts:
    return {name: n - covered.get(name, 0) for name, n in wanted if n > covered.get(name, 0)}


@dataclass(slots=True, eq=False)
class Gang:
    """Its pods may be seen before its claim, and may outlast it."""

    claim: Claim | None = None
    rank: Rank = (0, 0.0, "", Key("", ""))
    pods: dict[Key, Usage] = field(default_factory=dict)
    # Decisions that the owner has not recorded yet. If a crash loses one, it had no effect.
    admission: Admit | None = None
    admitted_at: float = 0.0
    eviction: Evict | None = None
    started: bool = False

    @property
    def stage(self) -> Stage | None:
        if self.claim is None:
            return None
        return Stage.ADMITTED if self.admission else self.claim.stage

    @property
    def priority(self) -> int:
        return -self.rank[0]

    def is_lasting(self, pod: Usage) -> bool:
        """Whether there is no use in waiting for this pod's room."""
        return self.claim.endless if self.claim else pod.restarts_always

    def owed(self) -> Demand:
        """Each pod set keeps a place for every pod that it may still run at once."""
        assert self.claim
        shape, live = self.claim.shape, [pod for pod in self.pods.values() if pod.requests]
        bound = [pod for pod in live if pod.node]
        used: Amounts = {}
        charged: Amounts = {}
        for pod in live if shape.declared else ():
            add(used, dict(pod.requests), bool(pod.node))
            add(charged, dict(pod.charge))
        return Demand(
            self._missing(self.claim, bound),
            self._missing(self.claim, live),
            _beyond(shape.declared, larger(shape.total(), used)) if shape.declared else {},
            _beyond(shape.declared_charge, charged),
        )

    def _missing(self, claim: Claim, present: list[Usage]) -> dict[Pod, int]:
        missing: dict[Pod, int] = {}
        if self.stage is not Stage.ADMITTED:
            return missing
        there = _tally(pod.pod_set for pod in present)
        done = _tally(pod.pod_set for pod in self.pods.values() if pod.succeeded)
        # MCAD's pods do not say which set they are of, so each fills any place of its size.
        spare = _tally(pod.requests for pod in present if pod.pod_set is None)
        for number, pods in enumerate(claim.shape.sets):
            if number not in claim.ended:
                wanted = min(pods.size, pods.completions - done[number])
                unfilled = max(wanted - there[number], 0)
                filled = min(unfilled, spare[pods.pod.requests])
                spare[pods.pod.requests] -= filled
                if unfilled > filled:
                    missing[pods.pod] = missing.get(pods.pod, 0) + unfilled - filled
        return missing

    def stuck_since(self) -> float | None:
        """Since when the scheduler has been refusing a pod of a gang that is only just starting."""
        assert self.claim
        if (
            self.claim.started
            or self.started
            or self.claim.ended
            or any(pod.succeeded for pod in self.pods.values())
        ):
            return None
        refusals = (pod.unschedulable_since for pod in self.pods.values())
        since = min(filter(None, refusals), default=None)
        return since if since and since < self.claim.since + _START_S else None
