"""What a file may hold. It is measured before anything is built from it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import yaml

from controller.errors import ConfigError

LARGEST_FILE = 16 * 2**20  # bytes; ten of the largest objects that etcd stores
_MOST_VALUES = 1_000_000  # a few lines of aliases can stand for billions
_DEEPEST = 100  # levels; a wrapped RayJob has about 20, and the manager reads no more than 255
_SPLIT = "counting those that an alias (*) repeats. Split it, or pass bulk data by its location"


@dataclass(slots=True)
class _Size:
    """Of a value, with each alias in it written out."""

    values: int = 0
    characters: int = 0
    levels: int = 0


def check(file: str, text: str) -> None:
    """Raises `ConfigError`, or what PyYAML does if the text is not YAML."""
    # libyaml is many times faster, but refuses a few texts that our loaders take.
    if yaml.__with_libyaml__:
        with suppress(yaml.YAMLError, UnicodeError):
            return _measure(file, yaml.parse(text, yaml.CSafeLoader))
    return _measure(file, yaml.parse(text, yaml.SafeLoader))


def _measure(file: str, events: Iterable[yaml.Event]) -> None:
    values = characters = 0
    anchored: dict[str | None, _Size | None] = {}  # None until the value has ended
    begun: list[tuple[str | None, _Size]] = []  # with the totals before each, and its levels so far
    for event in events:
        levels = 0
        if isinstance(event, yaml.ScalarEvent):
            values, characters = values + 1, characters + len(event.value)
            if event.anchor:
                anchored[event.anchor] = _Size(1, len(event.value))
        elif isinstance(event, yaml.CollectionStartEvent):
            begun.append((event.anchor, _Size(values, characters)))
            values, anchored[event.anchor] = values + 1, None
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = begun.pop()
            levels = start.levels + 1
            anchored[anchor] = _Size(values - start.values, characters - start.characters, levels)
        elif isinstance(event, yaml.AliasEvent):
            if (size := anchored.get(event.anchor, _Size())) is None:
                raise ConfigError(f"{file}: a value contains itself. Remove the alias (*)")
            values, characters = values + size.values, characters + size.characters
            levels = size.levels
        if levels and begun:
            begun[-1][1].levels = max(begun[-1][1].levels, levels)
        if len(begun) + levels > _DEEPEST:
            where = f"{file}:{event.start_mark.line + 1}" if event.start_mark else file
            raise ConfigError(f"{where}: this is nested over {_DEEPEST} levels deep. Flatten it")
        if values > _MOST_VALUES:
            raise ConfigError(f"{file}: it has over {_MOST_VALUES} values, {_SPLIT}")
        if characters > LARGEST_FILE:
            raise ConfigError(f"{file}: it has over {LARGEST_FILE} characters, {_SPLIT}")
