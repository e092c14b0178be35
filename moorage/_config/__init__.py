"""Reads settings for any pydantic model, and remembers where each value was written."""

from moorage._config.errors import explain
from moorage._config.file import from_file
from moorage._config.layer import SettingsLayer, from_flags
from moorage._config.variables import from_variables

__all__ = ["SettingsLayer", "explain", "from_file", "from_flags", "from_variables"]
