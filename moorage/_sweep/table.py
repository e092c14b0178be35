"""Reads rows of parameters from a CSV file, as a spreadsheet saves it or a person types it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from itertools import islice, pairwise
from typing import NamedTuple

from controller._yaml import KeyPath, Parsed
from controller.errors import ConfigError
from reconcilers.api.sweep import FEWER_ROWS, MOST_ROWS, NAME, NAME_RULE, variable_of

_DELIMITERS = "\t;,|"  # Of two that fit equally well, the first is less likely to be in a value.
_FIRST_ROWS = 100  # These show the delimiter, and the header is among them.
_MOST_TITLE_ROWS = 5
_NUMBER = re.compile(r"[-+]?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?")
_UNIT = re.compile(r"[-%]|\(.*\)|\[.*\]")
_NUMBER_WITH_COMMA = re.compile(
    r"[-+]?([0-9]++([. \xa0\u202f][0-9]{3})*,[0-9]+([eE][-+]?[0-9]+)?"
    r"|[0-9]{1,3}(,[0-9]{3})+(\.[0-9]+)?)"
)


class _Row(NamedTuple):
    line: int
    cells: list[str]
    follows_gap: bool
    """Whether the row before it is empty."""

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]


class _Problem(Exception):
    def __init__(self, line: int, text: str) -> None:
        self.line, self.text = line, text


def parse_table(source: str, text: str, used: Set[str]) -> Parsed:
    """The value is a list with a mapping for each row. Raises `ConfigError`.

    `used` has the variables of the parameters that the Task refers to.
    """
    text = io.StringIO(text, newline=None).read()
    # Excel reads a first line such as `sep=;` as the name of the delimiter.
    if hint := re.match(r'(?i)"?sep=([^\w\n"])"?[,;]*(?=\n)', text):
        text = text[hint.end() :]
    delimiter = hint[1] if hint else max(_DELIMITERS, key=lambda each: _fit(text, each))
    try:
        if not (rows := list(islice(_rows(text, delimiter), MOST_ROWS + _FIRST_ROWS))):
            raise _Problem(1, "the file is empty. Write a header of names, and rows below it")
        header, *body = _without_title(rows, used)
        columns = _columns(header)
        if len(rows) == MOST_ROWS + _FIRST_ROWS:
            problem = f"the sweep has over {MOST_ROWS:,} rows, the limit. {FEWER_ROWS}"
            raise _Problem(header.line, problem)
        _refuse_other_text(header, body, columns)
        if not _is_used(header, used):
            _refuse_possible_title(header, body, columns, used)
        values = [_values(row, header, columns) for row in body]
    except _Problem as problem:
        raise ConfigError(f"{source}:{problem.line}: {problem.text}") from None
    origins: dict[KeyPath, str] = {(n,): f"{source}:{row.line}" for n, row in enumerate(body)}
    return Parsed(values, origins)


def _fit(text: str, delimiter: str) -> tuple[int, bool]:
    """How many of the first rows it splits alike. Without a header and a row, commas win."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        rows = csv.reader(io.StringIO(text[: 2**20]), delimiter=delimiter, skipinitialspace=True)
        widths.update(len(cells) for cells in islice(rows, _FIRST_ROWS) if len(cells) > 1)
    alike = max(widths.values(), default=0)
    return (alike, False) if alike > 1 else (0, delimiter == ",")


