"""Laying a core/v1 PodTemplate under a Task's pod: the Task's values win, and lists are joined."""

from copy import deepcopy
from typing import Any

from controller import Json

# Half of one and half of another would be a different command, or a handler with two actions.
_WHOLE = (
    "command",
    "args",
    "livenessProbe",
    "readinessProbe",
    "startupProbe",
    "postStart",
    "preStop",
    "seccompProfile",
    "appArmorProfile",
)
# Lists in which the API server refuses two entries with the same value of this field.
_KEYS = {
    "initContainers": "name",
    "volumes": "name",
    "resourceClaims": "name",
    "volumeMounts": "mountPath",
    "volumeDevices": "devicePath",
    "ports": "containerPort",
}


def underlay(spec: Json, primary: str, base: Json) -> Json:
    """Of the containers of `base`, `default` lies under all, and `primary` under that one."""
    named = {each["name"]: each for each in base.get("containers", ())}
    for_helpers = named.get("default", {})
    for_primary = _merged(for_helpers, named.get("primary", {}))
    containers = [
        _merged(for_primary if each["name"] == primary else for_helpers, each)
        for each in spec["containers"]
    ]
    return _merged(base, spec) | {"containers": containers}


def _merged(under: Json, over: Json) -> Json:
    merged = over | {key: deepcopy(value) for key, value in under.items() if key not in over}
    for key in under.keys() & over.keys():
        lower, upper = deepcopy(under[key]), over[key]
        if key in _WHOLE or key == "image":
            merged[key] = upper or lower
        elif isinstance(lower, dict) and isinstance(upper, dict):
            merged[key] = _merged(lower, upper)
        elif isinstance(lower, list) and isinstance(upper, list):
            taken = [_identity(each, key) for each in upper]
            merged[key] = [each for each in lower if _identity(each, key) not in taken] + upper
    return merged


def _identity(entry: Any, list_name: str) -> Any:
    if list_name in _KEYS and isinstance(entry, dict):
        return entry.get(_KEYS[list_name]), entry.get("protocol", "TCP")
    return entry
