"""Checks a value against a CRD's schema, as the API server does with strict field validation.

The models would not do. They keep unknown fields and convert types, and some limits stand only in
the schema.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, TypeAlias

from controller import Json, Quantity
from controller._yaml import KeyPath, dotted
from moorage._config.mistakes import suggestion
from reconcilers.settings import DURATION_PATTERN

Mistake: TypeAlias = tuple[KeyPath, str]
"""A field, and the rest of a sentence about it."""

_OPEN = "x-kubernetes-preserve-unknown-fields"
_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "array": ((list,), "a list, such as [a, b]"),
    "boolean": ((bool,), "true or false"),
    "integer": ((int,), "a whole number"),
    "number": ((int, float), "a number"),
    "object": ((dict,), "lines of `key: value`, indented below it"),
    "string": ((str,), "text"),
    "int-or-string": ((int, str), "a whole number or text"),
}
_UNITS = {"Length": "characters", "Items": "items", "Properties": "keys"}
_INT32 = {"minimum": -(2**31), "maximum": 2**31 - 1}
_LONGEST_SHOWN = 60  # characters of a value


def without_nulls(value: Any, schema: Json) -> Any:
    """The server drops a field that has no value, before it checks the rest.

    A quantity such as 0.5 is also put in quotes: a pod takes it bare, but no CRD can.
    """
    if isinstance(value, float) and _is_quantity(schema):
        return repr(value)
    if isinstance(value, list):
        return [without_nulls(item, schema.get("items", {})) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: without_nulls(item, inner or {})
        for key, item in value.items()
        if (inner := _member(schema, key)) is None or item is not None or inner.get("nullable")
    }


def mistakes(value: Any, schema: Json, path: KeyPath = ()) -> Iterator[Mistake]:
    if value is None and schema.get("nullable"):
        return
    if isinstance(value, str) and _is_quantity(schema) and not _matches(schema["pattern"], value):
        yield path, _bad_quantity(value)
    elif expected := _wrong_type(value, schema) or next(_limits(value, schema), ""):
        yield path, f"is {_shown(value)}, but should {expected}"
    elif isinstance(value, dict):
        yield from _members(value, schema, path)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from mistakes(item, schema.get("items", {}), (*path, index))


def _is_quantity(schema: Json) -> bool:
    return bool(schema.get("x-kubernetes-int-or-string")) and "KMGTPE" in schema.get("pattern", "")


def _bad_quantity(text: str) -> str:
    try:
        Quantity(text)
    except ValueError as error:
        return f"is wrong: {error}"
    return f"is {_shown(text)}, but should be at least 0"


def _member(schema: Json, key: str) -> Json | None:
    inner: Json | None = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    return inner


def _members(value: Json, schema: Json, path: KeyPath) -> Iterator[Mistake]:
    unknown = False
    for key, item in value.items():
        if (inner := _member(schema, key)) is not None:
            yield from mistakes(item, inner, (*path, key))
        elif "properties" in schema and not schema.get(_OPEN):
            unknown = True
            yield (*path, key), f"is not a field. {_instead((*path, key), schema, value)}"
    if not unknown:  # a misspelt key also leaves the right one missing
        required = schema.get("required", ())
        yield from (((*path, key), "is missing. Add it") for key in required if key not in value)


def _instead(path: KeyPath, schema: Json, siblings: Json) -> str:
    # A key that is spelt right but indented wrong is closer than any misspelling.
    for key, inner in schema["properties"].items():
        if key in siblings and path[-1] in inner.get("properties", ()):
            return f"Did you mean {dotted((*path[:-1], key, path[-1]))}?"
    return suggestion(path, schema["properties"])


def _wrong_type(value: Any, schema: Json) -> str:
    name = "int-or-string" if schema.get("x-kubernetes-int-or-string") else schema.get("type")
    if name is None:
        return ""
    types, expected = _TYPES[name]
    if type(value) in types:
        return ""
    if str in types and isinstance(value, bool):
        return f"be {expected}. Put it in quotes, or YAML reads on, off, yes and no as booleans"
    if str in types and isinstance(value, int | float):
        return f"be {expected}. Put it in quotes"
    if int in types and isinstance(value, str) and value.isdecimal():
        return f"be {expected}. Remove the quotes"
    return f"be {expected}"


def _limits(value: Any, schema: Json) -> Iterator[str]:
    if "enum" in schema and value not in schema["enum"]:
        yield f"be one of {', '.join(map(str, schema['enum']))}"
    if type(value) in (int, float):
        bounds = (_INT32 if schema.get("format") == "int32" else {}) | schema
        low, high = bounds.get("minimum"), bounds.get("maximum")
        if low is not None and (value <= low if schema.get("exclusiveMinimum") else value < low):
            yield f"be {'more than' if schema.get('exclusiveMinimum') else 'at least'} {low}"
        if high is not None and (value >= high if schema.get("exclusiveMaximum") else value > high):
            yield f"be {'less than' if schema.get('exclusiveMaximum') else 'at most'} {high}"
    if isinstance(value, str | list | dict):
        for keyword, unit in _UNITS.items():
            if len(value) < (least := schema.get(f"min{keyword}", 0)):
                yield "not be empty" if least == 1 else f"have at least {least} {unit}"
            if len(value) > (most := schema.get(f"max{keyword}", len(value))):
                yield f"have at most {most} {unit}"
    if isinstance(value, str) and not _matches(pattern := schema.get("pattern", ""), value):
        is_duration = pattern == DURATION_PATTERN
        yield "be a duration, such as 90s or 1h30m" if is_duration else f"match {pattern}"


def _matches(pattern: str, text: str) -> bool:
    # Go's $ does not match before a final newline.
    return re.search(re.sub(r"(?<!\\)\$$", r"\\Z", pattern), text) is not None


def _shown(value: Any) -> str:
    text = "empty" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."
