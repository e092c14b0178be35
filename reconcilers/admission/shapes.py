"""What a gang needs, in a form that is equal for gangs that need the same."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from controller import Json
from reconcilers.admission.nodes import Placement, placement_of
from reconcilers.admission.quotas import Traits, charge, pod_charge
from reconcilers.admission.settings import AdmissionSettings
from reconcilers.resources import ONE, Amounts, add, once_for_each_size, pod_requests
from reconcilers.workloads import PodSet

Needs: TypeAlias = tuple[tuple[str, int], ...]
"""Amounts that can be hashed. Devices come first: they are what a cluster runs out of."""

_MOST_KINDS, _MOST_CONSTRAINTS = 64, 256

PODS = "pods"
"""A node's room for one more pod is a resource like any other."""


def needs(amounts: Mapping[str, int]) -> Needs:
    return tuple(sorted(amounts.items(), key=lambda each: ("/" not in each[0], each[0])))


class Pod(NamedTuple):
    requests: Needs
    placement: Placement = Placement()
    charge: Needs = ()
    traits: Traits = Traits()


@once_for_each_size
def anywhere(spec: Json) -> Pod:
    """The pod of a spec, less its placement."""
    requests = pod_requests(spec)
    traits, charged = pod_charge(spec, requests)
    return Pod(needs(requests | {PODS: ONE}), charge=needs(charged), traits=traits)


class Pods(NamedTuple):
    pod: Pod
    size: int
    completions: int


class Shape(NamedTuple):
    sets: tuple[Pods, ...] = ()
    """A pod says by a label which of these it belongs to."""
    declared: Needs = ()
    """The whole of what the job says it needs. What the sets do not explain has no node."""
    declared_charge: Needs = ()
    """Against quotas, where there are no sets to go by."""

    def total(self) -> Amounts:
        total: Amounts = {}
        for pods in self.sets:
            add(total, dict(pods.pod.requests), pods.size)
        return total


def shape_of(pod_sets: Iterable[PodSet], declared: Amounts, settings: AdmissionSettings) -> Shape:
    """Raises ValueError if a template cannot be read."""
    try:
        return _within_limits(
            Shape(tuple(_pods(each, settings) for each in pod_sets), needs(declared))
        )
    except (AttributeError, TypeError):
        raise ValueError(
            "a field of its pod template has the wrong type: "
            "kubectl apply --dry-run=server on the template alone names it"
        ) from None


def _within_limits(shape: Shape) -> Shape:
    """One gang is planned in one step, so these bound how long it can keep the event loop."""
    kinds = {pods.pod for pods in shape.sets}
    if len(kinds) > _MOST_KINDS:
        raise ValueError(
            f"its pods come in {len(kinds)} different sizes and placements, and the limit is "
            f"{_MOST_KINDS}: make more of them alike"
        )
    if (size := max((pod.placement.size for pod in kinds), default=0)) > _MOST_CONSTRAINTS:
        raise ValueError(
            f"a pod has {size} selectors, affinity expressions and tolerations, and the limit is "
            f"{_MOST_CONSTRAINTS}: list several values in one expression"
        )
    return shape


def declared_shape(requests: Amounts, limits: Amounts) -> Shape:
    return Shape((), needs(requests), needs(charge(requests, limits)))


def _pods(pod_set: PodSet, settings: AdmissionSettings) -> Pods:
    spec = pod_set.spec
    pod, tolerant = anywhere(spec), settings.tolerate_requested_resources
    devices = [name for name, _ in pod.requests if "/" in name and tolerant]
    pod = pod._replace(placement=placement_of(spec, devices))
    completions = pod_set.count if pod_set.completions is None else pod_set.completions
    return Pods(pod, pod_set.count, completions)
