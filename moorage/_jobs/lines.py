"""Lines of output, as pieces of styled text. Nothing ever parses the text as markup."""

import re
from collections.abc import Callable, Sequence
from typing import TypeAlias

from controller.logs import printable
from reconcilers.api.codes import TaskPhase, WrapperState
from reconcilers.queued.summary import QueuedState

StyledText: TypeAlias = tuple[str, str]
"""The text, and the name of its style in rich."""
StyledLine: TypeAlias = list[StyledText]
Row: TypeAlias = list[StyledText | str]

COLOURS: dict[str, str] = {
    **dict.fromkeys(
        (WrapperState.PENDING, TaskPhase.QUEUED, TaskPhase.WAITING_FOR_RESOURCES), "yellow"
    ),
    **dict.fromkeys((QueuedState.STOPPING, QueuedState.SUSPENDED), "yellow"),
    **dict.fromkeys((TaskPhase.INITIALIZING, TaskPhase.RUNNING), "cyan"),
    **dict.fromkeys((WrapperState.COMPLETED, TaskPhase.SUCCEEDED), "green"),
    **dict.fromkeys((TaskPhase.FAILED, TaskPhase.ABORTED), "red"),
}
"""By a job's state. A pod's phase has the colour of the state with the same name."""
INDENT = "  "
_GAP = 3  # spaces, as in kubectl's tables
_UNITS = (("d", 86400), ("h", 3600), ("m", 60))


def styled_state(name: str) -> StyledText:
    return name, COLOURS.get(name, "")


def columns(rows: Sequence[Sequence[StyledText | str]], indent: str = "") -> list[StyledLine]:
    """Aligns the cells. Only the last column may be long."""
    cells = [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    if not cells:
        return []
    *first, last = zip(*cells, strict=True)
    return [[(indent, ""), *row] for row in zip(*map(_padded, first), last, strict=True)]


def _padded(column: Sequence[StyledText]) -> list[StyledText]:
    """Most cells of a long column repeat, so each distinct cell is padded only once."""
    texts = {cell: printable(cell[0]) for cell in set(column)}
    width = max(map(len, texts.values())) + _GAP
    padded = {cell: (text.ljust(width), cell[1]) for cell, text in texts.items()}
    return [padded[cell] for cell in column]


def heading(*names: str) -> Row:
    return [(name, "bold") for name in names]


def short_duration(seconds: float, whole: Callable[[float], int] = int) -> str:
    """Uses the largest unit of which there are at least two: 119s, 2m, 47h, 2d."""
    unit, size = next((each for each in _UNITS if seconds >= 2 * each[1]), ("s", 1))
    return f"{whole(max(seconds, 0) / size)}{unit}"


def without_colours(text: str) -> str:
    """Removes a program's colour codes, which would be noise once they are escaped."""
    return re.sub(r"\x1b\[[0-9;]*m", "", text)


def text_of(line: StyledLine) -> str:
    return printable("".join(text for text, _ in line)).rstrip()
