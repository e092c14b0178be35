"""Converts between the wire and the three forms of object that callers use."""

from collections.abc import Mapping
from datetime import date
from functools import partial
from typing import Any, Protocol, TypeVar

import orjson
from pydantic import ValidationError

from controller._objects.kinds import Json, Key
from controller._objects.models import Model, Resource, kind_of
from controller.errors import DecodeError

R = TypeVar("R", bound=Resource)
_PROBLEMS_SHOWN = 3


class GeneratedModel(Protocol):
    """A model object of kubernetes-asyncio, such as `V1Pod`."""

    def to_dict(self) -> Any: ...


def decode(model: type[R], data: bytes | Json) -> R:
    # Only wire names count here: a stray `api_version` key in stored data is an unknown field.
    try:
        if isinstance(data, bytes):
            return model.model_validate_json(data, by_name=False, by_alias=True)
        return model.model_validate(data, by_name=False, by_alias=True)
    except ValidationError as error:
        problems = "; ".join(
            f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"
            for problem in error.errors()[:_PROBLEMS_SHOWN]
        )
    except Exception as error:  # pydantic passes on any other error that a validator raises.
        problems = f"a validator raised {error!r}"
    key = Key.of(orjson.loads(data) if isinstance(data, bytes) else data)
    raise DecodeError(
        f"{kind_of(model).name} {key} does not fit its model ({problems}): "
        "correct or delete the object"
    )


def to_json(
    obj: Model | Json | GeneratedModel, *, nulls: bool = True, defaults: bool = True
) -> Json:
    if isinstance(obj, dict):
        # Only the metadata is converted now, because the client reads it.
        metadata = obj.get("metadata")
        if isinstance(metadata, dict | None):
            return obj
        return {**obj, "metadata": to_json(metadata, nulls=nulls)}
    return obj.to_json(nulls=nulls, defaults=defaults) if isinstance(obj, Model) else _fields(obj)


def encode(value: object, *, nulls: bool = True, defaults: bool = True) -> bytes:
    """Serialize a value to JSON. Models may appear anywhere inside a dict."""
    convert = partial(to_json, nulls=nulls, defaults=defaults)
    return orjson.dumps(value, default=convert, option=orjson.OPT_UTC_Z)


def _fields(obj: Any) -> Json:
    if not hasattr(obj, "attribute_map"):
        raise TypeError(f"cannot send a {type(obj).__name__}: pass a Resource or a dict")
    values = ((wire, getattr(obj, name)) for name, wire in obj.attribute_map.items())
    return {wire: _plain(value) for wire, value in values if value is not None}


def _plain(value: Any) -> Any:
    if isinstance(value, str | int | float | date | None):
        return value
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else _fields(value)
