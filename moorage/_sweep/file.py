"""Reads the file of `moorage submit --sweep`. Every value stays text, as it is spelt there."""

import json
from collections.abc import Set
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from controller import Json
from controller._yaml import KeyPath, Parsed, dotted, load
from controller.errors import ConfigError
from moorage._config.file import read_bytes
from moorage._sweep.table import parse_table
from reconcilers.api.sweep import FIELDS, MOST_ROWS, BadSweep, Sweep, check_stored_size

_TABLES, _DOCUMENTS = (".csv", ".tsv", ".txt"), (".json", ".yaml", ".yml")
_PLACES_OF_ROWS: list[KeyPath] = [(), ("rows",)]
_FORMS = "Write a list of rows, as in [{lr: 0.1}, {lr: 0.2}], or a grid, as in {lr: [0.1, 0.2]}"


def read_sweep(file: Path, used: Set[str] = frozenset()) -> Json:
    """Returns a Task's `array` block, with `rows` or `grid`. Raises `ConfigError`.

    `used` has the variables of the parameters that the Task refers to. They tell a table's header
    from a title.
    """
    if (suffix := file.suffix.lower()) not in _TABLES + _DOCUMENTS:
        raise ConfigError(
            f"cannot tell the format of {file}. Save the sweep as .csv, .tsv, .json or .yaml"
        )
    text = _decoded(file, read_bytes(file, "Check --sweep"))
    if suffix in _TABLES:
        return _checked(file, parse_table(str(file), text, used))
    # JSON's own parser is far quicker. YAML's reads JSON too, and knows the line of a mistake.
    with suppress(ValueError, RecursionError):
        return _block(_unwrapped(_parse_json(text))[1])
    most_items = dict.fromkeys(_PLACES_OF_ROWS, MOST_ROWS)
    return _checked(file, load(str(file), text, str, most_items=most_items))


def _checked(file: Path, parsed: Parsed) -> Json:
    prefix, value = _unwrapped(parsed.value)
    try:
        return _block(value)
    except BadSweep as error:
        path = error.path[1:]
        known = (parsed.origins.get((*prefix, *path[:end])) for end in range(len(path), 0, -1))
        where = next(filter(None, known), file)
        raise ConfigError(f"{where}: {_in_words(path)} {error.problem}") from None


def _decoded(file: Path, data: bytes) -> str:
    encoding = json.detect_encoding(data)  # It tells UTF-8 from UTF-16, with or without a mark.
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        fix = "Save the file as UTF-8, which a spreadsheet calls CSV UTF-8"
        raise ConfigError(f"{file}:{line}: this is not UTF-8. {fix}") from None


def _parse_json(text: str) -> Any:
    """Numbers keep their spelling. Raises `ValueError`, also for a repeated name or many rows."""
    mappings = count()

    def mapping(pairs: list[tuple[str, Any]]) -> Json:
        if next(mappings) > MOST_ROWS or len(dict(pairs)) < len(pairs):
            raise ValueError("there are too many rows, or a name is repeated")
        return {name: _with_text_constants(value) for name, value in pairs}

    return json.loads(
        text, object_pairs_hook=mapping, parse_int=str, parse_float=str, parse_constant=str
    )


def _with_text_constants(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_text_constants, value))
    return json.dumps(value) if isinstance(value, bool | None) else value


def _unwrapped(value: Any) -> tuple[KeyPath, Any]:
    """The file may also have the one key of an `array` block, as in a Task."""
    if isinstance(value, dict) and len(value) == 1:
        ((key, inner),) = value.items()
        first = inner[0] if isinstance(inner, list) and inner else inner
        if key in FIELDS and isinstance(first, dict):
            return (key,), inner
    return (), value


def _block(value: Any) -> Json:
    """Raises `BadSweep`."""
    block = _grid_or_rows(value)
    Sweep(block.get("grid", {}), block.get("rows", ())).check()
    check_stored_size(block)
    return block


def _grid_or_rows(value: Any) -> Json:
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
