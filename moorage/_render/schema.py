"""Checks a value against a CRD's schema, as the API server does with strict field validation.

The pydantic models cannot do this. They keep unknown fields and convert types, and some limits
are only in the schema.
"""

import json
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

from controller import Json, Quantity
from controller._yaml import KeyPath, dotted
from moorage._config.errors import suggestion
from reconcilers.settings import DURATION_PATTERN

if TYPE_CHECKING:
    from jsonschema import ValidationError

FieldError: TypeAlias = tuple[KeyPath, str]
"""A field, and the rest of a sentence about it."""

_OPEN = "x-kubernetes-preserve-unknown-fields"
_INT_OR_STRING = "x-kubernetes-int-or-string"
_ORIGINAL = "x-crd-schema"  # Messages describe the schema as the CRD has it.
_NULL = {"type": "null", "enum": None}
_TYPES = {
    "array": "a list, such as [a, b]",
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "object": "lines of `key: value`, indented below it",
    "string": "text",
}
_UNITS = {"Length": "characters", "Items": "items", "Properties": "keys"}
# Of several faults in one value only the first is reported, and those not listed come last.
_PRECEDENCE = ("type", "enum", "minimum", "maximum", "minLength", "maxLength")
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


def mistakes(value: Any, schema: Json) -> Iterator[FieldError]:
    """Yields the schema violations in the order of the file."""
    from jsonschema import Draft4Validator  # Importing it late keeps other commands quick.

    errors: dict[KeyPath, list[ValidationError]] = {}
    for error in Draft4Validator(_as_draft4(schema)).iter_errors(value):
        errors.setdefault(tuple(error.absolute_path), []).append(error)
    return _explain(value, (), errors) if errors else iter(())


def _as_draft4(schema: Json) -> Json:
    """Converts a CRD's schema to JSON Schema, with the rules that the server implies."""
    draft: Json = (_INT32 if schema.get("format") == "int32" else {}) | schema
    if schema.get(_INT_OR_STRING):
        draft["type"] = ["integer", "string"]
        draft.pop("anyOf", None)
    elif "type" in schema:
        draft["type"] = [schema["type"]]
    if schema.get("nullable"):
        draft |= {key: [*draft[key], null] for key, null in _NULL.items() if key in draft}
    if "pattern" in schema:
        draft["pattern"] = _python_pattern(schema["pattern"])
    if isinstance(schema.get("multipleOf"), float):  # Only the server allows for rounding.
        del draft["multipleOf"]
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            draft[key] = _as_draft4(schema[key])
    if "properties" in schema:
        draft["properties"] = {key: _as_draft4(each) for key, each in schema["properties"].items()}
        draft.setdefault("additionalProperties", bool(schema.get(_OPEN)))
    return draft | {_ORIGINAL: schema}


def _python_pattern(pattern: str) -> str:
    """Go's $ does not match before a final newline."""
    return re.sub(r"(?<!\\)\$$", r"\\Z", pattern)


def _explain(
    value: Any, path: KeyPath, errors: "dict[KeyPath, list[ValidationError]]"
) -> Iterator[FieldError]:
    failed = {str(error.validator): _crd_schema(error) for error in errors.get(path, ())}
    closed, required = failed.pop("additionalProperties", None), failed.pop("required", None)
    if failed:
        keyword = next(each for each in (*_PRECEDENCE, *failed) if each in failed)
        yield path, _problem(value, keyword, failed[keyword])
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _explain(item, (*path, index), errors)
    elif isinstance(value, dict):
        for key, item in value.items():
            if closed and key not in closed["properties"]:
                yield (*path, key), f"is not a field. {_instead((*path, key), closed, value)}"
            else:
                yield from _explain(item, (*path, key), errors)
        if required and not closed:  # A misspelt key also leaves the right one missing.
            missing = [key for key in required["required"] if key not in value]
            yield from (((*path, key), "is missing. Add it") for key in missing)


def _crd_schema(error: "ValidationError") -> Json:
    assert isinstance(error.schema, dict)
    return dict(error.schema.get(_ORIGINAL, error.schema))


def _problem(value: Any, keyword: str, schema: Json) -> str:
    is_text_quantity = isinstance(value, str) and _is_quantity(schema)
    if is_text_quantity and not re.search(_python_pattern(schema["pattern"]), value):
        return _bad_quantity(value)
    if schema.get("pattern") == DURATION_PATTERN and keyword != "maxLength":
        return f"is {_shown(value)}, but should be a duration{_with_unit(value)}"
    return f"is {_shown(value)}, but should {_expected(value, keyword, schema)}"


def _with_unit(value: Any) -> str:
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", str(value)):
        return f". Add its unit, as in {value}s, {value}m or {value}h"
    return ", such as 90s or 1h30m"


def _expected(value: Any, keyword: str, schema: Json) -> str:
    limit = (_INT32 | schema).get(keyword)
    match keyword:
        case "type":
            return _expected_type(value, schema)
        case "enum":
            return f"be one of {', '.join(map(str, schema['enum']))}"
        case "minimum":
            return f"be {'more than' if schema.get('exclusiveMinimum') else 'at least'} {limit}"
        case "maximum":
            return f"be {'less than' if schema.get('exclusiveMaximum') else 'at most'} {limit}"
        case "minLength" | "minItems" | "minProperties":
            return "not be empty" if limit == 1 else f"have at least {limit} {_UNITS[keyword[3:]]}"
        case "maxLength" | "maxItems" | "maxProperties":
            return f"have at most {limit} {_UNITS[keyword[3:]]}"
        case "pattern":
            return f"match {limit}"
        case "multipleOf":
            return f"be a multiple of {limit}"
    return f"meet the schema's {keyword}: {json.dumps(limit)}"


def _expected_type(value: Any, schema: Json) -> str:
    types = ["integer", "string"] if schema.get(_INT_OR_STRING) else [schema["type"]]
    expected = "be " + " or ".join(_TYPES[each] for each in types)
    if "string" in types and isinstance(value, bool):
        return f"{expected}. Put it in quotes, or YAML reads on, off, yes and no as booleans"
    if "string" in types and isinstance(value, int | float):
        return f"{expected}. Put it in quotes"
    if {"integer", "number"} & {*types} and isinstance(value, str) and value.isdecimal():
        return f"{expected}. Remove the quotes"
    return expected


def _is_quantity(schema: Json) -> bool:
    return bool(schema.get(_INT_OR_STRING)) and "KMGTPE" in schema.get("pattern", "")


def _bad_quantity(text: str) -> str:
    try:
        Quantity(text)
    except ValueError as error:
        return f"is wrong: {error}"
    return f"is {_shown(text)}, but should be at least 0"


def _member(schema: Json, key: str) -> Json | None:
    inner: Json | None = schema.get("properties", {}).get(key, schema.get("additionalProperties"))
    return inner


def _instead(path: KeyPath, schema: Json, siblings: Json) -> str:
    # A key that is spelt right but indented wrong is closer than any misspelling.
    for key, inner in schema["properties"].items():
        if key in siblings and path[-1] in inner.get("properties", ()):
            return f"Did you mean {dotted((*path[:-1], key, path[-1]))}?"
    return suggestion(path, schema["properties"])


def _shown(value: Any) -> str:
    text = "empty" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."
