"""Lays a group's part of a pod over the Task's."""

from dataclasses import replace
from typing import Any

from reconcilers.api.task import PodTemplate
from reconcilers.task import Attempt, BadSpec
from reconcilers.task.plugins.ray._config import PodOverlay
from reconcilers.task.pod.source import source_of

_MERGED_BY = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "imagePullSecrets": "name",
    "volumeMounts": "mountPath",
}
# Each of these holds one of several alternatives, and a blend of two would be invalid.
_REPLACED_WHOLE = frozenset(
    {"env", "volumes", "livenessProbe", "readinessProbe", "startupProbe", "postStart", "preStop"}
)


def with_overlay(attempt: Attempt, overlay: PodOverlay, role: str) -> Attempt:
    """As if the Task had been written so, which keeps caps and placement in force."""
    task, primary = attempt.task, attempt.primary_container
    over = overlay.to_json(nulls=False)
    if isinstance(containers := over.get("spec", {}).get("containers"), list):
        over["spec"]["containers"] = [
            each | {"name": primary}
            if isinstance(each, dict) and each.get("name") == role
            else each
            for each in containers
        ]
    under = task.spec.pod_template.to_json(nulls=False) if task.spec.pod_template else {}
    merged = _merge(under | {"spec": source_of(attempt)[0]}, over, "podTemplate")
    changes = {
        "container": None,
        "volumes": None,  # they are in the source
        "pod_template": PodTemplate.model_validate(merged),
        "primary_container": primary,
    }
    spec = task.spec.model_copy(update=changes)
    return replace(attempt, task=task.model_copy(update={"spec": spec}))


def _merge(under: Any, over: Any, path: str) -> Any:
    """Changes neither. `path` names `over`, and ends with its field's name."""
    field = path.rpartition(".")[2]
    if field in _MERGED_BY and isinstance(under, list):
        return _merge_items(under, over, path, _MERGED_BY[field])
    if isinstance(under, dict | list) and type(over) is not type(under):
        raise BadSpec(f"{path}: write a {'mapping' if isinstance(under, dict) else 'list'}")
    if field == "tolerations" and isinstance(under, list):
        return under + [item for item in over if item not in under]
    if isinstance(under, dict) and field not in _REPLACED_WHOLE:
        return under | {
            key: _merge(under.get(key), value, f"{path}.{key}")
            for key, value in over.items()
            if value is not None
        }
    return over


def _merge_items(under: list[Any], over: Any, path: str, key: str) -> list[Any]:
    if not isinstance(over, list):
        raise BadSpec(f"{path}: write a list")
    merged = list(under)
    # Of two variables with one name the later counts, so that is the one to replace.
    places = {str(item.get(key)): place for place, item in enumerate(under)}
    whole = path.rpartition(".")[2] in _REPLACED_WHOLE
    for index, item in enumerate(over):
        if not isinstance(item, dict) or not isinstance(item.get(key), str):
            raise BadSpec(f"{path}[{index}]: write a mapping with a {key}")
        if (place := places.get(item[key])) is None:
            merged.append(item)
        else:
            merged[place] = _merge(None if whole else merged[place], item, f"{path}[{index}]")
    return merged
