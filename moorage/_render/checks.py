"""The API server's checks of a new object besides its schema: metadata, and our CEL rules."""

import re
from collections.abc import Iterable, Iterator

from controller import Json
from controller.errors import ConfigError
from mappers.labels import TIME_LIMIT
from moorage._render.documents import Document
from moorage._render.resources import resource_rules
from moorage._render.schema import FieldError, mistakes, without_nulls
from reconcilers.settings import DURATION_PATTERN

_UID = "00000000-0000-0000-0000-000000000000"  # This stands in for the server's choice.
_GENERATED, _LONGEST_PREFIX = "xxxxx", 58  # The server adds five characters to a generateName.
_LONGEST_NAME = 63
_MOST_MISTAKES = 10  # A longer list would push the first off the screen.

_WORD = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_LABEL = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_TEXT: Json = {"type": "string"}
_TEXTS: Json = {"type": "object", "additionalProperties": _TEXT}
_WRITTEN: Json = {
    **dict.fromkeys(("name", "generateName", "namespace"), _TEXT),
    "labels": _TEXTS,
    "annotations": _TEXTS | {"properties": {TIME_LIMIT: _TEXT | {"pattern": DURATION_PATTERN}}},
}
# The output of `kubectl get` has these, and none of them changes what is created.
_IGNORED = (
    *("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"),
    *("deletionTimestamp", "deletionGracePeriodSeconds", "finalizers", "ownerReferences"),
)
_METADATA: Json = {"type": "object", "properties": _WRITTEN | {key: {} for key in _IGNORED}}
_TEMPLATE: Json = {
    "metadata": _METADATA,
    "spec": {"type": "object", "required": ["containers"]},
}
POD_TEMPLATE: Json = {
    "properties": {
        "apiVersion": _TEXT,
        "kind": _TEXT,
        "template": {"type": "object", "properties": _TEMPLATE},
    }
}


def accepted(document: Document, schema: Json) -> Json:
    """The object as the server would store it. Raises `ConfigError`."""
    schema = schema | {
        "properties": schema["properties"] | {"metadata": _METADATA, "status": {}},
        "required": ["metadata", *schema.get("required", ())],
    }
    obj: Json = without_nulls(document.obj, schema)
    refuse(document, mistakes(obj, schema))
    metadata = {key: value for key, value in obj["metadata"].items() if key in _WRITTEN and value}
    if "generateName" in metadata:
        metadata.setdefault("name", metadata["generateName"][:_LONGEST_PREFIX] + _GENERATED)
    refuse(document, _metadata_rules(metadata))
    refuse(document, resource_rules(obj))
    obj.pop("status", None)
    return obj | {"metadata": {"namespace": "default", "uid": _UID} | metadata}


def refuse(document: Document, found: Iterable[FieldError]) -> None:
    if lines := [document.mistake(path, problem) for path, problem in found]:
        if len(lines) > _MOST_MISTAKES:
            lines[_MOST_MISTAKES:] = [f"and {len(lines) - _MOST_MISTAKES} more"]
        raise ConfigError("\n".join(lines))


def _metadata_rules(metadata: Json) -> Iterator[FieldError]:
    if "name" not in metadata:
        yield ("metadata", "name"), "is missing. Add it, or metadata.generateName"
    for key, pattern in (("name", rf"{_WORD}(\.{_WORD})*"), ("namespace", _WORD)):
        if key in metadata and not re.fullmatch(pattern, metadata[key]):
            fix = "Use lower-case letters and digits, with - between them"
            yield ("metadata", key), f"cannot be {metadata[key]!r}. {fix}"
    for key, value in metadata.get("labels", {}).items():
        if not re.fullmatch(
            rf"({_WORD}(\.{_WORD})*/)?{_LABEL}=({_LABEL})?", f"{key}={value}", re.A
        ):
            fix = "Use up to 63 letters and digits, with - _ . between them, or an annotation"
            yield ("metadata", "labels", key), f"is not a valid label. {fix}"


def task_rules(task: Json, blocks: Iterable[str]) -> Iterator[FieldError]:
    yield from _name_rule(task)
    spec = task["spec"]
    if "container" in spec and "podTemplate" in spec:
        yield ("spec", "podTemplate"), "cannot go with spec.container. Keep one of the two"
    elif "container" not in spec and "podTemplate" not in spec:
        yield ("spec", "container"), "is missing. Add it, or spec.podTemplate"
    elif "podTemplate" in spec and "primaryContainer" not in spec:
        yield ("spec", "primaryContainer"), "is missing. Name a container of spec.podTemplate"
    elif "container" in spec and "primaryContainer" in spec:
        yield ("spec", "primaryContainer"), "is only for spec.podTemplate. Remove it"
    given = [key for key in spec if key in blocks]
    for key in given[1:]:
        yield ("spec", key), f"cannot go with spec.{given[0]}. Keep one of the two"
    if "array" in spec:
        sizes = [key for key in spec["array"] if key in ("size", "grid", "rows")]
        if not sizes:
            yield ("spec", "array", "size"), "is missing. Add it, or grid or rows"
        for key in sizes[1:]:
            yield ("spec", "array", key), f"cannot go with {sizes[0]}. Keep one of the two"
    if {"minSuccesses", "minSuccessRatio"} <= spec.get("array", {}).keys():
        yield ("spec", "array", "minSuccessRatio"), "cannot go with minSuccesses. Keep one"
    if {"inputs", "inputsUri"} <= spec.get("data", {}).keys():
        yield ("spec", "data", "inputsUri"), "cannot go with spec.data.inputs. Keep one of the two"
    yield from _ray_rules(spec.get("ray", {}).get("workerGroups", ()))


def _ray_rules(groups: Iterable[Json]) -> Iterator[FieldError]:
    names = set()
    for index, group in enumerate(groups):
        path = "spec", "ray", "workerGroups", index
        if group["name"] in names:
            yield (*path, "name"), "is that of an earlier group. Rename one"
        if "maxReplicas" in group and group.get("minReplicas", 0) > group["maxReplicas"]:
            yield (*path, "minReplicas"), "is above maxReplicas. Lower it"
        names.add(group["name"])


def appwrapper_rules(wrapper: Json) -> Iterator[FieldError]:
    yield from _name_rule(wrapper)
    if wrapper.get("spec", {}).get("resources", {}).get("Items"):
        yield ("spec", "resources", "Items"), "is no longer supported. Use GenericItems instead"


def _name_rule(obj: Json) -> Iterator[FieldError]:
    if len(obj["metadata"]["name"]) > _LONGEST_NAME:
        fix = f"Shorten it to {_LONGEST_NAME} characters"
        yield ("metadata", "name"), f"is too long for the label value that it becomes. {fix}"
