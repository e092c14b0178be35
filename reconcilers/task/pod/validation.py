"""Gives checked copies of the pod specs that a user or an administrator wrote.

The API server cannot check the inside of a pod template, so the parts that the base pod or a
plugin reads are checked here, once. The rest is checked when the pod is created.
"""

from typing import Any

from controller import Json
from reconcilers.api.job import BadSpec
from reconcilers.task.plugin import Attempt
from reconcilers.task.pod.resources import missing_unit

_MAX_DEPTH = 32  # levels of nesting; a pod spec has about a dozen
_TYPE_NAMES: dict[type, str] = {str: "a string", dict: "a mapping", list: "a list"}

# A schema is a type, a list of one schema, or a mapping of schemas in which `*` is any key.
_NAMED = {"name": str}  # wherever a schema has `name`, it is required
_RESOURCES = {"requests": dict, "limits": dict}
_CONTAINER = _NAMED | {
    "image": str,
    "command": [str],
    "args": [str],
    "env": [_NAMED | {"value": str, "valueFrom": dict}],
    "envFrom": [dict],
    "resources": _RESOURCES,
    "ports": [dict],
    "volumeMounts": [dict],
    "securityContext": dict,
    "lifecycle": dict,
}
_AFFINITY = {
    "nodeAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchExpressions": [dict]}]
        },
        "preferredDuringSchedulingIgnoredDuringExecution": [dict],
    }
}
_POD = {
    "containers": [_CONTAINER],
    "initContainers": [_CONTAINER],
    "volumes": [_NAMED],
    "imagePullSecrets": [dict],
    "resources": _RESOURCES,
    "tolerations": [dict],
    "nodeSelector": {"*": str},
    "affinity": _AFFINITY,
    "restartPolicy": str,
    "serviceAccountName": str,
    "securityContext": dict,
}
_TEMPLATE = {"metadata": {"labels": {"*": str}, "annotations": {"*": str}}, "spec": _POD}


def task_pod_spec(attempt: Attempt) -> tuple[Json, dict[str, str]]:
    """Returns a copy of the Task's pod spec, and each container's field path by its name."""
    task = attempt.task.spec
    if task.container and not task.pod_template:
        written = task.container.to_json() | {"name": attempt.primary_container}
        spec: Json = {"containers": [_checked(written, _CONTAINER, "spec.container")]}
        fields = {attempt.primary_container: "spec.container"}
    elif task.pod_template and not task.container:
        spec = _checked(task.pod_template.spec, _POD, "spec.podTemplate.spec")
        fields = _fields_of(spec, "spec.podTemplate.spec")
        names = [each["name"] for each in spec.get("containers", ())]
        if not names:
            raise BadSpec("spec.podTemplate.spec.containers is empty: give at least one")
        if task.primary_container not in names:
            given = repr(task.primary_container) if task.primary_container else "not set"
            raise BadSpec(
                f"spec.primaryContainer is {given}: name one of the pod's containers "
                f"({', '.join(names)})"
            )
    else:
        raise BadSpec("spec: give either container or podTemplate")
    if task.volumes:
        spec.setdefault("volumes", []).extend(_checked(task.volumes, [_NAMED], "spec.volumes"))
    if not attempt.task.has_started:
        _check_units(spec, fields)
    return spec, fields


def base_template_of(attempt: Attempt) -> Json:
    """Returns a copy, which is empty if there is no base template."""
    return dict(_checked(attempt.base_template or {}, _TEMPLATE, "the base PodTemplate: template"))


def default_affinity_of(attempt: Attempt) -> Json:
    written = attempt.settings.pod.default_affinity or {}
    return dict(_checked(written, _AFFINITY, "the manager's setting task.pod.defaultAffinity"))


def all_containers(spec: Json) -> list[Json]:
    return [*spec.get("initContainers", ()), *spec["containers"]]


def _check_units(spec: Json, fields: dict[str, str]) -> None:
    for container in all_containers(spec):
        for side in _RESOURCES:
            for name, value in container.get("resources", {}).get(side, {}).items():
                if problem := missing_unit(name, value):
                    field = f"{fields[container['name']]}.resources.{side}.{name}"
                    raise BadSpec(f"{field} {problem}")


def _fields_of(spec: Json, field: str) -> dict[str, str]:
    fields: dict[str, str] = {}
    for group in ("initContainers", "containers"):
        for index, container in enumerate(spec.get(group, ())):
            name, here = container["name"], f"{field}.{group}[{index}]"
            if name in fields:
                raise BadSpec(f"{here}.name: {fields[name]} is also called {name!r}: rename one")
            fields[name] = here
    return fields


def _checked(value: Any, schema: Any, field: str, depth: int = 0) -> Any:
    """Copies a value without its nulls, as Kubernetes would. The schema `object` allows all."""
    wanted = schema if isinstance(schema, type) else type(schema)
    if not isinstance(value, wanted):
        is_number = isinstance(value, int | float)
        fix = "put it in quotes" if wanted is str and is_number else "write one"
        raise BadSpec(f"{field}: {value!r:.60} is not {_TYPE_NAMES[wanted]}: {fix}")
    if depth > _MAX_DEPTH:
        raise BadSpec(f"{field} is nested deeper than any part of a pod: remove it")
    if isinstance(value, list):
        item = schema[0] if isinstance(schema, list) else object
        return [_checked(each, item, f"{field}[{i}]", depth + 1) for i, each in enumerate(value)]
    if isinstance(value, dict):
        parts = schema if isinstance(schema, dict) else {}
        if "name" in parts and value.get("name") in (None, ""):
            raise BadSpec(f"{field}.name is missing: give it a name")
        return {
            key: _checked(each, parts.get(key, parts.get("*", object)), f"{field}.{key}", depth + 1)
            for key, each in value.items()
            if each is not None
        }
    return value
