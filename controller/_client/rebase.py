"""Carries a program's change over to the object as it is stored. All of it is pure.

A trip through a model is lossy: validators normalize values, times lose their fractions, and
defaults appear. So only the difference between two dumps of the model is written.
"""

from typing import Any

from controller._objects.kinds import Json
from controller._objects.models import Resource

_LIST_KEYS = ("name", "type", "uid")


def rebase(stored: Json, before: Resource, after: Resource) -> Json:
    """Apply to `stored` the change from `before` to `after`. `before` was decoded from `stored`."""
    dumps = before.to_json(defaults=True), after.to_json(defaults=True), after.to_json()
    result: Json = _rebase(stored, *dumps)
    return result


def _rebase(stored: Any, before: Any, after: Any, given: Any) -> Any:
    """`given` is `after` without its untouched defaults."""
    if all(isinstance(each, dict) for each in (stored, before, after, given)):
        result = {k: v for k, v in stored.items() if k in after or k not in before}
        for name, value in after.items():
            if name in stored and name in before:
                result[name] = _rebase(stored[name], before[name], value, given.get(name, value))
            elif name in given or name not in before or value != before[name]:
                result[name] = value
        return result
    if _same(before, after):
        return stored
    for key in _LIST_KEYS:
        keyed = [_by_key(each, key) for each in (stored, before, after, given)]
        if None not in keyed:
            merged = _rebase(*keyed)
            return [merged[name] for name in keyed[2] or ()]
    return after


def _same(one: Any, other: Any) -> bool:
    # In Python, True == 1.
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _by_key(items: Any, key: str) -> Json | None:
    """A list's items keyed by this field, or None if the field does not identify each of them."""
    if not isinstance(items, list):
        return None
    keyed = {
        item[key]: item
        for item in items
        if isinstance(item, dict) and isinstance(item.get(key), str)
    }
    return keyed if len(keyed) == len(items) else None
