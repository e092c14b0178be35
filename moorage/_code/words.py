"""Sizes and lists of files, for messages."""

from collections.abc import Iterable

from controller.logs import printable

_MOST_NAMED = 8
_UNITS = (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10))


def in_units(size: int) -> str:
    unit, scale = next((each for each in _UNITS if size >= each[1]), ("bytes", 1))
    return f"{round(size / scale, 1):g} {unit}"


def listed(paths: Iterable[str]) -> str:
    """The first few, with those nearest the top of the folder first."""
    names = sorted(set(paths), key=lambda path: (path.rstrip("/").count("/"), path))
    more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    return printable(", ".join(names[:_MOST_NAMED])) + more
