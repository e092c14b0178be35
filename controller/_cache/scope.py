"""Which objects of a kind an informer holds, and how much of each."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from controller._objects.kinds import Json
from controller._objects.selectors import Selector

_FIELD_TERM = re.compile(r"([\w.]+)(!=|==?)([^,=!\\]*)")


@dataclass(frozen=True)
class CacheScope:
    namespaces: tuple[str, ...] | None = None
    """None means the manager's namespaces, and an empty tuple means all."""
    labels: Selector | None = None
    fields: str = ""
    metadata_only: bool = False
    transform: Callable[[Json], Json] | None = None
    keep_managed_fields: bool = False

    def __post_init__(self) -> None:
        if self.fields and not all(map(_FIELD_TERM.fullmatch, self.fields.split(","))):
            raise ValueError(
                f"cannot read the field selector {self.fields!r}: write path=value or path!=value"
            )

    @property
    def is_partial(self) -> bool:
        return self.metadata_only or self.transform is not None

    def __str__(self) -> str:
        """The options that differ from the default, as they were given to `watch`."""
        options = {
            "namespaces": self.namespaces is not None and repr(self.namespaces),
            "labels": self.labels and repr(str(self.labels)),
            "fields": self.fields and repr(self.fields),
            "metadata_only": self.metadata_only,
            "transform": getattr(self.transform, "__name__", self.transform),
            "keep_managed_fields": self.keep_managed_fields,
        }
        return ", ".join(f"{name}={value}" for name, value in options.items() if value)

    def selectors(self) -> dict[str, str]:
        both = {"labelSelector": str(self.labels or ""), "fieldSelector": self.fields}
        return {name: text for name, text in both.items() if text}

    def selects(self, obj: Json) -> bool:
        """Whether the server would send us this object."""
        if self.labels and not self.labels.matches(obj["metadata"].get("labels") or {}):
            return False
        return all(
            (value in _field_texts(obj, path)) == (operator != "!=")
            for path, operator, value in _FIELD_TERM.findall(self.fields)
        )


WHOLE = CacheScope()
"""The scope of a `watch` with no options."""


def _field_texts(obj: Json, path: str) -> tuple[str, ...]:
    value: Any = obj
    for part in path.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    if value is None:  # The server omits zero values of every type.
        return "", "false", "0"
    return (str(value).lower() if isinstance(value, bool) else str(value),)
