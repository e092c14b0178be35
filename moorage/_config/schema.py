"""The keys that a model of settings has."""

from collections.abc import Iterator
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo


def fields(model: type[BaseModel]) -> dict[str, FieldInfo]:
    """Returns the model's fields, by the names that users write."""
    return {field.alias or name: field for name, field in model.model_fields.items()}


def as_section(annotation: Any) -> type[BaseModel] | None:
    is_model = isinstance(annotation, type) and issubclass(annotation, BaseModel)
    return annotation if is_model else None


def leaves(model: type[BaseModel]) -> Iterator[tuple[tuple[str, ...], FieldInfo]]:
    """Every setting that is not itself a section, with the keys that lead to it."""
    for key, field in fields(model).items():
        if section := as_section(field.annotation):
            yield from (((key, *rest), leaf) for rest, leaf in leaves(section))
        else:
            yield (key,), field


def types_in(annotation: Any) -> Iterator[type]:
    """Each class that an annotation mentions: `list[int] | None` gives list, int and NoneType."""
    if isinstance(origin := get_origin(annotation) or annotation, type):
        yield origin
    for argument in get_args(annotation):
        yield from types_in(argument)
