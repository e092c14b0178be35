"""A claim together with its pods, and what it still needs beyond them."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from controller import Json, Key
from mappers.labels import POD_SET, labels_of, run_of
from reconcilers.admission.claims import Admit, Claim, Evict, Stage
from reconcilers.admission.quotas import OBJECT_COUNT, QuotaTraits
from reconcilers.admission.shapes import PodInfo, Requests, Shape, pod_resources
from reconcilers.pods import has_ended, is_terminating, phase
from reconcilers.resources import ONE, Amounts, add, larger
from reconcilers.times import seconds

# A pod that becomes unschedulable later than this is no longer part of a start. Requeuing its gang
# would throw away real work, so the owner's health check decides that.
_START_S = 300.0


class PodUsage(NamedTuple):
    """What one existing pod takes. It has a `node` and `requests` only until it ends."""

    run: str
    pod_set: int | None
    node: str
    requests: Requests
    traits: QuotaTraits
    charge: Requests
    succeeded: bool = False
    restarts_always: bool = False
    unschedulable_since: float | None = None


def usage_of(pod: Json) -> PodUsage:
    labels, spec = labels_of(pod), pod["spec"]
    number, node = labels.get(POD_SET, ""), spec.get("nodeName", "")
    run, pod_set = run_of(pod), int(number) if number.isdecimal() else None
    requests, _, charge, traits = pod_resources(spec)
    if has_ended(pod):
        succeeded = phase(pod) == "Succeeded" and not is_terminating(pod)
        return PodUsage(run, pod_set, "", (), traits, ((OBJECT_COUNT, ONE),), succeeded)
    restarts = spec.get("restartPolicy") == "Always"
    refused_at = None if node else _unschedulable_since(pod)
    return PodUsage(run, pod_set, node, requests, traits, charge, False, restarts, refused_at)


def _unschedulable_since(pod: Json) -> float | None:
    for each in pod.get("status", {}).get("conditions", ()):
        if each.get("reason") == "Unschedulable" and each.get("lastTransitionTime"):
            return seconds(each["lastTransitionTime"])
    return None


class Demand(NamedTuple):
    """The capacity to find for a whole gang, or for the part of one that is still to come."""

    unbound: dict[PodInfo, int]
    uncreated: dict[PodInfo, int]
    extra: Amounts
    """What the job declares beyond its pods. It is not tied to a node."""
    extra_charge: Amounts


def demand_of(shape: Shape) -> Demand:
    pods: dict[PodInfo, int] = {}
    for each in shape.sets:
        if each.size > 0:
            pods[each.pod] = pods.get(each.pod, 0) + each.size
    return Demand(pods, pods, _beyond(shape.declared, shape.total()), dict(shape.declared_charge))


def _beyond(wanted: Requests, covered: Amounts) -> Amounts:
    return {name: n - covered.get(name, 0) for name, n in wanted if n > covered.get(name, 0)}


class PeerGroup(NamedTuple):
    """Waiting gangs that are alike in all but age. If one cannot start, no later one can."""

    namespace: str
    priority: int
    shape: Shape
    may_preempt: bool


@dataclass(slots=True, eq=False)
class Gang:
    claim: Claim
    priority: int
    """The claim's, capped by the settings."""
    pods: dict[Key, PodUsage]
    admitted_at: float
    age: tuple[float, str, Key]
    """It sorts the older gang first."""
    # The owner has not recorded these decisions yet. If a crash loses one, it had no effect.
    admission: Admit | None = None
    eviction: Evict | None = None
    started: bool = False

    @property
    def stage(self) -> Stage:
        return Stage.ADMITTED if self.admission else self.claim.stage

    @property
    def group(self) -> PeerGroup:
        claim = self.claim
        return PeerGroup(claim.id.namespace, self.priority, claim.shape, claim.may_preempt)

    def outstanding(self) -> Demand:
        """Each pod set keeps capacity for every pod that it may still run at once."""
        shape, live = self.claim.shape, [pod for pod in self.pods.values() if pod.requests]
        used: Amounts = {}
        charged: Amounts = {}
        for pod in live if shape.declared else ():
            add(used, dict(pod.requests), bool(pod.node))
            add(charged, dict(pod.charge))
        return Demand(
            self._missing([pod for pod in live if pod.node]),
            self._missing(live),
            _beyond(shape.declared, larger(shape.total(), used)) if shape.declared else {},
            _beyond(shape.declared_charge, charged),
        )

    def _missing(self, present: list[PodUsage]) -> dict[PodInfo, int]:
        missing: dict[PodInfo, int] = {}
        if self.stage is not Stage.ADMITTED:
            return missing
        # MCAD's pods do not name their set, so those are counted by size, and fill any set of it.
        there: dict[int | Requests, int] = defaultdict(int)
        done: dict[int | None, int] = defaultdict(int)
        for pod in present:
            there[pod.requests if pod.pod_set is None else pod.pod_set] += 1
        for pod in self.pods.values():
            done[pod.pod_set] += pod.succeeded
        for number, (info, size, completions) in enumerate(self.claim.shape.sets):
            if number not in self.claim.ended:
                unfilled = max(min(size, completions - done[number]) - there[number], 0)
                filled = min(unfilled, there[info.requests])
                there[info.requests] -= filled
                if unfilled > filled:
                    missing[info] = missing.get(info, 0) + unfilled - filled
        return missing

    def stuck_since(self) -> float | None:
        """Since when the scheduler has been refusing a pod of a gang that is only just starting."""
        claim, pods = self.claim, self.pods.values()
        if claim.started or self.started or claim.ended or any(pod.succeeded for pod in pods):
            return None
        since = min(filter(None, (pod.unschedulable_since for pod in pods)), default=None)
        return since if since and since < claim.since + _START_S else None
