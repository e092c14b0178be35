"""Finds the requests and limits that cannot be what their author meant."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from controller import Json, Quantity
from controller._yaml import KeyPath
from moorage._config.errors import suggestion
from moorage._render.schema import FieldError
from reconcilers.api.summary import TASK
from reconcilers.task.pod.resources import FLYTE_NAMES, missing_unit

_SIDES = "requests", "limits"
_HOLDERS = "resources", "custompodresources"
_STANDARD = "cpu", "memory", "gpu", "ephemeral-storage"
_TASK_NAMES = *_STANDARD, *FLYTE_NAMES, "GPU", "storage", "STORAGE"


def resource_rules(job: Json) -> Iterator[FieldError]:
    for path, value in _amounts(job.get("spec")):
        name = str(path[-1])
        is_known = name in _TASK_NAMES or re.match("hugepages-|.*/", name)
        if job["kind"] == TASK.name and not is_known:
            yield path, f"is not a resource. {suggestion(path, _STANDARD, 'usual ones')}"
        elif problem := missing_unit(name, value) or _part_of_a_gpu(name, value):
            yield path, problem


def _part_of_a_gpu(name: str, value: Any) -> str | None:
    with suppress(ValueError):
        if re.fullmatch("(.*/)?gpu", name, re.I) and Quantity(value).milli % 1000:
            return f"is {value}, but a pod gets only whole GPUs. Ask for {int(Quantity(value))}"
    return None


def _amounts(spec: Any) -> Iterator[tuple[KeyPath, Any]]:
    """Yields each entry of every `requests` and `limits`, in the order of the file."""
    stack: list[tuple[KeyPath, Any]] = [(("spec",), spec)]
    while stack:
        path, node = stack.pop()
        if isinstance(node, dict) and path[-1] in _SIDES and {*_HOLDERS} & {*path[-3:-1]}:
            yield from (((*path, name), value) for name, value in node.items())
        elif isinstance(node, dict | list) and path != ("spec", "array"):
            inside = node.items() if isinstance(node, dict) else enumerate(node)
            stack += reversed([((*path, key), each) for key, each in inside])
