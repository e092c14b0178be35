"""The values from one source of settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from controller._yaml import KeyPath


@dataclass
class SettingsLayer:
    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[KeyPath, str] = field(default_factory=dict)
    """Where a user would go to change each value: `file:line`, a variable or a flag."""

    def set(self, keys: tuple[str, ...], value: object, origin: str) -> None:
        section = self.values
        for key in keys[:-1]:
            section = section.setdefault(key, {})
        section[keys[-1]] = value
        self.origins[keys] = origin


def from_flags(flags: Mapping[str, tuple[str, object]]) -> SettingsLayer:
    layer = SettingsLayer()
    for key, (flag, value) in flags.items():
        if value is not None:
            layer.set(tuple(key.split(".")), value, flag)
    return layer
