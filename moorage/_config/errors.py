"""Says what is wrong with a setting in the user's terms, not pydantic's."""

import difflib
from collections.abc import Collection, Sequence

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from controller._yaml import KeyPath, dotted
from moorage._config.layer import SettingsLayer
from moorage._config.schema import as_section, fields, leaves, types_in

_LIST, _MAPPING = "a list, such as [a, b]", "lines of `key: value`, indented below it"
_EXPECTED = {
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "dict_type": _MAPPING,
    "frozen_set_type": _LIST,
    "int_parsing": "a whole number",
    "list_type": _LIST,
    "model_type": _MAPPING,
    "set_type": _LIST,
    "tuple_type": _LIST,
}


def explain(model: type[BaseModel], error: ValidationError, layers: Sequence[SettingsLayer]) -> str:
    """Describes the first mistake and where it is. `layers` has the highest precedence first."""
    # A misspelt key also makes the right one missing, so the misspelling is reported first.
    details = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    path = details["loc"]
    if details["type"] == "extra_forbidden":
        return f"{_origin(path, layers)}: {unknown_key(model, path)}"
    return f"{_origin(path, layers)}: {dotted(path)} {_problem(details)}"


def unknown_key(model: type[BaseModel], path: KeyPath) -> str:
    *parents, key = path
    problem = f"{dotted(path)} is not a setting"
    siblings = fields(_section_at(model, parents))
    # A key that is spelt right but indented wrong is closer than any misspelling.
    for keys, _ in leaves(model):
        if key in keys:
            return f"{problem}. Did you mean {dotted(keys[: keys.index(key) + 1])}?"
    return f"{problem}. {suggestion(path, siblings)}"


def suggestion(path: KeyPath, keys: Collection[str], noun: str = "keys here") -> str:
    """Says what to write instead of the last part of `path`, which is none of `keys`."""
    folded = {name.lower(): name for name in keys}
    if nearest := difflib.get_close_matches(str(path[-1]).lower(), folded, n=1):
        return f"Did you mean {dotted((*path[:-1], folded[nearest[0]]))}?"
    return f"The {noun} are {', '.join(keys)}"


def _section_at(model: type[BaseModel], path: Sequence[str | int]) -> type[BaseModel]:
    for key in path:
        if field := fields(model).get(str(key)):  # Otherwise the key is a list index.
            model = next(filter(None, map(as_section, types_in(field.annotation))), model)
    return model


def _origin(path: KeyPath, layers: Sequence[SettingsLayer]) -> str:
    """Returns where the value was set, or else where its parent or one of its parts was."""
    for layer in layers:
        for length in range(len(path), 0, -1):
            if origin := layer.origins.get(path[:length]):
                return origin
    parts = (o for layer in layers for p, o in layer.origins.items() if p[: len(path)] == path)
    return next(parts, "settings")


def _problem(details: ErrorDetails) -> str:
    if details["type"] == "missing":
        return "is missing. Add it"
    value = "empty" if details["input"] is None else repr(details["input"])
    if expected := _EXPECTED.get(details["type"]):
        return f"is {value}, but should be {expected}"
    subject, should, rest = details["msg"].partition(" should ")
    if should and " " not in subject:
        return f"is {value}, but should {rest}"
    return f"is not valid: {details['msg'].removeprefix('Value error, ')}"
