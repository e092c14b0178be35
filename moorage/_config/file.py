"""Settings from a YAML or JSON file, and the bytes of any file that a user names."""

from pathlib import Path
from typing import Any, BinaryIO

from pydantic import BaseModel

from controller._yaml import LARGEST_FILE, KeyPath, as_json, load
from controller.errors import ConfigError
from moorage._config.errors import unknown_key
from moorage._config.layer import SettingsLayer
from moorage._config.schema import as_section, fields


def from_file(model: type[BaseModel], file: Path) -> SettingsLayer:
    parsed = load(str(file), read_bytes(file, "Check --config"), as_json)

    def checked(values: dict[str, Any], section: type[BaseModel], path: KeyPath) -> dict[str, Any]:
        known, kept = fields(section), {}
        for key, value in values.items():
            at = (*path, key)
            if key not in known:
                raise ConfigError(f"{parsed.origins[at]}: {unknown_key(model, at)}")
            inner = as_section(known[key].annotation)
            if inner and isinstance(value, dict):
                kept[key] = checked(value, inner, at)
            elif not inner or value is not None:  # A section of only comments is None.
                kept[key] = value
        return kept

    if parsed.value is None:
        return SettingsLayer()
    if not isinstance(parsed.value, dict):
        keys = ", ".join(fields(model))
        raise ConfigError(
            f"{parsed.origins[()]}: expected lines of `key: value`, with keys among {keys}"
        )
    return SettingsLayer(checked(parsed.value, model, ()), parsed.origins)


def read_bytes(file: Path, fix: str) -> bytes:
    try:
        with file.open("rb") as stream:
            return read_stream(str(file), stream)
    except OSError as error:
        raise ConfigError(f"cannot read {file} ({error.strerror}). {fix}") from None


def read_stream(file: str, stream: BinaryIO) -> bytes:
    if len(data := stream.read(LARGEST_FILE + 1)) > LARGEST_FILE:
        raise ConfigError(
            f"{file} is larger than the limit, {LARGEST_FILE >> 20} MiB. Check its path or split it"
        )
    return data
