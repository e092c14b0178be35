"""Which nodes a Task's pod may run on: tolerations, the selector and node affinity."""

from copy import deepcopy

from controller import Json
from reconcilers.api.task import Accelerator
from reconcilers.task.pod.resources import resource_name
from reconcilers.task.pod.validation import all_containers
from reconcilers.task.settings import PodSettings


def add_tolerations_and_selector(
    spec: Json, sized: Json, settings: PodSettings, *, interruptible: bool
) -> None:
    """`sized` is the spec with the resources that it will get from its base template."""
    names = _mentioned(sized, "requests") | _mentioned(sized, "limits")
    mentioned = {resource_name(name, settings) for name in names}
    ours = [
        toleration
        for name, tolerations in sorted(settings.resource_tolerations.items())
        if resource_name(name, settings) in mentioned
        for toleration in tolerations
    ]
    selector = settings.default_node_selector | spec.get("nodeSelector", {})
    if interruptible:
        ours += settings.interruptible_tolerations
        selector |= settings.interruptible_node_selector
    if ours := ours + settings.default_tolerations:
        spec["tolerations"] = deepcopy(ours) + spec.get("tolerations", [])
    if selector:
        spec["nodeSelector"] = dict(sorted(selector.items()))


def add_node_affinity(
    spec: Json, settings: PodSettings, accelerator: Accelerator | None, *, interruptible: bool
) -> None:
    """Call this last: a node need match only one term, so a later term would bypass these."""
    if requirement := (
        settings.interruptible_node_selector_requirement
        if interruptible
        else settings.non_interruptible_node_selector_requirement
    ):
        _require(spec, requirement)
    if accelerator and settings.gpu_resource_name in _mentioned(spec, "limits"):
        for key, value in (
            (settings.gpu_device_node_label, accelerator.device),
            (settings.gpu_partition_size_node_label, accelerator.partition_size),
        ):
            if value:
                _require(spec, {"key": key, "operator": "In", "values": [value]})
                spec.setdefault("tolerations", []).append(
                    {"key": key, "operator": "Equal", "value": value, "effect": "NoSchedule"}
                )


def accelerator_words(accelerator: Accelerator | None, settings: PodSettings) -> dict[str, str]:
    """By node label, how the Task's author has put the requirement on it."""
    if accelerator is None:
        return {}
    words = {settings.gpu_device_node_label: f"the accelerator {accelerator.device[:63]!a}"}
    if size := accelerator.partition_size:
        words[settings.gpu_partition_size_node_label] = f"the partitionSize {size[:63]!a}"
    return words


def _require(spec: Json, requirement: Json) -> None:
    nodes = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    required = nodes.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
    required["nodeSelectorTerms"] = required.get("nodeSelectorTerms") or [{}]
    for term in required["nodeSelectorTerms"]:
        term.setdefault("matchExpressions", []).append(deepcopy(requirement))


def _mentioned(spec: Json, side: str) -> set[str]:
    return {
        name for each in all_containers(spec) for name in each.get("resources", {}).get(side, ())
    }
