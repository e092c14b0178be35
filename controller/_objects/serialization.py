"""Turns a model into the JSON that a program means to send.

pydantic's own JSON is made for people and for Python: it masks secrets, and it has either every
default or none.
"""

from dataclasses import is_dataclass
from datetime import datetime
from functools import cache, partial
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic.alias_generators import to_camel
from pydantic_core import to_jsonable_python

from controller._objects.kinds import Json
from controller._objects.nulls import NullDict, NullList
from controller._objects.quantity import KEEP_NUMBERS
from controller._objects.wire_names import camel_case

_ATOMS = frozenset({str, int, float, bool, type(None), datetime})
_NULLS = (NullList, NullDict)
_SECRETS = (Secret, SecretStr, SecretBytes)
_MASK = "**********"


def wire_name(model: type[BaseModel], name: str) -> str:
    """The wire name of a field that a program has set and its model does not declare."""
    generator = model.model_config.get("alias_generator")
    if generator not in (camel_case, to_camel) or "_" not in name.strip("_"):
        return name
    camel = camel_case(name) if generator is camel_case else to_camel(name)
    # Other clients split acronyms differently, as in `pod_cid_rs` for `podCIDRs`.
    aliases = (field.alias for field in model.model_fields.values() if is_built_in(model))
    return next((each for each in aliases if each and each.lower() == camel.lower()), camel)


@cache  # pydantic makes the look-up of an absent attribute slow.
def is_built_in(model: type[BaseModel]) -> bool:
    """Whether it mirrors a Go type, whose zero values mean that a field is absent."""
    return getattr(model, "__built_in__", False)


@cache
def _keeps_numbers(model: type[BaseModel]) -> bool:
    return getattr(model, "__keeps_numbers__", False)


def dump(model: BaseModel, *, nulls: bool, defaults: bool) -> Json:
    selection = _FieldSelection(nulls, defaults)
    selected = selection.of(model)
    as_dict = partial(
        selected.model_dump,
        by_alias=True,
        exclude_unset=True,
        context=KEEP_NUMBERS if _keeps_numbers(type(model)) else None,
        # A program may assign the wire form of a built-in part, of which pydantic would warn.
        warnings=not selection.holds_generated_model,
    )
    wire: Json = as_dict(mode="json")
    if selection.may_hold_secrets:
        wire = _unmask(wire, as_dict())
    return wire


class _FieldSelection:
    """Gives a model in which exactly the fields that are to be sent count as set.

    That is a copy, unless the model is already so.
    """

    def __init__(self, nulls: bool, defaults: bool) -> None:
        self._nulls = nulls
        self._defaults = defaults
        self.may_hold_secrets = False
        self.holds_generated_model = False

    def of(self, value: Any) -> Any:
        if isinstance(value, BaseModel):
            return self._of_model(value)
        if type(value) in (dict, NullDict):
            return {k: v if type(v) in _ATOMS else self.of(v) for k, v in value.items()}
        if type(value) in (list, tuple, NullList):
            return type(value)([v if type(v) in _ATOMS else self.of(v) for v in value])
        self.may_hold_secrets |= isinstance(value, _SECRETS) or is_dataclass(value)
        return value

    def _of_model(self, model: BaseModel) -> BaseModel:
        built_in, fields = is_built_in(type(model)), model.__dict__
        chosen, replaced = set(model.__pydantic_fields_set__), Json()
        self.holds_generated_model |= type(model).__module__.startswith("controller.k8s.")
        for name, default in _declared_defaults(type(model)).items():
            value = fields.get(name)
            if value is None and name not in chosen:
                continue
            if type(value) in _NULLS and not value:
                replaced[name] = value = None
            if value is None:
                # If None were omitted, a required field would be missing, or a default would
                # replace it.
                if not self._nulls and (default is None or (built_in and default is not ...)):
                    chosen.discard(name)
            elif type(value) in _ATOMS:
                if self._defaults and (value or not built_in):
                    chosen.add(name)
            elif name in chosen:
                replaced[name] = self.of(value)
            elif value or not isinstance(value, list | dict | set) or value != default:
                replaced[name] = value = self.of(value)
                if _differs(value, default) or (self._defaults and not _is_empty(value)):
                    chosen.add(name)
        extra = model.__pydantic_extra__
        if not (replaced or extra) and chosen == model.__pydantic_fields_set__:
            return model
        copy = model.__copy__()
        copy.__dict__.update(replaced)
        if extra:
            renamed = _renamed(type(model), extra) if built_in else extra
            copy.__pydantic_extra__ = {
                k: self.of(v) for k, v in renamed.items() if self._nulls or v is not None
            }
            chosen.update(renamed)
        object.__setattr__(copy, "__pydantic_fields_set__", chosen)
        return copy


@cache
def _declared_defaults(model: type[BaseModel]) -> dict[str, Any]:
    """Each field's default. It is `...` if the field is required or depends on other fields."""
    return {
        name: ...
        if field.is_required() or field.default_factory_takes_validated_data
        else field.get_default(call_default_factory=True)
        for name, field in model.model_fields.items()
    }


def _differs(value: object, default: object) -> bool:
    """Whether a default was changed in place, as in `meta.labels["a"] = "b"`."""
    if isinstance(value, BaseModel) and isinstance(default, BaseModel):
        return value != default or not value.model_fields_set <= default.model_fields_set
    return isinstance(value, list | dict | set) and value != default


def _is_empty(value: object) -> bool:
    if isinstance(value, BaseModel):
        return not value.model_fields_set
    return isinstance(value, list | tuple | dict | set | frozenset) and not value


def _renamed(model: type[BaseModel], extra: Json) -> Json:
    """Give undeclared fields their wire names. One that the program set overrides one that was
    read.
    """
    names = sorted(extra, key=lambda name: "_" in name)
    return {wire_name(model, name): extra[name] for name in names}


def _unmask(wire: Any, python: Any) -> Any:
    """Put the secrets back into `wire` from `python`, which is the same dump in Python mode."""
    if isinstance(python, _SECRETS):
        # A field with its own serializer may not be masked.
        is_masked = wire in (_MASK, str(python))
        return to_jsonable_python(python.get_secret_value()) if is_masked else wire
    if isinstance(wire, dict) and isinstance(python, dict) and len(wire) == len(python):
        return {k: _unmask(v, p) for (k, v), p in zip(wire.items(), python.values(), strict=True)}
    if isinstance(wire, list) and isinstance(python, list | tuple) and len(wire) == len(python):
        return list(map(_unmask, wire, python))
    return wire
