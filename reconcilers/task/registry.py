"""Finds the installed plugins."""

import re
from importlib.metadata import entry_points
from typing import Any, TypeAlias

from controller import Json
from controller.errors import ConfigError
from reconcilers.api.task import TaskSpec
from reconcilers.task.plugin import Plugin

GROUP = "moorage.plugins"
POD = "pod"
"""The plugin of a Task that has no block."""

Plugins: TypeAlias = dict[str, Plugin[Any]]

_CORE_FIELDS = frozenset(field.alias or name for name, field in TaskSpec.model_fields.items())


def installed() -> Plugins:
    """Returns them by name. Raises `ConfigError` for one that cannot be used."""
    plugins: Plugins = {}
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name):
        try:
            plugin = entry.load()
            _check(plugin, plugins)
        except Exception as error:
            raise ConfigError(
                f"cannot use the plugin {entry.name} ({entry.value}): {error}. "
                "Repair its package, or uninstall it."
            ) from error
        plugins[plugin.name] = plugin
    if POD not in plugins:
        raise ConfigError("Moorage's own plugins are missing: install the package with pip")
    return plugins


def _check(plugin: object, others: Plugins) -> None:
    if not isinstance(plugin, Plugin):
        raise TypeError("it is not a reconcilers.task.Plugin")
    if not re.fullmatch(r"[a-z][A-Za-z0-9]{0,30}", plugin.name):
        raise ValueError(f"its name {plugin.name!r} is not a word in camelCase")
    if plugin.name in others or plugin.name in _CORE_FIELDS:
        raise ValueError(f"the name {plugin.name} is taken")
    if not plugin.kind.plural:
        raise ValueError("its kind has no plural")


def plugin_name(spec: Json) -> str:
    """The plugin that a Task's spec, as JSON, chooses. The API server allows one block at most."""
    return min((key for key in spec.keys() - _CORE_FIELDS if spec[key] is not None), default=POD)
