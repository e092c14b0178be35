"""values.schema.json, with which Helm refuses a misspelt key or a value of the wrong type."""

from typing import Any

from pydantic import BaseModel

from controller import Json
from controller._manifests.container import IMAGE_PATTERN
from controller.k8s.core import v1
from moorage.manifests._deployment import ADDRESS_KEYS
from moorage.settings import Settings
from reconcilers.settings import DURATION_PATTERN

_TEXT, _SWITCH = {"type": "string"}, {"type": "boolean"}
_TEXTS = {"type": "object", "additionalProperties": _TEXT}
# pydantic's own words for these would mislead: a duration's default is a number of seconds there.
_LEFT_OUT = ("title", "default", "x-kubernetes-int-or-string")
_NUMBER_AS_TEXT = (*ADDRESS_KEYS.values(), "zapLogLevel")


def schema() -> Json:
    part = {"enabled": _SWITCH, "labels": _TEXTS}
    scrape = {
        "interval": {**_TEXT, "pattern": r"^([0-9]+(ms|[smh]))+$"},
        "tlsConfig": {"type": "object"},
    }
    parts = {
        "serviceMonitor": _closed(part | scrape) | {"required": ["interval"]},
        "rules": _closed(part),
        "dashboard": _closed(part),
    }
    values = {
        "image": {**_TEXT, "pattern": IMAGE_PATTERN},
        "imagePullPolicy": {"enum": ["Always", "IfNotPresent", "Never"]},
        "imagePullSecrets": _list_of(v1.LocalObjectReference),
        "settings": _settings(),
        "replicas": {"type": "integer", "minimum": 0},
        "resources": _keys_of(v1.ResourceRequirements),
        "nodeSelector": _TEXTS,
        "tolerations": _list_of(v1.Toleration),
        "affinity": _keys_of(v1.Affinity),
        "priorityClassName": _TEXT,
        "topologySpreadConstraints": _list_of(v1.TopologySpreadConstraint),
        "podLabels": _TEXTS,
        "podAnnotations": _TEXTS,
        "podSecurityContext": _keys_of(v1.PodSecurityContext),
        "serviceAccountAnnotations": _TEXTS,
        "env": _list_of(v1.EnvVar),
        "volumes": _list_of(v1.Volume),
        "volumeMounts": _list_of(v1.VolumeMount),
        "monitoring": _closed(parts) | {"required": list(parts)},
        "besideDispatcher": _SWITCH,
        # A chart that depends on this one passes these two on.
        "global": {"type": "object"},
        "enabled": _SWITCH,
    }
    # Helm drops a key that is set to null, and these have no meaning when they are empty.
    required = ["image", "imagePullPolicy", "replicas", "monitoring"]
    draft = "http://json-schema.org/draft-07/schema#"
    return {"$schema": draft, **_closed(values), "required": required}


def _closed(properties: Json) -> Json:
    return {"type": "object", "additionalProperties": False, "properties": properties}


def _keys_of(model: type[BaseModel]) -> Json:
    """The API server checks what is below these keys."""
    return _closed({field.alias or name: {} for name, field in model.model_fields.items()})


def _list_of(model: type[BaseModel]) -> Json:
    return {"type": "array", "items": _keys_of(model)}


def _settings() -> Json:
    whole = Settings.model_json_schema()
    del whole["description"]
    settings = _as_written(whole, whole.pop("$defs"))
    for key in _NUMBER_AS_TEXT:
        settings["properties"][key]["type"].append("integer")
    return settings


def _as_written(node: Json, definitions: Json) -> Json:
    """Turns the schema of what pydantic holds into that of what a user writes."""
    node = {key: value for key, value in node.items() if key not in _LEFT_OUT}
    if reference := node.pop("$ref", None):
        return _as_written(definitions[reference.rpartition("/")[2]] | node, definitions)
    options: list[Json] = node.pop("anyOf", None) or [{"type": node["type"]}]
    types = [each["type"] for each in options]
    for each in options:
        node |= each
    if "number" in types:  # A float is a duration, and the only number that is one is 0.
        types[types.index("number")] = "string"
        for bound in ("minimum", "exclusiveMinimum"):
            node.pop(bound, None)
        # For any other number Helm then says "want string". With a maximum it would say "want 0".
        node |= {"pattern": DURATION_PATTERN, "if": {"const": 0}, "else": {"type": [*types]}}
        types.append("integer")
    elif types[:2] == ["integer", "string"]:  # A quantity may be a fraction.
        types[0] = "number"
    if "enum" in node and "null" in types:
        node["enum"] = [*node["enum"], None]

    def inner(part: Any) -> Any:
        return _as_written(part, definitions) if isinstance(part, dict) else part

    for key in node.keys() & {"items", "additionalProperties"}:
        node[key] = inner(node[key])
    if "properties" in node:
        node["properties"] = {key: inner(value) for key, value in node["properties"].items()}
        if "required" not in node:
            types.append("null")  # A section of only comments is null.
    return node | {"type": types}
