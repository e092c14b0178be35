"""Reads `metadata.managedFields`, which says who wrote which field. All of it is pure.

A field set is a tree. `f:NAME` is a field, `k:{...}` is the item of a list that has those keys,
and a node with no children is a value that is managed as a whole.
"""

from collections.abc import Container, Iterable, Iterator
from typing import Any, TypeAlias

import orjson

from controller._objects.kinds import Json

FieldSet: TypeAlias = dict[str, "FieldSet"]


def is_apply(entry: Json, managers: Container[str], subresource: str) -> bool:
    return (
        entry.get("manager") in managers
        and entry.get("operation") == "Apply"
        and entry.get("subresource", "") == subresource
    )


def status_appliers(obj: Json) -> tuple[str, ...] | None:
    """The managers that apply the status, or None if someone writes it in another way."""
    managers: tuple[str, ...] = ()
    for entry in obj["metadata"].get("managedFields") or ():
        if entry.get("subresource") == "status":
            if entry.get("operation") != "Apply":
                return None
            managers += (entry.get("manager", ""),)
    return managers


def union(field_sets: Iterable[FieldSet]) -> FieldSet:
    result: FieldSet = {}
    for fields in field_sets:
        for name, children in fields.items():
            result[name] = union([result.get(name, {}), children])
    return result


def keyed_items(fields: FieldSet) -> Iterator[Json]:
    """The keys of each list item in the set."""
    return (orjson.loads(name[2:]) for name in fields if name.startswith("k:"))


def has_keys(item: Any, keys: Json) -> bool:
    return isinstance(item, dict) and all(item.get(name) == keys[name] for name in keys)


def is_conditions(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(item, dict) and isinstance(item.get("type"), str) and "status" in item
        for item in value
    )


def atomic_conditions(obj: Json, fields: FieldSet) -> Json:
    """The lists of conditions in an object that the set manages as a whole, in their places."""
    found: Json = {}
    for name, value in obj.items():
        if (children := fields.get(f"f:{name}")) is None:
            continue
        if isinstance(value, dict):
            value = atomic_conditions(value, children)
        elif children or not is_conditions(value):
            continue
        if value:
            found[name] = value
    return found
