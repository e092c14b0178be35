"""Converts an input for a dataclass, a pydantic model or a dict, by flytekit's JSON schema."""

from collections.abc import Callable
from typing import Any

from controller import Json
from controller.errors import ConfigError
from moorage._config.errors import suggestion
from moorage._flyte import values
from moorage._flyte.values import WrongInputType

_SCALARS: dict[str, Callable[[Any, str], Any]] = {
    "integer": values.integer,
    "number": values.real,
    "boolean": values.boolean,
    "null": values.null,
    "string": values.text,
}
_TRIAL_ORDER = {"number": 1, "string": 2}  # A wider type is tried after a narrower one.


def convert(value: Any, schema: Json, path: str) -> Json:
    """Returns plain data. Whatever the schema says beyond names and types is left to flytekit."""
    root = _resolved(schema, schema)
    return _object(value, root, schema, path)


def _convert(value: Any, schema: Json, root: Json, path: str) -> Any:
    schema = _resolved(schema, root)
    kind = schema.get("type")
    if isinstance(kind, list):
        return _first(value, [schema | {"type": each} for each in kind], root, path)
    if isinstance(choices := schema.get("anyOf") or schema.get("oneOf"), list):
        return _first(value, [_resolved(each, root) for each in choices], root, path)
    if isinstance(allowed := schema.get("enum"), list):
        for candidate in (value, values.scalar(value)):
            if candidate in allowed:
                return str(candidate) if isinstance(candidate, str) else candidate
        raise WrongInputType(path, value, f"one of {', '.join(map(str, allowed))}")
    if isinstance(kind, str) and kind in _SCALARS:
        return _SCALARS[kind](value, path)
    if kind == "object" or (kind is None and isinstance(value, dict)):
        return _object(value, schema, root, path)
    if kind == "array" or isinstance(value, list):
        inner = _part(schema, "items")
        items = enumerate(values.items(value, path))
        return [_convert(item, inner, root, f"{path}[{index}]") for index, item in items]
    guess = values.scalar(value)
    if type(guess) is int:
        return values.integer(guess, path)
    return values.text(guess, path) if isinstance(guess, str) else guess


def _object(value: Any, schema: Json, root: Json, path: str) -> Json:
    given, fields = values.members(value, path), _part(schema, "properties")
    for key in given:
        if key not in fields and fields and not schema.get("additionalProperties"):
            raise ConfigError(f"the input {path} has no field {key}. {suggestion((key,), fields)}")
    required = schema.get("required")
    for key in required if isinstance(required, list) else ():
        if str(key) not in given:
            raise ConfigError(f"the input {path}.{key} is missing. Add it")
    other = _part(schema, "additionalProperties")
    return {
        key: _convert(item, _part(fields, key) or other, root, f"{path}.{key}")
        for key, item in given.items()
    }


def _first(value: Any, choices: list[Json], root: Json, path: str) -> Any:
    errors = []
    for choice in sorted(choices, key=lambda each: _TRIAL_ORDER.get(str(each.get("type")), 0)):
        try:
            return _convert(value, choice, root, path)
        except ConfigError as error:
            errors.append((choice.get("type") == "null", error))
    raise (
        min(errors, key=lambda each: each[0])[1]
        if errors
        else WrongInputType(path, value, "absent")
    )


def _resolved(schema: Any, root: Json) -> Json:
    if not isinstance(schema, dict):
        return {}
    if not isinstance(reference := schema.get("$ref"), str):
        return schema
    for key in reference.split("/")[1:]:
        root = _part(root, key)
    return root


def _part(schema: Json, key: str) -> Json:
    return part if isinstance(part := schema.get(key), dict) else {}
