"""Flyte's literals, from written values and the types of a task's interface."""

from datetime import UTC, datetime, timedelta
from typing import Any

import ormsgpack
from flyteidl.core import types_pb2 as types
from flyteidl.core.literals_pb2 import Literal, Scalar
from flyteidl.core.types_pb2 import LiteralType
from google.protobuf.json_format import MessageToDict

from controller.errors import ConfigError
from moorage._flyte import structs, values
from moorage._flyte.values import WrongInputType
from reconcilers.settings import parse_duration

# By simple type: its name for people, and the fields of a Scalar or a Primitive that may hold it.
_SIMPLE = {
    types.NONE: ("null", {"none_type"}),
    types.INTEGER: ("a whole number", {"integer"}),
    types.FLOAT: ("a number", {"float_value", "integer"}),
    types.STRING: ("text", {"string_value"}),
    types.BOOLEAN: ("true or false", {"boolean"}),
    types.DATETIME: ("a time, such as 2030-01-31T12:00:00Z", {"datetime"}),
    types.DURATION: ("a duration, such as 1h30m", {"duration"}),
    types.STRUCT: ("a mapping, such as {a: 1}", {"generic", "binary"}),
    types.BINARY: ("bytes", {"binary"}),
}
_OTHERS = {
    "collection_type": ("a list, such as [1, 2]", {"collection"}),
    "map_value_type": ("a mapping, such as {a: 1}", {"map", "generic", "binary"}),
    "blob": ("a URI", {"blob"}),
    "schema": ("a table's URI", {"schema", "structured_dataset"}),
    "structured_dataset_type": ("a table's URI", {"schema", "structured_dataset"}),
}
_UNKNOWN: tuple[str, set[str]] = "of a type that Moorage does not know", set()


def describe(kind: LiteralType) -> str:
    if kind.HasField("union_type"):
        return " or ".join(map(describe, kind.union_type.variants))
    if kind.HasField("enum_type"):
        return f"one of {', '.join(kind.enum_type.values)}"
    return _entry(kind)[0]


def is_optional(kind: LiteralType) -> bool:
    return any(map(_is_null, (kind, *kind.union_type.variants)))


def fill(literal: Literal, value: Any, kind: LiteralType, path: str) -> None:
    """Raises `ConfigError`."""
    match kind.WhichOneof("type"):
        case "simple":
            _fill_simple(literal.scalar, value, kind, path)
        case "collection_type":
            literal.collection.SetInParent()
            add, inner = literal.collection.literals.add, kind.collection_type
            for index, item in enumerate(values.items(value, path)):
                fill(add(), item, inner, f"{path}[{index}]")
        case "map_value_type":
            literal.map.SetInParent()
            for key, item in values.members(value, path).items():
                fill(literal.map.literals[key], item, kind.map_value_type, f"{path}.{key}")
        case "union_type":
            _fill_union(literal, value, kind, path)
        case "enum_type":
            if value not in list(kind.enum_type.values):
                raise WrongInputType(path, value, describe(kind))
            literal.scalar.primitive.string_value = str(value)
        case "blob":
            literal.scalar.blob.uri = _uri(value, path)
            literal.scalar.blob.metadata.type.CopyFrom(kind.blob)
        case "schema":
            literal.scalar.schema.uri = _uri(value, path)
            literal.scalar.schema.type.CopyFrom(kind.schema)
        case "structured_dataset_type":
            table = literal.scalar.structured_dataset
            table.uri = _uri(value, path)
            table.metadata.structured_dataset_type.CopyFrom(kind.structured_dataset_type)
        case _:
            raise _not_writable(kind, path)


def check(literal: Literal, kind: LiteralType, path: str) -> None:
    """Checks the type of a literal that came from an inputs.pb. Raises `ConfigError`."""
    held = _held(literal)
    if held == "offloaded_metadata":  # The value is in a store that only the task can read.
        return
    if held == "union":
        check(literal.scalar.union.value, kind, path)
        return
    if kind.HasField("union_type"):
        fits = any(_passes(literal, variant) for variant in kind.union_type.variants)
    elif kind.HasField("enum_type"):
        fits = literal.scalar.primitive.string_value in kind.enum_type.values
    else:
        fits = held in _entry(kind)[1]
    if not fits:
        found = held.removesuffix("_value").removesuffix("_type").replace("_", " ")
        raise WrongInputType(path, values.Unquoted(f"of the type {found}"), describe(kind))
    if kind.HasField("collection_type"):
        for index, item in enumerate(literal.collection.literals):
            check(item, kind.collection_type, f"{path}[{index}]")
    elif kind.HasField("map_value_type"):
        for key, item in literal.map.literals.items():
            check(item, kind.map_value_type, f"{path}.{key}")


