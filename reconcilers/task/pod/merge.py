"""Merges a core/v1 PodTemplate into a Task's pod: the Task's values win, and lists are joined."""

from copy import deepcopy
from typing import Any

from controller import Json

PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
HANDLERS = (*PROBES, "postStart", "preStop")
# These are never merged: a mix of two would be a different command, or a handler with two actions.
_ATOMIC = ("image", "command", "args", "seccompProfile", "appArmorProfile", *HANDLERS)
# In these lists, the API server refuses two entries with the same value of this field.
_KEYS = {
    "initContainers": "name",
    "volumes": "name",
    "resourceClaims": "name",
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
}


def merge_base_template(spec: Json, primary: str, base: Json) -> Json:
    """In `base`, the container `default` applies to every container, and `primary` to that one."""
    named = {each["name"]: each for each in base.get("containers", ())}
    for_all = named.get("default", {})
    for_primary = _merged(for_all, named.get("primary", {}))
    containers = [
        _merged(for_primary if each["name"] == primary else for_all, each)
        for each in spec["containers"]
    ]
    return _merged(base, spec) | {"containers": containers}


def _merged(base: Json, own: Json) -> Json:
    merged = own | {key: deepcopy(value) for key, value in base.items() if key not in own}
    for key in base.keys() & own.keys():
        default, given = deepcopy(base[key]), own[key]
        if key in _ATOMIC:
            merged[key] = given or default
        elif isinstance(default, dict) and isinstance(given, dict):
            merged[key] = _merged(default, given)
        elif isinstance(default, list) and isinstance(given, list):
            taken = [_identity(each, key) for each in given]
            merged[key] = [each for each in default if _identity(each, key) not in taken] + given
    return merged


def _identity(entry: Any, list_name: str) -> Any:
    if list_name in _KEYS and isinstance(entry, dict):
        return entry.get(_KEYS[list_name]), entry.get("protocol", "TCP")
    return entry
