"""What the views are made of: pieces of text with a style, which nothing parses as markup."""

from collections.abc import Sequence
from typing import TypeAlias

from controller.logs import printable

Piece: TypeAlias = tuple[str, str]
"""Text, and the name of a style of rich's."""
Line: TypeAlias = list[Piece]

COLOURS = {
    **dict.fromkeys(("Pending", "Queued", "WaitingForResources"), "yellow"),
    **dict.fromkeys(("Initializing", "Running"), "cyan"),
    **dict.fromkeys(("Completed", "Succeeded"), "green"),
    **dict.fromkeys(("Failed", "Aborted"), "red"),
}
_GAP = 3  # spaces, as in kubectl's tables
_UNITS = (("d", 86400), ("h", 3600), ("m", 60))


def state(name: str) -> Piece:
    return name, COLOURS.get(name, "")


def columns(rows: Sequence[Sequence[Piece | str]], indent: str = "") -> list[Line]:
    """Aligned. The last column is the one that may be long."""
    cells = [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    if not cells:
        return []
    *first, last = zip(*cells, strict=True)
    return [[(indent, ""), *row] for row in zip(*map(_padded, first), last, strict=True)]


def _padded(column: Sequence[Piece]) -> list[Piece]:
    """Most of a long column repeats, so each distinct cell is done once."""
    texts = {cell: printable(cell[0]) for cell in set(column)}
    width = max(map(len, texts.values())) + _GAP
    padded = {cell: (text.ljust(width), cell[1]) for cell, text in texts.items()}
    return [padded[cell] for cell in column]


def heading(*names: str) -> list[Piece | str]:
    return [(name, "bold") for name in names]


def span(seconds: float) -> str:
    """In the largest unit of which there are two: 119s, 2m, 47h, 2d."""
    unit, size = next((each for each in _UNITS if seconds >= 2 * each[1]), ("s", 1))
    return f"{int(max(seconds, 0) // size)}{unit}"


def text_of(line: Line) -> str:
    return printable("".join(text for text, _ in line)).rstrip()
