"""What a gang needs, in a form that is equal for gangs that need the same."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from controller import Json
from reconcilers.admission.nodes import NodeConstraints, constraints_of
from reconcilers.admission.quotas import QuotaTraits, charge, pod_charge
from reconcilers.admission.settings import AdmissionSettings
from reconcilers.resources import ONE, Amounts, add, once_for_each_size, pod_requests
from reconcilers.workloads import PodSet

Requests: TypeAlias = tuple[tuple[str, int], ...]
"""Amounts that can be hashed. Devices come first: they are what a cluster runs out of."""

_MOST_KINDS, _MOST_CONSTRAINTS = 64, 256

PODS = "pods"
"""A node's slot for one more pod is a resource like any other."""


def requests_of(amounts: Mapping[str, int]) -> Requests:
    return tuple(sorted(amounts.items(), key=lambda each: ("/" not in each[0], each[0])))


class PodInfo(NamedTuple):
    requests: Requests
    constraints: NodeConstraints = NodeConstraints()
    charge: Requests = ()
    traits: QuotaTraits = QuotaTraits()


@once_for_each_size
def pod_resources(spec: Json) -> PodInfo:
    """What a pod takes of a node and of quotas, without its constraints on nodes."""
    requests = pod_requests(spec)
    traits, charged = pod_charge(spec, requests)
    return PodInfo(requests_of(requests | {PODS: ONE}), charge=requests_of(charged), traits=traits)


class PodSetInfo(NamedTuple):
    pod: PodInfo
    size: int
    completions: int


class Shape(NamedTuple):
    sets: tuple[PodSetInfo, ...] = ()
    """A pod says by a label which of these it belongs to."""
    declared: Requests = ()
    """The whole of what the job says it needs. What the sets do not explain has no node."""
    declared_charge: Requests = ()
    """What quotas are charged when there are no sets."""

    def total(self) -> Amounts:
        return total_requests((pods.pod, pods.size) for pods in self.sets)


def total_requests(pods: Iterable[tuple[PodInfo, int]]) -> Amounts:
    total: Amounts = {}
    for pod, count in pods:
        add(total, dict(pod.requests), count)
    return total


def shape_of(pod_sets: Iterable[PodSet], declared: Amounts, settings: AdmissionSettings) -> Shape:
    """Raises ValueError if a template cannot be read."""
    try:
        sets = tuple(_pods(each, settings) for each in pod_sets)
    except (AttributeError, TypeError):
        raise ValueError(
            "a field of its pod template has the wrong type: "
            "kubectl apply --dry-run=server on the template alone names it"
        ) from None
    # One gang is planned in one step, so these limits bound how long it can keep the event loop.
    kinds = {pods.pod for pods in sets}
    if len(kinds) > _MOST_KINDS:
        raise ValueError(
            f"its pods come in {len(kinds)} different sizes and placements, and the limit is "
            f"{_MOST_KINDS}: make more of them alike"
        )
    if (size := max((pod.constraints.size for pod in kinds), default=0)) > _MOST_CONSTRAINTS:
        raise ValueError(
            f"a pod has {size} selectors, affinity expressions and tolerations, and the limit is "
            f"{_MOST_CONSTRAINTS}: list several values in one expression"
        )
    return Shape(sets, requests_of(declared))


def declared_shape(requests: Amounts, limits: Amounts) -> Shape:
    return Shape((), requests_of(requests), requests_of(charge(requests, limits)))


def _pods(pod_set: PodSet, settings: AdmissionSettings) -> PodSetInfo:
    spec = pod_set.spec
    pod, tolerant = pod_resources(spec), settings.tolerate_requested_resources
    devices = [name for name, _ in pod.requests if "/" in name and tolerant]
    pod = pod._replace(constraints=constraints_of(spec, devices))
    completions = pod_set.count if pod_set.completions is None else pod_set.completions
    return PodSetInfo(pod, pod_set.count, completions)
