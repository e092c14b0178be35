"""The capacity that an AppWrapper's spec asks for. Pure."""

from dataclasses import replace
from hashlib import sha256

import orjson

from mappers.labels import APPWRAPPER
from reconcilers.admission import AdmissionSettings, Shape, declared_shape, shape_of
from reconcilers.api.appwrapper import AppWrapper
from reconcilers.api.job import BadSpec
from reconcilers.appwrapper.items import wrapped_items
from reconcilers.resources import Amounts, add, amounts
from reconcilers.workloads import PodSet

_DIGEST_DIGITS = 16


def shape_of_wrapper(wrapper: AppWrapper, settings: AdmissionSettings) -> Shape:
    """Raises `BadSpec`."""
    declared = declared_shape(*_declared(wrapper))
    sets = _pod_sets_of(wrapper)
    try:
        shape = shape_of(sets, dict(declared.declared))
    except ValueError as error:
        raise BadSpec(f"cannot read the pod templates: {error}") from None
    return declared if settings.demand == "declared" else shape


def _pod_sets_of(wrapper: AppWrapper) -> list[PodSet]:
    """With the label by which their pods can select each other. Raises `BadSpec`."""
    name = {APPWRAPPER: wrapper.metadata.name}
    sets = (each for item in wrapped_items(wrapper) for each in item.pod_sets())
    return [replace(each, added_labels={**each.added_labels, **name}) for each in sets]


def digest(wrapper: AppWrapper) -> str:
    text = orjson.dumps(wrapper.spec.resources.to_json(), option=orjson.OPT_SORT_KEYS)
    return sha256(text).hexdigest()[:_DIGEST_DIGITS]


def _declared(wrapper: AppWrapper) -> tuple[Amounts, Amounts]:
    requests: Amounts = {}
    limits: Amounts = {}
    for index, item in enumerate(wrapper.items):
        for pods in item.custompodresources or ():
            try:
                if pods.replicas < 0:
                    raise ValueError("replicas is negative: ask for 0 or more")
                add(requests, amounts(pods.requests), pods.replicas)
                add(limits, amounts(pods.limits), pods.replicas)
            except (ValueError, TypeError) as error:
                raise BadSpec(f"custompodresources of item {index}: {error}") from None
    return requests, limits
