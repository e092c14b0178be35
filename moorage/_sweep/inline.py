"""The parameters inside a Task. They are stored as text, but people write numbers bare."""

import json
from typing import Any

from controller import Json
from controller._yaml import KeyPath
from reconcilers.api.sweep import FIELDS, MOST_ROWS

MOST_ITEMS: dict[KeyPath, int] = {("spec", "array", "rows"): MOST_ROWS}


def is_value(path: KeyPath) -> bool:
    """Whether it is that of a parameter's value in a Task, which may be an item of a List."""
    match path[2:] if path[:1] == ("items",) else path:
        case ("spec", "array", "grid", str(), int()) | ("spec", "array", "rows", int(), str()):
            return True
    return False


def with_text_values(task: Json) -> Json:
    """For a Task that a program has made. Numbers and booleans are spelt as in JSON."""
    match task:
        case {"kind": "Task", "spec": {"array": dict(block)}}:
            texts = {field: _as_text(block[field]) for field in FIELDS if block.get(field)}
            return task | {"spec": task["spec"] | {"array": block | texts}}
    return task


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_text(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_as_text(each) for each in value]
    return json.dumps(value) if isinstance(value, int | float) else value