def _passes(literal: Literal, kind: LiteralType) -> bool:
    try:
        check(literal, kind, "")
    except ConfigError:
        return False
    return True


def _held(literal: Literal) -> str:
    held = literal.WhichOneof("value")
    if held == "scalar":
        held = literal.scalar.WhichOneof("value")
    if held == "primitive":
        held = literal.scalar.primitive.WhichOneof("value")
    return str(held or "nothing")


def _entry(kind: LiteralType) -> tuple[str, set[str]]:
    if kind.HasField("simple"):
        return _SIMPLE.get(kind.simple, _UNKNOWN)
    return _OTHERS.get(kind.WhichOneof("type") or "", _UNKNOWN)


def _is_null(kind: LiteralType) -> bool:
    return bool(kind.HasField("simple") and kind.simple == types.NONE)


def _fill_simple(scalar: Scalar, value: Any, kind: LiteralType, path: str) -> None:
    match kind.simple:
        case types.INTEGER:
            scalar.primitive.integer = values.integer(value, path)
        case types.FLOAT:
            scalar.primitive.float_value = values.real(value, path)
        case types.STRING:
            scalar.primitive.string_value = values.text(value, path)
        case types.BOOLEAN:
            scalar.primitive.boolean = values.boolean(value, path)
        case types.NONE:
            values.null(value, path)
            scalar.none_type.SetInParent()
        case types.DATETIME | types.DURATION:
            text = values.text(value, path, describe(kind))
            try:
                _fill_time(scalar, text, kind)
            except (ValueError, OverflowError):
                raise WrongInputType(path, value, describe(kind)) from None
        case types.STRUCT:
            data = structs.convert(value, MessageToDict(kind.metadata), path)
            # A Struct has only floats. flytekit says when it is new enough to read something else.
            notes = MessageToDict(kind.annotation.annotations).get("cache-key-metadata")
            if isinstance(notes, dict) and notes.get("serialization-format") == "msgpack":
                scalar.binary.tag, scalar.binary.value = "msgpack", ormsgpack.packb(data)
            else:
                scalar.generic.SetInParent()
                scalar.generic.update(data)
        case _:
            raise _not_writable(kind, path)


def _fill_time(scalar: Scalar, text: str, kind: LiteralType) -> None:
    if kind.simple == types.DURATION:
        seconds = parse_duration(text.removeprefix("-"))
        sign = -1 if text.startswith("-") else 1
        scalar.primitive.duration.FromTimedelta(timedelta(seconds=sign * seconds))
    else:
        time = datetime.fromisoformat(text)
        scalar.primitive.datetime.FromDatetime(time if time.tzinfo else time.replace(tzinfo=UTC))


def _fill_union(literal: Literal, value: Any, kind: LiteralType, path: str) -> None:
    errors = []
    for variant in sorted(kind.union_type.variants, key=_trial_order):
        inner = Literal()
        try:
            fill(inner, value, variant, path)
        except ConfigError as error:
            errors.append(error)
        else:
            literal.scalar.union.value.CopyFrom(inner)
            literal.scalar.union.type.CopyFrom(variant)  # flytekit selects the variant by its tag.
            return
    within = (each for each in errors if not isinstance(each, WrongInputType) or each.path != path)
    raise next(within, WrongInputType(path, value, describe(kind)))


def _trial_order(kind: LiteralType) -> int:
    """A type that would also take another's values is tried after it."""
    if kind.WhichOneof("type") in ("blob", "schema", "structured_dataset_type"):
        return 3
    return {types.FLOAT: 1, types.STRING: 2}.get(kind.simple, 0)


def _uri(value: Any, path: str) -> str:
    uri = values.text(value, path, "a URI")
    if "://" not in uri and not uri.startswith("/"):
        raise WrongInputType(
            path, value, "a URI or an absolute path in the pod: nothing is uploaded"
        )
    return uri


def _not_writable(kind: LiteralType, path: str) -> ConfigError:
    return ConfigError(
        f"the input {path} is {describe(kind)}, which cannot be written as text. "
        "Give --inputs an inputs.pb"
    )
