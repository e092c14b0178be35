"""Merges the `podTemplate` of a Ray group into the Task's pod."""

from dataclasses import replace
from typing import Any

from reconcilers.api.task import PodTemplate
from reconcilers.task import Attempt, BadSpec
from reconcilers.task.plugins.ray._config import PodOverlay
from reconcilers.task.pod.merge import HANDLERS
from reconcilers.task.pod.validation import task_pod_spec

_MERGED_BY = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "imagePullSecrets": "name",
    "volumeMounts": "mountPath",
}
# Each of these holds one of several alternatives, and a blend of two would be invalid.
_REPLACED_WHOLE = ("env", "volumes", *HANDLERS)


def with_overlay(attempt: Attempt, overlay: PodOverlay, role: str) -> Attempt:
    """Merges it into the Task itself, so that caps and placement rules apply to the result."""
    task, primary = attempt.task, attempt.primary_container
    over = overlay.to_json(nulls=False)
    if isinstance(containers := over.get("spec", {}).get("containers"), list):
        for container in containers:
            if isinstance(container, dict) and container.get("name") == role:
                container["name"] = primary
    base = task.spec.pod_template.to_json(nulls=False) if task.spec.pod_template else {}
    merged = _merge(base | {"spec": task_pod_spec(attempt)[0]}, over, "podTemplate")
    changes = {
        "container": None,
        "volumes": None,  # the merged pod spec already has them
        "pod_template": PodTemplate.model_validate(merged),
        "primary_container": primary,
    }
    spec = task.spec.model_copy(update=changes)
    return replace(attempt, task=task.model_copy(update={"spec": spec}))


def _merge(base: Any, over: Any, path: str) -> Any:
    """Returns a new value. `path` is the field path of `over`, and picks the rule for merging."""
    field = path.rpartition(".")[2]
    if field in _MERGED_BY and isinstance(base, list):
        return _merge_items(base, over, path, _MERGED_BY[field])
    if isinstance(base, dict | list) and type(over) is not type(base):
        raise BadSpec(f"{path}: write a {'mapping' if isinstance(base, dict) else 'list'}")
    if field == "tolerations" and isinstance(base, list):
        return base + [item for item in over if item not in base]
    if isinstance(base, dict) and field not in _REPLACED_WHOLE:
        return base | {
            key: _merge(base.get(key), value, f"{path}.{key}")
            for key, value in over.items()
            if value is not None
        }
    return over


def _merge_items(base: list[Any], over: Any, path: str, key: str) -> list[Any]:
    if not isinstance(over, list):
        raise BadSpec(f"{path}: write a list")
    merged = list(base)
    # Of two variables with one name the later counts, so that is the one to replace.
    places = {str(item.get(key)): place for place, item in enumerate(base)}
    whole = path.rpartition(".")[2] in _REPLACED_WHOLE
    for index, item in enumerate(over):
        if not isinstance(item, dict) or not isinstance(item.get(key), str):
            raise BadSpec(f"{path}[{index}]: write a mapping with a {key}")
        if (place := places.get(item[key])) is None:
            merged.append(item)
        else:
            merged[place] = _merge(None if whole else merged[place], item, f"{path}[{index}]")
    return merged