def _rows(text: str, delimiter: str) -> Iterator[_Row]:
    """Those that are not empty. Spaces around a value are dropped, unless they are in quotes."""
    mark = re.escape(delimiter)
    quoted = rf'(?<![^{mark}\n]) *+"(?:[^"]++|"")*+"'
    text = re.sub(rf"({quoted})|(?<! ) ++(?![^{mark}\n])", lambda found: found[1] or "", text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line, follows_gap = 1, False
    try:
        for cells in reader:
            if not (is_empty := not "".join(cells).strip()):
                yield _Row(line, cells, follows_gap)
            line, follows_gap = reader.line_num + 1, is_empty
    except csv.Error as error:
        fix = 'Close each quote at the end of its value, and write a quote inside a value as ""'
        raise _Problem(line, f"this is not valid CSV ({error}). {fix}") from None


def _without_title(rows: Sequence[_Row], used: Set[str]) -> Sequence[_Row]:
    """A title is a single cell above a wider table, or narrower rows above an empty one."""
    widths = [len(row.filled) for row in rows[:_FIRST_ROWS]]
    if max(widths) == 1:
        return rows[_header_of_one_column(rows) :]
    widest = widths.index(max(widths))
    # Lines such as `Author,Ann` are known by the empty row below them, and by the table's width.
    is_wider = max(widths[widest + 1 :], default=0) > max(widths[:widest], default=0)
    if rows[widest].follows_gap and is_wider and _has_only_names(rows[widest]):
        return rows[widest:]
    start = next(number for number, width in enumerate(widths) if width > 1)
    header = rows[start]
    if _is_used(header, used):
        return rows[start:]
    for title in filter(_has_only_names, rows[:start]):
        is_bare_name = len(title.cells) == 1 and NAME.fullmatch(title.cells[0])
        is_above_number = title is rows[0] and _NUMBER.fullmatch(header.filled[0])
        if is_bare_name or is_above_number or _is_used(title, used):
            raise _Problem(
                header.line,
                f"this could be the header, or a row under the header {title.filled[0]!r}. Remove "
                "the title above it, or put each value in quotes and write decimals with a point",
            )
    return rows[start:]


def _header_of_one_column(rows: Sequence[_Row]) -> int:
    """Only a comment, or words with an empty row and a plain name below them, are a title here."""
    start = next((n for n, row in enumerate(rows) if not row.filled[0].startswith("#")), 0)
    match rows[start : start + 3]:
        case [title, header, first] if header.follows_gap and not first.follows_gap:
            is_title = " " in title.filled[0] and NAME.fullmatch(header.filled[0])
            return start + bool(is_title and _NUMBER.fullmatch(first.filled[0]))
    return start


def _has_only_names(row: _Row) -> bool:
    return all(NAME.fullmatch(_name(cell)) for cell in row.filled)


def _is_used(row: _Row, used: Set[str]) -> bool:
    """Whether it names a parameter that the Task refers to, as the header would."""
    return any(variable_of(_name(cell)) in used for cell in row.filled)


def _name(cell: str) -> str:
    return "_".join(cell.split())


def _columns(header: _Row) -> dict[str, int]:
    columns: dict[str, int] = {}
    for column, cell in enumerate(header.cells):
        if not (name := _name(cell)):
            continue
        if not NAME.fullmatch(name):
            problem = f"this should be the header, but {cell!r:.70} cannot name a parameter"
            raise _Problem(header.line, f"{problem}. {NAME_RULE}")
        if columns.setdefault(name, column) != column:
            raise _Problem(header.line, f"two columns are called {name}. Rename one")
    return columns


def _refuse_other_text(header: _Row, body: Sequence[_Row], columns: dict[str, int]) -> None:
    """A row of units or a note that was taken for a row would run as a member."""
    if not body:
        raise _Problem(header.line, "there are no rows below the header. Add one for each member")
    first, *others = body
    above_numbers = others and any(_is_numeric(others, column) for column in columns.values())
    if above_numbers and all(map(_UNIT.fullmatch, first.filled)):
        problem = "this could be the first row, or the units of the columns"
        raise _Problem(first.line, f"{problem}. Remove it, or move it to the end")
    for before, row in pairwise(body):
        is_set_apart = row.follows_gap and not before.follows_gap
        if is_set_apart and len(row.filled) == 1 < len(before.filled):
            problem = f"{row.filled[0]!r:.70} could be a note, or a row with empty values"
            raise _Problem(row.line, f"{problem}. Remove it, or the empty row above it")


def _refuse_possible_title(
    header: _Row, body: Sequence[_Row], columns: dict[str, int], used: Set[str]
) -> None:
    """If what was taken for the header is a title, the true header would run as a member."""
    spaced = next((cell.strip() for cell in header.filled if " " in cell.strip()), None)
    # Above one column, further lines of a title are as wide as the table.
    for number, row in enumerate(body[: _MOST_TITLE_ROWS if len(columns) == 1 else 1]):
        below = body[number + 1 :]
        recurs = any(_has_same_value(row, other) for other in below)
        if not below or recurs or not _has_only_names(row):
            continue
        is_set_apart = row.follows_gap and not below[0].follows_gap
        is_above_numbers = any(_is_numeric(below, column) for column in columns.values())
        if spaced or _is_used(row, used) or (number == 0 and (is_set_apart or is_above_numbers)):
            fixes = {
                f"write {spaced!r} as {_name(spaced or '')}": spaced,
                "remove the empty row above this one": is_set_apart,
                "move this row to the end": is_above_numbers,
            }
            fix = " and ".join(text for text, applies in fixes.items() if applies)
            raise _Problem(
                row.line,
                f"this could be a row, or the header under a title on line {header.line}. "
                "If that line is a title, remove it. If it is the header, "
                + (fix or f"use its names in the command, as in {{{{ .params.{min(columns)} }}}}"),
            )


def _has_same_value(row: _Row, other: _Row) -> bool:
    return any(cell and cell == each for cell, each in zip(row.cells, other.cells, strict=False))


def _is_numeric(rows: Sequence[_Row], column: int) -> bool:
    return all(column < len(row.cells) and _NUMBER.fullmatch(row.cells[column]) for row in rows)


def _values(row: _Row, header: _Row, columns: dict[str, int]) -> dict[str, str]:
    values = {}
    for name, column in columns.items():
        if column >= len(row.cells):
            raise _Problem(row.line, f"this row ends before {name}. Complete it, or remove it")
        value = values[name] = row.cells[column]
        if _NUMBER_WITH_COMMA.fullmatch(value):
            raise _Problem(
                row.line,
                f"{name} is {value!r:.70}, which could be one number or a list. Write a number "
                "as in 1234.5, and a list with a space after each comma, or use JSON or YAML",
            )
    if len(row.filled) > sum(bool(value.strip()) for value in values.values()):
        column = next(n for n, c in enumerate(row.cells) if c.strip() and n not in columns.values())
        raise _Problem(
            row.line,
            f"column {column + 1} has {row.cells[column]!r:.70}, but no name on line "
            f"{header.line}. Name the column or remove it, or put a value with a comma in quotes",
        )
    if row.filled == header.filled:
        raise _Problem(row.line, "this repeats the header. Remove it")
    return values
