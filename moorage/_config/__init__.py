"""Reads settings for any pydantic model, and remembers where each value was written."""

from moorage._config.file import from_file
from moorage._config.layer import Layer, from_flags
from moorage._config.mistakes import explain
from moorage._config.variables import from_variables

__all__ = ["Layer", "explain", "from_file", "from_flags", "from_variables"]
