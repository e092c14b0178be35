"""Reads the file of `moorage submit --sweep`. Every value stays text, as it is spelt there."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from controller import Json
from controller._yaml import KeyPath, Parsed, dotted, load
from controller.errors import ConfigError
from moorage._config.file import read_bytes
from moorage._sweep.table import parse_table
from reconcilers.api.sweep import FIELDS, MOST_ROWS, BadSweep, Sweep, check_stored_size

_FORMS = "Write a list of rows, as in [{lr: 0.1}, {lr: 0.2}], or a grid, as in {lr: [0.1, 0.2]}"


def read_sweep(file: Path) -> Json:
    """Returns a Task's `array` block, with `rows` or `grid`. Raises `ConfigError`."""
    if (parse := _PARSERS.get(file.suffix.lower())) is None:
        raise ConfigError(
            f"cannot tell the format of {file}. Save the sweep as .csv, .tsv, .json or .yaml"
        )
    parsed = parse(str(file), _decoded(file, read_bytes(file, "Check --sweep")))
    prefix, value = _unwrapped(parsed.value)
    try:
        block = _block(value)
        Sweep(block.get("grid", {}), block.get("rows", ())).check()
        check_stored_size(block)
    except BadSweep as error:
        path = error.path[1:]
        known = (parsed.origins.get((*prefix, *path[:end])) for end in range(len(path), 0, -1))
        where = next(filter(None, known), file)
        raise ConfigError(f"{where}: {_in_words(path)} {error.problem}") from None
    return block


def _decoded(file: Path, data: bytes) -> str:
    encoding = json.detect_encoding(data)  # It tells UTF-8 from UTF-16, with or without a mark.
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        fix = "Save the file as UTF-8, which a spreadsheet calls CSV UTF-8"
        raise ConfigError(f"{file}:{line}: this is not UTF-8. {fix}") from None


def _parse_yaml(source: str, text: str) -> Parsed:
    return load(source, text, str, most_items=dict.fromkeys([(), ("rows",)], MOST_ROWS))


def _unwrapped(value: Any) -> tuple[KeyPath, Any]:
    """The file may also have the one key of an `array` block, as in a Task."""
    if isinstance(value, dict) and len(value) == 1:
        ((key, inner),) = value.items()
        first = inner[0] if isinstance(inner, list) and inner else inner
        if key in FIELDS and isinstance(first, dict):
            return (key,), inner
    return (), value


def _block(value: Any) -> Json:
    if not value:
        raise BadSweep((), f"is empty. {_FORMS}")
    if isinstance(value, dict):
        grid = {name: each if isinstance(each, list) else [each] for name, each in value.items()}
        for name, values in grid.items():
            for number, each in enumerate(values):
                _require_text(each, ("grid", name, number))
        return {"grid": grid}
    if not isinstance(value, list):
        raise BadSweep((), f"is a single value. {_FORMS}")
    for number, row in enumerate(value):
        if not isinstance(row, dict):
            raise BadSweep(("rows", number), f"has no names. {_FORMS}")
        for name, each in row.items():
            _require_text(each, ("rows", number, name))
    return {"rows": value}


def _require_text(value: Any, path: KeyPath) -> None:
    if not isinstance(value, str):
        raise BadSweep(path, "is a list or a mapping, but a value is text. Put it in quotes")


def _in_words(path: KeyPath) -> str:
    match path:
        case (int(),):
            return "this row"
        case (int(), name):
            return str(name)
    return dotted(path) or "the sweep"


_PARSERS: dict[str, Callable[[str, str], Parsed]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), parse_table),
    **dict.fromkeys((".json", ".yaml", ".yml"), _parse_yaml),
}
