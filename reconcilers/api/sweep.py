"""The parameters of an array, and which of them each index gets. Pure, and light to import."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

FIELDS = ("grid", "rows")
"""Those of the `array` block that hold parameters."""
MOST_MEMBERS = 100_000
MOST_ROWS = 10_000  # The API server decodes and validates every row at each write of the status.
MOST_PARAMETERS = 100
LONGEST_VALUE = 32_000  # characters; at four bytes each, Linux still takes it as a variable
LARGEST_SPEC = 2**20  # bytes; with the largest status, still under etcd's 1.5 MiB
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,62}")
NAME_RULE = "Use up to 63 of A-Z, a-z, 0-9, _, . and -, with a letter or _ first"
FEWER_ROWS = "Split the sweep, or use a grid, which may have 100,000 combinations"


class BadSweep(ValueError):
    def __init__(self, path: tuple[str | int, ...], problem: str) -> None:
        """`path` is a field of the `array` block, and `problem` the rest of a sentence about it."""
        super().__init__(problem)
        self.path, self.problem = path, problem


@dataclass(frozen=True)
class Sweep:
    """It has either a grid or rows."""

    grid: Mapping[str, Sequence[str]]
    rows: Sequence[Mapping[str, str]]

    @classmethod
    def of(cls, block: Mapping[str, Any]) -> Self | None:
        """`block` is a Task's `spec.array`. None if that has no parameters."""
        grid, rows = (block.get(field) for field in FIELDS)
        return cls(grid or {}, rows or ()) if grid or rows else None

    @property
    def size(self) -> int:
        return len(self.rows) or math.prod(map(len, self.grid.values()))

    @property
    def names(self) -> list[str]:
        """Sorted, since the API server does not keep the order in which they were written."""
        return sorted(self.rows[0] if self.rows else self.grid)

    def params(self, index: int) -> dict[str, str]:
        """By name, in order. In a grid, the last name varies fastest."""
        if self.rows:
            return dict(sorted(self.rows[index].items()))
        chosen = []
        for name in reversed(self.names):
            index, position = divmod(index, len(self.grid[name]))
            chosen.append((name, self.grid[name][position]))
        return dict(reversed(chosen))

    def check(self) -> None:
        """Raises `BadSweep` for parameters that could not reach a program."""
        if len(self.rows) > MOST_ROWS:
            raise BadSweep(("rows",), f"has over {MOST_ROWS:,} rows, the limit. {FEWER_ROWS}")
        self._check_names(("rows", 0) if self.rows else ("grid",))
        for name, values in self.grid.items():
            if not values:
                raise BadSweep(("grid", name), "has no values. Give it one, or remove it")
        if self.size > MOST_MEMBERS:
            problem = f"has {self.size:,} combinations, and the limit is {MOST_MEMBERS:,}"
            raise BadSweep(("grid",), f"{problem}. Split the sweep")
        for number, row in enumerate(self.rows):
            if odd := row.keys() ^ self.rows[0].keys():
                has, first = ("has", "lacks") if min(odd) in row else ("lacks", "has")
                problem = f"{has} {min(odd)!r:.70}, which the first row {first}"
                raise BadSweep(("rows", number), f"{problem}. Give every row the same names")
        for path, value in self._values():
            if len(value) > LONGEST_VALUE:
                problem = f"has over {LONGEST_VALUE:,} characters, the limit"
                raise BadSweep(path, f"{problem}. Pass the location of a file instead")
            if "\0" in value:
                raise BadSweep(path, "has a NUL, which no argument or variable can hold. Remove it")

    def _check_names(self, path: tuple[str | int, ...]) -> None:
        if not 0 < len(names := self.names) <= MOST_PARAMETERS:
            raise BadSweep(path, f"has {len(names)} parameters. Give from 1 to {MOST_PARAMETERS}")
        taken: dict[str, str] = {}
        for name in names:
            if not NAME.fullmatch(name):
                raise BadSweep(path, f"cannot have a parameter called {name!r:.70}. {NAME_RULE}")
            if (other := taken.setdefault(variable := variable_of(name), name)) != name:
                problem = f"has {other} and {name}, which would both be the variable {variable}"
                raise BadSweep(path, f"{problem}. Rename one")

    def _values(self) -> Iterator[tuple[tuple[str | int, ...], str]]:
        for name, values in self.grid.items():
            yield from ((("grid", name, number), value) for number, value in enumerate(values))
        for number, row in enumerate(self.rows):
            yield from ((("rows", number, name), value) for name, value in row.items())


def size_of(block: Mapping[str, Any]) -> int:
    """The number of indexes of a Task's `spec.array`."""
    return sweep.size if (sweep := Sweep.of(block)) else block.get("size", 0)


def variable_of(name: str) -> str:
    """Without the prefix, a parameter called `path` or `home` would break the program."""
    return "PARAM_" + re.sub(r"[.-]", "_", name.upper())


def stored_size(*parts: object) -> int:
    """In bytes, as the API server's JSON."""
    text = json.dumps(parts, ensure_ascii=False, separators=(",", ":"))
    # Go writes each of these characters as an escape of six bytes.
    escaped = sum(text.count(each) * (6 - len(each.encode())) for each in "<>&\u2028\u2029")
    return len(text.encode()) + escaped


def check_stored_size(*parts: object) -> None:
    """Raises `BadSweep` if a Task with these parts might leave no space for its status."""
    if (size := stored_size(*parts)) > LARGEST_SPEC:
        problem = f"makes the Task {size / 2**10:,.0f} KiB as JSON, and the limit for a sweep is "
        fix = "Split it, or pass long values by the location of a file"
        raise BadSweep((), f"{problem}{LARGEST_SPEC >> 10:,} KiB. {fix}")
